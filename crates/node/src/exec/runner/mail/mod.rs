//! Mails what a run printed, as cron does, from the node that has the output.

mod addresses;
mod letter;
mod post;
mod spool;

use std::{path::Path, slice, time::Duration};

pub use addresses::Mailing;
use addresses::Party;
use bytes::Bytes;
use letter::Letter;
use onecron_core::{
    Problem,
    model::{Outcome, Token},
    scheduler::Claim,
};
use post::{Unsent, post};
use rustix::process::geteuid;
use spool::Spool;
use tokio::sync::{Notify, Semaphore};

use crate::{
    base::blocking,
    exec::{
        Executor,
        undelivered::{Channel, Failure, GIVE_UP, LONGEST_PAUSE},
    },
};

/// A node that stops waits this long for a mailer, and then leaves the mail for its next start.
const PATIENCE_OF_A_STOP: Duration = Duration::from_secs(10);

pub struct Outbox {
    /// Bounds the runs that wait for their first attempt, and the mails being sent.
    waiting: Semaphore,
    sending: Semaphore,
    spool: Spool,
    spooled: Notify,
}

impl Outbox {
    pub fn new(data: &Path) -> Self {
        Self {
            waiting: Semaphore::new(10_000),
            sending: Semaphore::new(4),
            spool: Spool(data.join("mail")),
            spooled: Notify::new(),
        }
    }
}

pub(super) async fn send_output(exec: &Executor, claim: &Claim, token: Token, outcome: Outcome) {
    let outbox = &exec.runner.mail;
    let Some(mut letter) = address(exec, claim, outcome) else {
        return;
    };
    let Ok(_place) = outbox.waiting.try_acquire() else {
        return report(exec, &letter, &letter.to, "too much mail is waiting", true);
    };

    // Those that wait for their turn hold no output in memory, unless the node stops and they must be spooled.
    let _turn = exec
        .runner
        .stopping
        .run_until_cancelled(outbox.sending.acquire())
        .await;
    letter.body = output_of(exec, token).await;
    let must_leave = async {
        exec.runner.stopping.cancelled().await;
        exec.runner
            .abort
            .run_until_cancelled(tokio::time::sleep(PATIENCE_OF_A_STOP))
            .await;
    };
    tokio::select! {
        _ = attempt(exec, &mut letter) => {}
        () = must_leave => {}
    }
    if letter.waiting.is_empty() {
        return;
    }

    match blocking(|| outbox.spool.add(&letter)) {
        Ok(()) => outbox.spooled.notify_one(),
        Err(error) => report(exec, &letter, &letter.waiting, &error.to_string(), true),
    }
}

/// Goes through the waiting mail, with growing pauses, for as long as the node runs.
pub async fn retry(exec: &Executor) {
    let (outbox, mut pause) = (&exec.runner.mail, Duration::from_secs(1));
    loop {
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
        let paths = blocking(|| outbox.spool.list());
        if paths.is_empty() {
            outbox.spooled.notified().await;
            pause = Duration::from_secs(1);
        }

        for path in paths {
            let Ok(mut letter) = blocking(|| Spool::read(&path)) else {
                continue;
            };
            let waited = letter.waiting.len();
            let is_mailer_there = attempt(exec, &mut letter).await;
            if letter.waiting.is_empty() {
                drop(blocking(|| std::fs::remove_file(&path)));
            } else if letter.waiting.len() < waited {
                drop(blocking(|| outbox.spool.write(&letter)));
            }

            if !is_mailer_there && !letter.waiting.is_empty() {
                break;
            }
        }
    }
}

/// Leaves those waiting for whom it is worth trying again. Returns whether the mailer answered.
async fn attempt(exec: &Executor, letter: &mut Letter) -> bool {
    let together = post(exec, letter, &letter.waiting).await;
    let is_mailer_there = !matches!(together, Err(Unsent::Away(_)));
    let is_too_old = letter.written + GIVE_UP < exec.cluster.clock.now();

    // A mailer that refuses one recipient refuses the mail.
    let goes_singly = together.is_err() && is_mailer_there && letter.waiting.len() > 1;
    for party in letter.waiting.clone() {
        let alone = slice::from_ref(&party);
        let result = if goes_singly {
            post(exec, letter, alone).await
        } else {
            together.clone()
        };
        match result {
            Ok(()) => exec.undelivered.arrived(Channel::Mail, &party.address),
            Err(Unsent::Away(error) | Unsent::NotNow(error)) if !is_too_old => {
                report(exec, letter, alone, &error, false);
                continue;
            }
            Err(Unsent::Away(error) | Unsent::NotNow(error) | Unsent::Never(error)) => {
                report(exec, letter, alone, &error, true)
            }
        }
        letter.waiting.retain(|other| *other != party);
    }
    is_mailer_there
}

fn report(exec: &Executor, letter: &Letter, recipients: &[Party], error: &str, is_dropped: bool) {
    for party in recipients {
        let fate = if is_dropped {
            "was dropped"
        } else {
            "has not arrived"
        };
        let problem = Problem::new(
            format!("the mail of {} {fate}: {error}", letter.job),
            "check its MAILTO, and the node's sendmail or --smtp; `onecron logs` has the output",
        );
        let failure = Failure {
            problem,
            job: Some(letter.job.clone()),
            is_dropped,
        };
        exec.undelivered.failed(
            Channel::Mail,
            &party.address,
            failure,
            &exec.cluster.replica.state(),
        );
    }
}

/// The letter without its body, unless nobody is to get one.
fn address(exec: &Executor, claim: &Claim, outcome: Outcome) -> Option<Letter> {
    let (config, spec) = (&exec.config, &claim.spec);
    let user = exec.runner.host.account(spec.run_as()).ok()?.name.clone();

    // What an `each` job prints when it succeeds is its items.
    if spec.options().each.is_some() && claim.task.spread.is_none() && outcome == Outcome::Succeeded
    {
        return None;
    }

    let Mailing {
        from,
        to,
        content_type,
        problems,
    } = Mailing::of(spec, &user);
    if let Some(problem) = problems.first() {
        // The value is not quoted, since whoever may read the status may not see variables.
        let shown = Problem::new(
            format!("a mail setting of {} is not valid", claim.name),
            "`onecron check` says which",
        );
        tracing::warn!(job = %claim.name, "{problem}");
        let failure = Failure {
            problem: shown,
            job: Some(claim.name.clone()),
            is_dropped: true,
        };
        exec.undelivered.failed(
            Channel::Mail,
            &claim.name,
            failure,
            &exec.cluster.replica.state(),
        );
    }

    // With no MAILTO, mail goes to the job's user, who only means something to the local mailer.
    let goes_to_owner = || config.mail_owner && config.smtp.is_none() && post::sendmail().is_some();
    let to = to
        .or_else(|| goes_to_owner().then(|| vec![Party::local(&user)]))
        .filter(|to| !to.is_empty())?;

    let command = String::from_iter(
        spec.shown_command()
            .chars()
            .filter(|c| !c.is_control())
            .take(200),
    );
    Some(Letter {
        id: fastrand::u64(..),
        written: exec.cluster.clock.now(),
        job: claim.name.clone(),
        scheduled: claim.task.scheduled,
        outcome,
        subject: format!(
            "Cron <{user}@{}> {} {outcome}: {command}",
            config.name, claim.name
        ),
        user,
        // A team that has no user must not have root run the mailer for it.
        named_user: if geteuid().is_root() {
            spec.helper_user()
        } else {
            spec.run_as()
        }
        .map(str::to_owned),
        from,
        waiting: to.clone(),
        to,
        content_type,
        body: Bytes::new(),
    })
}

async fn output_of(exec: &Executor, token: Token) -> Bytes {
    let (mut body, mut offset) = (Vec::new(), 0);
    while let Some(piece) = exec.outputs.read(token, offset).await {
        if piece.dropped > 0 {
            body.extend(format!("\n[... {} bytes not kept ...]\n", piece.dropped).bytes());
        }
        offset += piece.dropped + piece.bytes.len() as u64;
        body.extend(piece.bytes);
        if piece.is_last {
            break;
        }
    }
    body.into()
}
