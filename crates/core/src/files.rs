//! What a node proposes when it has read its own cron files.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use onecron_schedule::CronFile;

use crate::{
    Problem, State,
    model::File,
    request::{FileChange, Origin},
};

/// By a file's name. One that has been deleted has [`File::ABSENT`].
pub type Hashes = BTreeMap<String, u64>;

/// What a path holds.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<Source>,
    /// Each names its place.
    pub problems: Vec<Problem>,
    /// Entries of a directory that are not taken for cron files.
    pub ignored: Vec<PathBuf>,
}

pub struct Source {
    pub path: PathBuf,
    pub file: Arc<CronFile>,
    /// Its last line had no newline.
    pub unterminated: bool,
}

pub struct FileProposal {
    /// Those that the cluster would take.
    pub changes: Vec<FileChange>,
    /// What the node has now: of the files that could be read, and of those that were deleted.
    pub hashes: Hashes,
    pub problems: Vec<Problem>,
}

impl FileProposal {
    /// `seen` has what the node's files were when they were last compared with the cluster's.
    pub fn new(state: &State, path: &Path, listing: &Listing, seen: &Hashes) -> Self {
        let change = |name: &String, file| {
            let origin = Origin::Disk {
                old: seen.get(name).copied(),
            };
            FileChange {
                name: name.clone(),
                file,
                origin,
            }
        };

        let (mut changes, mut problems) = (Vec::new(), listing.problems.clone());
        for source in &listing.files {
            match looks_cut_short(source, state) {
                Some(problem) => problems.push(problem.in_file(source.path.display())),
                None => changes.push(change(&source.file.name, Some(source.file.clone()))),
            }
        }

        let present: BTreeSet<_> = listing
            .files
            .iter()
            .map(|source| &source.file.name)
            .collect();
        let gone: Vec<_> = seen
            .iter()
            .filter(|(name, hash)| !present.contains(name) && **hash != File::ABSENT)
            .collect();
        if present.is_empty() && !gone.is_empty() && problems.is_empty() {
            let hint = "to remove every job, leave a file that holds only a comment";
            problems.push(
                Problem::new("it has no cron files any more; the jobs are kept", hint)
                    .in_file(path.display()),
            );
        }

        // A file that cannot be read may hold the jobs that seem to be gone.
        if problems.is_empty() {
            changes.extend(gone.into_iter().map(|(name, _)| change(name, None)));
        }

        let hashes = changes
            .iter()
            .map(|change| (change.name.clone(), change.hash()))
            .collect();
        changes.retain(|change| change.follows(state.file(&change.name)));
        Self {
            changes,
            hashes,
            problems,
        }
    }

    /// The cluster has refused the changes, so their files count as not seen.
    pub fn refused(&mut self, problems: Vec<Problem>) {
        self.problems.extend(problems);
        for change in &self.changes {
            self.hashes.remove(&change.name);
        }
    }
}

/// A file that is empty, or only the start of what it was, is far more often a write that failed
/// than a wish to drop jobs.
fn looks_cut_short(source: &Source, state: &State) -> Option<Problem> {
    let (new, old) = (
        &source.file,
        state.file(&source.file.name)?.source.as_ref()?,
    );
    let text = if source.unterminated {
        new.text.strip_suffix('\n').unwrap_or(&new.text)
    } else {
        &new.text
    };

    let rest = old.text.strip_prefix(text);
    if new.lines().is_empty()
        && !old.lines().is_empty()
        && (rest.is_some() || text.trim().is_empty())
    {
        let hint = "to remove all its jobs, comment them out, or use `onecron apply --allow-empty`";
        Some(Problem::new(
            "the file is empty or cut short; its jobs are kept",
            hint,
        ))
    } else if source.unterminated
        && rest.is_some_and(|rest| !rest.is_empty() && !rest.starts_with('\n'))
    {
        Some(Problem::new(
            "the file ends in the middle of a line; its jobs are kept",
            "if that is meant, end the line",
        ))
    } else {
        None
    }
}
