//! `onecron run`

use std::collections::BTreeSet;

use onecron_core::{JobName, Problem, Time, model::Outcome as RunOutcome, view::RunView};
use onecron_link::Remote;
use onecron_protocol::{
    Error,
    operation::{Changed, GetFiring, RunJob, Seen},
};

use super::logs;
use crate::{
    connect::{Target, explained},
    failure::{CliResult, Failure},
    print,
};

/// Queries in a row that may fail before the wait is given up. Each takes seconds without a majority.
const PATIENCE: u32 = 10;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  onecron run backup --wait\n  onecron run remind --param CUSTOMER=17 --at 'tomorrow 09:00' --key remind-17"
)]
pub struct Args {
    /// The job's exact name
    job: String,
    /// Print its output, and exit with its exit code
    #[arg(long, short)]
    wait: bool,
    /// Set one of the job's `params`
    #[arg(long = "param", short, value_name = "NAME=VALUE", value_parser = explained(name_and_value))]
    params: Vec<(String, String)>,
    /// When to start. A time with no offset is in the job's time zone [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// A name for this run. Asking again with the same key starts no second run, and `onecron kill --key` cancels it
    #[arg(long)]
    key: Option<String>,
}

fn name_and_value(text: &str) -> Result<(String, String), Problem> {
    let (name, value) = text
        .split_once('=')
        .ok_or_else(|| Problem::new("the parameter has no value", "write --param NAME=VALUE"))?;
    Ok((name.into(), value.into()))
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    let is_later = args.at.is_some();
    let request = RunJob {
        job: args.job,
        params: args.params.into_iter().collect(),
        at: args.at,
        key: args.key,
    };
    let changed = target.ask(request).await?.data;
    let ((job, scheduled), count) = (started(&changed)?, changed.count);

    if count == 0 {
        print::note(format_args!(
            "that key was used before, for the run of {job} at {}",
            print::time(scheduled)
        ));
    }
    if args.wait {
        return wait_for(target, &job, scheduled, false).await;
    }
    if target.json {
        return print::json(
            &serde_json::json!({ "job": job, "scheduled": format!("{scheduled:#}"), "count": count }),
        );
    }

    if count > 0 && is_later {
        print::note(format_args!(
            "{job} is booked for {}",
            print::time(scheduled)
        ));
    } else if count > 0 {
        print::note(format_args!(
            "{job} is starting; `onecron logs {job} --follow` shows its output"
        ));
    }
    Ok(())
}

/// The job, and the instant by which its run is known.
pub fn started(changed: &Changed) -> Result<(JobName, Time), Error> {
    let known = changed.job.clone().zip(changed.scheduled);
    known.ok_or_else(|| Error::unavailable("the node did not say which run it started"))
}

/// Prints a firing's output, and ends as it does. Of a rerun, the runs that came before it are left out.
pub async fn wait_for(
    target: &Target,
    job: &JobName,
    scheduled: Time,
    is_rerun: bool,
) -> CliResult {
    verdict(&follow(&target.client()?, job, scheduled, is_rerun).await?)
}

/// Prints the output of each run of a firing, and returns them all once it has ended.
async fn follow(
    client: &Remote,
    job: &JobName,
    scheduled: Time,
    is_rerun: bool,
) -> CliResult<Vec<RunView>> {
    let (mut shown, mut failures, mut rounds) = (BTreeSet::new(), 0, 0);
    loop {
        let firing = match client
            .ask(GetFiring {
                job: job.to_string(),
                scheduled,
                only_last_rerun: is_rerun,
            })
            .await
        {
            Ok(Seen {
                data, stale: None, ..
            }) => data,
            Ok(_) | Err(Error::Unavailable(_)) if failures < PATIENCE => {
                failures += 1;
                tokio::time::sleep(logs::POLL * 10).await;
                continue;
            }
            Ok(stale) => return print::fresh(&stale).map(|()| Vec::new()),
            Err(error) => return Err(error.into()),
        };

        failures = 0;
        let new: Vec<_> = firing
            .runs
            .iter()
            .filter(|run| shown.insert(run.token))
            .collect();
        for run in &new {
            if let Err(error) = logs::copy(client, run, true).await? {
                print::note(format_args!("warning: {error}"));
            }
        }

        if !firing.open {
            return Ok(firing.runs);
        }
        rounds += 1;
        if rounds == 60 && firing.runs.is_empty() {
            print::note(format_args!(
                "it has not started yet; `onecron why {job}` says why"
            ));
        }

        // Quick at first, since most runs start at once.
        tokio::time::sleep(if new.is_empty() {
            (logs::POLL / 10 * rounds).min(logs::POLL)
        } else {
            Default::default()
        })
        .await;
    }
}

/// The last attempt at each part decides.
fn verdict(runs: &[RunView]) -> CliResult {
    let retried = |run: &RunView| {
        let same_part = |later: &&RunView| (later.shard, &later.item) == (run.shard, &run.item);
        runs.iter()
            .filter(same_part)
            .any(|later| later.attempt > run.attempt)
    };

    if runs.is_empty() {
        return Err(Problem::new(
            "the run is not on record",
            "it was cancelled, or is older than the history that is kept",
        )
        .into());
    }
    let Some(run) = runs
        .iter()
        .find(|run| run.outcome != RunOutcome::Succeeded && !retried(run))
    else {
        return Ok(());
    };

    let reason = run
        .reason
        .as_ref()
        .map(|reason| format!(": {reason}"))
        .unwrap_or_default();
    print::note(format_args!(
        "{} {} on {}{reason}",
        run.job,
        run.outcome,
        print::or_dash(run.node.as_ref())
    ));
    let code = run
        .exit_code
        .and_then(|code| u8::try_from(code).ok())
        .filter(|code| *code != 0);
    Err(Failure::code(code.unwrap_or(1)))
}
