//! The rules of 0.1.0 that have changed since. They decide only the requests that it left in a log.

use std::sync::Arc;

use crate::{
    model::{Job, JobId, Pause},
    state::Apply,
};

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
