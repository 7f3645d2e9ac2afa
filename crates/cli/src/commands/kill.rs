//! `onecron kill`

use onecron_protocol::operation::KillJob;

use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Args)]
pub struct Args {
    /// The job's exact name
    job: String,
    /// Only the run with this key, also if it is booked for later
    #[arg(long)]
    key: Option<String>,
    /// Also drop all runs that are booked for later
    #[arg(long, conflicts_with = "key")]
    booked: bool,
}

pub async fn run(Args { job, key, booked }: Args, target: &Target) -> CliResult {
    let which = if key.is_some() { " with that key" } else { "" };
    let (job, count) = target.change(KillJob { job, key, booked }).await?;
    if count == 0 {
        print::note(format_args!("{job} has no run{which} going or waiting"));
        return Ok(());
    }
    print::note(format_args!(
        "stopping {} of {job}",
        print::count(count, "run")
    ));
    super::locks::wait_until_free(target, &job).await
}
