//! What waits beside the schedule: rows of the work table, booked runs, and arrivals at a join.

use std::time::Duration;

use onecron_schedule::{Group, Overlap};

use super::{
    IDLE, Key, LOOK_AGAIN, Occasion, Planner, Priority, Resource, Step, Subject, bookkeeping,
};
use crate::{
    Time,
    chain::Chain,
    limits,
    model::{Outcome, Reason, Work, WorkId, splits},
    request::Command,
    timeline::{self, Calendars},
};

const JOIN_PATIENCE: Duration = Duration::from_secs(5);

impl Planner<'_> {
    /// Plans the oldest arrival for which nothing earlier in the chain has yet to end.
    pub(super) fn join(
        &self,
        Subject { id, job, spec, .. }: &Subject,
        calendars: &mut Calendars,
    ) -> Step {
        let Ok(chain) = Chain::up_to(&[*id], self.state, calendars) else {
            return Step::Later(self.now + limits::JUST_LATE);
        };
        let followed = self.state.predecessors(*id);

        for arrival in &job.arrivals {
            let firing = chain.firing_with(arrival.from, arrival.scheduled);
            if followed.contains(&arrival.from) && chain.awaited(&firing).is_some() {
                continue;
            }
            let instants = followed
                .iter()
                .map(|earlier| firing.get(earlier).copied())
                .collect();
            let command = Command::Join {
                job: *id,
                version: job.version,
                arrival: arrival.id,
                instants,
            };
            return bookkeeping(
                Occasion::Join(arrival.id),
                self.state.clerk_place(job, spec, self.me),
                command,
            );
        }
        // The next arrival is an event of this job, and so is a change of files. Not all that ends a wait is.
        Step::Stuck(self.now + JOIN_PATIENCE)
    }

    /// A pause holds booked runs back, and drops none.
    pub(super) fn bookings(&self, Subject { id, job, spec, .. }: &Subject) -> Step {
        let Some(first) = self.state.first_booking(*id) else {
            return IDLE;
        };
        if first > self.horizon {
            return Step::Later(first);
        }
        if let Some(pause) = self.state.pause_at(job, self.now) {
            return Step::Stuck(pause.until.min(self.now + LOOK_AGAIN));
        }
        if self.state.room_for_bookings(*id, job, spec, self.now) == 0 {
            // Other jobs' rows may be what fills the work table, and their end is no event of this one.
            return Step::Later(self.now + limits::JUST_LATE);
        }
        bookkeeping(
            Occasion::CallBookings(first),
            self.state.clerk_place(job, spec, self.me),
            Command::CallBookings { job: *id },
        )
    }

    /// Plans the oldest row of the job's queue that is ready and may run here.
    pub(super) fn queue(&self, subject: &Subject) -> Step {
        let may_pass_backfills = subject.spec.options().overlap == Overlap::Allow
            && subject.job.is_locked()
            && !subject.spec.runs_everywhere();
        let mut next_ready = Time::MAX;
        for (row, work) in self.state.queue_of(subject.id, subject.job) {
            if work.goes_apart(&subject.spec)
                || work.task.part.node().is_some_and(|node| node != self.me)
            {
                continue;
            }
            // Only the backfill has to wait for the lock, which a dead node's run may keep for a day.
            if may_pass_backfills && work.task.is_backfill() {
                continue;
            }
            if work.not_before <= self.now {
                return self.row(subject, row, work);
            }
            next_ready = next_ready.min(work.not_before);
        }
        Step::Later(next_ready)
    }

    pub(super) fn row(&self, subject: &Subject, row: WorkId, work: &Work) -> Step {
        let Subject {
            id,
            job,
            spec,
            timeline,
        } = subject;
        let (task, options) = (&work.task, spec.options());
        if work.not_before > self.now {
            return Step::Later(work.not_before);
        }

        let discard = |outcome, reason| {
            let place = if task.part.node().is_some() {
                0
            } else {
                self.state.clerk_place(job, spec, self.me)
            };
            bookkeeping(
                Occasion::Discard(row),
                place,
                Command::Discard {
                    job: *id,
                    work: row,
                    outcome,
                    reason,
                },
            )
        };

        if let Some(pause) = self.state.pause_for(job, task, self.now) {
            return discard(Outcome::Skipped, pause.reason());
        }

        let good_until = match work.due(spec).zip(options.deadline()) {
            Some((due, deadline)) => due + deadline,
            None => Time::MAX,
        };
        if self.now > good_until {
            return discard(
                Outcome::Missed,
                job.stranded
                    .clone()
                    .map_or(Reason::Deadline, Reason::NoNode),
            );
        }

        let until = good_until.just_after();
        if self.state.is_blocked(job, spec, task) {
            return Step::Stuck(until);
        }
        // The schedule goes before a backfill. Moving the fence wakes this row again.
        if task.trigger.is_backfill()
            && task.spread.is_none()
            && !self.state.has_queued_firing(*id, job)
            && timeline
                .next_at(job.fence)
                .is_some_and(|at| timeline::due(*id, spec, at) <= self.now)
        {
            return IDLE;
        }

        let needs_room = !splits(task, spec);
        let is_of_spread = task.spread.is_some();
        let key = if work.goes_apart(spec) {
            Key::Part(*id, row)
        } else {
            Key::Queue(*id)
        };
        let must_wait = |group: &&Group| {
            let has_slot = if self.called.contains_key(&key) {
                self.state.group_room(group) > 0
            } else {
                self.has_slot_to_spare(group)
            };
            needs_room && !has_slot
        };
        let parts_before = task.spread.map_or(0, |_| 1 + u64::from(task.part.index()));
        // Many booked runs wait in a line at once, and each needs a round of its own, or they would keep other jobs out.
        let rows_before = match key {
            Key::Part(..) if !is_of_spread => {
                job.queue.partition_point(|other| *other < row) as u64
            }
            _ => 0,
        };
        if let Some(group) = spec.groups().find(must_wait) {
            // A group is served in order. Under a team's cap, its jobs take turns.
            let round = if Some(group) == spec.team_cap() {
                parts_before.max(1) + rows_before
            } else {
                0
            };
            return Step::Park {
                on: Resource::Group(group.name.clone()),
                priority: Priority {
                    is_anothers: false,
                    round,
                    row,
                    is_of_spread,
                },
                until,
            };
        }

        let take = |terms| Command::Take {
            job: *id,
            version: job.version,
            work: row,
            terms,
        };

        match self.claim(
            subject,
            task,
            work.avoid.as_ref(),
            good_until,
            Occasion::Take(row),
            take,
        ) {
            // A node takes its own share of the parts first, so that nodes rarely reach for the same one.
            Step::Act(act)
                if act.claim.is_some() && (self.room == 0 || self.must_let_others_in(job)) =>
            {
                Step::Park {
                    on: Resource::Room(job.team.clone()),
                    priority: Priority {
                        is_anothers: work.goes_apart(spec) && act.place > 0,
                        round: if is_of_spread {
                            parts_before
                        } else {
                            job.runs.len() as u64 + rows_before
                        },
                        row,
                        is_of_spread,
                    },
                    until,
                }
            }
            step => step,
        }
    }
}
