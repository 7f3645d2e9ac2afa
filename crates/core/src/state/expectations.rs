//! Noting that a run is slow, or that a job has not succeeded in time. Neither changes what runs.

use std::sync::Arc;

use super::{Apply, claims::Claimed};
use crate::{
    Time, limits,
    model::*,
    request::{Refusal, Reply},
};

impl Apply<'_> {
    pub(super) fn note_as_slow(&mut self, id: JobId, token: Token) -> Claimed {
        let Some(((job, spec), run)) = self.state.live(id).zip(self.state.runs.get(&token)) else {
            return Err(Refusal::Outdated);
        };
        let is_slow = spec
            .options()
            .warn_after
            .is_some_and(|longest| run.granted + longest <= self.now);
        let is_known = job
            .expected
            .as_ref()
            .is_some_and(|expected| token <= expected.slow);
        if run.task.job != id || is_known {
            return Err(Refusal::Outdated);
        }
        if !is_slow {
            return Err(Refusal::Early);
        }

        let record = Arc::new(Record::of_run(token, run, self.now));
        self.edit(id, |job| job.expected.get_or_insert_default().slow = token);
        self.raise(id, AlertKind::Slow, &record);
        Ok(Reply::Done)
    }

    pub(super) fn note_as_late(&mut self, id: JobId, version: u32, lateness: Lateness) -> Claimed {
        let Some((job, _)) = self
            .state
            .live(id)
            .filter(|(job, _)| job.version == version)
        else {
            return Err(Refusal::Outdated);
        };
        let last = job
            .expected
            .as_ref()
            .and_then(|expected| expected.late.last());
        let is_known = last.is_some_and(|last| lateness.scheduled < last.by);
        if is_known || job.newest_success() >= Some(lateness.scheduled) {
            return Err(Refusal::Outdated);
        }
        if lateness.by > self.now {
            return Err(Refusal::Early);
        }

        let cause = self.latest_since(id, job, lateness.scheduled);
        self.raise(id, AlertKind::Late, &cause);
        self.edit(id, |job| {
            job.troubled = true;
            let late = &mut job.expected.get_or_insert_default().late;
            late.drain(..(late.len() + 1).saturating_sub(limits::LATE_DAYS));
            late.push(lateness);
        });
        Ok(Reply::Done)
    }

    /// A run that is going, or else the last verdict since a firing, or else that firing as it waits.
    fn latest_since(&self, id: JobId, job: &Job, scheduled: Time) -> Arc<Record> {
        if let Some((token, run)) = self.state.runs_of(job).next() {
            return Record::of_run(token, run, self.now).into();
        }
        // The verdict on a firing with parts is not in history, and its last part may well have succeeded.
        let recorded = self
            .state
            .history
            .newest(id, Time::MAX)
            .take_while(|record| record.through >= scheduled)
            .find(|record| record.outcome != Outcome::Succeeded);
        let waiting = || {
            let task = Task::new(id, scheduled, Trigger::Schedule);
            Record::unrun(
                &task,
                Outcome::Missed,
                Some(
                    job.stranded
                        .clone()
                        .map_or(Reason::NotStarted, Reason::NoNode),
                ),
                self.now,
            )
            .into()
        };
        recorded.cloned().unwrap_or_else(waiting)
    }

    /// A backfill of an earlier day does not make up for today's firing.
    pub(super) fn note_success(&mut self, task: &Task) {
        if self
            .state
            .live(task.job)
            .is_some_and(|(job, spec)| spec.options().expect_by.is_some() || job.expected.is_some())
        {
            self.edit(task.job, |job| {
                let newest = job.newest_success().max(Some(task.scheduled));
                job.expected.get_or_insert_default().newest_success = newest;
            });
        }
    }
}
