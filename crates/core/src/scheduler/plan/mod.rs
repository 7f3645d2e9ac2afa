//! What one node should do next about one job or row. Decisions only: nothing here is remembered.

mod fence;
mod rows;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use onecron_schedule::{self as schedule, Group, Overlap};

use super::{Claim, Host, Key, Rivals, expectations};
use crate::{
    NodeName, State, Time, limits,
    model::{Job, JobId, Pick, Task, TeamName, WorkId, splits},
    placement::Tally,
    request::{Command, Terms},
    timeline::{Calendars, Timeline},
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

impl Step {
    /// Whether it waits, and not for another member that is meant to take it.
    pub(super) fn waits_here(&self) -> bool {
        match self {
            Self::Stuck(_) => true,
            Self::Park { priority, .. } => !priority.is_anothers,
            Self::Foreign | Self::Later(_) | Self::Act(_) => false,
        }
    }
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
    pub(super) is_of_spread: bool,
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
    pub(super) known: Option<&'a crate::KnownFirings>,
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
        // Most plans of a part follow the event that it has been taken.
        if matches!(key, Key::Part(_, row) if !self.state.work.contains_key(&(id, row))) {
            return IDLE;
        }
        let Some((job, spec)) = self.state.live(id) else {
            return IDLE;
        };
        if !self.state.attends(self.me, &spec) {
            return Step::Foreign;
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
            Key::Part(_, row) => match self.state.work.get(&(id, row)) {
                Some(work) if work.goes_apart(&subject.spec) => self.row(&subject, row, work),
                // The queue has it, until an edit lets the job's runs overlap.
                Some(_) => Step::Stuck(Time::MAX),
                None => IDLE,
            },
        }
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
            .first_booking(task.job)
            .map(|at| at.max(self.now));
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
