//! `onecron pause` and `onecron resume`

use std::time::Duration;

use onecron_core::span;
use onecron_protocol::operation::{
    Freeze, GetStatus, PauseAll, PauseJob, Period, ResumeAll, ResumeJob, Thaw,
};
use onecron_schedule::parse_duration;

use crate::{
    connect::{Target, explained},
    failure::CliResult,
    print,
};

#[derive(clap::Args, Clone)]
#[group(required = true, multiple = false)]
struct Which {
    /// The job's exact name
    job: Option<String>,
    /// Every job of this cron file
    #[arg(long, value_name = "FILE")]
    file: Option<String>,
    /// Every job of this team
    #[arg(long)]
    team: Option<String>,
    /// Every job. `resume --all` does not resume a job that was paused by its own name
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  onecron pause --all --for 30m\n  onecron pause --file billing.cron --from 2027-12-24 --until 2027-12-26 --reason 'year-end freeze'"
)]
pub struct PauseArgs {
    #[command(flatten)]
    which: Which,
    /// End the pause after this long, such as 30m
    #[arg(long = "for", value_name = "DURATION", value_parser = explained(parse_duration), conflicts_with = "until")]
    period: Option<Duration>,
    /// When the pause begins. A time with no offset is in the job's time zone, or else the cluster's [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// When the pause ends. With a date, the pause covers all of that day
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// The reason, which `status`, `why` and `runs` then show
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    which: Which,
    /// Cancel the pauses that lie ahead, and leave those that are in force
    #[arg(long)]
    planned: bool,
}

pub async fn pause(args: PauseArgs, target: &Target) -> CliResult {
    let PauseArgs {
        which,
        period,
        from,
        until,
        reason,
    } = args;
    let span_words = [
        from.as_ref().map(|from| format!(" from {from}")),
        period.map(|period| format!(" for {}", span(period))),
        until.as_ref().map(|until| format!(" until {until}")),
    ];
    let is_plain = from.is_none() && until.is_none() && reason.is_none();
    let (
        Which {
            job,
            file,
            team,
            all,
        },
        period,
    ) = (which, period.map(Period));

    let (name, count) = match job {
        Some(job) if is_plain => target.change(PauseJob { job, period }).await?,
        None if is_plain && all => target.change(PauseAll { period }).await?,
        _ => {
            target
                .change(Freeze {
                    job,
                    file,
                    team,
                    all,
                    from,
                    until,
                    period,
                    reason,
                })
                .await?
        }
    };
    let subject = match count {
        _ if all => "all jobs are".into(),
        _ if !name.is_empty() => format!("{name} is"),
        1 => "1 job is".into(),
        _ => format!("{count} jobs are"),
    };
    let when = String::from_iter(span_words.into_iter().flatten());
    print::note(format_args!(
        "{subject} paused{when}; runs that are going will finish"
    ));
    Ok(())
}

pub async fn resume(ResumeArgs { which, planned }: ResumeArgs, target: &Target) -> CliResult {
    let Which {
        job,
        file,
        team,
        all,
    } = which;
    let (name, count) = match job {
        Some(job) if !planned => target.change(ResumeJob { job }).await?,
        None if !planned && all => target.change(ResumeAll {}).await?,
        _ => {
            target
                .change(Thaw {
                    job,
                    file,
                    team,
                    all,
                    planned,
                })
                .await?
        }
    };

    if planned {
        print::note(format_args!(
            "cancelled {}",
            print::count(count, "planned pause")
        ));
    } else if name.is_empty() {
        print::note(format_args!("resumed {}", print::count(count, "job")));
    } else if count > 0 {
        print::note(format_args!("{name} is no longer paused by name"));
    } else {
        print::note(format_args!("{name} was not paused by name"));
    }

    // A token that may resume need not be one that may look.
    if all
        && !planned
        && let Ok(status) = target.ask(GetStatus {}).await
        && status.data.paused > 0
    {
        let message = format!(
            "still paused by name: {}",
            print::count(status.data.paused, "job")
        );
        print::problem("warning", &message, "`onecron jobs` shows which");
    }
    Ok(())
}
