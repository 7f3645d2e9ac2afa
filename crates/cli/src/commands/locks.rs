//! `onecron locks`

use std::time::{Duration, Instant};

use onecron_core::{Problem, view::LockView};
use onecron_protocol::operation::{GetLock, ListLocks, PAGE_ROWS, ReleaseLock, ResetLock, Seen};

use crate::{connect::Target, failure::CliResult, print};

/// A run gets five seconds between TERM and KILL, and a program hears of it within two.
const RELEASE_TIME: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Only this lock
    name: Option<String>,
    /// Only the locks that somebody holds
    #[arg(long, conflicts_with = "name")]
    held: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Stop the run that holds a lock, which frees it
    Release {
        /// The exact name of the job or the lock
        name: String,
        /// Free the lock at once. Use this only if you know that the holder's machine is off, or the job may run twice at once
        #[arg(long)]
        force: bool,
    },
    /// Let a job fire again after the clocks were wrongly ahead, or a lock be granted before its min-interval is over
    Reset {
        /// The exact name of the job or the lock
        name: String,
    },
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    match args.action {
        None => {
            let seen = match args.name {
                Some(text) => search(target, text).await?.map(|lock| vec![lock]),
                None => {
                    target
                        .list(|after| ListLocks {
                            limit: Some(PAGE_ROWS),
                            after,
                            held: args.held,
                        })
                        .await?
                }
            };
            let heading = [
                "LOCK",
                "STATE",
                "HELD BY",
                "FENCING TOKEN",
                "CALLERS WAITING",
                "LAST FIRING OR GRANT",
            ];
            print::answer(&seen, target.json, |locks| {
                print::table(heading, locks.iter().map(row))
            })
        }
        Some(Action::Release { name, force }) => {
            let (job, held) = target
                .change(ReleaseLock {
                    name: name.clone(),
                    force,
                })
                .await?;
            if held == 0 {
                print::note(format_args!("{name} was not held"));
                return Ok(());
            }
            wait_until_free(target, if job.is_empty() { &name } else { &job }).await
        }
        Some(Action::Reset { name }) => {
            let (_, lifted) = target.change(ResetLock { name: name.clone() }).await?;
            let remark = if lifted > 0 {
                ""
            } else {
                "; its fence was not in the future, and stays"
            };
            print::note(format_args!("{name} is reset{remark}"));
            Ok(())
        }
    }
}

/// The lock of this name, or else that of the job which the text means.
async fn search(target: &Target, text: String) -> CliResult<Seen<LockView>> {
    let exact = target.client()?.ask(GetLock { name: text.clone() }).await;
    if let Err(onecron_protocol::Error::NotFound(_)) = exact {
        return target
            .ask(GetLock {
                name: target.search_job(text).await?,
            })
            .await;
    }
    Ok(exact?)
}

fn row(lock: &LockView) -> [String; 6] {
    [
        lock.name.clone(),
        lock.free_at.map_or(lock.state.clone(), |at| {
            format!("{} until {}", lock.state, print::time(at))
        }),
        match &lock.label {
            Some(label) => format!("{}: {label}", print::or_dash(lock.holder.as_ref())),
            None => print::or_dash(lock.holder.as_ref()),
        },
        print::or_dash(lock.token),
        lock.waiting.to_string(),
        print::or_dash(lock.last_exec.map(print::time)),
    ]
}

/// `None` if there is no such lock, as when a program's has been freed.
async fn look(target: &Target, name: &str) -> CliResult<Option<LockView>> {
    match target
        .client()?
        .ask(GetLock {
            name: name.to_owned(),
        })
        .await
    {
        Ok(seen) => print::fresh(&seen).map(|()| Some(seen.data)),
        Err(onecron_protocol::Error::NotFound(_)) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Waits until the holders that were told to stop have done so.
pub async fn wait_until_free(target: &Target, name: &str) -> CliResult {
    let asked = Instant::now();
    while let Some(lock) = look(target, name)
        .await?
        .filter(|lock| matches!(&*lock.state, "stopping" | "unreachable"))
    {
        if lock.state == "unreachable" || asked.elapsed() > RELEASE_TIME {
            return Err(Problem::new(
                format!("{} has not confirmed that it stopped, so {name} is still held", print::or_dash(lock.holder)),
                format!("it stops when it hears of this; if its machine is dead, run `onecron locks release --force {name}`"),
            )
            .into());
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    print::note(format_args!("the lock of {name} is released"));
    Ok(())
}
