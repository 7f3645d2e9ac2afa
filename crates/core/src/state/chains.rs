//! What a job's verdict means for the jobs that run `after` it.
//!
//! A follower's firing has the instant of the firing that caused it.

use std::sync::Arc;

use super::{Apply, State};
use crate::{JobName, Time, model::*};

impl State {
    /// The job whose success starts this one.
    pub(crate) fn predecessor(&self, id: JobId) -> Option<JobId> {
        self.names
            .get(self.live(id)?.1.options().after.as_ref()?)
            .copied()
    }

    /// The jobs before this one in its chain, nearest first.
    pub(crate) fn predecessors(&self, id: JobId) -> impl Iterator<Item = JobId> {
        std::iter::successors(self.predecessor(id), |later| self.predecessor(*later))
    }

    fn followers_of(&self, name: &JobName) -> Vec<JobId> {
        let range = (name.clone(), JobId(0))..=(name.clone(), JobId(u64::MAX));
        self.followers.range(range).map(|(_, id)| *id).collect()
    }
}

impl Apply<'_> {
    pub(super) fn start_followers(&mut self, name: &JobName, succeeded: &Task) {
        let after_backfill = succeeded.is_backfill() && !self.state.is_in_format_1();
        for id in self.state.followers_of(name) {
            if let Some((_, spec)) = self.state.live(id) {
                let task = Task::new(id, succeeded.scheduled, Trigger::After(name.clone()));
                self.request_run(
                    &spec,
                    Task {
                        after_backfill,
                        input: succeeded.input.clone(),
                        ..task
                    },
                );
            }
        }
    }

    /// Gives every job further down the chain a verdict that names the cause. For firings that were
    /// passed over together, `follows` is the firing before them.
    pub(super) fn hold_up_followers(&mut self, id: JobId, cause: &Record, follows: Option<Time>) {
        if self.state.followers.is_empty() || self.state.is_in_format_1() {
            return;
        }
        let Some((job, _)) = self.state.live(id) else {
            return;
        };
        let broken = Reason::ChainBroken {
            job: job.name.clone(),
            outcome: cause.outcome,
        };

        // A list and no recursion, since a chain may be as long as the job set.
        let mut held_up = vec![job.name.clone()];
        while let Some(name) = held_up.pop() {
            for id in self.state.followers_of(&name) {
                let Some((follower, _)) = self.state.live(id) else {
                    continue;
                };
                held_up.push(follower.name.clone());

                let is_paused = self.state.pause_at(follower, self.now).is_some();
                let (outcome, reason) = match &cause.reason {
                    Some(reason) if reason.is_unknown() => (Outcome::Lost, reason.clone()),
                    _ if is_paused || cause.outcome == Outcome::Skipped => {
                        (Outcome::Skipped, broken.clone())
                    }
                    _ => (Outcome::Missed, broken.clone()),
                };
                let task = Task::new(id, cause.scheduled, Trigger::After(name.clone()));
                let record = Record {
                    through: cause.through,
                    ..Record::unrun(&task, outcome, Some(reason), self.now)
                };
                self.record_unrun(id, follows.unwrap_or(Time::MIN), &Arc::new(record));
            }
        }
    }
}
