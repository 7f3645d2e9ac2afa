//! What a node proposes when it has read its own cron files.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use onecron_protocol::team_in;
use onecron_schedule::{CronFile, digest};

use crate::{
    NodeName, Problem, State,
    model::File,
    request::{DiskReport, ReportedCopy},
    state::copies::{Decision, Ruling},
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
    /// What the cluster does not know yet, or would now take. `None` if there is no such thing.
    pub report: Option<DiskReport>,
    /// What the node has now: of the files that could be read, and of those that were deleted.
    pub hashes: Hashes,
    /// With the files, and why any is not taken.
    pub problems: Vec<Problem>,
}

impl FileProposal {
    /// `is_starting` says that the files have not changed since the node started.
    pub fn new(
        state: &State,
        node: &NodeName,
        path: &Path,
        listing: &Listing,
        is_starting: bool,
    ) -> Self {
        let mut problems = listing.problems.clone();
        let copies = copies_in(state, node, path, listing, &mut problems);
        let hashes = copies
            .iter()
            .map(|copy| (copy.name.clone(), copy.hash))
            .collect();
        let mut report = DiskReport {
            node: node.clone(),
            is_starting,
            copies,
        };

        // A job set that is not valid never enters the log. Its files count as not seen, and are tried again.
        let changes = Vec::from_iter(state.rule_on(&report).iter().filter_map(Ruling::change));
        // One team's fault holds up no other's files.
        let mut by_team = BTreeMap::<_, BTreeMap<_, _>>::new();
        for change in &changes {
            by_team
                .entry(team_in(&change.name))
                .or_default()
                .insert(digest(&change.name), change);
        }
        for by_key in by_team.values() {
            if let Err(found) = state.check_job_set(by_key) {
                problems.extend(found);
                report
                    .copies
                    .retain(|copy| !by_key.contains_key(&digest(&copy.name)));
            }
        }

        let mut worth_sending = Vec::new();
        for ruling in state.rule_on(&report) {
            if ruling.is_news || ruling.decision == Decision::Take {
                worth_sending.push(ruling.reported.clone());
            }
            if let Decision::Refuse(problem) = ruling.decision {
                problems.push(problem);
            }
        }
        report.copies = worth_sending;
        Self {
            report: (!report.copies.is_empty()).then_some(report),
            hashes,
            problems,
        }
    }
}

/// The files that are whole, and those that the node had and has removed.
fn copies_in(
    state: &State,
    node: &NodeName,
    path: &Path,
    listing: &Listing,
    problems: &mut Vec<Problem>,
) -> Vec<ReportedCopy> {
    let mut copies = Vec::new();
    for source @ Source { file, .. } in &listing.files {
        if let Some(problem) = looks_cut_short(source, state) {
            problems.push(problem.in_file(source.path.display()));
            continue;
        }
        let is_new = state
            .file(&file.name)
            .is_none_or(|known| known.hash() != file.hash);
        copies.push(ReportedCopy {
            name: file.name.clone(),
            hash: file.hash,
            file: is_new.then(|| file.clone()),
        });
    }

    let present = BTreeSet::from_iter(listing.files.iter().map(|source| source.file.name.as_str()));
    let gone = Vec::from_iter(
        state
            .copies_of(node)
            .map(|(name, _)| name)
            .filter(|name| !present.contains(name)),
    );
    if present.is_empty() && !gone.is_empty() && problems.is_empty() {
        let hint = "to remove every job, leave a file that holds only a comment";
        problems.push(
            Problem::new("it has no cron files any more; the jobs are kept", hint)
                .in_file(path.display()),
        );
    }

    // A file that cannot be read may hold the jobs that seem to be gone.
    if problems.is_empty() {
        copies.extend(gone.into_iter().map(|name| ReportedCopy {
            name: name.into(),
            hash: File::ABSENT,
            file: None,
        }));
    }
    copies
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
