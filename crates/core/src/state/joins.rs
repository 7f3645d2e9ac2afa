//! Jobs that follow several others.
//!
//! Each verdict on one of those is kept as an arrival. Which arrivals belong together takes time zones to tell,
//! so a planner says that. Whether the job then runs is decided here.

use super::{Apply, chains::is_met, claims::Claimed};
use crate::{
    Time, limits,
    model::*,
    request::{Refusal, Reply},
};

impl Apply<'_> {
    /// `task` is the join's, with the instant of the job that has ended.
    pub(super) fn arrive(&mut self, task: &Task, from: JobId, outcome: Outcome) {
        let mut arrival = Arrival {
            id: self.next_id(),
            from,
            scheduled: task.scheduled,
            outcome,
            is_backfill: task.after_backfill,
            input: task.input.clone(),
        };
        let oldest_of_too_many = self.edit(task.job, |job| {
            if let Some(index) = job
                .arrivals
                .iter()
                .position(|earlier| (earlier.from, earlier.scheduled) == (from, task.scheduled))
            {
                arrival.is_backfill |= job.arrivals.remove(index).is_backfill;
            }
            job.arrivals.push(arrival);
            (job.arrivals.len() > limits::ARRIVALS).then(|| job.arrivals[0].id)
        });
        if let Some(oldest) = oldest_of_too_many.flatten() {
            self.drop_arrivals(task.job, &Reason::WorkTableFull, |arrival| {
                arrival.id == oldest
            });
        }
    }

    /// After a loss, what an operator asked for before it may have been done.
    pub(super) fn distrust_arrivals(&mut self) {
        let waiting = self
            .state
            .jobs
            .iter()
            .filter(|(_, job)| !job.arrivals.is_empty());
        for id in Vec::from_iter(waiting.map(|(id, _)| *id)) {
            self.edit(id, |job| {
                job.arrivals
                    .iter_mut()
                    .for_each(|arrival| arrival.is_backfill = false)
            });
        }
    }

    fn take_arrivals(&mut self, id: JobId, matches: impl Fn(&Arrival) -> bool) -> Vec<Arrival> {
        if self.state.job(id).is_none_or(|job| job.arrivals.is_empty()) {
            return Vec::new();
        }
        let take =
            |job: &mut Job| Vec::from_iter(job.arrivals.extract_if(.., |arrival| matches(arrival)));
        self.edit(id, take).unwrap_or_default()
    }

    /// Records that the job will not run for them. Its own followers are not told, since the instant that the
    /// firing would have had is not known.
    pub(super) fn drop_arrivals(
        &mut self,
        id: JobId,
        reason: &Reason,
        matches: impl Fn(&Arrival) -> bool,
    ) {
        let outcome = if *reason == Reason::WorkTableFull {
            Outcome::Missed
        } else {
            Outcome::Skipped
        };
        for arrival in self.take_arrivals(id, matches) {
            let task = Task::new(id, arrival.scheduled, Trigger::Chain);
            self.record_unrun(
                id,
                Time::MIN,
                &Record::unrun(&task, outcome, Some(reason.clone()), self.now).into(),
            );
        }
    }

    pub(super) fn join(
        &mut self,
        id: JobId,
        version: u32,
        arrival: u64,
        instants: &[Option<Time>],
    ) -> Claimed {
        let (job, spec) = self
            .state
            .live(id)
            .filter(|(job, _)| job.version == version)
            .ok_or(Refusal::Outdated)?;
        let first = job
            .arrivals
            .iter()
            .find(|known| known.id == arrival)
            .ok_or(Refusal::AlreadyRan)?;
        let partners = Vec::from_iter(
            self.state
                .predecessors(id)
                .into_iter()
                .zip(instants.iter().copied()),
        );
        if !partners.contains(&(first.from, Some(first.scheduled))) {
            self.drop_arrivals(id, &Reason::NoLongerFollows, |known| known.id == arrival);
            return Ok(Reply::Done);
        }
        // One of them has been rerun since the planner looked.
        if partners
            .iter()
            .any(|(job, at)| at.is_some_and(|at| self.state.is_open(*job, at)))
        {
            return Err(Refusal::Outdated);
        }

        let arrived = self.take_arrivals(id, |known| {
            partners.contains(&(known.from, Some(known.scheduled)))
        });
        let task = Task {
            after_backfill: arrived.iter().any(|arrival| arrival.is_backfill),
            input: arrived.iter().find_map(|arrival| arrival.input.clone()),
            ..Task::new(
                id,
                instants.iter().flatten().copied().max().unwrap_or_default(),
                Trigger::Chain,
            )
        };
        if self.is_settled(&task) {
            return Ok(Reply::Done);
        }
        // Before its `after` was changed, it may have run with an earlier instant of this firing.
        if !task.after_backfill
            && instants
                .iter()
                .flatten()
                .any(|at| self.state.has_followed(id, *at))
        {
            self.give_up(&task, Outcome::Skipped, Reason::AlreadyFollowed);
            return Ok(Reply::Done);
        }
        if let Some(loss) = self
            .state
            .loss_at(task.scheduled)
            .filter(|_| !task.after_backfill)
        {
            self.give_up(&task, Outcome::Lost, loss.reason.clone());
            return Ok(Reply::Done);
        }

        // One that has no arrival ended before, as when only the other has been rerun.
        let verdict_on = |(job, at): &(JobId, Option<Time>)| match arrived
            .iter()
            .find(|arrival| arrival.from == *job)
        {
            Some(arrival) => Some(arrival.outcome),
            None => Record::verdict(&self.state.history.of_firing(*job, (*at)?)),
        };
        let verdicts = Vec::from_iter(partners.iter().map(verdict_on));
        let outcomes = Vec::from_iter(
            verdicts
                .iter()
                .map(|verdict| verdict.unwrap_or(Outcome::Skipped)),
        );
        // In a backfill, one that has a firing and no verdict is likely to be backfilled next.
        let is_missing =
            |(verdict, at): (&Option<Outcome>, &Option<Time>)| verdict.is_none() && at.is_some();
        let missing = verdicts
            .iter()
            .zip(instants)
            .position(is_missing)
            .filter(|_| task.after_backfill);
        if missing.is_none() && is_met(spec.options().when, &outcomes) {
            self.request_run(&spec, task);
            return Ok(Reply::Done);
        }

        let gravity = |index: &usize| {
            (
                outcomes[*index].is_trouble(),
                outcomes[*index] != Outcome::Succeeded,
            )
        };
        let worst = missing
            .or((0..outcomes.len()).rev().max_by_key(gravity))
            .unwrap_or(0);
        let job = self.state.name_of(partners[worst].0);
        let cause = match verdicts[worst] {
            Some(outcome) => Reason::ChainBroken { job, outcome },
            None => Reason::NoPartner(job),
        };
        self.give_up(
            &task,
            self.state.held_up(id, outcomes[worst], &cause),
            cause,
        );
        Ok(Reply::Done)
    }
}
