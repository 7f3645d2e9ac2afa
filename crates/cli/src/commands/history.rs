//! `onecron history`

use onecron_core::view::RevisionView;
use onecron_protocol::operation::ListRevisions;

use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Args)]
pub struct Args {
    /// The name of one of the cluster's cron files [default: all]
    file: Option<String>,
    /// How many revisions to show
    #[arg(long, short = 'n', default_value = "100")]
    limit: usize,
}

pub async fn run(Args { file, limit }: Args, target: &Target) -> CliResult {
    let seen = target
        .ask(ListRevisions {
            file,
            limit: Some(limit),
        })
        .await?;
    print::answer(&seen, target.json, |revisions| {
        print::table(
            ["FILE", "REVISION", "AT", "BY", "REMOVED", "MESSAGE"],
            revisions.iter().map(row),
        )
    })
}

fn row(revision: &RevisionView) -> [String; 6] {
    let removed = match revision.removed_jobs {
        _ if revision.deleted => "the file".into(),
        0 => "-".into(),
        count => print::count(count as usize, "job"),
    };
    [
        revision.file.clone(),
        revision.revision.to_string(),
        print::time(revision.at),
        revision.by.clone(),
        removed,
        revision.message.clone().unwrap_or_default(),
    ]
}
