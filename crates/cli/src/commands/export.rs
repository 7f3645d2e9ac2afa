//! `onecron export`

use onecron_protocol::operation::ExportJobs;

use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Args)]
pub struct Args {
    /// Print only this file, as it was written [default: all, each under a heading that `apply` reads]
    file: Option<String>,
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    let seen = target.ask(ExportJobs { file: args.file }).await?;
    if target.json {
        print::json(&serde_json::json!({ "text": seen.data }))?;
    } else {
        super::logs::write(seen.data.as_bytes())?;
    }
    print::fresh(&seen)
}
