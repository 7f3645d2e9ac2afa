//! The rules of 0.1.0 that have changed since. They decide only the requests that it left in a log.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    JobName, State,
    model::{Job, JobId, Pause},
    request::{FileChange, Origin},
    state::Apply,
};

impl State {
    /// Whether a change from a node's disk was passed over. `mentioned` has the keys of the files that came with it.
    pub(in crate::state) fn was_stale(
        &self,
        change: &FileChange,
        mentioned: &BTreeSet<u64>,
    ) -> bool {
        let Origin::Disk { old } = change.origin else {
            return false;
        };
        let follows = self.file(&change.name).is_none_or(|current| {
            old.is_some_and(|old| {
                old != change.hash() && (Some(old) == current.disk_hash || old == current.hash())
            })
        });

        let is_elsewhere = |name: &JobName| {
            let source = self.names.get(name).and_then(|id| self.job(*id)?.source);
            source.is_some_and(|(file, _)| !mentioned.contains(&file))
        };
        let mut lines = change.file.iter().flat_map(|file| file.lines());
        !follows || (old.is_none() && lines.any(|line| is_elsewhere(&line.name)))
    }
}

impl Apply<'_> {
    /// Returns how many jobs were paused.
    pub(in crate::state) fn copy_pause_into_jobs(&mut self, pause: &Arc<Pause>) -> u32 {
        let is_outlasted = |job: &Job| {
            job.own_pause_at(self.now)
                .is_none_or(|own| own.all || own.until < pause.until)
        };
        let jobs: Vec<JobId> = self
            .state
            .jobs()
            .filter(|(_, job, _)| is_outlasted(job))
            .map(|(id, ..)| id)
            .collect();

        for id in &jobs {
            self.edit(*id, |job| job.pause = Some(pause.clone()));
        }
        jobs.len() as u32
    }

    /// Ends the copies that those jobs still have, and returns how many there were.
    pub(in crate::state) fn end_copies_of_pause(&mut self) -> u32 {
        let has_copy = |job: &Job| {
            let counts = job.source.is_some() || !self.state.is_in_format_1();
            counts && job.own_pause_at(self.now).is_some_and(|pause| pause.all)
        };
        let jobs: Vec<JobId> = self
            .state
            .jobs
            .iter()
            .filter(|(_, job)| has_copy(job))
            .map(|(id, _)| *id)
            .collect();

        jobs.iter().map(|id| self.resume_job(*id)).sum()
    }
}
