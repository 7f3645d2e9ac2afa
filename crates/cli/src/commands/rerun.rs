//! `onecron rerun`

use onecron_protocol::operation::RerunJob;

use super::run::{started, wait_for};
use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  onecron rerun dump yesterday\n  onecron rerun report 2027-01-02 02:30 --wait"
)]
pub struct Args {
    /// The job's exact name
    job: String,
    /// The firing's time, in the job's time zone unless it has an offset. A date is enough if the job fired once that day
    #[arg(required = true)]
    time: Vec<String>,
    /// Run it even if a job that it follows has not succeeded
    #[arg(long)]
    force: bool,
    /// Print its output, and exit with its exit code
    #[arg(long, short)]
    wait: bool,
}

pub async fn run(
    Args {
        job,
        time,
        force,
        wait,
    }: Args,
    target: &Target,
) -> CliResult {
    let request = RerunJob {
        job,
        time: time.join(" "),
        force,
    };
    let (job, scheduled) = started(&target.ask(request).await?.data)?;
    if wait {
        return wait_for(target, &job, scheduled, true).await;
    }
    if target.json {
        return print::json(
            &serde_json::json!({ "job": job, "scheduled": format!("{scheduled:#}") }),
        );
    }
    print::note(format_args!(
        "{job} runs again for {}, and then the jobs that follow it and are not paused",
        print::time(scheduled)
    ));
    Ok(())
}
