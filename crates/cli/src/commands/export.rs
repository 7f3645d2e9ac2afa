//! `onecron export`

use onecron_protocol::operation::{ExportJobs, Seen};

use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Args)]
pub struct Args {
    /// Print only this file, as it was written [default: all, each under a heading that `apply` reads]
    file: Option<String>,
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    print_text(&target.ask(ExportJobs { file: args.file }).await?, target)
}

pub fn print_text(seen: &Seen<String>, target: &Target) -> CliResult {
    if target.json {
        print::json(&serde_json::json!({ "text": seen.data }))?;
    } else {
        super::logs::write(&onecron_schedule::to_bytes(&seen.data))?;
    }
    print::fresh(seen)
}
