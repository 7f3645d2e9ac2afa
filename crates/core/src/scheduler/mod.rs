//! One node's scheduler: a timer queue over the replicated jobs and rows.
//!
//! It looks at a job only when its timer is due or an event names it, so idle jobs cost nothing.
//! It does no I/O: [`Scheduler::poll`] returns the commands to send. Safety never rests on it, since
//! the state machine checks every claim.

mod expectations;
mod plan;
mod rivals;
mod spreads;
mod timers;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

pub use onecron_protocol::lease::Key;
use onecron_schedule as schedule;
use plan::{Act, Occasion, Planner, Priority, Resource, Step};
use rivals::Rivals;
use rustc_hash::{FxHashMap, FxHashSet};
use spreads::Spreads;
use timers::Timers;

use crate::{
    Calendars, Event, JobName, KnownFirings, NodeName, State, Time, limits,
    model::{JobId, Task, Token, Wait, WorkId},
    placement::Tally,
    request::Command,
};

/// What only the node itself knows.
pub trait Host {
    /// What the machine lacks for a job, as in "has no user `app`".
    fn cannot_run(&self, spec: &schedule::JobSpec) -> Option<String>;

    /// Whether cluster time is only a guess, and so may jump.
    fn guesses_time(&self) -> bool {
        false
    }

    /// Since when a run's command has been going, if it still is.
    fn going_since(&self, token: Token) -> Option<Time>;
}

/// A command to send. Its key rests until [`Scheduler::answered`] is called for it.
pub struct Order {
    pub key: Key,
    pub command: Command,
    /// What to run if it is granted.
    pub claim: Option<Claim>,
}

#[derive(Debug, Clone)]
pub struct Claim {
    pub name: JobName,
    pub spec: schedule::JobSpec,
    pub task: Task,
    pub good_until: Time,
    /// Its turn in the job's placement rule, which also picks an HTTP job's upstream.
    pub turn: u64,
}

/// The rows that wait for one resource, in the order of their priorities.
type WaitingRows = BTreeSet<(Priority, Key)>;

/// Since when this node has been waiting for its turn to act, and its place.
#[derive(Clone, Copy)]
struct Turn {
    occasion: Occasion,
    since: Time,
    place: Option<usize>,
}

/// How far the jobs in a line have got in taking turns.
#[derive(Default)]
struct Rounds {
    /// That of the last row that was called.
    present: u64,
    /// For each job whose parts wait, the round in which its first part would have had its turn.
    first: FxHashMap<JobId, u64>,
}

struct InFlight {
    takes_room: bool,
    answered: bool,
}

/// An order's answer, which the replica may not show yet.
struct UnseenAnswer {
    key: Key,
    revision: u64,
    /// When to look at the key again.
    again: Time,
}

pub struct Scheduler {
    me: NodeName,
    calendars: Calendars,
    known: Option<Arc<KnownFirings>>,
    rivals: RefCell<Rivals>,
    timers: Timers,
    /// To be planned at the next poll.
    dirty: BTreeSet<Key>,
    spreads: Spreads,
    /// Due, and waiting for a lock, a node or a turn. A change of members concerns only these.
    stuck: FxHashSet<Key>,
    /// Jobs that others attend to, for as long as members and files stay as they are.
    foreign: FxHashSet<JobId>,
    /// Those of them that have had parts. No event will name these when this member has to stand in.
    foreign_with_parts: FxHashSet<JobId>,
    turns: FxHashMap<Key, Turn>,
    in_flight: FxHashMap<Key, InFlight>,
    answers: Vec<UnseenAnswer>,
    /// The most orders in flight. What is due beyond that waits here, oldest first, where it costs nothing.
    window: usize,
    /// When the window was last full.
    saturated: Time,
    claimed_room: u32,
    lines: BTreeMap<Resource, WaitingRows>,
    parked: BTreeMap<Key, (Resource, Priority)>,
    /// Of the lines for room under `None`, and of each team's cap under its name.
    rounds: BTreeMap<Option<String>, Rounds>,
    /// The line that was last given room.
    last_served: Resource,

    /// What each row that has been parked waited for.
    waited: FxHashMap<Key, Wait>,
    /// Taken out of a group's line, and expected to use a slot of it.
    called: BTreeMap<Key, String>,
}

impl Scheduler {
    /// Keys planned in one poll, so that a large change does not delay the firings that are due.
    const PLANS_PER_POLL: usize = 4_096;
    /// Within these bounds the window is as wide as the member's room, so that a burst does not
    /// spill into the work table only because results are on their way.
    const WINDOW: (usize, usize) = (64, limits::BATCH / 2);

    pub fn new(me: NodeName) -> Self {
        Self {
            me,
            calendars: Calendars::default(),
            known: None,
            rivals: RefCell::default(),
            timers: Timers::default(),
            dirty: BTreeSet::new(),
            spreads: Spreads::default(),
            stuck: FxHashSet::default(),
            foreign: FxHashSet::default(),
            foreign_with_parts: FxHashSet::default(),
            turns: FxHashMap::default(),
            in_flight: FxHashMap::default(),
            answers: Vec::new(),
            window: Self::WINDOW.0,
            saturated: Time::MIN,
            claimed_room: 0,
            lines: BTreeMap::new(),
            parked: BTreeMap::new(),
            rounds: BTreeMap::new(),
            last_served: Resource::Room(None),
            waited: FxHashMap::default(),
            called: BTreeMap::new(),
        }
    }

    /// It notes there the next firings that it works out, for the views.
    pub fn sharing(self, known: Arc<KnownFirings>) -> Self {
        Self {
            known: Some(known),
            ..self
        }
    }

    /// Forgets parsed zones, so that new zone data takes effect.
    pub fn reload_zones(&mut self, state: &State) {
        self.calendars = Calendars::default();
        self.notice(state, &Event::Reset);
    }

    pub fn notice(&mut self, state: &State, event: &Event) {
        match event {
            Event::Job(id) if self.foreign.contains(id) => {}
            Event::Job(id) => {
                self.dirty.insert(Key::Fence(*id));
                if state.books.contains_key(id) {
                    self.dirty.insert(Key::Bookings(*id));
                }
                let has_queue = !state.work.is_empty()
                    && state.job(*id).is_some_and(|job| !job.queue.is_empty());
                if has_queue || self.stuck.contains(&Key::Queue(*id)) {
                    self.dirty.insert(Key::Queue(*id));
                }
            }
            Event::Part(id, _) if self.foreign.contains(id) => {
                self.foreign_with_parts.insert(*id);
            }
            Event::Part(id, row) => self.notice_part(state, *id, *row),
            Event::Defined(id) => {
                self.foreign.remove(id);
                self.notice(state, &Event::Job(*id));
                self.notice_parts_of(state, *id);
                for key in self.stuck.iter().filter(|key| key.job() == *id) {
                    self.dirty.insert(*key);
                    self.turns.entry(*key).and_modify(|turn| turn.place = None);
                }
            }
            Event::Paused => self.dirty.extend(&self.stuck),
            Event::Members | Event::Files => {
                self.dirty.extend(&self.stuck);
                self.turns.values_mut().for_each(|turn| turn.place = None);
                let is_node = state
                    .members
                    .get(&self.me)
                    .is_none_or(|member| member.serves.is_none());
                if *event == Event::Files {
                    self.rivals.take();
                    std::mem::take(&mut self.foreign)
                        .into_iter()
                        .for_each(|id| self.notice(state, &Event::Job(id)));
                } else if is_node {
                    // It may have to stand in for a program, whose jobs then have events of their own.
                    self.foreign.clear();
                }
                for job in std::mem::take(&mut self.foreign_with_parts) {
                    self.notice_parts_of(state, job);
                }
            }
            Event::Reset => {
                self.rivals.take();
                self.dirty.extend(&self.stuck);
                self.foreign.clear();
                state
                    .jobs
                    .keys()
                    .for_each(|id| self.notice(state, &Event::Job(*id)));
                for ((job, row), work) in &state.work {
                    if work.may_go_apart() {
                        self.notice_part(state, *job, *row);
                    }
                }
            }
            Event::Revoked(_)
            | Event::Started(_)
            | Event::Recorded(..)
            | Event::News(_)
            | Event::JobsRemoved(..) => {}
        }
    }

    fn notice_parts_of(&mut self, state: &State, job: JobId) {
        for (row, work) in state.work_of(job) {
            if work.may_go_apart() {
                self.notice_part(state, job, row);
            }
        }
    }

    fn notice_part(&mut self, state: &State, job: JobId, row: WorkId) {
        // A part that has been tried before does not wait behind all the others.
        let untried = state
            .work
            .get(&(job, row))
            .filter(|work| work.avoid.is_none());
        match untried.and_then(|work| work.task.spread) {
            Some(spread) => self.spreads.add(job, spread, row),
            None => drop(self.dirty.insert(Key::Part(job, row))),
        }
    }

    /// An order was answered in the given revision. Its key is planned again once the replica shows that.
    pub fn answered(&mut self, key: Key, revision: u64, refused: bool, now: Time) {
        // The pause keeps a node that disagrees with the leader about the time from asking in a loop.
        let again = if refused {
            now + Duration::from_millis(10)
        } else {
            Time::MIN
        };
        if let Some(order) = self.in_flight.get_mut(&key)
            && !order.answered
        {
            order.answered = true;
            self.answers.push(UnseenAnswer {
                key,
                revision,
                again,
            });
        }
    }

    /// When to poll next, if nothing happens before.
    pub fn next_wake(&self) -> Time {
        if !self.dirty.is_empty() || self.spreads.want_planning(self.window) {
            Time::MIN
        } else if self.is_full() {
            Time::MAX
        } else {
            self.timers.next()
        }
    }

    /// Whether the next poll may take long: much has changed, or there is an outage to catch up on.
    pub fn has_much_to_do(&self, now: Time) -> bool {
        self.dirty.len() >= Self::PLANS_PER_POLL || self.timers.next() + limits::JUST_LATE < now
    }

    fn is_full(&self) -> bool {
        self.in_flight.len() >= self.window
    }

    pub fn poll(&mut self, state: &State, now: Time, host: &dyn Host) -> Vec<Order> {
        let mut pass = Pass {
            state,
            now,
            host,
            tally: Tally::new(),
            has_turn_for_room: false,
            orders: Vec::new(),
        };

        let room = state
            .members
            .get(&self.me)
            .map_or(0, |member| member.profile.max_running as usize);
        self.window = room.clamp(Self::WINDOW.0, Self::WINDOW.1);
        let shown = self
            .answers
            .extract_if(.., |answer| answer.revision <= state.revision);
        for UnseenAnswer { key, again, .. } in shown.collect::<Vec<_>>() {
            self.claimed_room -= u32::from(
                self.in_flight
                    .remove(&key)
                    .is_some_and(|order| order.takes_room),
            );
            self.called.remove(&key);
            if again > now {
                self.timers.set(key, again);
            } else {
                self.dirty.insert(key);
            }
        }

        for _ in 0..Self::PLANS_PER_POLL {
            let Some(key) = (!self.is_full())
                .then(|| self.timers.take_due(now))
                .flatten()
            else {
                break;
            };
            self.dirty.remove(&key);
            self.plan(key, &mut pass);
        }

        for _ in 0..Self::PLANS_PER_POLL {
            let Some(key) = self.dirty.pop_first() else {
                break;
            };
            self.plan(key, &mut pass);
        }

        // Cluster time may have stepped back.
        if self.is_full() || self.saturated > now {
            self.saturated = now;
        }
        let (for_room, for_groups): (Vec<_>, Vec<_>) =
            self.lines.keys().cloned().partition(Resource::is_room);
        self.hand_out_room(for_room, &mut pass);
        for line in for_groups {
            while self.call_next(&line, &mut pass) {}
        }
        // A row that a group has let in may have joined a line for room, although there is some.
        let for_room = Vec::from_iter(self.lines.keys().take_while(|line| line.is_room()).cloned());
        if for_room.len() > 1 {
            self.hand_out_room(for_room, &mut pass);
        }
        // They come last, so that they take no slot from the parts before them.
        for _ in 0..Self::PLANS_PER_POLL {
            let Some((job, row)) = self.spreads.take_next(state, self.window) else {
                break;
            };
            self.plan(Key::Part(job, row), &mut pass);
        }

        let lines = &self.lines;
        self.rounds.retain(|name, _| {
            lines
                .keys()
                .any(|line| line.rounds_name().as_ref() == Some(name))
        });
        pass.orders
    }

    /// The teams' lines get one slot each, in turn.
    fn hand_out_room(&mut self, lines: Vec<Resource>, pass: &mut Pass) {
        let mut lines = VecDeque::from(lines);
        lines.rotate_left(lines.partition_point(|line| *line <= self.last_served));
        while let Some(line) = lines.pop_front() {
            let claimed = self.claimed_room;
            if !self.call_next(&line, pass) {
                continue;
            }
            if self.claimed_room > claimed {
                self.last_served = line.clone();
                lines.push_back(line);
            } else {
                lines.push_front(line);
            }
        }
    }

    /// Plans the first row of a line if there is room for it, and returns whether it has left the line.
    fn call_next(&mut self, line: &Resource, pass: &mut Pass) -> bool {
        let Some(key) = self.next_in_line(line, pass.state) else {
            return false;
        };
        if let Some(name) = line.rounds_name() {
            let rounds = self.rounds.entry(name).or_default();
            rounds.present = rounds.present.max(self.parked[&key].1.round);
        }
        match line {
            Resource::Group(group) => drop(self.called.insert(key, group.clone())),
            Resource::Room(_) => pass.has_turn_for_room = true,
        }
        self.plan(key, pass);
        pass.has_turn_for_room = false;
        self.parked.get(&key).is_none_or(|(on, _)| on != line)
    }

    fn room(&self, state: &State) -> u32 {
        state
            .members
            .get(&self.me)
            .map_or(0, |member| member.room().saturating_sub(self.claimed_room))
    }

    /// The first row that waits for a resource, if the resource has room for it.
    fn next_in_line(&self, resource: &Resource, state: &State) -> Option<Key> {
        let (_, key) = *self.lines.get(resource)?.first()?;
        let has_room = match resource {
            Resource::Room(_) => self.room(state) > 0,
            Resource::Group(name) => state.live(key.job()).is_none_or(|(_, spec)| {
                let room = spec
                    .groups()
                    .find(|group| group.name == *name)
                    .map_or(u32::MAX, |group| state.group_room(group));
                room > 0
                    && room as usize > self.called.values().filter(|group| *group == name).count()
            }),
        };
        has_room.then_some(key)
    }

    fn plan(&mut self, key: Key, pass: &mut Pass) {
        self.unpark(key);
        if self.in_flight.contains_key(&key) {
            return;
        }
        let Pass {
            state, now, host, ..
        } = *pass;

        // A firing takes its place behind those that have been due for longer.
        let horizon = if self.is_full() {
            Time::MIN
        } else {
            now.min(self.timers.next())
        };

        let planner = Planner {
            state,
            me: &self.me,
            now,
            horizon,
            host,
            tally: &pass.tally,
            room: self.room(state),
            has_turn_for_room: pass.has_turn_for_room,
            parked: &self.lines,
            called: &self.called,
            rivals: &self.rivals,
            known: self.known.as_deref(),
            has_expectations: Cell::new(false),
        };

        let step = planner.plan(key, &mut self.calendars);
        // Whatever may change what a job expects has its fence planned.
        if planner.has_expectations.get() && matches!(key, Key::Fence(_)) {
            self.dirty.insert(Key::Expectations(key.job()));
        }

        if let Key::Part(job, row) = key {
            self.spreads.note(job, row, step.waits_here());
        }

        match step {
            Step::Act(act) => return self.act(key, *act, pass),
            Step::Foreign => {
                self.foreign.insert(key.job());
                if let Key::Part(job, _) = key {
                    self.foreign_with_parts.insert(job);
                }
                self.rest(key, Time::MAX);
            }
            Step::Later(at) => self.rest(key, at),
            Step::Stuck(until) => {
                self.stuck.insert(key);
                self.turns.remove(&key);
                self.timers.set(key, until);
            }

            Step::Park {
                on,
                priority,
                until,
            } => self.park(key, on, priority, until, now),
        }
        self.called.remove(&key);
    }

    fn park(&mut self, key: Key, on: Resource, mut priority: Priority, until: Time, now: Time) {
        if let Some(name) = on.rounds_name() {
            let Rounds { present, first } = self.rounds.entry(name).or_default();
            priority.round += match key {
                Key::Part(job, _) if priority.is_of_spread => *first
                    .entry(job)
                    .or_insert(present.saturating_sub(priority.round)),
                _ => *present,
            };
        }
        match key {
            // A part that has waited for room has also waited its turn.
            Key::Part(_, row) if on.is_room() => {
                self.turns.entry(key).or_insert(Turn {
                    occasion: Occasion::Take(row),
                    since: now,
                    place: None,
                });
            }
            _ => drop(self.turns.remove(&key)),
        }

        self.stuck.insert(key);
        self.waited.insert(
            key,
            if on.is_room() {
                Wait::ForRoom
            } else {
                Wait::ForGroup
            },
        );
        self.lines
            .entry(on.clone())
            .or_default()
            .insert((priority, key));
        self.parked.insert(key, (on, priority));
        self.timers.set(key, until);
    }

    /// Nothing of the key is due before `until`.
    fn rest(&mut self, key: Key, until: Time) {
        self.waited.remove(&key);
        self.stuck.remove(&key);
        self.turns.remove(&key);
        self.timers.set(key, until);
    }

    fn act(&mut self, key: Key, mut act: Act, pass: &mut Pass) {
        self.stuck.insert(key);
        let fresh = Turn {
            occasion: act.occasion,
            since: pass.now,
            place: None,
        };

        let turn = self.turns.entry(key).or_insert(fresh);
        if turn.occasion != act.occasion {
            *turn = fresh;
        }
        if turn.place.is_none()
            && let Some(first) = act.first
        {
            *pass.tally.entry(first).or_default() += 1;
        }

        // The place is kept: other nodes' grants change what the rule sees, but not whose turn it was.
        let at = turn.since + limits::TAKEOVER_STEP * *turn.place.get_or_insert(act.place) as u32;
        // A member with a backlog of its own takes the others to have one too, and leaves theirs alone for a while.
        let unhurried = (self.saturated + limits::TAKEOVER_STEP).min(at + limits::BURST_PATIENCE);
        let at = if at > turn.since {
            at.max(unhurried)
        } else {
            at
        };

        if at > pass.now {
            return self.timers.set(key, at);
        }
        self.timers.set(key, Time::MAX);
        let waited = self.waited.remove(&key);
        if let Command::Take { terms, .. } = &mut act.command {
            terms.pick.waited = waited;
        }

        let takes_room = act.claim.is_some();
        self.claimed_room += u32::from(takes_room);
        self.in_flight.insert(
            key,
            InFlight {
                takes_room,
                answered: false,
            },
        );
        pass.orders.push(Order {
            key,
            command: act.command,
            claim: act.claim,
        });
    }

    fn unpark(&mut self, key: Key) {
        let Some((resource, priority)) = self.parked.remove(&key) else {
            return;
        };
        if self
            .lines
            .get_mut(&resource)
            .is_some_and(|line| line.remove(&(priority, key)) && line.is_empty())
        {
            self.lines.remove(&resource);
        }
    }
}

/// One poll.
struct Pass<'a> {
    state: &'a State,
    now: Time,
    host: &'a dyn Host,
    tally: Tally,
    has_turn_for_room: bool,
    orders: Vec<Order>,
}
