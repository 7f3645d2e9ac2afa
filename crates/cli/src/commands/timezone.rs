//! `onecron timezone`

use onecron_protocol::operation::SetTimezone;

use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  onecron timezone Asia/Tokyo")]
pub struct Args {
    /// A name from the tz database
    zone: String,
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    let (_, count) = target
        .change(SetTimezone {
            timezone: args.zone.clone(),
        })
        .await?;
    print::note(format_args!(
        "the cluster's zone is {}, which moved {}",
        args.zone,
        print::count(count, "job")
    ));
    Ok(())
}
