//! Pauses. A job's own and the cluster's are separate: a job fires only while it is under neither.
//!
//! A pause is ended and not dropped, so that firings in it which nobody has looked at yet stay skipped.

use std::{sync::Arc, time::Duration};

use super::{Apply, Event, State};
use crate::{
    Time,
    model::{Book, Job, JobId, Pause, Task},
};

impl State {
    /// The pause of all jobs, if it covers an instant.
    pub fn cluster_pause_at(&self, at: Time) -> Option<&Pause> {
        self.pause_all
            .as_deref()
            .filter(|pause| at < pause.until && !self.is_in_format_1())
    }

    /// The pause that covers an instant of a job. Of several, it is the one that lasts longest.
    pub fn pause_at<'a>(&'a self, job: &'a Job, at: Time) -> Option<&'a Pause> {
        let plain = self
            .cluster_pause_at(at)
            .into_iter()
            .chain(job.own_pause_at(at));
        let freezes = self.freezes_of(job).filter(|freeze| freeze.covers(at));
        plain.chain(freezes).max_by_key(|pause| pause.until)
    }

    /// The pause for which a firing is skipped. One that comes late does not run in a freeze either.
    pub(crate) fn pause_over<'a>(&'a self, job: &'a Job, at: Time, now: Time) -> Option<&'a Pause> {
        self.pause_at(job, at)
            .or_else(|| self.pause_at(job, now.max(at)))
    }

    /// The pause that holds back a waiting task. What an operator asked for now, and the parts of a firing
    /// that has begun, go ahead.
    pub(crate) fn pause_for<'a>(
        &'a self,
        job: &'a Job,
        task: &Task,
        now: Time,
    ) -> Option<&'a Pause> {
        if (task.trigger.by_operator() && !Book::could_take_back(task)) || task.spread.is_some() {
            return None;
        }
        self.pause_at(job, now)
    }

    pub(crate) fn job_count(&self) -> usize {
        self.files.values().map(|file| file.jobs.len()).sum()
    }
}

impl Apply<'_> {
    /// No job means all. Returns how many jobs it concerns.
    pub(super) fn pause(
        &mut self,
        by: &Arc<str>,
        job: Option<JobId>,
        period: Option<Duration>,
    ) -> u32 {
        let pause = Arc::new(Pause {
            by: by.clone(),
            since: self.now,
            until: period.map_or(Time::MAX, |period| self.now + period),
            all: job.is_none(),
            from: None,
            why: None,
        });
        if let Some(id) = job {
            return self
                .edit(id, |job| job.pause = Some(pause))
                .is_some()
                .into();
        }

        self.state.pause_all = Some(pause.clone());
        if self.state.is_in_format_1() {
            return self.copy_pause_into_jobs(&pause);
        }
        self.events.push(Event::Paused);
        self.state.job_count() as u32
    }

    /// Returns 1 if the job had a pause of its own.
    pub(super) fn resume_job(&mut self, id: JobId) -> u32 {
        let now = self.now;
        if self
            .state
            .job(id)
            .is_none_or(|job| job.own_pause_at(now).is_none())
        {
            return 0;
        }
        self.edit(id, |job| end(&mut job.pause, now));
        1
    }

    /// Returns how many jobs fire again.
    pub(super) fn resume_all(&mut self) -> u32 {
        let (now, copies) = (self.now, self.end_copies_of_pause());
        if self.state.is_in_format_1() {
            self.state.pause_all = None;
        }
        if self.state.cluster_pause_at(now).is_none() {
            return copies;
        }

        end(&mut self.state.pause_all, now);
        self.events.push(Event::Paused);
        let is_free =
            |job: &&Arc<Job>| job.source.is_some() && self.state.pause_at(job, now).is_none();
        self.state.jobs.values().filter(is_free).count() as u32
    }
}

fn end(pause: &mut Option<Arc<Pause>>, now: Time) {
    if let Some(pause) = pause {
        Arc::make_mut(pause).until = now;
    }
}
