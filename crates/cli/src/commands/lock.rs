//! `onecron lock`

use std::{ffi::OsString, pin::pin, time::Duration};

use clap::builder::BoolishValueParser;
use futures_util::{Stream, StreamExt};
use onecron_core::Problem;
use onecron_link::{
    Uptime,
    session::{Guard, LockRequest},
};
use onecron_node::keeper::{
    self, Exit, Keeper, KeeperOrder, KeeperReport, Launch, Newborn, Program, Role, Status, Task,
};
use onecron_protocol::Error;
use onecron_schedule::parse_duration;
use rustix::process::{Signal, kill_process, kill_process_group};

use crate::{
    connect::{Target, explained},
    failure::{CliResult, Failure},
    print, signals,
    terminal::Terminal,
};

/// Passed on to the command. While there is none yet, they end the wait.
const ENDING: [Signal; 6] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
];

/// Whoever sends one of these wants all of the command to end, and not only its first process.
const STOPPING: [Signal; 3] = [Signal::INT, Signal::QUIT, Signal::TERM];

#[derive(clap::Args)]
#[command(after_help = "\
The command gets its fencing token in ONECRON_FENCE, and its exit code is passed on.
If the lock is not granted, the command does not run, and the exit code is 75.
If the lock is lost, all that the command started is killed, and the exit code is 1.

Examples:
  onecron lock deploy --wait 10m -- ./deploy.sh
  0 * * * *  onecron lock report --min-interval 50m -- ./report     (in the crontab of every host)")]
pub struct Args {
    /// The lock's name. Only one command with this name runs at a time, on any machine
    name: String,
    /// Wait this long for the lock, in turn [default: try once]
    #[arg(long, value_name = "DURATION", value_parser = explained(parse_duration))]
    wait: Option<Duration>,
    /// Do not run if the lock was granted less than this long ago
    #[arg(long, value_name = "DURATION", value_parser = explained(parse_duration))]
    min_interval: Option<Duration>,
    /// How many may hold the lock at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    slots: u32,
    /// What `onecron locks` shows beside the holder
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// How soon the lock is freed if this process dies. The command is stopped if no majority answers for this long
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = explained(super::serve::lease))]
    lease: Duration,
    /// Give the command no cgroup, even where that is possible
    #[arg(long, env = "ONECRON_NO_CGROUP", value_parser = BoolishValueParser::new())]
    no_cgroup: bool,
    /// The command and its arguments, after --
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args, target: &Target) -> CliResult {
    let parent_cgroup = if args.no_cgroup {
        None
    } else {
        keeper::own_cgroup()
    };
    // SAFETY: no thread has been started yet.
    let newborn = unsafe { Newborn::fork(&Role::Command, parent_cgroup.as_deref()) }?;

    crate::block_on(async {
        let session = target.client()?.session_for_locks(args.lease);
        let mut ending = signals::of(ENDING.into_iter().filter(|signal| !is_ignored(*signal)))?;
        let wanted = LockRequest::new(&args.name)
            .wait(args.wait.unwrap_or_default())
            .min_interval(args.min_interval)
            .slots(args.slots)
            .label(args.label.as_deref());
        let acquiring = session.acquire(wanted);
        let outcome = tokio::select! {
            Some(signal) = ending.next() => Err(Failure::code(128 + signal.as_raw() as u8)),
            acquired = print::progress("waiting for the lock", acquiring) => Ok(acquired),
        };

        let outcome = match outcome {
            Ok(Ok(Ok(guard))) => supervise(&args, &guard, newborn, ending).await,
            Ok(Ok(Err(why))) => Err(Error::Held(why.problem(&args.name)).into()),
            Ok(Err(error)) => Err(error.into()),
            Err(interrupted) => Err(interrupted),
        };
        session.close().await;
        outcome
    })
}

/// One that the caller ignores, as `nohup` does, must stay ignored for the command.
fn is_ignored(signal: Signal) -> bool {
    signal.as_raw().try_into().is_ok_and(keeper::is_ignored)
}

/// When this returns, the command has ended. If it was stopped, so has all that it started.
async fn supervise(
    args: &Args,
    guard: &Guard,
    newborn: Newborn,
    ending: impl Stream<Item = Signal> + Unpin,
) -> CliResult {
    let mut keeper = newborn.ready().await?;
    let others = signals::of([Signal::CHILD, Signal::TSTP, Signal::WINCH])?;
    let signals = futures_util::stream::select(ending, others);
    let terminal = Terminal::for_group(keeper.remains.keeper());

    let Some(exit) = follow(args, guard, &mut keeper, signals, &terminal).await else {
        keeper.remains.kill().await;
        let message =
            "the process that watched over the command was killed, so the command was stopped";
        return Err(Problem::new(message, "run it again").into());
    };

    match exit.status {
        _ if exit.stopped.is_some() => Err(lock_was_lost(&args.name)),
        Status::Code(code) => Err(Failure::code(code as u8)),
        Status::Signal(signal) => Err(Failure::code(128 + signal as u8)),
        Status::CannotStart { error, is_missing } => {
            let message = format!("cannot run {}: {error}", args.command[0].display());
            print::problem("error", &message, "for a shell line, use sh -c '…'");
            Err(Failure::code(if is_missing { 127 } else { 126 }))
        }
        Status::Unable(handicap) => {
            print::problem(
                "error",
                &format!("this machine {handicap}"),
                handicap.hint(),
            );
            Err(Failure::code(126))
        }
        Status::NoLease | Status::KeeperDied | Status::WardenDied => Err(lock_was_lost(&args.name)),
    }
}

fn lock_was_lost(name: &str) -> Failure {
    let hint = "an operator released it, or its lease could not be renewed: see `onecron status`";
    Problem::new(
        format!("the lock {name} was lost, and the command was stopped"),
        hint,
    )
    .into()
}

/// Starts the command, and passes renewals and signals on until it has ended. `None` if the keeper dies.
async fn follow(
    args: &Args,
    guard: &Guard,
    keeper: &mut Keeper,
    mut signals: impl Stream<Item = Signal> + Unpin,
    terminal: &Terminal,
) -> Option<Exit> {
    let mut deadlines = pin!(guard.deadlines());
    let program = Program {
        path: args.command[0].clone(),
        arguments: args.command[1..].to_vec(),
        variables: vec![("ONECRON_FENCE".into(), guard.token().to_string().into())],
        place: None,
    };

    let lease = deadlines.next().await.unwrap_or_default();
    let launch = Launch {
        task: Task::Run(program),
        user: None,
        timeout_at: Uptime::NEVER,
        lease,
        stop_by: lease,
    };

    keeper
        .send(&KeeperOrder::Start(Box::new(launch)))
        .await
        .ok()?;

    let group = keeper.remains.keeper();
    let mut was_told_to_stop = false;
    loop {
        // A send fails only if the keeper has ended, which the next report shows.
        tokio::select! {
            report = keeper.report() => match report? {
                KeeperReport::Ended { exit, .. } => return Some(exit),
                KeeperReport::Suspended(signal) => terminal.follow_suspension(signal),
                KeeperReport::Ready(_) | KeeperReport::Started => {}
            },
            Some(deadline) = deadlines.next() => drop(keeper.send(&KeeperOrder::Lease(deadline)).await),
            () = guard.revoked(), if !was_told_to_stop => {
                was_told_to_stop = true;
                drop(keeper.send(&KeeperOrder::Stop).await);
            }
            Some(signal) = signals.next() => {
                if STOPPING.contains(&signal) {
                    drop(keeper.send(&KeeperOrder::LeaveNothing).await);
                }
                // The only child is the keeper, which could not stop the command if it were suspended.
                let _ = match signal {
                    Signal::CHILD => kill_process(group, Signal::CONT),
                    _ => kill_process_group(group, signal),
                };
            }
        }
    }
}
