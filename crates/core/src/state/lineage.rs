//! Which leaders a state has had, by which two nodes find out that their histories contradict each other.
//!
//! Raft cannot tell. If most stores go back in time, they elect a leader that writes new entries under old
//! terms and indexes. So each leader's time in office has a random id, and two replicas share a history
//! exactly if they had the same leader at the last revision that both have.

use imbl::Vector;
use serde::{Deserialize, Serialize};

use super::{Apply, State, remember};
use crate::{NodeName, Time, model::*};

/// One process's time as the leader of one term.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reign {
    id: u64,
    first_revision: u64,
    /// The stamp of the last request before it.
    after: Time,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// The latest, oldest first.
    #[serde(deserialize_with = "collected")]
    reigns: Vector<Reign>,
    revision: u64,
}

impl Lineage {
    /// Enough for a peer that is known to share the history up to the latest reign.
    pub fn latest(&self) -> Self {
        Self {
            reigns: self.reigns.last().copied().into_iter().collect(),
            revision: self.revision,
        }
    }

    fn reign_at(&self, revision: u64) -> Option<&Reign> {
        self.reigns
            .iter()
            .rev()
            .find(|reign| reign.first_revision <= revision)
    }

    pub fn contradicts(&self, other: &Self) -> bool {
        let shared = self.revision.min(other.revision);
        self.reign_at(shared)
            .zip(other.reign_at(shared))
            .is_some_and(|(own, others)| own != others)
    }

    /// The stamp of the last request that two contradicting histories have in common.
    fn parted_from(&self, other: &Self) -> Time {
        let first_own = |own: &Self, other: &Self| {
            let known_from = other.reigns.front().map_or(0, |reign| reign.first_revision);
            own.reigns
                .iter()
                .find(|reign| reign.first_revision >= known_from && !other.reigns.contains(reign))
                .copied()
        };
        let first = first_own(self, other)
            .into_iter()
            .chain(first_own(other, self))
            .min_by_key(|reign| reign.first_revision);
        first.map_or(Time::default(), |reign| reign.after)
    }
}

/// What a node knows of a history that the cluster has left.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LostHistory {
    witness: NodeName,
    from: Time,
    to: Time,
}

impl State {
    /// Comes before each entry's requests.
    pub fn enter_reign(&mut self, id: u64) {
        if self.reigns.last().is_none_or(|last| last.id != id) {
            remember(
                &mut self.reigns,
                Reign {
                    id,
                    first_revision: self.revision + 1,
                    after: self.now,
                },
            );
        }
    }

    pub fn lineage(&self) -> Lineage {
        Lineage {
            reigns: self.reigns.clone(),
            revision: self.revision,
        }
    }

    /// When its first node got a lease. `None` until then.
    pub fn founded(&self) -> Option<Time> {
        self.founded
    }

    /// What this state knows, and the cluster with another lineage does not.
    pub fn lost_to(&self, cluster: &Lineage, witness: NodeName) -> LostHistory {
        LostHistory {
            witness,
            from: self.lineage().parted_from(cluster),
            to: self.now,
        }
    }
}

impl Apply<'_> {
    pub(super) fn learn_of_lost_history(
        &mut self,
        LostHistory { witness, from, to }: &LostHistory,
    ) {
        let reason = Reason::HistoryLost {
            from: *from,
            to: *to,
            witness: witness.clone(),
        };
        if self.state.losses.iter().any(|known| known.reason == reason) {
            return;
        }

        let may_have_run = |work: &Work| {
            work.not_before <= *to || (work.task.is_fresh_firing() && work.task.scheduled <= *to)
        };
        let rows = self
            .state
            .work
            .iter()
            .filter(|(_, work)| may_have_run(work))
            .map(|(key, _)| *key);
        for (job, row) in Vec::from_iter(rows) {
            self.discard(job, row, Outcome::Lost, reason.clone());
        }

        let jobs = Vec::from_iter(self.state.jobs().map(|(.., spec)| spec));
        self.announce(AlertKind::HistoryLost, &reason, jobs);
        self.record_loss(*from, *to, reason);
    }
}
