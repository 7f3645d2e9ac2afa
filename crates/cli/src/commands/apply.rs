//! `onecron apply`

use std::path::PathBuf;

use onecron_core::view::{JobChange, Preview};
use onecron_node::files;
use onecron_protocol::operation::ApplyFile;
use onecron_schedule::decode;

use crate::{connect::Target, failure::CliResult, print};

/// Jobs of each kind that are listed after a change. A dry run lists them all.
const SHOWN: usize = 50;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  onecron apply jobs.cron --dry-run\n  onecron apply reports.cron --as reports.cron"
)]
pub struct Args {
    /// It replaces the cluster's file of the same name. - is standard input
    file: PathBuf,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Replace or add the file of this name instead
    #[arg(long = "as", value_name = "NAME")]
    name: Option<PathBuf>,
    /// The file has a user column [default: as the file that it replaces]
    #[arg(long)]
    system: bool,
    /// Go ahead even if that leaves a file with no jobs
    #[arg(long)]
    allow_empty: bool,
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    let path = args.file.display().to_string();
    let upload = ApplyFile {
        text: decode(&files::read_bytes(&args.file)?).map_err(|problem| problem.in_file(&path))?,
        path: Some(path),
        name: files::name_of(args.name.as_ref().unwrap_or(&args.file)),
        new: args.name.is_some(),
        system: args.system,
        allow_empty: args.allow_empty,
        dry_run: args.dry_run,
    };

    let preview = print::progress("applying", target.client()?.ask(upload))
        .await?
        .data;
    if target.json {
        print::json(&preview)?;
    } else {
        show(&preview, if args.dry_run { usize::MAX } else { SHOWN })?;
    }

    preview
        .warnings
        .iter()
        .for_each(|warning| print::problem("warning", &warning.message, &warning.hint));
    print::note(if args.dry_run {
        "dry run: nothing was changed"
    } else {
        "applied"
    });
    Ok(())
}

fn show(
    Preview {
        added,
        changed,
        removed,
        unchanged,
        ..
    }: &Preview,
    most: usize,
) -> CliResult {
    let row = |(change, job): (&str, &JobChange)| {
        [
            change.to_owned(),
            job.name.to_string(),
            job.schedule.clone(),
            print::or_dash(job.next.map(print::time)),
            job.differences.join(", "),
        ]
    };

    let kinds = [("added", added), ("changed", changed), ("removed", removed)];
    if kinds.iter().any(|(_, jobs)| !jobs.is_empty()) {
        let rows = kinds
            .iter()
            .flat_map(|(change, jobs)| jobs.iter().take(most).map(|job| (*change, job)))
            .map(row);
        print::table(["CHANGE", "JOB", "SCHEDULE", "NEXT", "DIFFERS IN"], rows)?;
    }

    print::lines([format!(
        "{} added, {} changed, {} removed, {unchanged} unchanged",
        added.len(),
        changed.len(),
        removed.len()
    )])
}
