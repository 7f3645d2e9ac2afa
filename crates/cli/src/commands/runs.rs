//! `onecron runs`

use onecron_core::{span, view::RunView};
use onecron_protocol::operation::LatestRuns;

use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  onecron runs backup --limit 10 --json")]
pub struct Args {
    /// Any unique part of a job's name or command [default: all jobs]
    job: Option<String>,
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
            "SCHEDULED",
            "NODE",
            "TOKEN",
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
        (run.trigger != "schedule").then(|| run.trigger.clone()),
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
