//! A node's own cron files, and how they become the cluster's job set.

mod read;
mod watch;

use std::{collections::BTreeMap, path::Path, time::Duration};

use onecron_core::{
    Problem, State,
    model::File,
    request::{Action, Command, FileChange, Origin},
};
use onecron_protocol::Error;
use onecron_schedule::check_links;
use tokio::{task::block_in_place, time::sleep};

use crate::{Config, LocalHost, disk::Meta, host, node::Node};
pub use read::{Listing, NAMING_RULE, Source, name_of, parse_text, read, read_bytes};

/// What `status` is told about a node's files.
#[derive(Default)]
pub(crate) struct FileReport {
    /// Of those that could be read, and of those that were deleted.
    pub(crate) hashes: Hashes,
    pub(crate) problems: Vec<Problem>,
    pub(crate) ignored: Vec<String>,
}

type Hashes = BTreeMap<String, u64>;

/// A node that has never run has no job set to fall back on, so a bad file stops it.
pub(crate) fn check_at_first_start(config: &Config) -> Result<(), Vec<Problem>> {
    let Some(path) = config.jobs.as_ref().filter(|_| !config.worker) else { return Ok(()) };
    let Listing { files, mut problems, .. } = read::read_trusted(path, config.kind, &LocalHost::default());
    if problems.is_empty() {
        problems = check_links(files.iter().map(|source| &source.file));
    }
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

/// Proposes the node's files at its start, whenever they change, and on SIGHUP.
pub(crate) async fn keep_in_step(node: &Node) -> Result<(), Problem> {
    let Some(path) = node.config.jobs.as_ref().filter(|_| !node.config.worker) else {
        report_boot(node).await;
        return Ok(());
    };
    let failed = |error| node.disk.failed(error);
    let mut seen: Hashes = node.disk.get(Meta::SeenFiles).map_err(failed)?.unwrap_or_default();
    let mut watch = watch::Watch::new(path);
    let (first_done, first) = tokio::sync::oneshot::channel();
    let mut first_done = Some(first_done);
    let syncing = async {
        loop {
            tokio::select! {
                () = watch.changed() => {}
                () = node.controls.reload.notified() => { watch.forget(); continue }
            }
            let listing = block_in_place(|| read::read_trusted(path, node.config.kind, &node.runner.host));
            node.admitted.cancelled().await;
            while !watch.has_moved_on() {
                let Ok(report) = propose(node, path, &listing, &seen).await else {
                    sleep(Duration::from_millis(200)).await;
                    continue;
                };
                if report.hashes.iter().any(|(name, hash)| seen.get(name) != Some(hash)) {
                    seen.extend(report.hashes.clone());
                    block_in_place(|| node.disk.set(Meta::SeenFiles, &seen)).map_err(failed)?;
                }
                report
                    .problems
                    .iter()
                    .take(20)
                    .for_each(|problem| tracing::error!(hint = problem.hint, "{problem}"));
                report
                    .ignored
                    .iter()
                    .take(20)
                    .for_each(|file| tracing::warn!(file, "ignored: not named like a cron file"));
                *node.files.lock() = report;
                first_done.take().map(|done| done.send(()));
                break;
            }
        }
    };
    let booting = async {
        drop(first.await);
        report_boot(node).await;
        std::future::pending().await
    };
    tokio::select! { failure = syncing => failure, never = booting => never }
}

/// Starts this node's `@reboot` jobs, once there is a job set, unless they have run in this boot.
async fn report_boot(node: &Node) {
    node.replica.when(|state| !state.files().is_empty()).await;
    drop(node.session.send(Command::Booted(host::boot_id())).await);
}

/// An error means that no majority answered, and nothing is known.
async fn propose(node: &Node, path: &Path, listing: &Listing, seen: &Hashes) -> Result<FileReport, Error> {
    // When all nodes get a new file at once, one copy in the log is enough: the leader's.
    if node.consensus.leading().is_none() {
        let bytes = listing.files.iter().map(|source| source.file.text.len()).sum::<usize>();
        sleep(Duration::from_millis(50) + onecron_link::wire::time_for(bytes) / 2).await;
    }
    let state = node.current().await?;
    let ignored = listing.ignored.iter().map(|path| path.display().to_string()).collect();
    let mut report = FileReport { hashes: Hashes::new(), problems: listing.problems.clone(), ignored };
    let change = |name: &String, file| FileChange {
        name: name.clone(),
        file,
        origin: Origin::Disk { old: seen.get(name).copied() },
    };

    let mut changes = Vec::new();
    for source in &listing.files {
        match looks_cut_short(source, &state) {
            Some(problem) => report.problems.push(problem.in_file(source.path.display())),
            None => changes.push(change(&source.file.name, Some(source.file.clone()))),
        }
    }
    let present: std::collections::BTreeSet<_> =
        listing.files.iter().map(|source| &source.file.name).collect();
    let gone: Vec<_> =
        seen.iter().filter(|(name, hash)| !present.contains(name) && **hash != File::ABSENT).collect();
    if present.is_empty() && !gone.is_empty() && report.problems.is_empty() {
        let hint = "to remove every job, leave a file that holds only a comment";
        report.problems.push(
            Problem::new("it has no cron files any more; the jobs are kept", hint).in_file(path.display()),
        );
    }
    // A file that cannot be read may hold the jobs that seem to be gone.
    if report.problems.is_empty() {
        changes.extend(gone.into_iter().map(|(name, _)| change(name, None)));
    }

    report.hashes = changes.iter().map(|change| (change.name.clone(), change.hash())).collect();
    changes.retain(|change| change.follows(state.file(&change.name)));
    if !changes.is_empty() {
        let names: Vec<_> = changes.iter().map(|change| change.name.clone()).collect();
        let by = format!("{}'s file", node.config.name).into();
        match node.operate(fastrand::u64(..), by, Action::SetFiles(changes)).await {
            Ok(_) => tracing::info!(files = names[..names.len().min(20)].join(","), "cron files proposed"),
            Err(Error::Refused(problems)) => {
                report.problems.extend(problems);
                report.hashes.retain(|name, _| !names.contains(name));
            }
            Err(error) => return Err(error),
        }
        // So that the report is not compared with a replica that lags behind it.
        drop(node.current().await);
    }
    Ok(report)
}

/// A file that is empty, or only the start of what it was, is far more often a write that failed
/// than a wish to drop jobs.
fn looks_cut_short(source: &Source, state: &State) -> Option<Problem> {
    let (new, old) = (&source.file, state.file(&source.file.name)?.source.as_ref()?);
    let text = if source.unterminated { new.text.strip_suffix('\n').unwrap_or(&new.text) } else { &new.text };
    let rest = old.text.strip_prefix(text);
    if new.lines().is_empty() && !old.lines().is_empty() && (rest.is_some() || text.trim().is_empty()) {
        let hint = "to remove all its jobs, comment them out, or use `onecron apply --allow-empty`";
        Some(Problem::new("the file is empty or cut short; its jobs are kept", hint))
    } else if source.unterminated && rest.is_some_and(|rest| !rest.is_empty() && !rest.starts_with('\n')) {
        Some(Problem::new(
            "the file ends in the middle of a line; its jobs are kept",
            "if that is meant, end the line",
        ))
    } else {
        None
    }
}
