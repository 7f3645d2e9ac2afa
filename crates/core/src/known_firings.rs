//! Each job's first firing after its fence, as a scheduler or a view last worked it out.
//!
//! To find the overdue jobs, every schedule would have to be parsed and walked. With many jobs that would be most of
//! the work of `status`, and the schedulers have done it already.

use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

use crate::{
    Time, limits,
    model::{Job, JobId},
    timeline::Timeline,
};

/// Past this, most of those that are remembered have been removed.
const MOST_JOBS: usize = 2 * onecron_schedule::limits::JOBS;

#[derive(Default)]
pub struct KnownFirings(Mutex<FxHashMap<JobId, Known>>);

#[derive(Clone, Copy)]
pub(crate) struct Known {
    version: u32,
    fence: Time,
    /// `None` if the job fires no more.
    pub(crate) first: Option<Time>,
}

impl KnownFirings {
    /// One that seems due is not returned, since the zone's rules may have changed.
    pub(crate) fn get(&self, id: JobId, job: &Job, now: Time) -> Option<Known> {
        let known = *self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&id)?;
        let is_current = (known.version, known.fence) == (job.version, job.fence);
        (is_current && known.first.is_none_or(|first| first > now)).then_some(known)
    }

    /// It never waits, and it leaves out the jobs that fire often, so it costs a firing nothing.
    pub(crate) fn note(
        &self,
        id: JobId,
        job: &Job,
        timeline: &Timeline,
        first: Option<Time>,
        now: Time,
    ) {
        if timeline.depends_on_runs() || first.is_some_and(|first| first <= now + limits::OVERDUE) {
            return;
        }
        let Ok(mut all) = self.0.try_lock() else {
            return;
        };
        if all.len() >= MOST_JOBS {
            all.clear();
        }
        all.insert(
            id,
            Known {
                version: job.version,
                fence: job.fence,
                first,
            },
        );
    }
}
