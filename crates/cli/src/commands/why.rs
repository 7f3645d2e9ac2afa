//! `onecron why`

use onecron_core::view::Why;
use onecron_protocol::operation::{ExplainFiring, Seen};

use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  onecron why backup\n  onecron why backup yesterday 02:30\n  onecron why backup 2027-01-02T02:30:00Z"
)]
pub struct Args {
    /// Any unique part of a job's name or command
    job: String,
    /// Explain the last firing up to this time. A time with no offset is in the job's time zone [default: now]
    time: Vec<String>,
}

pub async fn run(Args { job, time }: Args, target: &Target) -> CliResult {
    let job = target.search_job(job).await?;
    let seen: Seen<Why> = target
        .ask(ExplainFiring {
            job,
            time: (!time.is_empty()).then(|| time.join(" ")),
        })
        .await?;
    print::answer(&seen, target.json, |why| print::lines(&why.explanation))
}
