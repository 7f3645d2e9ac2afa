//! What one node should do next about one job or row. Decisions only: nothing here is remembered.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use onecron_schedule::{self as schedule, Group, Missed, Overlap};

use super::{Claim, Host, Key, Rivals, expectations};
use crate::{
    NodeName, State, Time,
    chain::Chain,
    limits,
    model::{
        Job, JobId, Outcome, Part, Pick, Reason, Task, TeamName, Token, Trigger, Work, WorkId,
        splits,
    },
    placement::Tally,
    request::{AtFence, Command, Terms},
    timeline::{self, Calendars, Timeline},
};

/// Something that rows wait for, in order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Resource {
    /// A slot on this node. Each team has a line of its own, and the lines take turns.
    Room(Option<TeamName>),
    Group(String),
}

impl Resource {
    pub(super) fn is_room(&self) -> bool {
        matches!(self, Self::Room(_))
    }

    /// Where jobs take turns, what their rounds are counted under. A group that jobs name is served in order.
    pub(super) fn rounds_name(&self) -> Option<Option<String>> {
        match self {
            Self::Room(_) => Some(None),
            Self::Group(name) => name.ends_with('/').then(|| Some(name.clone())),
        }
    }
}

pub(super) enum Step {
    /// Other members attend to the job.
    Foreign,
    /// Nothing is due before this time, unless the job changes.
    Later(Time),
    /// It is due but cannot go ahead. Look again at this time, or when the job or the members change.
    Stuck(Time),
    /// The same, or until the resource has room and all with a lower priority have had their turn.
    Park {
        on: Resource,
        priority: Priority,
        until: Time,
    },
    Act(Box<Act>),
}

/// What a command is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    Pass(Time),
    Replace(Time),
    Fire(Time),
    Discard(WorkId),
    Take(WorkId),
    /// Nobody claims the firing of this instant.
    Stranded(Time),
    /// What the job expected by this time has not happened.
    Unmet(Time),
    CallBookings(Time),
    Join(u64),
}

/// A row's place among those that wait for one resource. The lowest goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Priority {
    /// It is a part that another node is meant to take.
    is_anothers: bool,
    /// How many runs of its job go before it. The scheduler adds the round in which the job began to wait,
    /// so that jobs take turns however many rows each has.
    pub(super) round: u64,
    row: WorkId,
}

/// A command to send once every node ahead of this one has had its step.
pub(super) struct Act {
    /// Tells one occasion from the next, so that the wait starts again.
    pub(super) occasion: Occasion,
    pub(super) place: usize,
    pub(super) command: Command,
    pub(super) claim: Option<Claim>,
    /// The node that is expected to run it.
    pub(super) first: Option<NodeName>,
}

const LOOK_AGAIN: Duration = Duration::from_mins(5);

const JOIN_PATIENCE: Duration = Duration::from_secs(5);
const IDLE: Step = Step::Later(Time::MAX);

pub(super) struct Planner<'a> {
    pub(super) state: &'a State,
    pub(super) me: &'a NodeName,
    pub(super) now: Time,
    /// A firing that is due after this has to wait, even if that is in the past.
    pub(super) horizon: Time,
    pub(super) host: &'a dyn Host,
    pub(super) tally: &'a Tally,
    /// Slots of this node that are neither in use nor claimed.
    pub(super) room: u32,
    /// The key has been taken out of a line for room, since its turn has come.
    pub(super) has_turn_for_room: bool,
    pub(super) parked: &'a BTreeMap<Resource, super::WaitingRows>,
    /// The rows whose turn in a group has come, each with the group.
    pub(super) called: &'a BTreeMap<Key, String>,
    pub(super) rivals: &'a RefCell<Rivals>,
    /// Set if the job that is planned has any.
    pub(super) has_expectations: Cell<bool>,
}

/// A job being planned.
struct Subject<'a> {
    id: JobId,
    job: &'a Job,
    spec: schedule::JobSpec,
    timeline: Timeline,
}

impl Planner<'_> {
    pub(super) fn plan(&self, key: Key, calendars: &mut Calendars) -> Step {
        let id = key.job();
        let Some((job, spec)) = self.state.live(id) else {
            return IDLE;
        };
        if !self.state.attends(self.me, &spec) {
            return match key {
                // No event will name the row when this member has to stand in.
                Key::Part(_, row) if self.state.work.contains_key(&(id, row)) => {
                    Step::Stuck(Time::MAX)
                }
                _ => Step::Foreign,
            };
        }

        self.has_expectations.set(expectations::has_any(&spec));
        if matches!(key, Key::Queue(_)) && job.queue.is_empty() {
            return IDLE;
        }
        // A node that lacks the job's zone leaves it to the others, and looks again later.
        let Ok(timeline) = calendars.timeline(self.state, job) else {
            return Step::Later(self.now + limits::JUST_LATE);
        };

        let subject = Subject {
            id,
            job,
            spec,
            timeline,
        };

        match key {
            Key::Fence(_) if !job.arrivals.is_empty() => self.join(&subject, calendars),
            Key::Fence(_) => self.fence(&subject),
            Key::Queue(_) => self.queue(&subject),
            Key::Bookings(_) => self.bookings(&subject),
            Key::Expectations(_) if !self.has_expectations.get() => IDLE,
            Key::Expectations(_) => match expectations::next(self.state, id, self.now, calendars) {
                Some((at, command)) if at <= self.now => bookkeeping(
                    Occasion::Unmet(at),
                    self.state.clerk_place(job, &subject.spec, self.me),
                    command,
                ),
                // A change of the job that starts its chain is no event of a follower's.
                later => Step::Later(
                    later
                        .map_or(Time::MAX, |(at, _)| at)
                        .min(self.now + LOOK_AGAIN),
                ),
            },
            Key::Part(_, row) => self
                .state
                .work
                .get(&(id, row))
                .map_or(IDLE, |work| self.row(&subject, row, work)),
        }
    }

    fn fence(&self, subject: &Subject) -> Step {
        let Subject {
            id,
            job,
            spec,
            timeline,
        } = subject;
        let options = spec.options();
        let Some(next) = timeline.next(job.fence) else {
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
            match options.overlap {
                _ if self.now < confirmed => look_again = confirmed,
                Overlap::Skip => {
                    return pass(
                        self.now - jitter,
                        Outcome::Skipped,
                        Reason::Overlap {
                            token,
                            node: self.me.clone(),
                        },
                        0,
                    );
                }
                Overlap::Replace if self.state.runs[&token].stop.is_none() => {
                    return bookkeeping(Occasion::Replace(next.at), 0, Command::Replace { firing });
                }
                _ => {}
            }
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

    /// Whether another team waits for room here. A team that always has something new would otherwise get every slot.
    fn must_let_others_in(&self, job: &Job) -> bool {
        let mut lines = self.parked.keys().map_while(|resource| match resource {
            Resource::Room(team) => Some(team),
            Resource::Group(_) => None,
        });
        !self.has_turn_for_room && lines.any(|team| *team != job.team)
    }

    /// Whether a group has a slot beyond those for the rows that wait for it.
    fn has_slot_to_spare(&self, group: &Group) -> bool {
        let line = self.parked.get(&Resource::Group(group.name.clone()));
        let called = self
            .called
            .values()
            .filter(|name| **name == group.name)
            .count();
        self.state.group_room(group) as usize > line.map_or(0, |line| line.len()) + called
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

    /// This node's run of the job that was going at an instant and still is, and since when.
    fn own_run_going_at(&self, job: &Job, at: Time) -> Option<(Token, Time)> {
        self.state
            .runs_of(job)
            .filter(|(_, run)| run.node == *self.me && run.task.costs_firings())
            .find_map(|(token, run)| {
                let since = self.host.going_since(token)?;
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

    /// Plans the oldest arrival for which nothing earlier in the chain has yet to end.
    fn join(&self, Subject { id, job, spec, .. }: &Subject, calendars: &mut Calendars) -> Step {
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
    fn bookings(&self, Subject { id, job, spec, .. }: &Subject) -> Step {
        let Some(&(first, _)) = self
            .state
            .book_of(*id)
            .and_then(|book| book.waiting.get_min())
        else {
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
    fn queue(&self, subject: &Subject) -> Step {
        let may_pass_backfills = subject.spec.options().overlap == Overlap::Allow
            && subject.job.is_locked()
            && !subject.spec.runs_everywhere();
        let mut next_ready = Time::MAX;
        for (row, work) in self.state.queue_of(subject.id, subject.job) {
            if work.task.part.node().is_some_and(|node| node != self.me) {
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

    fn row(&self, subject: &Subject, row: WorkId, work: &Work) -> Step {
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
        let key = if task.spread.is_some() {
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
        if let Some(group) = spec.groups().find(must_wait) {
            // A group is served in order. Under a team's cap, its jobs take turns.
            let round = if Some(group) == spec.team_cap() {
                parts_before.max(1)
            } else {
                0
            };
            return Step::Park {
                on: Resource::Group(group.name.clone()),
                priority: Priority {
                    is_anothers: false,
                    round,
                    row,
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
                        is_anothers: task.spread.is_some() && act.place > 0,
                        round: if task.spread.is_some() {
                            parts_before
                        } else {
                            job.runs.len() as u64
                        },
                        row,
                    },
                    until,
                }
            }
            step => step,
        }
    }

    /// When another run that must not overlap this one could first start. If this node is cut off, it
    /// has to kill the run by then.
    fn first_rival(
        &self,
        job: &Job,
        spec: &schedule::JobSpec,
        timeline: &Timeline,
        task: &Task,
    ) -> Option<Time> {
        let options = spec.options();
        // The next firing of an `@delay` job waits for this run, whatever its policy.
        let may_overlap =
            options.overlap == Overlap::Allow && !task.is_backfill() && spec.delay().is_none();
        let is_own_copy = task.part.node().is_some();
        // A program's process is replaced by one with another name, which would wait for this one's lock.
        let is_pinned_here = !options.tags.is_empty()
            && !spec.is_in_process()
            && self
                .state
                .members
                .iter()
                .all(|(name, member)| name == self.me || !member.suits(spec));

        if options.group.is_none() && (may_overlap || is_own_copy || is_pinned_here) {
            return None;
        }
        // After a jump of cluster time, the lock would be freed while a cut-off run still counts on it.
        if self.host.guesses_time() {
            return Some(self.now);
        }

        let of_others = self
            .rivals
            .borrow_mut()
            .next(self.state, task.job, spec, self.now);
        let booked = self
            .state
            .book_of(task.job)
            .and_then(|book| book.waiting.get_min())
            .map(|(at, _)| *at.max(&self.now));
        // The next run of an `@manual` job may be asked for at any moment.
        let unscheduled = if spec.is_manual() {
            Some(self.now)
        } else {
            spec.delay().map(|delay| self.now + delay)
        };
        let scheduled = timeline.next_at(self.now.max(job.fence));
        [scheduled, unscheduled, booked, of_others]
            .into_iter()
            .flatten()
            .min()
    }

    /// Claims a task at this node's place in its order. A node that cannot reports it if nobody else does.
    fn claim(
        &self,
        Subject {
            id,
            job,
            spec,
            timeline,
        }: &Subject,
        task: &Task,
        avoid: Option<&NodeName>,
        good_until: Time,
        occasion: Occasion,
        command: impl FnOnce(Terms) -> Command,
    ) -> Step {
        let terms = |pick| Terms {
            good_until,
            next_firing: self.first_rival(job, spec, timeline, task),
            pick,
        };

        let nodes = self
            .state
            .order(job, spec, task, avoid, self.tally, self.now);
        if splits(task, spec) && !nodes.nodes.is_empty() {
            return bookkeeping(
                occasion,
                self.state.clerk_place(job, spec, self.me),
                command(terms(Pick::default())),
            );
        }

        let own = nodes.place_of(self.me);
        let unable = own.as_ref().and_then(|_| self.host.cannot_run(spec));
        let first = nodes.nodes.first().cloned();

        if unable.is_none()
            && let Some((place, pick)) = own
        {
            let claim = Some(Claim {
                name: job.name.clone(),
                spec: spec.clone(),
                task: task.clone(),
                good_until,
                turn: job.choice(spec, task).turn,
            });

            return Step::Act(Box::new(Act {
                occasion,
                place,
                command: command(terms(pick)),
                claim,
                first,
            }));
        }

        // While an eligible node is full, its rows wait their turn and are not stranded.
        let waits_for_room = nodes
            .nodes
            .iter()
            .any(|node| self.state.members[node].room() == 0);
        if job.stranded.is_some()
            || waits_for_room
            || (unable.is_none() && task.spread.is_some() && first.is_some())
        {
            // A missing user or shell may appear, and nothing announces that.
            let recheck = if unable.is_some() {
                self.now + limits::TAKEOVER_STEP * 10
            } else {
                Time::MAX
            };
            return Step::Stuck(recheck.min(good_until.just_after()));
        }

        // One that knows what is missing speaks first.
        let place = nodes.nodes.len() + limits::STRANDED_STEPS + usize::from(unable.is_none());
        let why = unable
            .map_or_else(
                || self.state.why_no_node(spec),
                |lack| format!("{} {lack}", self.me),
            )
            .into();
        let command = Command::Stranded {
            job: *id,
            fence: job.fence,
            turn: job.turn,
            scheduled: task.scheduled,
            why,
        };

        Step::Act(Box::new(Act {
            occasion: Occasion::Stranded(task.scheduled),
            place,
            command,
            claim: None,
            first,
        }))
    }
}

/// A command that runs nothing.
fn bookkeeping(occasion: Occasion, place: usize, command: Command) -> Step {
    Step::Act(Box::new(Act {
        occasion,
        place,
        command,
        claim: None,
        first: None,
    }))
}
