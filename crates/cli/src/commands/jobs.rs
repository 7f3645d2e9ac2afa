//! `onecron jobs`

use onecron_core::view::JobView;
use onecron_protocol::operation::{ForgetProgram, ListJobs, PAGE_ROWS};

use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Remove the in-process jobs of a program that is gone for good
    Forget { program: String },
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    if let Some(Action::Forget { program }) = args.action {
        target
            .change(ForgetProgram {
                program: program.clone(),
            })
            .await?;
        print::note(format_args!(
            "the jobs of {program} are removed, until it next starts"
        ));
        return Ok(());
    }

    let page = |after| ListJobs {
        limit: Some(PAGE_ROWS),
        after,
        matching: String::new(),
        recent: Some(0),
    };

    let seen = target
        .list(page)
        .await?
        .map(|rows| Vec::from_iter(rows.into_iter().map(|row| row.job)));
    print::answer(&seen, target.json, |jobs| {
        print::table(
            ["JOB", "SCHEDULE", "NEXT", "LAST", "COMMAND"],
            jobs.iter().map(row),
        )
    })
}

fn row(job: &JobView) -> [String; 5] {
    let next = match job.paused_until {
        Some(until) => format!("paused until {}", print::time(until)),
        None if job.paused => "paused".into(),
        None => print::or_dash(job.next.map(print::time)),
    };

    let last = if job.unreachable > 0 {
        "unreachable".into()
    } else if job.running > 0 {
        "running".into()
    } else {
        print::or_dash(job.last_outcome)
    };
    [
        job.name.to_string(),
        job.schedule.clone(),
        next,
        last,
        print::shortened(&job.command, 60),
    ]
}
