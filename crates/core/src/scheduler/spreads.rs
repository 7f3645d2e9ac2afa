//! The parts of spreads that the scheduler has yet to look at.
//!
//! A firing may have 100,000 items. To plan them all at once, and again with each change of the files, would keep
//! other jobs' firings waiting. So they are planned in order, a little ahead of what this member can start.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::{
    State,
    model::{JobId, WorkId},
};

/// By job and spread.
#[derive(Default)]
pub(super) struct Spreads(BTreeMap<(JobId, u64), Rows>);

struct Rows {
    first: WorkId,
    /// Those from here to `last` have not been planned.
    next: WorkId,
    last: WorkId,
    /// Those that have been planned, and that wait for something other than another member's turn.
    waiting: FxHashSet<WorkId>,
}

impl Spreads {
    pub(super) fn add(&mut self, job: JobId, spread: u64, row: WorkId) {
        let rows = self.0.entry((job, spread)).or_insert_with(|| Rows {
            first: row,
            next: row,
            last: row,
            waiting: FxHashSet::default(),
        });
        rows.first = rows.first.min(row);
        rows.next = rows.next.min(row);
        rows.last = rows.last.max(row);
    }

    pub(super) fn note(&mut self, job: JobId, row: WorkId, is_waiting: bool) {
        for (_, rows) in self.0.range_mut((job, 0)..=(job, u64::MAX)) {
            if !is_waiting {
                rows.waiting.remove(&row);
            } else if (rows.first..rows.next).contains(&row) {
                rows.waiting.insert(row);
            }
        }
    }

    /// Whether a spread has parts left, and fewer than `ahead` that wait.
    pub(super) fn want_planning(&self, ahead: usize) -> bool {
        self.0.values().any(|rows| rows.waiting.len() < ahead)
    }

    /// The next part of such a spread.
    pub(super) fn take_next(&mut self, state: &State, ahead: usize) -> Option<(JobId, WorkId)> {
        loop {
            let (&(job, spread), rows) = self
                .0
                .iter_mut()
                .find(|(_, rows)| rows.waiting.len() < ahead)?;
            let next = state.work.get_next(&(job, rows.next));
            match next.map(|(key, _)| *key) {
                Some(key) if key <= (job, rows.last) => {
                    rows.next = WorkId(key.1.0 + 1);
                    return Some(key);
                }
                _ => drop(self.0.remove(&(job, spread))),
            }
        }
    }
}
