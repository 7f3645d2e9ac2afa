//! `onecron apply`

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use onecron_core::{
    Problem,
    view::{Difference, JobChange, Preview},
};
use onecron_node::files;
use onecron_protocol::operation::{ApplyFile, DeleteFile, Operation};
use onecron_schedule::decode;

use crate::{connect::Target, failure::CliResult, print};

/// Jobs of each kind that are listed after a change. A dry run lists them all.
const SHOWN: usize = 50;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  onecron apply jobs.cron --dry-run\n  onecron apply reports.cron --as reports.cron -m 'Add the reports'\n  onecron apply --delete reports.cron"
)]
pub struct Args {
    /// The cron file, or - for standard input. It replaces the cluster's file of the same name. In a folder that has a team's name, it is that team's file
    file: PathBuf,
    #[command(flatten)]
    revising: Revising,
    /// Remove the cluster's file of this name, with its jobs
    #[arg(long, conflicts_with_all = ["name", "system", "allow_empty"])]
    delete: bool,
    /// The name that the file has in the cluster. A file that is new there needs this
    #[arg(long = "as", value_name = "NAME")]
    name: Option<PathBuf>,
    /// The file has a user column [default: as the file that it replaces]
    #[arg(long)]
    system: bool,
    /// Go ahead even if that leaves a file with no jobs
    #[arg(long)]
    allow_empty: bool,
}

/// The flags of every command that makes a revision.
#[derive(clap::Args)]
pub struct Revising {
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Why it is changed, for `onecron history`
    #[arg(long, short, value_name = "TEXT")]
    pub message: Option<String>,
    /// On a terminal, do not ask before jobs are removed
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    // The cluster takes the last part, and the folder before it if that is a team's.
    let name = args
        .name
        .as_ref()
        .unwrap_or(&args.file)
        .display()
        .to_string();
    let message = || args.revising.message.clone();
    if args.delete {
        return args
            .revising
            .make(target, |dry_run| DeleteFile {
                file: name.clone(),
                message: message(),
                dry_run,
            })
            .await;
    }

    let path = args.file.display().to_string();
    let text = decode(&files::read_bytes(&args.file)?).map_err(|problem| problem.in_file(&path))?;
    let upload = |dry_run| ApplyFile {
        text: text.clone(),
        path: Some(path.clone()),
        name: name.clone(),
        new: args.name.is_some(),
        system: args.system,
        allow_empty: args.allow_empty,
        dry_run,
        message: message(),
    };
    args.revising.make(target, upload).await
}

impl Revising {
    /// `request` is told whether it is for a dry run.
    pub async fn make<O: Operation<Reply = Preview>>(
        &self,
        target: &Target,
        request: impl Fn(bool) -> O,
    ) -> CliResult {
        let client = target.client()?;
        let is_attended = io::stdin().is_terminal() && io::stderr().is_terminal();
        if is_attended && !self.dry_run && !self.yes {
            confirm_removals(
                &print::progress("checking", client.ask(request(true)))
                    .await?
                    .data,
            )?;
        }

        let preview = print::progress("applying", client.ask(request(self.dry_run)))
            .await?
            .data;
        if target.json {
            print::json(&preview)?;
        } else {
            show(&preview, if self.dry_run { usize::MAX } else { SHOWN })?;
        }
        for warning in &preview.warnings {
            print::problem("warning", &warning.message, &warning.hint);
        }
        print::note(if self.dry_run {
            "dry run: nothing was changed"
        } else {
            "applied"
        });
        Ok(())
    }
}

fn confirm_removals(Preview { removed, .. }: &Preview) -> CliResult {
    if removed.is_empty() {
        return Ok(());
    }

    print::note(format_args!(
        "This removes {}:",
        print::count(removed.len(), "job")
    ));
    for job in removed.iter().take(SHOWN) {
        print::note(format_args!("  {} ({})", job.name, job.schedule));
    }
    print::note("Go ahead? [y/N]");

    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        return Err(Problem::new("nothing was changed", "answer y, or pass --yes").into());
    }
    Ok(())
}

fn in_words(Difference { what, old, new }: &Difference) -> String {
    let value = |value: &Option<String>| {
        value
            .as_ref()
            .map_or("nothing".into(), |value| format!("`{value}`"))
    };
    format!("{what} from {} to {}", value(old), value(new))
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
            Vec::from_iter(job.values.iter().map(in_words)).join("; "),
        ]
    };

    let kinds = [("added", added), ("changed", changed), ("removed", removed)];
    if kinds.iter().any(|(_, jobs)| !jobs.is_empty()) {
        let rows = kinds
            .iter()
            .flat_map(|(change, jobs)| jobs.iter().take(most).map(|job| (*change, job)))
            .map(row);
        print::table(["CHANGE", "JOB", "SCHEDULE", "NEXT", "CHANGES"], rows)?;
    }

    print::lines([format!(
        "{} added, {} changed, {} removed, {unchanged} unchanged",
        added.len(),
        changed.len(),
        removed.len()
    )])
}
