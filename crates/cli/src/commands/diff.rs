//! `onecron diff`

use onecron_protocol::operation::DiffFile;

use crate::{connect::Target, failure::CliResult};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  onecron diff jobs.cron        the latest change\n  onecron diff jobs.cron 3      all changes since revision 3"
)]
pub struct Args {
    /// The name of one of the cluster's cron files
    file: String,
    /// The older revision [default: the one before the latest]
    from: Option<u32>,
    /// The newer revision [default: the latest]
    to: Option<u32>,
}

pub async fn run(Args { file, from, to }: Args, target: &Target) -> CliResult {
    super::export::print_text(&target.ask(DiffFile { file, from, to }).await?, target)
}
