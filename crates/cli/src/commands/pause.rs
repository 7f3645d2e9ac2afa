//! `onecron pause` and `onecron resume`

use std::time::Duration;

use onecron_core::span;
use onecron_protocol::operation::{GetStatus, PauseAll, PauseJob, Period, ResumeAll, ResumeJob};
use onecron_schedule::parse_duration;

use crate::{
    connect::{Target, explained},
    failure::CliResult,
    print,
};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Which {
    /// The job's exact name
    job: Option<String>,
    /// Every job. One that was paused by name stays paused until it is resumed by name
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  onecron pause --all --for 30m")]
pub struct PauseArgs {
    #[command(flatten)]
    which: Which,
    /// Resume by itself after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = explained(parse_duration))]
    period: Option<Duration>,
}

pub async fn pause(PauseArgs { which, period }: PauseArgs, target: &Target) -> CliResult {
    let (job, _) = match which.job {
        Some(job) => {
            target
                .change(PauseJob {
                    job,
                    period: period.map(Period),
                })
                .await?
        }
        None => {
            target
                .change(PauseAll {
                    period: period.map(Period),
                })
                .await?
        }
    };

    let period = period
        .map(|period| format!(" for {}", span(period)))
        .unwrap_or_default();
    let subject = if which.all {
        "all jobs are".into()
    } else {
        format!("{job} is")
    };

    print::note(format_args!(
        "{subject} paused{period}; runs that are going will finish"
    ));
    Ok(())
}

pub async fn resume(which: Which, target: &Target) -> CliResult {
    let (job, count) = match which.job {
        Some(job) => target.change(ResumeJob { job }).await?,
        None => target.change(ResumeAll {}).await?,
    };
    if !which.all {
        print::note(format_args!(
            "{job} {}",
            if count > 0 {
                "is no longer paused by name"
            } else {
                "was not paused by name"
            }
        ));
        return Ok(());
    }

    print::note(format_args!("resumed {}", print::count(count, "job")));
    let paused = target.ask(GetStatus {}).await?.data.paused;
    if paused > 0 {
        print::problem(
            "warning",
            &format!("still paused by name: {}", print::count(paused, "job")),
            "`onecron jobs` shows which",
        );
    }
    Ok(())
}
