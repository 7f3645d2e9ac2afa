//! What a state from a backup becomes in a new cluster.
//!
//! The old cluster went on after the backup, and nothing is known of what it did. So all that it
//! could have run counts as run, and all that it could have issued as issued.

use std::sync::Arc;

use super::{Apply, ChangeRecord, Deed, State, remember};
use crate::{Calendars, Time, model::*};

impl State {
    pub fn restore(&mut self, now: Time, by: &str) {
        let (backed_up, now) = (self.now, now.max(self.now));
        (self.revision, self.now) = (self.revision + 1, now);
        // A cluster grants far fewer than a million tokens a second, so its counter never overtakes this.
        self.last_token = self.last_token.max(Token(now.micros().max(0) as u64));
        self.api_tokens.clear();

        // Locks are freed as of the backup, so that those with an interval are still remembered.
        let mut events = Vec::new();
        Apply::new(self, &mut events, backed_up).lose_open_work();
        let mut apply = Apply::new(self, &mut events, now);

        apply.skip_the_gap();
        for name in apply.state.locks.keys().cloned().collect::<Vec<_>>() {
            apply.restart_interval(&name);
        }
        self.alerts.clear();
        remember(
            &mut self.changes,
            ChangeRecord::new(now, by, None, Deed::Restored(backed_up)),
        );
    }
}

impl Apply<'_> {
    fn lose_open_work(&mut self) {
        for token in self.state.runs.keys().copied().collect::<Vec<_>>() {
            // Marked as stopped, so that it is not retried.
            self.stop_run(token, &Reason::Unknown);
            self.abandon(token, Outcome::Lost, Reason::Unknown);
        }
        while let Some(&((job, row), _)) = self.state.work.get_min() {
            self.discard(job, row, Outcome::Lost, Reason::Unknown);
        }
        for lease in self.state.leases.keys().copied().collect::<Vec<_>>() {
            self.expire(lease);
        }
    }

    /// A restore is not replayed from the log, so it may evaluate zones as this machine has them.
    fn skip_the_gap(&mut self) {
        let (now, before, mut calendars) = (self.now, self.state.clone(), Calendars::default());
        for (id, job, _) in before.jobs().filter(|(_, job, _)| job.fence < now) {
            let gap = match calendars.timeline(&before, job) {
                Ok(timeline) => timeline
                    .next_at(job.fence)
                    .zip(timeline.last(job.fence, now)),
                Err(_) => Some((job.fence.just_after(), now)),
            };

            if let Some((first, last)) = gap {
                let task = Task::new(id, first, Trigger::Schedule);
                let record = Record::unrun(&task, Outcome::Lost, Some(Reason::Unknown), now);
                self.record(
                    id,
                    &Arc::new(Record {
                        through: last,
                        ..record
                    }),
                );
            }
            self.edit(id, |job| job.fence = now);
        }
    }
}
