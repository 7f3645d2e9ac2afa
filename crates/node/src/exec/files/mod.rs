//! A node's own cron files, and how they become the cluster's job set.

mod read;
mod watch;

use std::{path::Path, time::Duration};

use onecron_core::{
    Problem,
    files::{FileProposal, Hashes},
    request::{Action, Command},
};
use onecron_protocol::Error;
use onecron_schedule::check_links;
use tokio::{task::block_in_place, time::sleep};

use crate::{
    base::{
        config::Config,
        host::{self, LocalHost},
    },
    cluster::disk::Meta,
    exec::Executor,
};
pub use onecron_core::files::{Listing, Source};
pub use read::{NAMING_RULE, name_of, parse_text, read, read_bytes};

/// What `status` is told about a node's files.
#[derive(Default)]
pub(crate) struct FileReport {
    /// Of those that could be read, and of those that were deleted.
    pub(crate) hashes: Hashes,
    pub(crate) problems: Vec<Problem>,
    pub(crate) ignored: Vec<String>,
}

/// A node that has never run has no job set to fall back on, so a bad file stops it.
pub(crate) fn check_at_first_start(config: &Config) -> Result<(), Vec<Problem>> {
    let Some(path) = config.own_files() else {
        return Ok(());
    };
    let Listing {
        files,
        mut problems,
        ..
    } = read::read_trusted(path, config.kind, &LocalHost::default());
    if problems.is_empty() {
        problems = check_links(files.iter().map(|source| &source.file));
    }
    if problems.is_empty() {
        Ok(())
    } else {
        Err(problems)
    }
}

/// Proposes the node's files at its start, whenever they change, and on SIGHUP.
pub(crate) async fn keep_in_step(exec: &Executor) -> Result<(), Problem> {
    let Some(path) = exec.config.own_files() else {
        report_boot(exec).await;
        return Ok(());
    };
    let failed = |error| exec.cluster.disk.failed(error);
    let mut seen: Hashes = exec
        .cluster
        .disk
        .get(Meta::SeenFiles)
        .map_err(failed)?
        .unwrap_or_default();
    let mut watch = watch::Watch::new(path);
    let (first_done, first) = tokio::sync::oneshot::channel();
    let mut first_done = Some(first_done);
    let syncing = async {
        loop {
            tokio::select! {
                () = watch.changed() => {}
                () = exec.controls.reload.notified() => { watch.forget(); continue }
            }
            let listing =
                block_in_place(|| read::read_trusted(path, exec.config.kind, &exec.runner.host));
            exec.cluster.until_admitted().await;
            while !watch.has_moved_on() {
                let Ok(report) = propose(exec, path, &listing, &seen).await else {
                    sleep(Duration::from_millis(200)).await;
                    continue;
                };
                if report
                    .hashes
                    .iter()
                    .any(|(name, hash)| seen.get(name) != Some(hash))
                {
                    seen.extend(report.hashes.clone());
                    block_in_place(|| exec.cluster.disk.set(Meta::SeenFiles, &seen))
                        .map_err(failed)?;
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
                *exec.files.lock() = report;
                first_done.take().map(|done| done.send(()));
                break;
            }
        }
    };

    let booting = async {
        drop(first.await);
        report_boot(exec).await;
        std::future::pending().await
    };
    tokio::select! { failure = syncing => failure, never = booting => never }
}

/// Starts this node's `@reboot` jobs, once there is a job set, unless they have run in this boot.
async fn report_boot(exec: &Executor) {
    exec.cluster
        .replica
        .when(|state| !state.files().is_empty())
        .await;
    drop(exec.session.send(Command::Booted(host::boot_id())).await);
}

/// An error means that no majority answered, and nothing is known.
async fn propose(
    exec: &Executor,
    path: &Path,
    listing: &Listing,
    seen: &Hashes,
) -> Result<FileReport, Error> {
    // When all nodes get a new file at once, one copy in the log is enough: the leader's.
    if exec.cluster.consensus.leading().is_none() {
        let bytes = listing
            .files
            .iter()
            .map(|source| source.file.text.len())
            .sum::<usize>();
        sleep(Duration::from_millis(50) + onecron_link::wire::time_for(bytes) / 2).await;
    }
    let state = exec.cluster.current().await?;
    let mut proposal = FileProposal::new(&state, path, listing, seen);

    if !proposal.changes.is_empty() {
        let by = format!("{}'s file", exec.config.name).into();
        match exec
            .cluster
            .operate(
                fastrand::u64(..),
                by,
                Action::SetFiles(proposal.changes.clone()),
            )
            .await
        {
            Ok(_) => {
                let names: Vec<_> = proposal
                    .changes
                    .iter()
                    .take(20)
                    .map(|change| change.name.as_str())
                    .collect();
                tracing::info!(files = names.join(","), "cron files proposed");
            }
            Err(Error::Refused(problems)) => proposal.refused(problems),
            Err(error) => return Err(error),
        }
        // So that the report is not compared with a replica that lags behind it.
        drop(exec.cluster.current().await);
    }

    let ignored = listing
        .ignored
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    Ok(FileReport {
        hashes: proposal.hashes,
        problems: proposal.problems,
        ignored,
    })
}
