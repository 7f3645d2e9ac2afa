//! Whether a job has a failure that nothing has made up for.
//!
//! The flag that alerts go by is not enough. Any success clears it, even that of another node's copy or of an
//! earlier date.

use std::sync::Arc;

use super::View;
use crate::{
    Time,
    model::{Job, JobId, Outcome, Reason, Record},
};

/// Records of trouble that are looked through for the latest failure.
const RECORDS_SEARCHED: usize = 1_000;

/// An operator's kill is no failure, and nor is a firing that may have run before a restore.
fn is_failure(record: &Record) -> bool {
    record.outcome.is_trouble()
        && record.outcome != Outcome::Killed
        && !record.reason.as_ref().is_some_and(Reason::is_unknown)
}

impl<'a> View<'a> {
    pub(super) fn open_failure(&self, id: JobId, job: &Job) -> Option<&'a Record> {
        let history = &self.state.history;
        if !history.has_troubles(id) {
            return None;
        }
        let failures = || {
            history
                .troubles(id)
                .take(RECORDS_SEARCHED)
                .filter(|record| is_failure(record))
        };

        // A one-off line that is long past when it reaches the cluster is only old.
        let newest = failures().next()?;
        if newest.reason != Some(Reason::AlreadyPast)
            && !self.has_success_after(id, newest.through)
            && let Some(failure) = self.failure_in(id, newest.scheduled)
        {
            return Some(failure);
        }

        // The last thing to happen may be that an earlier firing has failed, as in a backfill.
        if !job.troubled {
            return None;
        }
        let last = failures().max_by_key(|record| record.ended)?;
        if Some(last.ended) < job.last_success {
            return None;
        }
        self.failure_in(id, last.scheduled)
    }

    /// Whether a later firing has succeeded and is over.
    fn has_success_after(&self, id: JobId, failed: Time) -> bool {
        let is_success = |record: &&Arc<Record>| {
            record.outcome == Outcome::Succeeded || record.reason == Some(Reason::DryRun)
        };
        let mut until = Time::MAX;
        loop {
            let mut later = self
                .state
                .history
                .newest(id, until)
                .take_while(|record| record.scheduled > failed);
            let Some(success) = later.find(is_success) else {
                return false;
            };
            if !self.state.is_open(id, success.scheduled) {
                return true;
            }
            until = success.scheduled.just_before();
        }
    }

    /// The latest failure in one firing, of a part that has not succeeded in a further attempt.
    fn failure_in(&self, id: JobId, scheduled: Time) -> Option<&'a Record> {
        let history = &self.state.history;
        let records = history.of_firing(id, scheduled);
        let last = Record::last_of_each_part(&records);
        let stands = |record: &&Record| {
            is_failure(record)
                && last
                    .get(&record.part)
                    .is_some_and(|outcome| *outcome != Outcome::Succeeded)
        };
        history
            .between(id, scheduled..=scheduled)
            .into_iter()
            .map(|record| &**record)
            .rfind(stands)
    }
}
