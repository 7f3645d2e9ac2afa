//! Claiming a firing: the fence, the interval check and the lock, in one step.

use std::sync::Arc;

use onecron_schedule::{self as schedule, OnLost, Overlap};

use super::{Apply, Event};
use crate::{
    NodeName, Time, balance, limits,
    model::*,
    request::{AtFence, Grant, Refusal, Reply, Terms},
};

pub(super) type Claimed = Result<Reply, Refusal>;

/// The node that sent a command.
#[derive(Clone, Copy)]
pub(super) struct Claimant<'a> {
    pub(super) node: &'a NodeName,
    pub(super) lease: LeaseId,
}

impl Apply<'_> {
    /// Checks that a firing is the next one behind the job's fence, and due.
    fn at_fence(&self, firing: &AtFence, due: Time) -> Result<(&Job, schedule::JobSpec), Refusal> {
        let (job, spec) = self.state.live(firing.job).ok_or(Refusal::Outdated)?;
        if firing.at <= job.fence {
            Err(Refusal::AlreadyRan)
        } else if due.max(firing.at) > self.now {
            Err(Refusal::Early)
        } else if job.version != firing.version || job.fence != firing.follows {
            // Were a later firing let through here, it would swallow the ones before it.
            Err(Refusal::Outdated)
        } else {
            Ok((job, spec))
        }
    }

    /// Only ever called in the entry that grants, queues or records the firings that it passes.
    fn move_fence(&mut self, job: JobId, to: Time, wall: Option<i64>) {
        self.edit(job, |job| {
            job.fence = to;
            job.wall_fence = job.wall_fence.max(wall);
            job.busy.retain(|busy| busy.to > to);
        });
    }

    /// With `wait`, the firing joins the work table behind those already waiting for its group.
    pub(super) fn fire(
        &mut self,
        by: Claimant,
        firing: &AtFence,
        wall: Option<i64>,
        due: Time,
        terms: &Terms,
        wait: bool,
    ) -> Claimed {
        let (job, spec) = self.at_fence(firing, due)?;
        let options = spec.options();
        if self.state.pause_over(job, firing.at, self.now).is_some()
            || self.state.loss_at(firing.at).is_some()
        {
            return Err(Refusal::Outdated);
        }

        // A run by hand may have come in between.
        if spec
            .delay()
            .is_some_and(|delay| job.delayed_firing(delay) != Some(firing.at))
        {
            return Err(Refusal::Outdated);
        }
        if self.now > terms.good_until {
            return Err(Refusal::Expired);
        }
        let task = Task::new(firing.job, firing.at, Trigger::Schedule);
        let blocked = self.state.is_blocked(job, &spec, &task);
        if blocked && options.overlap != Overlap::Queue {
            return Err(Refusal::Held);
        }

        if wall.is_some() && wall <= job.wall_fence {
            return self.pass(firing, firing.at, Outcome::Skipped, &Reason::SameWallTime);
        }
        let earliest = job
            .last_grant
            .zip(options.min_interval)
            .map(|(last, interval)| last + interval);
        if earliest.is_some_and(|earliest| self.now + limits::INTERVAL_SLACK < earliest) {
            return self.pass(firing, firing.at, Outcome::Skipped, &Reason::MinInterval);
        }

        let behind_others = self.state.has_queued_firing(firing.job, job);
        let must_wait = match self.admits(by, &spec, &task) {
            Err(Refusal::Full) => true,
            Err(refusal) => return Err(refusal),
            Ok(()) => blocked || behind_others || wait,
        };

        self.move_fence(firing.job, firing.at, wall);
        if must_wait {
            self.enqueue(task, self.now, None);
            return Ok(Reply::Done);
        }
        Ok(self.start(by, &spec, task, terms))
    }

    pub(super) fn take(
        &mut self,
        by: Claimant,
        id: JobId,
        version: u32,
        row: WorkId,
        terms: &Terms,
    ) -> Claimed {
        let work = self.state.work.get(&(id, row)).ok_or(Refusal::AlreadyRan)?;
        let (job, spec) = self
            .state
            .live(id)
            .filter(|(job, _)| job.version == version)
            .ok_or(Refusal::Outdated)?;
        if work.not_before > self.now {
            return Err(Refusal::Early);
        }

        if self.now > terms.good_until {
            return Err(Refusal::Expired);
        }
        if self.state.pause_for(job, &work.task, self.now).is_some() {
            return Err(Refusal::Outdated);
        }

        if self.state.is_blocked(job, &spec, &work.task) {
            return Err(Refusal::Held);
        }
        self.admits(by, &spec, &work.task)?;
        let work = self.dequeue(id, row).ok_or(Refusal::AlreadyRan)?;
        Ok(self.start(by, &spec, work.task, terms))
    }

    pub(super) fn pass(
        &mut self,
        firing: &AtFence,
        through: Time,
        outcome: Outcome,
        reason: &Reason,
    ) -> Claimed {
        let through = through.max(firing.at);
        self.at_fence(firing, through)?;
        self.move_fence(firing.job, through, None);
        let task = Task::new(firing.job, firing.at, Trigger::Schedule);
        let record = Arc::new(Record {
            through,
            ..Record::unrun(&task, outcome, Some(reason.clone()), self.now)
        });

        self.record_unrun(firing.job, firing.follows, &record);
        self.rest(firing.job);
        self.pass_on(firing.job, &record, firing.follows);
        Ok(Reply::Done)
    }

    /// Records firings that did not run. If they only lengthen the stretch that ends at `follows`, nobody
    /// is alerted again.
    pub(super) fn record_unrun(&mut self, job: JobId, follows: Time, record: &Arc<Record>) {
        self.steps += 1;
        self.events.push(Event::Recorded(job, record.clone()));
        if self.state.history.add_stretch(job, follows, record) {
            self.report(job, record);
        }
    }

    /// Records a firing that its job came too late for. It never runs, since it may have run under another name.
    pub(super) fn note_as_past(
        &mut self,
        id: JobId,
        version: u32,
        scheduled: Time,
        wall: Option<i64>,
    ) {
        let Some((job, _)) = self
            .state
            .live(id)
            .filter(|(job, _)| job.version == version)
        else {
            return;
        };
        if job
            .eras
            .last()
            .is_none_or(|era| era.is_noted_as_past || scheduled > era.from)
        {
            return;
        }
        // The wall fence shows a firing that ran in the cluster's earlier zone.
        let has_verdict = job.last_exec >= Some(scheduled)
            || self
                .state
                .history
                .covering(id, scheduled)
                .is_some_and(|record| record.through >= scheduled)
            || self
                .state
                .queue_of(id, job)
                .any(|(_, work)| work.task.scheduled == scheduled)
            || (wall.is_some() && wall <= job.wall_fence);

        self.edit(id, |job| {
            job.eras.last_mut().map(|era| era.is_noted_as_past = true)
        });
        if has_verdict {
            return;
        }

        let task = Task::new(id, scheduled, Trigger::Schedule);
        let record = Arc::new(Record::unrun(
            &task,
            Outcome::Missed,
            Some(Reason::AlreadyPast),
            self.now,
        ));
        self.record(id, &record);
        if self.now.since(scheduled) < limits::RECENTLY_PAST {
            self.report(id, &record);
        }
    }

    pub(super) fn replace(&mut self, firing: &AtFence) -> Claimed {
        self.at_fence(firing, firing.at)?;
        self.stop_job(firing.job, &Reason::Replaced);
        Ok(Reply::Done)
    }

    /// Whether the claimant may run a task, and there is room for it.
    fn admits(&self, by: Claimant, spec: &schedule::JobSpec, task: &Task) -> Result<(), Refusal> {
        if splits(task, spec) {
            return Ok(());
        }
        let member = self
            .state
            .members
            .get(by.node)
            .ok_or(Refusal::NotEligible)?;
        if !member.may_run(spec) || task.part.node().is_some_and(|node| node != by.node) {
            return Err(Refusal::NotEligible);
        }

        let group_full = spec.groups().any(|group| self.state.group_room(group) == 0);
        if member.room() == 0 || group_full {
            Err(Refusal::Full)
        } else {
            Ok(())
        }
    }

    /// Grants a task that has passed every check, or splits it into its parts.
    fn start(
        &mut self,
        by: Claimant,
        spec: &schedule::JobSpec,
        task: Task,
        terms: &Terms,
    ) -> Reply {
        let (now, options) = (self.now, spec.options());
        self.edit(task.job, |job| {
            job.stranded = None;
            if task.part == Part::Whole && task.attempt == 1 {
                // Counting grants, not firings, keeps a job that skips two in three from sticking to one node.
                job.turn += 1;
                job.last_grant = Some(now);
                job.last_exec = job.last_exec.max(Some(task.scheduled));
            }
        });

        if splits(&task, spec) {
            match options.shards {
                Some(of) => self.spread(
                    &task,
                    now,
                    (0..of).map(|index| Part::Shard { index, of }).collect(),
                ),
                None => self.copy_to_nodes(spec, &task),
            }
            return Reply::Done;
        }

        let stop_by = match options.on_lost {
            OnLost::Retry => now,
            // Nobody would stop a service by any later time, so there is nothing to wait for once it has fallen silent.
            OnLost::Skip if options.is_async => now,
            OnLost::Skip => {
                let longest = options
                    .timeout
                    .unwrap_or(limits::UNREACHABLE)
                    .min(limits::UNREACHABLE);
                terms.next_firing.unwrap_or(Time::MAX).min(now + longest)
            }
        };

        let token = self.next_token();
        self.edit(task.job, |job| {
            job.runs.push(token);
            job.last_token = Some(token);
            balance::note_probe(&mut job.tracks, balance::key(by.node), now);
        });

        self.edit_member(by.node, |member| member.running += 1);
        let group = options.group.as_ref().map(|group| group.name.clone());
        let team_cap = spec.team_cap().map(|cap| cap.name.clone());
        for group in spec.groups() {
            *self.state.groups.entry(group.name.clone()).or_default() += 1;
        }
        let own_term = self.state.own_term_for(by, spec);
        let lease = Some(own_term.map_or(by.lease, |term| self.lease_for_run(term)));
        let (node, pick) = (by.node.clone(), terms.pick.clone());
        let store = self
            .state
            .members
            .get(by.node)
            .map(|member| member.epoch.store);
        self.state.runs.insert(
            token,
            Arc::new(Run {
                task,
                node,
                lease,
                granted: now,
                stop_by,
                stop: None,
                group,
                pick,
                store,
                team_cap,
                own_term,
            }),
        );
        self.events.push(Event::Started(token));
        Reply::Granted(Grant {
            token,
            at: now,
            stop_by,
        })
    }
}
