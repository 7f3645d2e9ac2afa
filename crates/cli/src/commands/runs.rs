//! `onecron runs`

use std::time::Duration;

use onecron_core::{span, view::RunView};
use onecron_protocol::{
    operation::{LatestRuns, Period},
    parse_duration,
};

use crate::{
    connect::{Target, explained},
    failure::CliResult,
    print,
};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  onecron runs --failed --since 24h\n  onecron runs backup --limit 10 --json"
)]
pub struct Args {
    /// Any unique part of a job's name or command [default: all jobs]
    job: Option<String>,
    /// Only the runs that failed, timed out, were killed, lost or missed, or are unreachable
    #[arg(long)]
    failed: bool,
    /// Only the runs of the last so long, such as 90m, 24h or 7d
    #[arg(long, value_name = "DURATION", value_parser = explained(parse_duration))]
    since: Option<Duration>,
    /// Only the runs on this node
    #[arg(long)]
    node: Option<String>,
    /// The most runs to list
    #[arg(long, short = 'n', default_value = "50", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    limit: u32,
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    let job = match args.job {
        Some(text) => Some(target.search_job(text).await?),
        None => None,
    };
    let seen = target
        .ask(LatestRuns {
            job,
            limit: args.limit,
            failed: args.failed,
            since: args.since.map(Period),
            node: args.node,
        })
        .await?;
    print::answer(&seen, target.json, |runs| {
        table(runs)?;
        let mut open: Vec<_> = runs
            .iter()
            .filter_map(|run| Some((&run.job, run.scheduled, run.progress?)))
            .collect();
        open.sort_by_key(|(job, scheduled, _)| (*job, *scheduled));
        open.dedup();
        print::lines(open.iter().map(|(job, scheduled, progress)| {
            let (done, parts) = (progress.succeeded + progress.failed, progress.parts);
            format!(
                "{job} at {}: {done} of {parts} parts have ended, {} without success",
                print::time(*scheduled),
                progress.failed
            )
        }))
    })
}

pub fn table(runs: &[RunView]) -> CliResult {
    print::table(
        [
            "JOB",
            "SCHEDULED FOR",
            "NODE",
            "RUN",
            "OUTCOME",
            "TOOK",
            "DETAIL",
        ],
        runs.iter().map(row),
    )
}

fn row(run: &RunView) -> [String; 7] {
    let details = [
        run.through
            .map(|through| format!("through {}", print::time(through))),
        (!matches!(&*run.trigger, "schedule" | "after")).then(|| run.trigger.clone()),
        run.key
            .as_ref()
            .map(|key| format!("key {}", print::shortened(key, 40))),
        run.shard.map(|shard| format!("shard {shard}")),
        run.item
            .as_ref()
            .map(|item| format!("item {}", print::shortened(item, 40))),
        (run.attempt > 1).then(|| format!("attempt {}", run.attempt)),
        run.exit_code
            .filter(|code| *code != 0)
            .map(|code| format!("exit code {code}")),
        run.reason.clone(),
    ];
    [
        run.job.to_string(),
        print::time(run.scheduled),
        print::or_dash(run.node.as_ref()),
        print::or_dash(run.token),
        run.outcome.to_string(),
        print::or_dash(
            run.ended
                .zip(run.started)
                .map(|(ended, started)| span(ended.since(started))),
        ),
        details.into_iter().flatten().collect::<Vec<_>>().join("; "),
    ]
}
