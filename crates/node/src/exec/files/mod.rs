//! A node's own cron files, and how they become the cluster's job set.

mod read;
mod watch;

use std::{path::Path, sync::Arc, time::Duration};

use onecron_core::{
    Problem, State,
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
    exec::Executor,
};
pub use onecron_core::files::{Listing, Source};
pub use read::{NAMING_RULE, name_of, parse_text, read, read_bytes};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Problems, and ignored files, that are logged at once.
const LOGGED: usize = 20;

/// What `status` is told about a node's files.
#[derive(Default)]
pub(crate) struct FileReport {
    /// Of those that could be read, and of those that were deleted.
    pub(crate) hashes: Hashes,
    pub(crate) problems: Vec<Problem>,
    pub(crate) ignored: Vec<String>,
    /// The state in which the problems were found, if there are any.
    as_of: Option<Arc<State>>,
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
    } = read::read_trusted(path, &[], config.kind, &LocalHost::default());
    if problems.is_empty() {
        problems = check_links(files.iter().map(|source| &source.file));
    }
    if problems.is_empty() {
        Ok(())
    } else {
        Err(problems)
    }
}

/// How often files that were not taken are compared with the job set again, if that has changed.
const RECONSIDER: Duration = Duration::from_secs(1);

/// Proposes the node's files at its start, whenever they change, and on SIGHUP.
pub(crate) async fn keep_in_step(exec: &Executor) {
    let has_lease = |state: &State| {
        let own = state.members().get(&exec.config.name);
        own.is_some_and(|own| own.epoch.is_same_start(&exec.cluster.epoch()))
    };
    exec.cluster.replica.when(has_lease).await;

    match exec.config.own_files() {
        Some(path) => {
            let mut files = OwnFiles {
                exec,
                path,
                watch: watch::Watch::new(path, exec.cluster.clone()),
                listing: Listing::default(),
                is_starting: true,
            };
            files.watch.changed().await;
            files.read_and_propose().await;
            tracing::info!("the cluster knows this node's cron files");
            tokio::join!(report_boot(exec), files.follow());
        }
        None => {
            withdraw_copies(exec).await;
            report_boot(exec).await;
        }
    }
}

struct OwnFiles<'a> {
    exec: &'a Executor,
    path: &'a Path,
    watch: watch::Watch,
    listing: Listing,
    /// No file has changed since the node started.
    is_starting: bool,
}

impl OwnFiles<'_> {
    async fn follow(&mut self) {
        loop {
            // Reconsidering what is no longer on the disk would end at once, and never let the new files settle.
            let is_current = !self.watch.has_moved_on();
            tokio::select! {
                () = self.watch.changed() => {
                    self.is_starting = false;
                                self.read_and_propose().await;
                            }
            () = self.exec.controls.reload.notified() => self.watch.forget(),
            () = job_set_changes_under_problems(self.exec), if is_current => self.propose().await,
            }
        }
    }

    async fn read_and_propose(&mut self) {
        let teams = self.watch.teams();
        let read = || {
            read::read_trusted(
                self.path,
                &teams,
                self.exec.config.kind,
                &self.exec.runner.host,
            )
        };
        self.listing = block_in_place(read);
        self.propose().await;
    }

    /// Returns when the cluster knows the listing, or the files have changed again.
    async fn propose(&mut self) {
        while !self.watch.has_moved_on() {
            match self.bring_cluster_up_to_date().await {
                Ok(report) => {
                    log_if_new(&report, &self.exec.files.lock());
                    *self.exec.files.lock() = report;
                    return;
                }
                Err(Error::Refused(problems)) => {
                    self.exec.files.lock().problems = problems;
                    sleep(RECONSIDER).await;
                }
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// A refusal means that the job set changed meanwhile, or that not all nodes can read the files yet.
    async fn bring_cluster_up_to_date(&mut self) -> Result<FileReport, Error> {
        let (cluster, name) = (&self.exec.cluster, &self.exec.config.name);
        // When all nodes get a new file at once, one copy in the log is enough: the leader's.
        if cluster.consensus.leading().is_none() {
            let bytes = self
                .listing
                .files
                .iter()
                .map(|source| source.file.text.len())
                .sum();
            sleep(Duration::from_millis(50) + onecron_link::wire::time_for(bytes) / 2).await;
        }

        loop {
            let state = cluster.current().await?;
            let proposal = block_in_place(|| {
                FileProposal::new(&state, name, self.path, &self.listing, self.is_starting)
            });
            let Some(report) = proposal.report else {
                let as_of = (!proposal.problems.is_empty()).then_some(state);
                let ignored = self
                    .listing
                    .ignored
                    .iter()
                    .map(|path| path.display().to_string())
                    .collect();
                return Ok(FileReport {
                    hashes: proposal.hashes,
                    problems: proposal.problems,
                    ignored,
                    as_of,
                });
            };

            let by = format!("{name}'s file").into();
            cluster
                .operate(fastrand::u64(..), by, Action::ReportDisk(report))
                .await?;
        }
    }
}

/// What kept a file from being taken may be gone once the job set has changed.
async fn job_set_changes_under_problems(exec: &Executor) {
    let Some(earlier) = exec.files.lock().as_of.clone() else {
        return std::future::pending().await;
    };
    while exec.cluster.replica.state().has_files_of(&earlier) {
        sleep(RECONSIDER).await;
    }
}

fn log_if_new(report: &FileReport, before: &FileReport) {
    for problem in report
        .problems
        .iter()
        .take(LOGGED)
        .filter(|problem| !before.problems.contains(problem))
    {
        tracing::error!(hint = problem.hint, "{problem}");
    }
    for file in report
        .ignored
        .iter()
        .take(LOGGED)
        .filter(|file| !before.ignored.contains(file))
    {
        tracing::warn!(file, "ignored: not named like a cron file");
    }
}

/// A node that no longer reads files must not count among those that hold them.
async fn withdraw_copies(exec: &Executor) {
    let name = &exec.config.name;
    while exec
        .cluster
        .replica
        .state()
        .copies_of(name)
        .next()
        .is_some()
    {
        let action = Action::WithdrawCopies(name.clone());
        drop(
            exec.cluster
                .operate(fastrand::u64(..), name.to_string().into(), action)
                .await,
        );
        sleep(RETRY_PAUSE).await;
    }
}

/// Starts this node's `@reboot` jobs, once there is a job set, unless they have run in this boot.
async fn report_boot(exec: &Executor) {
    exec.cluster
        .replica
        .when(|state| !state.files().is_empty())
        .await;
    drop(exec.session.send(Command::Booted(host::boot_id())).await);
}
