//! What a job's verdict means for the jobs that run `after` it.
//!
//! A follower's firing has the instant of the firing that caused it. One that follows several jobs is decided
//! in [`joins`](super::joins).

use std::{collections::BTreeSet, sync::Arc};

use onecron_schedule::{JobSpec, When};

use super::{Apply, State};
use crate::{JobName, Time, model::*};

/// Whether a follower runs, given the verdicts on the jobs that it follows.
pub(super) fn is_met(when: When, verdicts: &[Outcome]) -> bool {
    match when {
        When::Success => verdicts
            .iter()
            .all(|verdict| *verdict == Outcome::Succeeded),
        When::Failure => verdicts.iter().any(|verdict| verdict.is_trouble()),
        When::Always => verdicts.iter().any(|verdict| *verdict != Outcome::Skipped),
    }
}

impl State {
    /// In the order of its `after`.
    pub(crate) fn predecessors(&self, id: JobId) -> Vec<JobId> {
        let Some((_, spec)) = self.live(id) else {
            return Vec::new();
        };
        spec.options()
            .after()
            .filter_map(|name| self.names.get(name).copied())
            .collect()
    }

    /// Some jobs and all before them in their chains. Each comes after those that it follows.
    pub(crate) fn with_ancestors(&self, jobs: &[JobId]) -> Vec<JobId> {
        let (mut ordered, mut entered) = (Vec::new(), BTreeSet::new());
        // A list and no recursion, since a chain may be as long as the job set.
        let mut ahead = Vec::from_iter(jobs.iter().rev().map(|id| (*id, false)));
        while let Some((id, is_ready)) = ahead.pop() {
            if is_ready {
                ordered.push(id);
            } else if entered.insert(id) {
                ahead.push((id, true));
                ahead.extend(
                    self.predecessors(id)
                        .into_iter()
                        .rev()
                        .map(|earlier| (earlier, false)),
                );
            }
        }
        ordered
    }

    /// The jobs whose schedules start this one. That is the job itself, unless it follows others.
    pub(crate) fn heads_of(&self, id: JobId) -> Vec<JobId> {
        let mut heads = self.with_ancestors(&[id]);
        heads.retain(|job| self.predecessors(*job).is_empty());
        heads
    }

    pub(crate) fn followers_of(&self, id: JobId) -> Vec<JobId> {
        let Some(Job { name, .. }) = self.job(id) else {
            return Vec::new();
        };
        let range = (name.clone(), JobId(0))..=(name.clone(), JobId(u64::MAX));
        self.followers.range(range).map(|(_, id)| *id).collect()
    }

    /// Whether a follower has been started for an instant. A run that was booked for the same one does not count.
    pub(super) fn has_followed(&self, id: JobId, at: Time) -> bool {
        let Some(job) = self.job(id) else {
            return false;
        };
        let going = self.runs_of(job).map(|(_, run)| &run.task);
        let tasks = going.chain(self.queue_of(id, job).map(|(_, work)| &work.task));
        let records = self
            .history
            .between(id, at..=at)
            .into_iter()
            .filter(|record| record.outcome.ran());

        let mut started = tasks
            .map(|task| (task.scheduled, &task.trigger))
            .chain(
                job.spreads
                    .iter()
                    .map(|spread| (spread.scheduled, &spread.trigger)),
            )
            .chain(records.map(|record| (record.scheduled, &record.trigger)));
        started.any(|(scheduled, trigger)| {
            scheduled == at && !matches!(trigger, Trigger::Manual { .. })
        })
    }

    pub(super) fn name_of(&self, id: JobId) -> JobName {
        self.jobs[&id].name.clone()
    }

    /// The verdict on a follower that does not run.
    pub(super) fn held_up(&self, follower: JobId, before: Outcome, cause: &Reason) -> Outcome {
        let is_paused = self
            .job(follower)
            .is_some_and(|job| self.pause_at(job, self.now).is_some());
        if cause.is_unknown() {
            Outcome::Lost
        } else if is_paused || !before.is_trouble() {
            Outcome::Skipped
        } else {
            Outcome::Missed
        }
    }
}

/// Whether the followers have had a verdict on the same run before.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Telling {
    First,
    Late,
}

/// A job of a chain that is done with a firing.
struct Ended {
    job: JobId,
    outcome: Outcome,
    /// What a follower that does not run is recorded with.
    cause: Reason,
}

impl Apply<'_> {
    /// Starts a job's followers, or gives them a verdict that names the cause. For firings that were passed over
    /// together, `follows` is the firing before them.
    pub(super) fn pass_on(&mut self, id: JobId, verdict: &Record, follows: Time) {
        self.tell_followers(id, verdict, follows, Telling::First);
    }

    /// For the success of a run that was given up for lost. It starts no follower a second time, even if an
    /// operator asked for that run.
    pub(super) fn pass_on_late(&mut self, id: JobId, success: &Record) {
        let plain = Record {
            trigger: Trigger::Schedule,
            after_backfill: false,
            ..success.clone()
        };
        self.tell_followers(id, &plain, Time::MIN, Telling::Late);
    }

    fn tell_followers(&mut self, id: JobId, verdict: &Record, follows: Time, telling: Telling) {
        let is_success = verdict.outcome == Outcome::Succeeded;
        if self.state.followers.is_empty() || self.state.job(id).is_none() {
            return;
        }
        if !is_success && (self.state.is_in_format_1() || self.state.live(id).is_none()) {
            return;
        }

        // If a retry is dropped, the attempt before it has still gone wrong.
        let is_dropped_retry = verdict.outcome == Outcome::Skipped && verdict.attempt > 1;
        let outcome = if is_dropped_retry {
            Outcome::Failed
        } else {
            verdict.outcome
        };
        let cause = match &verdict.reason {
            Some(reason @ (Reason::ChainBroken { .. } | Reason::NoPartner(_))) => reason.clone(),
            Some(reason) if reason.is_unknown() => reason.clone(),
            _ => Reason::ChainBroken {
                job: self.state.name_of(id),
                outcome,
            },
        };
        let first = Ended {
            job: id,
            outcome,
            cause,
        };
        // Of a stretch, only the last firing can still start a clean-up.
        let is_stretch = verdict.through > verdict.scheduled;
        if is_stretch {
            self.pass_on_stretch(&first, verdict, follows);
        }

        // A follower that is refused a row comes back here, so starting more of them could go on as far as the chain.
        let may_start = verdict.reason != Some(Reason::WorkTableFull);
        let firing = Task {
            scheduled: verdict.through,
            ..verdict.firing(id)
        };
        let mut ended = vec![first];
        while let Some(before) = ended.pop() {
            for follower in self.state.followers_of(before.job) {
                let Some((_, spec)) = self.state.live(follower) else {
                    continue;
                };
                let task = self.task_after(&firing, before.job, follower, &spec);
                if spec.options().is_join() {
                    self.arrive(&task, before.job, before.outcome);
                    continue;
                }
                let may_have_run = task.trigger == Trigger::Chain || telling == Telling::Late;
                if may_have_run && self.is_settled(&task) {
                    continue;
                }
                if may_start
                    && !before.cause.is_unknown()
                    && is_met(spec.options().when, &[before.outcome])
                {
                    self.request_run(&spec, task);
                    continue;
                }

                let outcome = self.state.held_up(follower, before.outcome, &before.cause);
                if !is_stretch {
                    let record =
                        Record::unrun(&task, outcome, Some(before.cause.clone()), self.now);
                    self.record_unrun(follower, follows, &Arc::new(record));
                }
                ended.push(Ended {
                    job: follower,
                    outcome,
                    cause: before.cause.clone(),
                });
            }
        }
    }

    fn pass_on_stretch(&mut self, first: &Ended, stretch: &Record, follows: Time) {
        let (mut ended, mut seen) = (vec![(first.job, first.outcome)], BTreeSet::new());
        while let Some((job, before)) = ended.pop() {
            for follower in self.state.followers_of(job) {
                if !seen.insert(follower) {
                    continue;
                }
                let outcome = self.state.held_up(follower, before, &first.cause);
                let task = Task::new(
                    follower,
                    stretch.scheduled,
                    Trigger::After(self.state.name_of(job)),
                );
                let record = Record {
                    through: stretch.through,
                    ..Record::unrun(&task, outcome, Some(first.cause.clone()), self.now)
                };
                self.record_unrun(follower, follows, &Arc::new(record));
                ended.push((follower, outcome));
            }
        }
    }

    fn task_after(&self, firing: &Task, before: JobId, follower: JobId, spec: &JobSpec) -> Task {
        let is_plain = !spec.options().is_join() && spec.options().when == When::Success;
        let trigger = if is_plain {
            Trigger::After(self.state.name_of(before))
        } else {
            Trigger::Chain
        };
        Task {
            after_backfill: firing.is_backfill() && !self.state.is_in_format_1(),
            input: firing.input.clone(),
            ..Task::new(follower, firing.scheduled, trigger)
        }
    }

    /// Whether a follower has been started for the firing before, or may have been. That happens when a run
    /// that was given up for lost reports its success. Only an operator has it run again.
    pub(super) fn is_settled(&mut self, task: &Task) -> bool {
        let (id, at) = (task.job, task.scheduled);
        if task.after_backfill {
            let is_waiting = |(_, work): (_, &Work)| {
                work.task.scheduled == at
                    && work.task.trigger == Trigger::Chain
                    && work.task.attempt == 1
            };
            return self
                .state
                .job(id)
                .is_some_and(|job| self.state.queue_of(id, job).any(is_waiting));
        }
        if self.state.has_followed(id, at) {
            return true;
        }

        let is_forgotten = self.state.history.forgotten(id) >= Some(at);
        if is_forgotten {
            let record = Record::unrun(task, Outcome::Missed, Some(Reason::MayHaveRun), self.now);
            self.record_unrun(id, Time::MIN, &Arc::new(record));
        }
        is_forgotten
    }
}
