//! The state machine: `apply(now, request)` and nothing else changes it.
//!
//! A firing is claimed in [`claims`], and its run ends in [`endings`].

mod access;
mod actions;
mod alerts;
mod bookings;
mod chains;
mod claims;
pub(crate) mod copies;
mod deeds;
mod definitions;
mod detached;
mod endings;
mod expectations;
pub(crate) mod format1;
mod freezes;
mod job_set;
mod joins;
mod leases;
mod lineage;
mod matching;
mod members;
mod named_locks;
mod operator;
mod pauses;
mod programs;
mod resources;
mod restore;
mod revisions;
mod settings;
mod sight;
mod teams;
mod twins;
mod work;

use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use onecron_schedule::{self as schedule, CronFile, digest};
use serde::{Deserialize, Serialize};

use crate::{
    JobName, NodeName, Problem, Time, limits,
    model::*,
    request::{Command, Denial, Effect, Request, RequestKey, Response},
};
pub use actions::Action;
pub use bookings::Wish;
pub use deeds::{ChangeRecord, Deed};
pub use lineage::{Lineage, LostHistory};
pub use resources::Precondition;

/// Everything that the nodes agree on.
///
/// Its maps share structure, so a clone costs next to nothing. Snapshots and queries work on a
/// clone and never hold up a claim.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// Requests applied.
    pub(crate) revision: u64,
    /// The stamp of the last one.
    pub(crate) now: Time,
    pub(crate) last_token: Token,
    last_id: u64,
    pub(crate) settings: Option<Settings>,
    /// The newest format that every node has said it reads. Nothing newer is stored or sent.
    format: u8,

    #[serde(deserialize_with = "collected")]
    pub(crate) members: OrdMap<NodeName, Member>,
    #[serde(deserialize_with = "collected")]
    pub(crate) leases: OrdMap<LeaseId, Lease>,

    /// By the digest of their names.
    #[serde(deserialize_with = "collected")]
    pub(crate) files: OrdMap<u64, File>,
    #[serde(deserialize_with = "collected")]
    pub(crate) jobs: OrdMap<JobId, Arc<Job>>,
    /// Removed jobs keep their names until they are forgotten.
    #[serde(deserialize_with = "collected")]
    pub(crate) names: OrdMap<JobName, JobId>,
    #[serde(deserialize_with = "collected")]
    removed: OrdSet<(Time, JobId)>,
    /// The jobs that run `after` each name.
    #[serde(deserialize_with = "collected")]
    followers: OrdSet<(JobName, JobId)>,
    /// The turn that the next new job starts with.
    next_turn: u64,
    pub(crate) pause_all: Option<Arc<Pause>>,

    #[serde(deserialize_with = "collected")]
    pub(crate) runs: OrdMap<Token, Arc<Run>>,
    #[serde(deserialize_with = "collected")]
    pub(crate) work: OrdMap<(JobId, WorkId), Arc<Work>>,
    work_weight: u64,
    /// Slots in use.
    #[serde(deserialize_with = "collected")]
    groups: OrdMap<String, u32>,

    #[serde(deserialize_with = "collected")]
    pub(crate) locks: OrdMap<Arc<str>, NamedLock>,
    #[serde(deserialize_with = "collected")]
    held_locks: OrdMap<(LeaseId, Token), Arc<str>>,
    #[serde(deserialize_with = "collected")]
    free_locks: OrdSet<(Time, Arc<str>)>,

    /// By lock, in the order of arrival.
    #[serde(deserialize_with = "collected")]
    pub(crate) waiters: OrdMap<(Arc<str>, u64), Waiter>,
    #[serde(deserialize_with = "collected")]
    tickets: OrdMap<(LeaseId, u64), (Arc<str>, u64)>,
    #[serde(deserialize_with = "collected")]
    news: OrdMap<(LeaseId, u64), News>,
    #[serde(deserialize_with = "collected")]
    api_tokens: OrdMap<TokenDigest, ApiToken>,
    pub(crate) history: History,
    #[serde(deserialize_with = "collected")]
    alerts: OrdMap<u64, Alert>,
    #[serde(deserialize_with = "collected")]
    pub(crate) changes: Vector<ChangeRecord>,
    #[serde(deserialize_with = "collected")]
    pub(crate) outages: Vector<Outage>,
    #[serde(deserialize_with = "collected")]
    answers: Vector<(u64, Result<Effect, Denial>)>,

    /// When the locks that were last forgotten were granted, by name and by time.
    #[serde(default, deserialize_with = "collected")]
    past_grants: OrdMap<Arc<str>, Time>,
    #[serde(default, deserialize_with = "collected")]
    past_grant_order: OrdSet<(Time, Arc<str>)>,

    /// The replaced revisions whose content is kept, oldest first.
    #[serde(default, deserialize_with = "collected")]
    old_contents: Vector<revisions::OldContent>,
    #[serde(default)]
    old_content_bytes: usize,
    /// The data directories of the nodes that were removed.
    #[serde(default, deserialize_with = "collected")]
    pub(crate) expelled: Vector<u64>,
    #[serde(default)]
    restoring: Option<restore::Restoring>,
    /// Oldest first.
    #[serde(default)]
    pub(crate) losses: Vec<restore::Loss>,
    /// The last time in which cluster time was only a guess. Its end is `Time::MAX` while it lasts.
    #[serde(default)]
    pub(crate) guess: Option<(Time, Time)>,
    #[serde(default, deserialize_with = "collected")]
    reigns: Vector<lineage::Reign>,
    #[serde(default)]
    founded: Option<Time>,
    /// When its dry run ended.
    #[serde(default)]
    went_live: Option<Time>,
    /// The latest actions that had an `Idempotency-Key`.
    #[serde(default, deserialize_with = "collected")]
    keyed_actions: Vector<RequestKey>,
    /// The leases that were opened with one, by its id.
    #[serde(default, deserialize_with = "collected")]
    keyed_leases: OrdMap<u64, LeaseId>,
    /// The pauses that have a start, a reason or a whole file.
    #[serde(default, deserialize_with = "collected")]
    pub(crate) freezes: OrdMap<Frozen, Vec<Pause>>,
    /// A removed job keeps its book, in case it comes back.
    #[serde(default, deserialize_with = "collected")]
    pub(crate) books: OrdMap<JobId, Book>,
    #[serde(default)]
    usage: Usage,
    #[serde(default, deserialize_with = "collected")]
    pub(crate) teams: OrdMap<TeamName, Team>,
    #[serde(default, deserialize_with = "collected")]
    team_usage: OrdMap<TeamName, Usage>,
    #[serde(skip)]
    known_size: job_set::KnownSize,
}

/// What a request changed, for those who act on the state.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    Job(JobId),
    /// The row of a shard, an item or a booked run came or went.
    Part(JobId, WorkId),
    /// A run should be stopped, or no longer holds its lock although its node has not said so.
    Revoked(Token),
    /// A run was granted.
    Started(Token),
    /// A run ended, or firings will not run.
    Recorded(JobId, Arc<Record>),
    /// There is news for a client.
    News(LeaseId),
    Members,
    /// The pause of many jobs has changed.
    Paused,
    Files,
    /// Stands for `Files` when a job was made, changed or removed on its own, and no other job refers to it.
    Defined(JobId),
    /// A revision of the file with this name removed so many jobs.
    JobsRemoved(String, u32),
    /// Anything may have changed, as when the state was replaced by a snapshot.
    Reset,
}

/// One request being applied.
struct Apply<'a> {
    state: &'a mut State,
    events: &'a mut Vec<Event>,
    now: Time,
    /// A measure of the work done so far, which is the same on every replica.
    steps: u64,
    /// Events before this one are of earlier requests, and may have been acted on.
    first_event: usize,
}

impl State {
    /// Applies a request that the leader stamped with `now`.
    pub fn apply(&mut self, now: Time, request: &Request, events: &mut Vec<Event>) -> Response {
        self.revision += 1;
        self.now = now;
        let mut apply = Apply::new(self, events, now);

        apply.forget_old_jobs();
        apply.forget_old_locks();
        match request {
            Request::Open(open) => return apply.open(open),
            Request::Batch(batch) => return apply.batch(batch),
            Request::Operate(operation) => return Response::Operated(apply.operate(operation)),
            Request::Close(lease) => apply.close(*lease),
            Request::Expire(lease) => apply.expire(*lease),
            Request::Expel(store) => remember(&mut self.expelled, *store),
            Request::TimeIsGuessed(true) => self.guess = Some((now, Time::MAX)),
            Request::TimeIsGuessed(false) => {
                self.guess = self.guess.map(|(from, to)| (from, to.min(now)))
            }
            Request::Lost(history) => apply.learn_of_lost_history(history),
            Request::TokenUsed(digest) => {
                if let Some(token) = self.api_tokens.get_mut(digest) {
                    token.last_used = Some(now);
                }
            }
            Request::Tick => apply.lose_lapsed_runs(),
            Request::Reattach(token) => apply.reattach(*token),
            Request::Report { job, token, ending } => apply.take_result(*job, *token, ending),
            Request::Recovered { from } => remember(
                &mut self.outages,
                Outage {
                    from: *from,
                    to: now,
                },
            ),
            Request::Delivered(ids) => ids.iter().for_each(|id| drop(self.alerts.remove(id))),
        }
        Response::Done
    }

    /// A bound on the work of applying a request, in bytes of a request that would take as long.
    pub fn effort(&self, request: &Request) -> usize {
        let touched = match request {
            Request::Batch(batch) => batch.commands.iter().map(rows_opened_by).sum(),
            Request::Report { ending, .. } => ending.items.len(),
            _ => self.jobs.len() + self.work.len() + self.runs.len() + self.locks.len(),
        };
        request.bytes() / 4 + touched * 32
    }

    /// Whether every node can read a request. If not, it must not enter the log.
    pub fn can_store(&self, request: &Request) -> Result<(), Problem> {
        let Request::Operate(operation) = request else {
            return Ok(());
        };
        let needed = operation.action.needs_format();
        if needed <= self.format.max(format1::NEXT_FORMAT) {
            return Ok(());
        }

        let behind: Vec<_> = self
            .nodes()
            .filter(|(_, node)| node.format < needed)
            .map(|(name, _)| &**name)
            .collect();
        Err(Problem::new(
            format!("this is new in format {needed}, which not all nodes read yet"),
            format!("upgrade {} first", behind.join(", ")),
        ))
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn is_time_guessed(&self) -> bool {
        self.guess.is_some_and(|(_, to)| to == Time::MAX)
    }

    pub fn last_stamp(&self) -> Time {
        self.now
    }

    pub fn settings(&self) -> Option<&Settings> {
        self.settings.as_ref()
    }

    pub fn format(&self) -> u8 {
        self.format
    }

    pub fn members(&self) -> &OrdMap<NodeName, Member> {
        &self.members
    }

    pub fn leases(&self) -> &OrdMap<LeaseId, Lease> {
        &self.leases
    }

    pub fn runs(&self) -> &OrdMap<Token, Arc<Run>> {
        &self.runs
    }

    pub fn alerts(&self) -> &OrdMap<u64, Alert> {
        &self.alerts
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).map(|job| &**job)
    }

    /// It includes those that have been removed and are still remembered.
    pub fn jobs_remembered(&self) -> usize {
        self.jobs.len()
    }

    /// The jobs that have not been removed, by name.
    pub fn jobs(&self) -> impl Iterator<Item = (JobId, &Job, schedule::JobSpec)> {
        self.names
            .values()
            .filter_map(|id| self.live(*id).map(|(job, spec)| (*id, job, spec)))
    }

    /// The same, in the order in which they were added. With many jobs that is much quicker to go through.
    pub(crate) fn jobs_as_added(&self) -> impl Iterator<Item = (JobId, &Job, schedule::JobSpec)> {
        self.jobs
            .iter()
            .filter_map(|(id, job)| Some((*id, &**job, self.spec_of(job)?)))
    }

    fn spec_of(&self, job: &Job) -> Option<schedule::JobSpec> {
        let (file, index) = job.source?;
        self.files.get(&file)?.source.as_ref()?.job(index)
    }

    /// A job that has not been removed, with its line.
    pub fn live(&self, id: JobId) -> Option<(&Job, schedule::JobSpec)> {
        let job = self.job(id)?;
        Some((job, self.spec_of(job)?))
    }

    pub fn file(&self, name: &str) -> Option<&File> {
        self.files
            .get(&digest(name))
            .filter(|file| file.answers_to(name))
    }

    /// Whether no team, no file and no node's copy of one has changed since an earlier state. It may miss that they are equal.
    pub fn has_files_of(&self, earlier: &Self) -> bool {
        self.files.ptr_eq(&earlier.files) && self.teams == earlier.teams
    }

    /// The cron files that have not been removed, by name.
    pub fn files(&self) -> Vec<&Arc<CronFile>> {
        let all = self.files.values().filter_map(|file| file.source.as_ref());
        let mut files: Vec<_> = all
            .filter(|file| file.kind != schedule::FileKind::Program && file.definition().is_none())
            .collect();
        files.sort_by_key(|file| &file.name);
        files
    }

    /// The zones that a node needs in order to schedule every job.
    pub fn zones(&self) -> std::collections::BTreeSet<Arc<str>> {
        let mut named: Vec<_> = self
            .files
            .values()
            .flat_map(|file| &file.source)
            .filter(|file| file.kind != schedule::FileKind::Program)
            .flat_map(|file| file.lines())
            .filter_map(|line| line.zone.as_ref())
            .collect();
        named.dedup();
        named
            .into_iter()
            .chain(self.settings().map(|settings| &settings.timezone))
            .cloned()
            .collect()
    }

    /// Whether a run should be stopped, or has lost its lock. A grant that this state is too old to show has not.
    pub fn is_revoked(&self, token: Token) -> bool {
        self.runs
            .get(&token)
            .map_or(token <= self.last_token, |run| run.stop.is_some())
    }

    /// Free slots of a group.
    pub(crate) fn group_room(&self, group: &schedule::Group) -> u32 {
        group
            .limit
            .saturating_sub(self.groups.get(&group.name).copied().unwrap_or(0))
    }

    /// The run that holds a job's lock against a part: any run, or for a node's copy only one on that node.
    pub(crate) fn holder(&self, job: &Job, part: &Part) -> Option<(Token, &Run)> {
        self.runs_of(job)
            .find(|(_, run)| part.node().is_none_or(|node| *node == run.node))
    }

    pub(crate) fn runs_of<'a>(&'a self, job: &Job) -> impl Iterator<Item = (Token, &'a Run)> {
        job.runs
            .iter()
            .filter_map(|token| Some((*token, &**self.runs.get(token)?)))
    }

    /// Whether the job's lock keeps a task from starting now.
    pub(crate) fn is_blocked(&self, job: &Job, spec: &schedule::JobSpec, task: &Task) -> bool {
        // A backfill goes in order even where runs may overlap.
        if task.spread.is_some()
            || (spec.options().overlap == schedule::Overlap::Allow && !task.is_backfill())
        {
            return false;
        }
        match task.part {
            Part::Whole if spec.runs_everywhere() => false,
            Part::Node(_) => self.holder(job, &task.part).is_some(),
            _ => job.is_locked(),
        }
    }

    /// The firings of a job that are going or waiting to start.
    pub(crate) fn open_instants<'a>(
        &'a self,
        id: JobId,
        job: &'a Job,
    ) -> impl Iterator<Item = Time> + 'a {
        let going = self.runs_of(job).map(|(_, run)| run.task.scheduled);
        let waiting = self.queue_of(id, job).map(|(_, work)| work.task.scheduled);
        going
            .chain(waiting)
            .chain(job.spreads.iter().map(|spread| spread.scheduled))
    }

    pub(crate) fn is_open(&self, id: JobId, at: Time) -> bool {
        self.job(id)
            .is_some_and(|job| self.open_instants(id, job).any(|open| open == at))
    }

    /// A job's rows, oldest first.
    pub(crate) fn work_of(&self, job: JobId) -> impl Iterator<Item = (WorkId, &Work)> {
        self.work
            .range((job, WorkId(0))..=(job, WorkId(u64::MAX)))
            .map(|(key, work)| (key.1, &**work))
    }

    /// Whether a firing that has passed the fence is still waiting to start.
    pub(crate) fn has_queued_firing(&self, id: JobId, job: &Job) -> bool {
        self.queue_of(id, job)
            .any(|(_, work)| work.task.is_fresh_firing() && work.task.part == Part::Whole)
    }

    /// A job's rows that are not parts of a spread, oldest first.
    pub(crate) fn queue_of<'a>(
        &'a self,
        id: JobId,
        job: &Job,
    ) -> impl Iterator<Item = (WorkId, &'a Work)> {
        // To walk along a job's rows is much quicker than to look each up, unless the parts of a spread lie between.
        let walks = job.queue.len() > 1 && job.spreads.is_empty();
        let walked = walks.then(|| self.work_of(id)).into_iter().flatten();
        let looked_up = (!walks).then_some(&job.queue).into_iter().flatten();
        walked.chain(looked_up.filter_map(move |row| Some((*row, &**self.work.get(&(id, *row))?))))
    }
}

impl<'a> Apply<'a> {
    fn new(state: &'a mut State, events: &'a mut Vec<Event>, now: Time) -> Self {
        Self {
            first_event: events.len(),
            state,
            events,
            now,
            steps: 0,
        }
    }

    fn next_id(&mut self) -> u64 {
        self.steps += 1;
        self.state.last_id += 1;
        self.state.last_id
    }

    fn next_token(&mut self) -> Token {
        self.state.last_token.0 += 1;
        self.state.last_token
    }

    /// Changes a job, and tells the scheduler.
    fn edit<T>(&mut self, id: JobId, change: impl FnOnce(&mut Job) -> T) -> Option<T> {
        self.steps += 1;
        if self.events[self.first_event..].last() != Some(&Event::Job(id)) {
            self.events.push(Event::Job(id));
        }
        self.state
            .jobs
            .get_mut(&id)
            .map(|job| change(Arc::make_mut(job)))
    }

    fn record(&mut self, job: JobId, record: &Arc<Record>) {
        self.steps += 1;
        self.state.history.add(job, record.clone());
        self.events.push(Event::Recorded(job, record.clone()));
    }

    fn run_mut(&mut self, token: Token) -> Option<&mut Run> {
        self.state.runs.get_mut(&token).map(Arc::make_mut)
    }

    fn edit_member(&mut self, node: &NodeName, change: impl FnOnce(&mut Member)) {
        self.state.members.get_mut(node).map(change);
    }
}

fn rows_opened_by(command: &Command) -> usize {
    match command {
        Command::Finish { ending, .. } => ending.items.len(),
        _ => 0,
    }
}

fn remember<T: Clone>(journal: &mut Vector<T>, entry: T) {
    journal.push_back(entry);
    if journal.len() > limits::JOURNAL {
        journal.pop_front();
    }
}
