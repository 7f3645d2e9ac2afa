//! Times of which the cluster knows nothing: between a backup and its restore, or when most nodes' stores
//! have gone back.
//!
//! All that could have run in such a time counts as run, and all that could have been issued as issued.

use serde::{Deserialize, Serialize};

use super::{Apply, ChangeRecord, Deed, Event, State, remember};
use crate::{Time, model::*};

/// Firings up to `to` that had not been dealt with at `from` may have run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub from: Time,
    pub to: Time,
    /// What those firings are recorded with.
    pub reason: Reason,
    /// When the cluster learnt of it.
    pub found: Time,
}

impl Loss {
    /// No operator stopped the cluster first, so firings may have run again before it was found.
    pub(crate) fn is_unplanned(&self) -> bool {
        self.reason != Reason::Unknown
    }
}

/// A restore whose cluster has yet to agree on the time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Restoring {
    by: String,
    backed_up: Time,
}

impl State {
    /// Makes this the state of a new cluster. One machine's clock cannot say how long the old one may have
    /// gone on, so that is settled when the first lease is opened.
    pub fn restore(&mut self, by: &str) {
        let backed_up = self
            .restoring
            .as_ref()
            .map_or(self.now, |earlier| earlier.backed_up);
        self.revision += 1;
        self.api_tokens.clear();

        // Locks are freed as of the backup, so that those with an interval are still remembered.
        Apply::new(self, &mut Vec::new(), backed_up).lose_open_work();
        self.alerts.clear();
        self.restoring = Some(Restoring {
            by: by.into(),
            backed_up,
        });
    }

    /// While this is so, no lease may be opened at a time that is only a guess.
    pub fn is_restoring(&self) -> bool {
        self.restoring.is_some()
    }

    /// The loss in which a firing of this instant may have run.
    pub(crate) fn loss_at(&self, at: Time) -> Option<&Loss> {
        self.losses
            .iter()
            .filter(|loss| at <= loss.to)
            .max_by_key(|loss| loss.to)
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

    pub(super) fn finish_restore(&mut self) {
        let Some(Restoring { by, backed_up }) = self.state.restoring.take() else {
            return;
        };
        self.record_loss(backed_up, self.now.max(backed_up), Reason::Unknown);
        let restored = ChangeRecord::new(self.now, &by, None, Deed::Restored(backed_up));
        remember(&mut self.state.changes, restored);
    }

    pub(super) fn record_loss(&mut self, from: Time, to: Time, reason: Reason) {
        // A cluster grants far fewer than a million tokens a second, so its counter never overtakes this.
        let above_all = Token(self.now.max(to).micros().max(0) as u64);
        self.state.last_token = self.state.last_token.max(above_all);

        let free = self
            .state
            .locks
            .iter()
            .filter(|(_, lock)| lock.holder.is_none());
        for name in Vec::from_iter(free.map(|(name, _)| name.clone())) {
            self.restart_interval(&name);
        }

        self.distrust_arrivals();
        self.state.losses.push(Loss {
            from,
            to,
            reason,
            found: self.now,
        });
        if self.state.losses.len() > LOSSES {
            self.state.losses.remove(0);
        }
        self.events.push(Event::Reset);
    }
}

/// Losses that are remembered. Every claim looks at them.
const LOSSES: usize = 16;
