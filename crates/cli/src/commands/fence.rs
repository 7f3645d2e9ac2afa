//! `onecron fence`

use onecron_core::Problem;
use onecron_protocol::operation::CheckFence;

use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  onecron fence \"$ONECRON_JOB\" \"$ONECRON_FENCE\" && mv report.new report"
)]
pub struct Args {
    /// A lock's name, or a job's in full
    name: String,
    /// The fencing token, which a job finds in ONECRON_FENCE
    token: u64,
}

pub async fn run(Args { name, token }: Args, target: &Target) -> CliResult {
    let holds = target
        .client()?
        .ask(CheckFence {
            name: name.clone(),
            token,
        })
        .await?
        .confirmed()?;
    if target.json {
        print::json(&serde_json::json!({ "holds": holds }))?;
    }

    let stale = || {
        Problem::new(
            format!("token {token} does not hold {name}"),
            "stop: the lock may be someone else's",
        )
    };
    Ok(holds.then_some(()).ok_or_else(stale)?)
}
