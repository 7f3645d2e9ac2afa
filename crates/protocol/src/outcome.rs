//! How a firing ended, and why.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Handicap, JobName, NodeName, Time, Token, limits};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Running,
    Succeeded,
    Failed,
    TimedOut,
    Killed,
    /// Its node's lease ended, and it may still be going.
    Unreachable,
    Lost,
    Skipped,
    Missed,
}

impl Outcome {
    /// All that history records.
    pub const ENDINGS: [Self; 7] = [
        Self::Succeeded,
        Self::Failed,
        Self::TimedOut,
        Self::Killed,
        Self::Lost,
        Self::Skipped,
        Self::Missed,
    ];

    /// Whether someone should look into it. History keeps these longest.
    pub fn is_trouble(self) -> bool {
        !matches!(self, Self::Running | Self::Succeeded | Self::Skipped)
    }

    /// Completes "the run …".
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Running => "is running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::TimedOut => "timed out",
            Self::Killed => "was killed",
            Self::Unreachable => "is unreachable",
            Self::Lost => "was lost",
            Self::Skipped => "was skipped",
            Self::Missed => "was missed",
        }
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Running | Self::Unreachable)
    }

    /// Whether the command was, or may have been, started.
    pub fn ran(self) -> bool {
        !matches!(self, Self::Skipped | Self::Missed)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Paused {
        by: Arc<str>,
        /// The operator's own words.
        #[serde(default)]
        why: Option<Arc<str>>,
    },
    Overlap {
        token: Token,
        node: NodeName,
    },
    MinInterval,
    SameWallTime,
    /// `missed=latest`.
    Superseded,
    /// `missed=skip`.
    TooLate,
    Deadline,
    CatchUpLimit,
    StillHeld {
        token: Token,
        node: NodeName,
    },
    NoNode(Arc<str>),
    NodeDown,
    WorkTableFull,
    JobChanged,
    JobRemoved,
    NodeRestarted,
    LeaseEnded,
    NeverStarted,
    CutOff,
    Killed {
        by: Arc<str>,
    },
    Forced {
        by: Arc<str>,
    },
    Replaced,
    NodeStopped,
    Timeout,
    Signal(i32),
    DryRun,
    GuardDropped,
    Error(Arc<str>),
    /// It came after the backup that the cluster was restored from.
    Unknown,
    /// Its node was granted it, and certainly did not start it.
    HandedBack(Handicap),
    /// The verdict on a firing that ran in shards or items.
    PartsFailed {
        failed: u32,
        parts: u32,
    },
    /// A job earlier in its chain had this verdict.
    ChainBroken {
        job: JobName,
        outcome: Outcome,
    },
    /// The run that listed its items was heard of only after a later firing had taken the lock.
    ListedTooLate,
    Revised {
        file: Arc<str>,
        by: Arc<str>,
        removed_jobs: u32,
    },
    NotTaken {
        file: Arc<str>,
        node: NodeName,
    },
    /// Most nodes' stores went back from `to` to `from`.
    HistoryLost {
        from: Time,
        to: Time,
        witness: NodeName,
    },
    /// The job was given its schedule after that schedule's last firing.
    AlreadyPast,
    Holiday,
    /// Only in an alert: the firing is still waiting.
    NotStarted,
    BookingsDropped {
        by: Arc<str>,
        count: u32,
    },
    /// It follows several jobs, and this one has nothing on record for the firing.
    NoPartner(JobName),
    MayHaveRun,
    NoLongerFollows,
    AlreadyFollowed,
    /// The run's own lease has ended.
    Silent,
}

impl Reason {
    /// An error's text, cut to what the state keeps.
    pub fn error(error: impl ToString) -> Self {
        let text = error.to_string();
        Self::Error(text[..text.floor_char_boundary(limits::TEXT_BYTES)].into())
    }

    /// Whether it says that nobody knows if the firing ran.
    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown | Self::HistoryLost { .. })
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Paused { by, why } => by.len() + why.as_ref().map_or(0, |why| why.len()),
            Self::Killed { by: text }
            | Self::Forced { by: text }
            | Self::BookingsDropped { by: text, .. }
            | Self::NoNode(text)
            | Self::Error(text) => text.len(),
            Self::Overlap { node, .. } | Self::StillHeld { node, .. } => node.len(),
            Self::ChainBroken { job, .. } | Self::NoPartner(job) => job.len(),
            Self::HistoryLost { witness, .. } => witness.len(),
            Self::NotTaken { file, node } => file.len() + node.len(),
            Self::Revised { file, by, .. } => file.len() + by.len(),
            _ => 0,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused { by, why: None } => write!(f, "paused by {by}"),
Self::Paused { by, why: Some(why) } => write!(f, "paused by {by}: {why}"),
            Self::Overlap { token, node } => {
                write!(f, "overlap: run {token} on {node} still held the lock")
            }
            Self::NoPartner(job) => write!(f, "it also follows {job}, which has no firing on record for that time"),
Self::AlreadyFollowed => f.write_str("it had run for that date before its `after` was changed"),
Self::MayHaveRun => f.write_str("history no longer shows whether it has run for that time"),
Self::NoLongerFollows => f.write_str("its `after` was changed while it waited for another job"),
Self::ChainBroken { job, outcome: Outcome::Succeeded } => write!(f, "it is only for a failure of {job}, which succeeded"),
Self::ChainBroken { job, outcome } => {
                write!(f, "it follows {job}, which {}", outcome.in_words())
            }
            Self::Revised {
                file,
                by,
                removed_jobs,
            } => write!(
                f,
                "{by} changed {file}, which removed {removed_jobs} of its jobs"
            ),
            Self::NotTaken { file, node } => write!(
                f,
                "a change of {file} on {node} was not taken, and `onecron status` says why"
            ),
            Self::HistoryLost { from, to, witness } => write!(
                f,
                "most nodes' stores went back in time, so the cluster has lost what {witness} saw from {from} to {to}"
            ),
            Self::ListedTooLate => {
                f.write_str("its list of items arrived after a later firing had started")
            }
            Self::AlreadyPast => {
                f.write_str("its time had passed when the schedule reached the cluster")
            }
            Self::BookingsDropped { by, count } => write!(f, "{by} dropped all {count} runs that were booked"),
Self::Holiday => f.write_str("it is on a holiday of the job's calendar"),
 Self::NotStarted => f.write_str("it has not started"),
 Self::MinInterval => f.write_str("the last run started less than min-interval before"),
            Self::SameWallTime => {
                f.write_str("this wall-clock time had already run: the cluster's zone was changed, or the nodes' tz data differ")
            }
            Self::Superseded => {
                f.write_str("over a minute late, and missed=latest runs only the latest firing")
            }
            Self::TooLate => f.write_str("over a minute late, and missed=skip does not catch up"),
            Self::Deadline => f.write_str("later than the job's deadline"),
            Self::CatchUpLimit => {
                write!(
                    f,
                    "missed=all catches up on the last {} firings only",
                    limits::CATCH_UP
                )
            }
            Self::StillHeld { token, node } => {
                write!(
                    f,
                    "it waited too long for run {token} on {node} to free the lock"
                )
            }
            Self::NoNode(why) => write!(f, "no eligible node: {why}"),
            Self::NodeDown => f.write_str("its node went down before starting it"),
            Self::WorkTableFull => f.write_str("too much work was already waiting"),
            Self::JobChanged => f.write_str("the job no longer has items"),
            Self::JobRemoved => f.write_str("the job was removed"),
            Self::NodeRestarted => f.write_str("its node restarted"),
            Self::LeaseEnded => f.write_str("its node's lease ended"),
            Self::Silent => f.write_str("its heartbeats have stopped"),
            Self::NeverStarted => {
                f.write_str("its node was cut off before it could start the command")
            }
            Self::CutOff => f.write_str("stopped because its node could not renew its lease"),
            Self::Killed { by } => write!(f, "stopped by {by}"),
            Self::Forced { by } => write!(f, "its lock was released by force by {by}"),
            Self::Replaced => f.write_str("replaced by a newer run (overlap=replace)"),
            Self::NodeStopped => f.write_str("its node was stopped, and the grace period ended"),
            Self::Timeout => f.write_str("it ran longer than its timeout"),
            Self::Signal(signal) => write!(f, "ended by signal {signal}"),
            Self::DryRun => f.write_str("dry run: nothing was executed"),
            Self::GuardDropped => f.write_str("its guard was dropped without a result"),
            Self::Error(error) => f.write_str(error),
            Self::HandedBack(handicap) => {
                write!(f, "it was not started, because its node {handicap}")
            }
            Self::PartsFailed { failed, parts } => {
                write!(f, "{failed} of {parts} parts did not succeed")
            }
            Self::Unknown => {
                f.write_str("unknown: it may have run between the backup and the restore")
            }
        }
    }
}
