//! Mails what a run printed, as cron does, from the node that has the output.

use std::{path::PathBuf, time::Duration};

use lettre::{
    Address, AsyncTransport, Message,
    message::header::{ContentType, HeaderName, HeaderValue},
};
use onecron_core::{
    model::{Outcome, Token},
    scheduler::Claim,
};
use onecron_link::Uptime;
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    base::{
        host::{self, Account},
        smtp::Smtp,
    },
    exec::{
        Executor,
        keeper::{Launch, Place, Program, Status, Task},
    },
};

const SEND_TIME: Duration = Duration::from_secs(30);

/// The pauses before further attempts.
const RETRIES: [u64; 3] = [1, 10, 60];

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Bounds the mails that wait, and those being sent.
pub struct Outbox {
    waiting: Semaphore,
    sending: Semaphore,
}

impl Default for Outbox {
    fn default() -> Self {
        Self {
            waiting: Semaphore::new(10_000),
            sending: Semaphore::new(4),
        }
    }
}

pub(super) async fn send_output(exec: &Executor, claim: &Claim, token: Token, outcome: Outcome) {
    let (config, outbox) = (&exec.config, &exec.runner.mail);
    let Ok(owner) = exec.runner.host.account(claim.spec.user.as_deref()) else {
        return;
    };
    let (mailto, job) = (claim.spec.var("MAILTO"), &*claim.name);

    // With no MAILTO, mail goes to the job's user, who only means something to the local mailer.
    let to_owner = || {
        let has_local_mailer = config.smtp.is_none() && sendmail().is_some();
        (config.mail_owner && has_local_mailer).then_some(owner.name.as_str())
    };
    let recipients: Vec<_> = mailto
        .or_else(to_owner)
        .unwrap_or_default()
        .split([',', ' '])
        .filter(|to| !to.is_empty())
        .collect();

    // What an `each` job prints when it succeeds is its items.
    let only_items = claim.spec.options().each.is_some()
        && claim.task.spread.is_none()
        && outcome == Outcome::Succeeded;
    if recipients.is_empty() || only_items {
        return;
    }

    let Ok(_place) = outbox.waiting.try_acquire() else {
        return tracing::warn!(job, "too much mail is waiting; this is dropped");
    };
    let mut pauses = RETRIES.into_iter();
    loop {
        let attempt = async {
            let _turn = outbox.sending.acquire().await?;
            let message = compose(exec, claim, token, outcome, &owner.name, &recipients).await?;
            match &config.smtp {
                Some(Smtp(transport)) => Ok(timeout(SEND_TIME, transport.send(message))
                    .await?
                    .map(drop)?),
                None => post_locally(exec, &owner, &message, &recipients).await,
            }
        };

        let Some(Err(error)) = exec.runner.abort.run_until_cancelled(attempt).await else {
            return;
        };
        let has_mailer = config.smtp.is_some() || sendmail().is_some();
        let pause = if has_mailer && !exec.runner.stopping.is_cancelled() {
            pauses.next()
        } else {
            None
        };

        tracing::warn!(
            job,
            token = token.0,
            error = error.to_string(),
            again = pause.is_some(),
            "cannot mail the output"
        );
        let Some(pause) = pause else { return };
        drop(timeout(Duration::from_secs(pause), exec.runner.stopping.cancelled()).await);
    }
}

async fn compose(
    exec: &Executor,
    claim: &Claim,
    token: Token,
    outcome: Outcome,
    user: &str,
    recipients: &[&str],
) -> Result<Message, Failure> {
    let machine = host::hostname();
    let address = |name: &str| {
        if name.contains('@') {
            name.parse::<Address>()
        } else {
            Address::new(name, &machine).or_else(|_| Address::new(name, "localhost"))
        }
    };

    let (mut body, mut offset) = (Vec::new(), 0);
    while let Some(piece) = exec.outputs.read(token, offset).await {
        if piece.dropped > 0 {
            body.extend(format!("\n[… {} bytes not kept …]\n", piece.dropped).bytes());
        }
        offset += piece.dropped + piece.bytes.len() as u64;
        body.extend(piece.bytes);
        if piece.is_last {
            break;
        }
    }

    let command: String = claim
        .spec
        .shown_command()
        .chars()
        .filter(|c| !c.is_control())
        .take(200)
        .collect();
    let content_type = claim
        .spec
        .var("CONTENT_TYPE")
        .and_then(|given| ContentType::parse(given).ok());
    let header =
        |name, value: String| HeaderValue::new(HeaderName::new_from_ascii_str(name), value);
    let mut message = Message::builder()
        .from(
            address(
                claim
                    .spec
                    .var("MAILFROM")
                    .filter(|from| !from.is_empty())
                    .unwrap_or(user),
            )?
            .into(),
        )
        .subject(format!("Cron <{user}@{}> {command}", exec.config.name))
        .header(content_type.unwrap_or(ContentType::TEXT_PLAIN))
        .raw_header(header("Auto-Submitted", "auto-generated".into()))
        .raw_header(header("Onecron-Job", claim.name.to_string()))
        .raw_header(header(
            "Onecron-Scheduled",
            claim.task.scheduled.to_string(),
        ))
        .raw_header(header("Onecron-Outcome", outcome.to_string()));
    for recipient in recipients {
        message = message.to(address(recipient)?.into());
    }
    Ok(message.body(String::from_utf8_lossy(&body).into_owned())?)
}

/// Daemons often run without the `sbin` directories in their path.
fn sendmail() -> Option<PathBuf> {
    which::which("sendmail")
        .or_else(|_| which::which("/usr/sbin/sendmail"))
        .ok()
}

/// As under cron, the mailer has the rights of the job's user. It sees nothing of the node's own.
async fn post_locally(
    exec: &Executor,
    owner: &Account,
    message: &Message,
    recipients: &[&str],
) -> Result<(), Failure> {
    let mailer = sendmail().ok_or("this node has neither `sendmail` nor --smtp")?;
    let mut arguments = vec!["-i".to_owned()];
    if let Some(from) = message.envelope().from() {
        arguments.extend(["-f".into(), from.to_string()]);
    }

    // The names go as they were written, so that the mailer's aliases apply, and never as options.
    arguments.push("--".into());
    arguments.extend(recipients.iter().map(ToString::to_string));

    let text = String::from_utf8_lossy(&message.formatted()).replace("\r\n", "\n");
    let directories = std::env::current_dir()
        .into_iter()
        .chain(["/".into()])
        .collect();
    let program = Program {
        path: mailer.into(),
        arguments: arguments.into_iter().map(Into::into).collect(),
        variables: exec.runner.environment_of(owner).into_iter().collect(),
        place: Some(Place {
            directories,
            input: text.into(),
            output: None,
            lists_items: false,
        }),
    };

    let launch = Launch {
        task: Task::Run(program),
        user: owner.switch.clone(),
        timeout_at: Uptime::now() + SEND_TIME,
        // Mail needs no lock.
        lease: Uptime::NEVER,
        stop_by: Uptime::NEVER,
    };

    match exec.warden.run(launch, std::future::pending()).await.status {
        Status::Code(0) => Ok(()),
        Status::Code(code) => Err(format!("sendmail ended with exit code {code}").into()),
        Status::Signal(signal) => Err(format!("sendmail was ended by signal {signal}").into()),
        Status::CannotStart { error, .. } => Err(format!("cannot start sendmail: {error}").into()),
        Status::Unable(handicap) => Err(format!("the node {handicap}").into()),
        Status::NoLease | Status::KeeperDied | Status::WardenDied => {
            Err("sendmail was stopped".into())
        }
    }
}
