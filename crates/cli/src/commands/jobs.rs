//! `onecron jobs`

use std::time::Duration;

use onecron_core::{
    span,
    view::{JobOrder, JobState, JobView},
};
use onecron_protocol::operation::{ForgetProgram, ListJobs, PAGE_ROWS};

use crate::{
    connect::{Target, explained},
    failure::CliResult,
    print,
};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  onecron jobs --failing\n  onecron jobs backup --file db.cron --sort next"
)]
pub struct Args {
    /// Only the jobs with this text in their name or command
    text: Option<String>,
    /// Only the jobs whose last run failed, timed out, or was lost or missed
    #[arg(long, conflicts_with = "state")]
    failing: bool,
    /// Only the jobs that are unreachable, failing, blocked, overdue, paused, running or ok
    #[arg(long, value_parser = explained(str::parse::<JobState>))]
    state: Option<JobState>,
    /// Only the jobs of this cron file
    #[arg(long)]
    file: Option<String>,
    /// Only the jobs of this team
    #[arg(long)]
    team: Option<String>,
    /// By name, state (worst first), next (soonest firing), last (latest firing) or took (longest run)
    #[arg(long, value_name = "ORDER", default_value = "name", value_parser = explained(str::parse::<JobOrder>))]
    sort: JobOrder,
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

    let state = if args.failing {
        Some(JobState::Failing)
    } else {
        args.state
    };
    let page = |after| ListJobs {
        limit: Some(PAGE_ROWS),
        after,
        matching: args.text.clone().unwrap_or_default(),
        recent: Some(0),
        state,
        file: args.file.clone(),
        team: args.team.clone(),
        sort: Some(args.sort),
        ..ListJobs::default()
    };

    let seen = target
        .list(page)
        .await?
        .map(|rows| Vec::from_iter(rows.into_iter().map(|row| row.job)));
    print::answer(&seen, target.json, |jobs| {
        print::table(
            [
                "JOB",
                "STATE",
                "SCHEDULE",
                "NEXT FIRING",
                "LAST OUTCOME",
                "TOOK",
                "COMMAND",
            ],
            jobs.iter().map(row),
        )
    })
}

fn row(job: &JobView) -> [String; 7] {
    let next = match job.paused_until {
        Some(until) => format!("paused until {}", print::time(until)),
        None if job.paused => "paused".into(),
        None => print::or_dash(job.next.map(print::time)),
    };

    [
        job.name.to_string(),
        job.state.to_string(),
        job.schedule.clone(),
        next,
        print::or_dash(job.last_outcome),
        print::or_dash(
            job.last_took_ms
                .map(|took| span(Duration::from_millis(took))),
        ),
        print::shortened(&job.command, 60),
    ]
}
