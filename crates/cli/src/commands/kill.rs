//! `onecron kill`

use onecron_protocol::operation::KillJob;

use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Args)]
pub struct Args {
    /// The job's exact name
    job: String,
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    let (job, count) = target.change(KillJob { job: args.job }).await?;
    if count == 0 {
        print::note(format_args!("{job} has no run going or waiting"));
        return Ok(());
    }
    print::note(format_args!(
        "stopping {} of {job}",
        print::count(count, "run")
    ));
    super::locks::wait_until_free(target, &job).await
}
