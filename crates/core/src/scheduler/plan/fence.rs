//! The next firing behind a job's fence: whether it is claimed, waits or gets a verdict.

use std::time::Duration;

use onecron_schedule::{Missed, Overlap};

use super::{IDLE, Occasion, Planner, Step, Subject, bookkeeping};
use crate::{
    Time, limits,
    model::{Job, Outcome, Part, Reason, Run, Task, Token, Trigger, splits},
    request::{AtFence, Command},
    timeline,
};

impl Planner<'_> {
    pub(super) fn fence(&self, subject: &Subject) -> Step {
        let Subject {
            id,
            job,
            spec,
            timeline,
        } = subject;
        let options = spec.options();
        let next = timeline.next(job.fence);
        if let Some(known) = self.known {
            known.note(*id, job, timeline, next.map(|next| next.at), self.now);
        }
        let Some(next) = next else {
            return self.without_firings(subject);
        };

        let due = timeline::due(*id, spec, next.at);
        if due > self.horizon {
            return Step::Later(due);
        }
        let firing = AtFence {
            job: *id,
            version: job.version,
            follows: job.fence,
            at: next.at,
        };

        let jitter = options.jitter.unwrap_or_default();
        // Records this firing and all others that were due by `until`.
        let pass = |until: Time, outcome, reason, place| {
            let through = timeline
                .last(job.fence, until.min(self.now))
                .unwrap_or(next.at);
            bookkeeping(
                Occasion::Pass(next.at),
                place,
                Command::Pass {
                    firing,
                    through,
                    outcome,
                    reason,
                },
            )
        };
        let clerk = self.state.clerk_place(job, spec, self.me);

        if let Some(loss) = self.state.loss_at(next.at) {
            return pass(loss.to, Outcome::Lost, loss.reason.clone(), clerk);
        }
        if let Some(end) = next.holiday_until {
            return pass(end.just_before(), Outcome::Skipped, Reason::Holiday, clerk);
        }
        if let Some(pause) = self.state.pause_over(job, next.at, self.now) {
            return pass(
                pause.until.just_before(),
                Outcome::Skipped,
                pause.reason(),
                clerk,
            );
        }

        let was_busy = job
            .busy
            .iter()
            .find(|busy| (busy.from..=busy.to).contains(&due));
        if options.overlap == Overlap::Skip
            && let Some(busy) = was_busy
        {
            return pass(
                busy.to - jitter,
                Outcome::Skipped,
                Reason::Overlap {
                    token: busy.token,
                    node: busy.node.clone(),
                },
                clerk,
            );
        }

        let task = Task::new(*id, next.at, Trigger::Schedule);
        let blocked = self.state.is_blocked(job, spec, &task);
        let mut look_again = Time::MAX;
        // Only the holder knows that its run was really going. To the others, a result may be in flight.
        // A firing that replaces also does so to a run that started late, or a backlog would never shrink.
        let met_at = if options.overlap == Overlap::Replace {
            self.now
        } else {
            due
        };

        if blocked && let Some((token, since)) = self.own_run_going_at(job, met_at) {
            let confirmed = since + limits::OVERLAP_GRACE;
            let holder = &self.state.runs[&token].node;
            let place = if holder == self.me { 0 } else { 1 + clerk };
            match options.overlap {
                _ if self.now < confirmed => look_again = confirmed,
                Overlap::Skip => {
                    return pass(
                        self.now - jitter,
                        Outcome::Skipped,
                        Reason::Overlap {
                            token,
                            node: holder.clone(),
                        },
                        place,
                    );
                }
                Overlap::Replace if self.state.runs[&token].stop.is_none() => {
                    return bookkeeping(
                        Occasion::Replace(next.at),
                        place,
                        Command::Replace { firing },
                    );
                }
                _ => {}
            }
        } else if blocked
            && options.overlap == Overlap::Replace
            && self.runs_to_speak_for(job).next().is_some()
        {
            // The run may have yet to start, and no event tells when it does.
            look_again = self.now + limits::OVERLAP_GRACE;
        }

        let (good_until, too_late) = self.lateness(subject, next.at, due);
        if self.now > good_until {
            let reason = self.obstacle(job).unwrap_or(too_late.clone());
            let mut until = self.missed_until(subject, &too_late);
            // Later firings may have the excuse that this one lacks.
            if self.state.guess.is_some_and(|(_, to)| due < to) {
                until = until.min(self.missed_until(subject, &Reason::Superseded));
            }
            return pass(until, Outcome::Missed, reason, clerk);
        }

        let start = self.start_after_outage(next.at, due, good_until);
        if self.now < start {
            return Step::Later(start);
        }

        let catching_up = self.now > due + limits::JUST_LATE;
        if catching_up && options.missed == Missed::All {
            let last_grant = job.last_grant.unwrap_or(Time::MIN);
            // Counting the backlog is dear, so it is done when a catch-up begins and not for each run.
            if (job.last_exec != Some(job.fence) || last_grant + limits::JUST_LATE < self.now)
                && let Some(dropped) = timeline.before_newest(limits::CATCH_UP, job.fence, self.now)
            {
                return pass(dropped, Outcome::Missed, Reason::CatchUpLimit, clerk);
            }
            if self.now < last_grant + limits::CATCH_UP_GAP {
                return Step::Later(last_grant + limits::CATCH_UP_GAP);
            }
        }

        // A backlog stays behind the fence, and does not pour into the work table.
        let holds_back = catching_up && (blocked || self.state.has_queued_firing(*id, job));
        if holds_back || (blocked && options.overlap != Overlap::Queue) {
            return Step::Stuck(look_again.min(good_until.just_after()));
        }

        let wait = spec.groups().any(|group| !self.has_slot_to_spare(group))
            || self.must_let_others_in(job);
        self.claim(
            subject,
            &task,
            None,
            good_until,
            Occasion::Fire(next.at),
            |terms| Command::Fire {
                firing,
                wall: next.wall,
                due,
                terms,
                wait: wait && !splits(&task, spec),
            },
        )
    }

    /// A job that has no firing left is idle, once history says that it came too late for its last one.
    fn without_firings(
        &self,
        Subject {
            id,
            job,
            spec,
            timeline,
        }: &Subject,
    ) -> Step {
        let is_noted = job.eras.last().is_none_or(|era| era.is_noted_as_past);
        match timeline.last_before_its_era() {
            Some(last) if !is_noted => bookkeeping(
                Occasion::Pass(last.at),
                self.state.clerk_place(job, spec, self.me),
                Command::AlreadyPast {
                    job: *id,
                    version: job.version,
                    scheduled: last.at,
                    wall: last.wall,
                },
            ),
            _ => IDLE,
        }
    }

    /// This member's runs of a job, and those whose heartbeats show to everyone that they are going.
    fn runs_to_speak_for<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = (Token, &'a Run)> {
        self.state
            .runs_of(job)
            .filter(|(_, run)| match run.own_term {
                Some(_) => run.lease.is_some(),
                None => run.node == *self.me,
            })
    }

    /// One of those that was going at an instant and still is, and since when.
    fn own_run_going_at(&self, job: &Job, at: Time) -> Option<(Token, Time)> {
        self.runs_to_speak_for(job)
            .filter(|(_, run)| run.task.costs_firings())
            .find_map(|(token, run)| {
                let since = match run.own_term {
                    Some(_) => run.granted,
                    None => self.host.going_since(token)?,
                };
                let since = job
                    .spread(run.task.spread)
                    .map_or(since, |spread| spread.started);
                (since <= at).then_some((token, since))
            })
    }

    /// Firings that fell due in an outage would all start as it ends, so their jitter counts again from then.
    /// It takes at most half of the time that a firing has left.
    fn start_after_outage(&self, at: Time, due: Time, good_until: Time) -> Time {
        let member_since = self.state.members.get(self.me).map(|member| member.since);
        let majority_since = self.state.outages.last().map(|outage| outage.to);
        let Some(back) = member_since
            .max(majority_since)
            .filter(|back| due < *back && *back <= self.now)
        else {
            return Time::MIN;
        };

        let room = good_until.since(back).as_micros() / 2 + 1;
        back + Duration::from_micros((due.since(at).as_micros() % room) as u64)
    }

    /// Until when a firing may start, and why not after that.
    fn lateness(&self, subject: &Subject, at: Time, due: Time) -> (Time, Reason) {
        let Subject {
            id, spec, timeline, ..
        } = subject;
        let superseded = || {
            let next_due = timeline
                .next_to_run(at)
                .map_or(Time::MAX, |next| timeline::due(*id, spec, next));
            next_due.max(due + limits::JUST_LATE)
        };

        // A guess that was behind ends with a jump, past firings that no node could have started in time.
        let is_excused = |(from, _): &(Time, Time)| *from <= due;
        let late_from = match self.state.guess.filter(is_excused) {
            Some((_, to)) if due < to && self.now <= superseded() => to.min(self.now),
            _ => due,
        };

        let by_policy = match spec.options().missed {
            Missed::All => (Time::MAX, Reason::Deadline),
            Missed::Skip => (late_from + limits::JUST_LATE, Reason::TooLate),
            Missed::Latest => (superseded(), Reason::Superseded),
        };
        match spec
            .options()
            .deadline()
            .map(|deadline| late_from + deadline)
        {
            Some(deadline) if deadline < by_policy.0 => (deadline, Reason::Deadline),
            _ => by_policy,
        }
    }

    /// What kept a firing waiting, if it was not an outage.
    fn obstacle(&self, job: &Job) -> Option<Reason> {
        let held = self
            .state
            .holder(job, &Part::Whole)
            .map(|(token, run)| Reason::StillHeld {
                token,
                node: run.node.clone(),
            });
        job.stranded.clone().map(Reason::NoNode).or(held)
    }

    /// The instant up to which all firings are too late for the same reason.
    fn missed_until(
        &self,
        Subject {
            job,
            spec,
            timeline,
            ..
        }: &Subject,
        reason: &Reason,
    ) -> Time {
        let now = self.now - spec.options().jitter.unwrap_or_default();
        let late = (now - limits::JUST_LATE).just_before();
        match reason {
            Reason::Superseded => timeline
                .last_to_run(job.fence, now)
                .map_or(late, |latest| late.min(latest.just_before())),
            Reason::TooLate => late,
            _ => (now - spec.options().deadline().unwrap_or_default()).just_before(),
        }
    }
}
