//! Each job's first firing after its fence, remembered from one look to the next.
//!
//! To find the overdue jobs, every schedule would have to be parsed and walked. With many jobs that is most of the
//! work of `status`, and the answers hardly change.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::View;
use crate::{
    Time,
    model::{Job, JobId},
};

/// Past this, most of those that are remembered have been removed.
const MOST_JOBS: usize = 2 * onecron_schedule::limits::JOBS;

#[derive(Default)]
pub struct KnownFirings(Mutex<FxHashMap<JobId, Known>>);

#[derive(Clone, Copy)]
struct Known {
    version: u32,
    fence: Time,
    first: Option<Time>,
}

impl KnownFirings {
    fn lock(&self) -> MutexGuard<'_, FxHashMap<JobId, Known>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl View<'_> {
    /// The job's first firing that has been neither granted, queued nor recorded.
    pub(super) fn first_open_firing(&mut self, id: JobId, job: &Job) -> Option<Time> {
        // One that seems due is worked out again, since the zone's rules may have changed.
        if let Some(known) = self.known.and_then(|all| all.lock().get(&id).copied())
            && (known.version, known.fence) == (job.version, job.fence)
            && known.first.is_none_or(|first| first > self.now)
        {
            return known.first;
        }

        let timeline = self.calendars.timeline(self.state, job).ok()?;
        let first = timeline.next_at(job.fence);
        if let Some(all) = self.known
            && !timeline.depends_on_runs()
        {
            let mut all = all.lock();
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
        first
    }
}
