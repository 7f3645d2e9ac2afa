//! The work table: everything that runs later or in parts.

use std::sync::Arc;

use onecron_schedule::{self as schedule, Overlap};

use super::{Apply, Event, State};
use crate::{NodeName, Time, limits, model::*};

impl State {
    pub(super) fn has_work_room(&self, job: JobId, queued: u64, weight: u64) -> bool {
        let waiting = self.job(job).map_or(0, |job| job.queue.len() as u64);
        waiting + queued <= limits::QUEUE as u64 && self.usage_of(job).work + weight <= limits::WORK
    }
}

impl Apply<'_> {
    /// Adds a row, or records the task as missed if there is no room for one.
    pub(super) fn enqueue(&mut self, task: Task, not_before: Time, avoid: Option<NodeName>) {
        let (job, in_spread) = (task.job, task.spread.is_some());
        let work = Work {
            task,
            not_before,
            avoid,
        };

        if !self
            .state
            .has_work_room(job, u64::from(!in_spread), work.weight())
        {
            return self.give_up(&work.task, Outcome::Missed, Reason::WorkTableFull);
        }
        let id = WorkId(self.next_id());
        *self.work_weight(job) += work.weight();
        if work.may_go_apart() {
            self.events.push(Event::Part(job, id));
        }
        self.state.work.insert((job, id), work.into());
        if !in_spread {
            self.edit(job, |job| job.queue.push_back(id));
        }
    }

    pub(super) fn dequeue(&mut self, job: JobId, id: WorkId) -> Option<Work> {
        let work = self.state.work.remove(&(job, id))?;
        *self.work_weight(job) -= work.weight();
        if work.may_go_apart() {
            self.events.push(Event::Part(job, id));
        }
        if work.task.spread.is_none() {
            self.edit(job, |job| {
                job.queue
                    .binary_search(&id)
                    .map(|index| job.queue.remove(index))
            });
        }
        Some(Arc::unwrap_or_clone(work))
    }

    pub(super) fn discard(&mut self, job: JobId, id: WorkId, outcome: Outcome, reason: Reason) {
        let Some(Work { task, .. }) = self.dequeue(job, id) else {
            return;
        };
        // A booked run outlasts a pause and its job's removal.
        if outcome == Outcome::Skipped && Book::could_take_back(&task) {
            return self.take_back(task);
        }
        self.give_up(&task, outcome, reason);
    }

    /// Discards the rows of a job that match, and returns how many.
    pub(super) fn discard_all(
        &mut self,
        job: JobId,
        reason: &Reason,
        matches: impl Fn(&Task) -> bool,
    ) -> u32 {
        let rows: Vec<_> = self
            .state
            .work_of(job)
            .filter(|(_, work)| matches(&work.task))
            .map(|(id, _)| id)
            .collect();
        rows.iter()
            .for_each(|id| self.discard(job, *id, Outcome::Skipped, reason.clone()));
        rows.len() as u32
    }

    /// Records that a task will not run.
    pub(super) fn give_up(&mut self, task: &Task, outcome: Outcome, reason: Reason) {
        let record = Arc::new(Record::unrun(task, outcome, Some(reason), self.now));
        self.record(task.job, &record);
        self.conclude(task, &record);
    }

    /// Opens a firing's shards or items.
    pub(super) fn spread(&mut self, task: &Task, started: Time, parts: Vec<Part>) {
        let id = self.next_id();
        self.edit(task.job, |job| {
            let (scheduled, trigger, count) =
                (task.scheduled, task.trigger.clone(), parts.len() as u32);
            job.spreads.push(Spread {
                id,
                scheduled,
                trigger,
                started,
                turn: job.turn,
                parts: count,
                succeeded: 0,
                failed: 0,
                input: task.input.clone(),
                after_backfill: task.after_backfill,
            });
        });

        for part in parts {
            self.enqueue(
                Task {
                    part,
                    attempt: 1,
                    losses: 0,
                    spread: Some(id),
                    ..task.clone()
                },
                self.now,
                None,
            );
        }
    }

    /// Gives each eligible node its own copy of a firing.
    pub(super) fn copy_to_nodes(&mut self, spec: &schedule::JobSpec, task: &Task) {
        let nodes: Vec<_> = self
            .state
            .members
            .iter()
            .filter(|(_, member)| member.may_run(spec))
            .map(|(name, _)| name.clone())
            .collect();
        if nodes.is_empty() {
            return self.give_up(
                task,
                Outcome::Missed,
                Reason::NoNode(self.state.why_no_node(spec).into()),
            );
        }

        for node in nodes {
            self.request_run(
                spec,
                Task {
                    part: Part::Node(node),
                    ..task.clone()
                },
            );
        }
    }

    /// Queues a task that does not pass the fence, as the job's overlap policy says.
    pub(super) fn request_run(&mut self, spec: &schedule::JobSpec, task: Task) {
        let holder = self.state.job(task.job).and_then(|job| {
            if !self.state.is_blocked(job, spec, &task) {
                return None;
            }
            let (token, run) = self.state.holder(job, &task.part)?;
            // A run this young may well have ended already, with its result on the way.
            let going = run.lease.is_some() && self.now >= run.granted + limits::OVERLAP_GRACE;
            (going && !task.is_backfill() && !run.task.after_backfill)
                .then(|| (token, run.node.clone()))
        });

        match (holder, spec.options().overlap) {
            (Some((token, node)), Overlap::Skip) => {
                return self.give_up(&task, Outcome::Skipped, Reason::Overlap { token, node });
            }
            (Some((token, _)), Overlap::Replace) if task.part.node().is_some() => {
                self.stop_run(token, &Reason::Replaced)
            }
            (Some(_), Overlap::Replace) => drop(self.stop_job(task.job, &Reason::Replaced)),
            _ => {}
        }
        self.enqueue(task, self.now, None);
    }
}
