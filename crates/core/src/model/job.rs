//! A job: its lock, its fence and what is open under it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Episode, Input, JobId, Outcome, Reason, TeamName, Token, Trigger, WorkId};
use crate::{JobName, NodeName, Time, balance::Track};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub name: JobName,
    /// Its name before the last edit, if that changed it.
    pub formerly: Option<JobName>,
    /// Its file's key and its index there. `None` once removed.
    pub source: Option<(u64, u32)>,
    /// Rises with every edit. A claim made for an older version is refused.
    pub version: u32,
    /// The schedules that it has had, oldest first. An edit ends one era and starts the next, so it
    /// neither creates past firings nor swallows one that was already due.
    pub eras: Vec<Era>,
    /// Every firing up to this instant has been granted, queued or recorded.
    pub fence: Time,
    /// The same in wall-clock time, for a fixed-time job.
    pub wall_fence: Option<i64>,
    /// Firings up to here may run a second time, because an operator lifted the fence.
    pub reset_through: Option<Time>,
    /// The scheduled instant of the last run.
    pub last_exec: Option<Time>,
    pub last_grant: Option<Time>,
    pub last_token: Option<Token>,
    /// When a firing last ended in success.
    pub last_success: Option<Time>,
    /// Where the job stands in its placement rule's rotation.
    pub turn: u64,
    pub pause: Option<Arc<Pause>>,
    /// The runs that hold its lock.
    pub runs: Vec<Token>,
    /// Its rows in the work table, oldest first, except the parts of spreads.
    pub queue: VecDeque<WorkId>,
    pub spreads: Vec<Spread>,
    pub busy: Vec<Busy>,
    /// How it has fared on each node and upstream.
    pub tracks: Vec<Track>,
    /// Why no node takes it.
    pub stranded: Option<Arc<str>>,
    /// Trouble was reported, and recovery was not.
    pub troubled: bool,
    /// The latest, if the job has `notify`.
    #[serde(default)]
    pub episode: Option<Box<Episode>>,
    /// Only a job with `warn-after` or `expect-by` comes to have one.
    #[serde(default)]
    pub expected: Option<Box<Expected>>,
    /// For an `@delay` job: when it last had a verdict.
    #[serde(default)]
    pub rested_since: Option<Time>,
    /// For a job that follows several: those of them that have ended while others have not. Oldest first.
    #[serde(default)]
    pub arrivals: Vec<Arrival>,
    /// It never changes.
    #[serde(default)]
    pub team: Option<TeamName>,
}

impl Job {
    pub(crate) fn new(name: JobName, turn: u64) -> Self {
        Self {
            name,
            formerly: None,
            source: None,
            version: 0,
            eras: Vec::new(),
            fence: Time::MIN,
            wall_fence: None,
            reset_through: None,
            last_exec: None,
            last_grant: None,
            last_token: None,
            last_success: None,
            turn,
            pause: None,
            runs: Vec::new(),
            queue: VecDeque::new(),
            spreads: Vec::new(),
            busy: Vec::new(),
            tracks: Vec::new(),
            stranded: None,
            troubled: false,
            episode: None,
            expected: None,
            rested_since: None,
            arrivals: Vec::new(),
            team: None,
        }
    }

    pub fn is_locked(&self) -> bool {
        !self.runs.is_empty() || !self.spreads.is_empty()
    }

    /// The next firing of an `@delay` job. It has none while a run of it is going or waiting.
    pub(crate) fn delayed_firing(&self, delay: Duration) -> Option<Time> {
        if self.is_locked() || !self.queue.is_empty() {
            return None;
        }
        let rested = self.rested_since.map_or(Time::MIN, |since| since + delay);
        let earliest = rested.max(self.fence.max(self.eras.last()?.from).just_after());
        Some(Time::from_secs(earliest.just_before().secs() + 1))
    }

    /// Its own pause, if that covers an instant. It may also be under the cluster's.
    pub fn own_pause_at(&self, at: Time) -> Option<&Pause> {
        self.pause.as_deref().filter(|pause| at < pause.until)
    }

    /// The latest firing that has succeeded. Before the job had `expect-by`, only the time of a success was kept.
    pub(crate) fn newest_success(&self) -> Option<Time> {
        self.expected
            .as_ref()
            .and_then(|expected| expected.newest_success)
            .or(self.last_success)
    }

    /// Whether a success of this firing leaves it late, as that of an earlier day does.
    pub(crate) fn is_still_late_after(&self, succeeded: Time) -> bool {
        let last = self
            .expected
            .as_ref()
            .and_then(|expected| expected.late.last());
        last.is_some_and(|late| self.newest_success().max(Some(succeeded)) < Some(late.scheduled))
    }

    pub fn spread(&self, id: Option<u64>) -> Option<&Spread> {
        self.spreads.iter().find(|spread| Some(spread.id) == id)
    }
}

/// The verdict on a firing, for a job that also follows others.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrival {
    pub id: u64,
    pub from: JobId,
    pub scheduled: Time,
    pub outcome: Outcome,
    /// An operator asked for that firing, by a backfill or a rerun.
    pub is_backfill: bool,
    pub input: Option<Arc<Input>>,
}

/// How a job has met its `warn-after` and `expect-by`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expected {
    /// The last run that was reported as slow.
    pub slow: Token,
    pub(crate) newest_success: Option<Time>,
    /// Oldest first.
    pub late: Vec<Lateness>,
}

/// A day's first firing, and the time by which neither it nor a later one had succeeded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lateness {
    pub scheduled: Time,
    pub by: Time,
}

/// A schedule, and the time for which it held: after `from`, up to and including `until`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Era {
    pub expression: Arc<str>,
    /// `None` is the cluster's zone.
    pub zone: Option<Arc<str>>,
    pub from: Time,
    pub until: Time,
    /// All its firings lay before `from`, and history says so.
    #[serde(default)]
    pub is_noted_as_past: bool,
}

/// Firings before `until` are skipped, also when they are looked at after it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub by: Arc<str>,
    pub since: Time,
    pub until: Time,
    /// It came from `pause --all`.
    pub all: bool,
    /// Only a freeze has this. It skips no firing before then.
    #[serde(default)]
    pub from: Option<Time>,
    #[serde(default)]
    pub why: Option<Arc<str>>,
}

impl Pause {
    pub fn covers(&self, at: Time) -> bool {
        self.from.is_none_or(|from| from <= at) && at < self.until
    }

    /// What the firings that it skips are recorded with.
    pub fn reason(&self) -> Reason {
        Reason::Paused {
            by: self.by.clone(),
            why: self.why.clone(),
        }
    }
}

/// The jobs that a freeze is for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Frozen {
    All,
    Job(JobId),
    /// By the digest of its name. It takes in the jobs that the file comes to have.
    File(u64),
    Team(TeamName),
}

/// A firing that runs in shards or items. It holds the lock until all have ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spread {
    pub id: u64,
    pub scheduled: Time,
    pub trigger: Trigger,
    pub started: Time,
    /// The turn of its first part.
    pub turn: u64,
    pub parts: u32,
    pub succeeded: u32,
    pub failed: u32,
    #[serde(default)]
    pub input: Option<Arc<Input>>,
    #[serde(default)]
    pub after_backfill: bool,
}

/// A time in which a finished run was really going, by its holder's word.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Busy {
    pub from: Time,
    pub to: Time,
    pub token: Token,
    pub node: NodeName,
}
