//! `onecron lock`

use std::{
    ffi::OsString, fs::File, io, os::unix::process::CommandExt, pin::pin, process::Command, time::Duration,
};

use futures_util::{Stream, StreamExt};
use nix::sys::signal::{self as handlers, SigHandler, SigSet};
use onecron_client::{Error, Guard};
use onecron_core::Problem;
use onecron_schedule::parse_duration;
use rustix::{
    process::{self, Pid, Signal, WaitOptions, WaitStatus, kill_process_group, test_kill_process_group},
    termios::{tcgetpgrp, tcsetpgrp},
};
use tokio::time::{sleep, timeout};

use crate::{
    connect::{Target, explained},
    failure::{Failure, Outcome},
    guardian::Guardian,
    init, print, signals,
};

/// From TERM to KILL, when an operator wants the lock.
const TERM_GRACE: Duration = Duration::from_secs(5);
/// Passed on to the command. While there is none yet, they end the wait.
const ENDING: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

#[derive(clap::Args)]
#[command(after_help = "\
The command gets its fencing token in ONECRON_FENCE, and its exit code is passed on. Without the lock
the exit code is 75. If the lock is lost, the command's process group is killed and the exit code is 1.

Examples:
  onecron lock deploy --wait 10m -- ./deploy.sh
  0 * * * *  onecron lock report --min-interval 50m -- ./report     (in the crontab of every host)")]
pub struct Args {
    name: String,
    /// Wait this long for the lock, in turn [default: try once]
    #[arg(long, value_name = "DURATION", value_parser = explained(parse_duration))]
    wait: Option<Duration>,
    /// Do not run if the lock was granted less than this long ago
    #[arg(long, value_name = "DURATION", value_parser = explained(parse_duration))]
    min_interval: Option<Duration>,
    /// How long the lock outlives this process, and how long this process lasts without a majority
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = explained(super::serve::lease))]
    lease: Duration,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args, target: &Target) -> Outcome {
    // SAFETY: no thread has been started yet.
    let guardian = unsafe { Guardian::start() }?;
    crate::block_on(async {
        let client = target.client()?.with_lease(args.lease);
        let mut ending = signals::of(ENDING.into_iter().filter(|signal| !is_ignored(*signal)))?;
        let acquiring = client.acquire(&args.name, args.wait.unwrap_or_default(), args.min_interval);
        let outcome = tokio::select! {
            Some(signal) = ending.next() => Err(Failure::code(128 + signal.as_raw() as u8)),
            acquired = print::progress("waiting for the lock", acquiring) => Ok(acquired),
        };
        let outcome = match outcome {
            Ok(Ok(Ok(guard))) => supervise(&args, &guard, guardian, ending).await,
            Ok(Ok(Err(why))) => Err(Error::Held(why.problem(&args.name)).into()),
            Ok(Err(error)) => Err(error.into()),
            Err(interrupted) => Err(interrupted),
        };
        client.close().await;
        outcome
    })
}

/// One that the caller ignores, as `nohup` does, must stay ignored for the command.
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: ignoring a signal runs no code of ours.
    let before =
        signal.as_raw().try_into().and_then(|signal| unsafe { handlers::signal(signal, SigHandler::SigIgn) });
    matches!(before, Ok(SigHandler::SigIgn))
}

/// When this returns, the command is not going.
async fn supervise(
    args: &Args,
    guard: &Guard,
    mut guardian: Guardian,
    ending: impl Stream<Item = Signal> + Unpin,
) -> Outcome {
    let group = guardian.group;
    let mut signals =
        futures_util::stream::select(ending, signals::of([Signal::CHILD, Signal::TSTP, Signal::WINCH])?);
    let mut deadlines = pin!(guard.deadlines());
    deadlines.next().await.inspect(|deadline| guardian.set_deadline(*deadline));
    // The command's orphans come here to be reaped. A zombie would keep its group from ever being empty.
    process::set_child_subreaper(Some(process::getpid())).map_err(io::Error::from)?;
    let child = spawn(&args.command, guard, group)?;
    let terminal = Terminal { group };

    let mut ended = pin!(async {
        while let Some(signal) = signals.next().await {
            if signal != Signal::CHILD {
                let _ = kill_process_group(group, signal);
            } else if let Some(status) = reap(child, &terminal) {
                return Some(status);
            }
        }
        None
    });
    let lost = async {
        guard.lost().await;
        // It may be stopped, and would then not see the TERM.
        [Signal::TERM, Signal::CONT].into_iter().for_each(|signal| _ = kill_process_group(group, signal));
    };
    let mut renewals = Box::pin(async {
        while let Some(deadline) = deadlines.next().await {
            guardian.set_deadline(deadline);
        }
    });
    let status = tokio::select! {
        biased;
        () = lost => None,
        status = &mut ended => status,
        () = &mut renewals => None,
    };
    if let Some(status) = status {
        drop(renewals);
        guardian.dismiss();
        return init::exit_like(status);
    }

    // The guardian cuts this short when the lease runs out.
    drop(timeout(TERM_GRACE, futures_util::future::select(ended, renewals)).await);
    let _ = kill_process_group(group, Signal::KILL);
    while test_kill_process_group(group).is_ok() {
        reap(child, &terminal);
        sleep(Duration::from_millis(2)).await;
    }
    let hint = "an operator released it, or its lease could not be renewed: see `onecron status`";
    Err(Problem::new(format!("the lock {} was lost, and the command was stopped", args.name), hint).into())
}

fn spawn(words: &[OsString], guard: &Guard, group: Pid) -> Outcome<Pid> {
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .env("ONECRON_FENCE", guard.token().to_string())
        .process_group(group.as_raw_pid());
    command.spawn().map(|child| Pid::from_child(&child)).map_err(|error| {
        print::problem(
            "error",
            &format!("cannot run {}: {error}", words[0].display()),
            "for a shell line, use sh -c '…'",
        );
        Failure::code(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    })
}

/// Returns the command's status if it has ended.
fn reap(child: Pid, terminal: &Terminal) -> Option<WaitStatus> {
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
        match status.stopping_signal() {
            _ if pid != child => {}
            Some(signal) => terminal.follow_stop(signal),
            None => return Some(status),
        }
    }
    None
}

/// Job control for a command in a group of its own. It is given the terminal only when it asks for
/// it, so that a pager further down the pipe keeps it otherwise.
struct Terminal {
    group: Pid,
}

impl Terminal {
    fn follow_stop(&self, signal: i32) {
        let wants_terminal = [Signal::TTIN, Signal::TTOU].map(Signal::as_raw).contains(&signal);
        if !wants_terminal && signal != Signal::TSTP.as_raw() {
            return;
        }
        if !(wants_terminal && pass_terminal(process::getpgrp(), self.group)) {
            // Stopping too lets the user's shell see it. This goes on after `fg` or `bg`.
            pass_terminal(self.group, process::getpgrp());
            let _ = process::kill_process(process::getpid(), Signal::STOP);
        }
        let _ = kill_process_group(self.group, Signal::CONT);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        pass_terminal(self.group, process::getpgrp());
    }
}

/// Returns whether `from` had the terminal, and `to` has it now.
fn pass_terminal(from: Pid, to: Pid) -> bool {
    // Unless this is blocked, a process in the background is stopped for trying.
    let _ = SigSet::from(handlers::Signal::SIGTTOU).thread_block();
    File::open("/dev/tty").is_ok_and(|tty| tcgetpgrp(&tty) == Ok(from) && tcsetpgrp(&tty, to).is_ok())
}
