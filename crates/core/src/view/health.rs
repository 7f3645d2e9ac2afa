//! How each job stands, for monitoring.

use std::time::Duration;

use super::View;
use crate::{JobName, Time, timeline};

pub struct JobHealth {
    pub name: JobName,
    pub last_success: Option<Time>,
    /// Its last verdict was trouble.
    pub failing: bool,
    /// How long its oldest firing that has neither started nor been recorded has been due.
    pub overdue: Duration,
}

impl View<'_> {
    pub fn health(&mut self) -> Vec<JobHealth> {
        let state = self.state;
        let health = state.jobs().map(|(id, job, spec)| {
            let queued = state
                .queue_of(id, job)
                .find_map(|(_, work)| work.due(&spec));
            let behind_fence = || {
                let next = self
                    .calendars
                    .timeline(state, job)
                    .ok()?
                    .next_at(job.fence)?;
                Some(timeline::due(id, &spec, next))
            };
            let booked = state
                .book_of(id)
                .and_then(|book| Some(book.waiting.get_min()?.0))
                .filter(|_| state.pause_at(job, self.now).is_none());
            let due = queued.or_else(behind_fence).into_iter().chain(booked).min();

            JobHealth {
                name: job.name.clone(),
                last_success: job.last_success,
                failing: job.troubled,
                overdue: due.map(|due| self.now.since(due)).unwrap_or_default(),
            }
        });
        health.collect()
    }
}
