//! `onecron rollback`

use onecron_protocol::operation::RollBackFile;

use super::apply::Revising;
use crate::{connect::Target, failure::CliResult};

#[derive(clap::Args)]
#[command(
    after_help = "The files on the nodes' disks are not changed. `onecron status` shows those that differ."
)]
pub struct Args {
    /// The name of one of the cluster's cron files
    file: String,
    /// The revision to go back to [default: the one before the latest]
    revision: Option<u32>,
    #[command(flatten)]
    revising: Revising,
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    let request = |dry_run| RollBackFile {
        file: args.file.clone(),
        revision: args.revision,
        message: args.revising.message.clone(),
        dry_run,
    };
    args.revising.make(target, request).await
}
