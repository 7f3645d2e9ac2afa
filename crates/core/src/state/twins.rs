//! Finding a file that would run another file's jobs a second time.
//!
//! Named jobs need no such search, since a name can stand only once in the job set.

use std::collections::BTreeSet;

use onecron_schedule::{CronFile, JobSpec, digest};

use super::State;
use crate::{Problem, request::FileChange};

/// Unnamed jobs of a file that another file has too.
pub(crate) struct Twins {
    /// The key of that file.
    pub(crate) original: u64,
    /// Most of the file's jobs are such, so it is a copy under another name.
    pub(crate) is_copy: bool,
    pub(crate) problem: Problem,
}

impl State {
    /// `changing` has the keys of the files that are replaced in the same step.
    ///
    /// Whoever `has_both` files in view may mean one line to run with different variables or options.
    pub(crate) fn twins_in(
        &self,
        new: &CronFile,
        changing: &BTreeSet<u64>,
        has_both: impl Fn(u64) -> bool,
    ) -> Option<Twins> {
        let present = self.file(&new.name).and_then(|file| file.source.as_ref());
        let known = BTreeSet::from_iter(
            present
                .iter()
                .flat_map(|file| file.lines())
                .map(|line| &line.name),
        );

        let mut twins = new
            .lines()
            .iter()
            .filter(|line| !line.named && !known.contains(&line.name))
            .filter_map(|line| {
                // The second of two equal lines is numbered, and stays so when the first goes.
                let namesake = |name| self.live(*self.names.get(&name)?).map(|(_, spec)| spec);
                let is_twin = |other: &JobSpec| {
                    let key = digest(&other.file().name);
                    !changing.contains(&key) && (other.digest == line.digest || !has_both(key))
                };
                let other = namesake(line.name.clone())
                    .filter(is_twin)
                    .or_else(|| namesake(line.name.numbered(2)).filter(is_twin))?;
                Some((line, other))
            });

        let (line, other) = twins.next()?;
        let problem = Problem::new(
            format!(
                "this job is already at {}:{}, and would run twice",
                other.file().name,
                other.line
            ),
            "if this is a copy of that file, give it the same name everywhere; if both are meant, give the job a `name=`",
        );
        Some(Twins {
            original: digest(&other.file().name),
            is_copy: 2 * (1 + twins.count()) > new.lines().len(),
            problem: problem.at(line.line).in_file(&new.name),
        })
    }

    pub(super) fn refuse_twins(&self, changes: &[FileChange]) -> Result<(), Problem> {
        let changing = changes.iter().map(|change| digest(&change.name)).collect();
        let mut files = changes.iter().flat_map(|change| &change.file);
        match files.find_map(|file| self.twins_in(file, &changing, |_| true)) {
            Some(twins) => Err(twins.problem),
            None => Ok(()),
        }
    }
}
