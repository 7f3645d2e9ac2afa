//! What is run: one attempt at one part of a firing.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{JobId, JobName, NodeName, Time, Token};

/// What started a firing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trigger {
    Schedule,
    Manual {
        by: Arc<str>,
    },
    Backfill {
        by: Arc<str>,
        forced: bool,
    },
    After(JobName),
    Reboot,
    /// It follows several jobs, or has `when=`. Only an operator makes it run twice for one instant.
    Chain,
    Rerun {
        by: Arc<str>,
        asked: Time,
    },
}

impl Trigger {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Schedule => "schedule",
            Self::Manual { .. } => "manual",
            Self::Backfill { .. } => "backfill",
            Self::After(_) | Self::Chain => "after",
            Self::Rerun { .. } => "rerun",
            Self::Reboot => "reboot",
        }
    }

    /// An operator asked for it, so a pause does not hold it back.
    pub fn by_operator(&self) -> bool {
        matches!(self, Self::Manual { .. }) || self.is_backfill()
    }

    /// An operator asked for a firing of the past.
    pub fn is_backfill(&self) -> bool {
        matches!(self, Self::Backfill { .. } | Self::Rerun { .. })
    }

    /// It tells one rerun of a firing from the next.
    pub fn rerun_asked(&self) -> Option<Time> {
        if let Self::Rerun { asked, .. } = self {
            Some(*asked)
        } else {
            None
        }
    }

    pub fn is_following(&self) -> bool {
        matches!(self, Self::After(_) | Self::Chain)
    }

    /// It stands for an instant of the job's schedule.
    pub fn is_scheduled(&self) -> bool {
        matches!(self, Self::Schedule | Self::Backfill { .. })
    }
}

/// Which part of a firing a run does.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    /// All of it, or, with `each`, listing its items.
    Whole,
    Shard {
        index: u32,
        of: u32,
    },
    Item {
        index: u32,
        text: Arc<str>,
    },
    /// This node's copy.
    Node(NodeName),
}

impl Part {
    pub fn index(&self) -> u32 {
        match self {
            Self::Shard { index, .. } | Self::Item { index, .. } => *index,
            Self::Whole | Self::Node(_) => 0,
        }
    }

    pub fn node(&self) -> Option<&NodeName> {
        if let Self::Node(node) = self {
            Some(node)
        } else {
            None
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole => Ok(()),
            Self::Shard { index, of } => write!(f, "shard {index} of {of}"),
            Self::Item { text, .. } => write!(f, "item {text}"),
            Self::Node(node) => write!(f, "node {node}"),
        }
    }
}

/// A variable that a job lets a run on demand set.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Param {
    pub name: String,
    pub default: Option<String>,
}

/// What a run on demand was given.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// A job runs once for each key.
    pub key: Option<Arc<str>>,
    pub params: Box<[(Box<str>, Box<str>)]>,
}

impl Input {
    /// The parameter in which a task's payload is kept. No job can declare one of this name.
    pub const PAYLOAD: &str = "ONECRON_PAYLOAD";

    pub fn param(&self, name: &str) -> Option<&str> {
        self.params
            .iter()
            .find(|(own, _)| **own == *name)
            .map(|(_, value)| &**value)
    }

    pub fn bytes(&self) -> usize {
        let params: usize = self
            .params
            .iter()
            .map(|(name, value)| name.len() + value.len())
            .sum();
        params + self.key.as_ref().map_or(0, |key| key.len())
    }
}

/// One attempt at one part of one firing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub job: JobId,
    pub scheduled: Time,
    pub trigger: Trigger,
    pub part: Part,
    /// Counted from 1.
    pub attempt: u32,
    /// How many of the earlier attempts were lost. They do not use up `retries`.
    pub losses: u32,
    /// The spread that a shard or item belongs to.
    pub spread: Option<u64>,
    /// It follows, in a chain, a firing that was backfilled or rerun.
    #[serde(default)]
    pub after_backfill: bool,
    /// The [number](Self::request_number) of an earlier attempt whose outcome is unknown.
    #[serde(default)]
    pub unsettled: Option<u64>,
    #[serde(default)]
    pub input: Option<Arc<Input>>,
}

impl Task {
    pub fn new(job: JobId, scheduled: Time, trigger: Trigger) -> Self {
        Self {
            job,
            scheduled,
            trigger,
            part: Part::Whole,
            attempt: 1,
            losses: 0,
            spread: None,
            after_backfill: false,
            unsettled: None,
            input: None,
        }
    }

    /// Tells an HTTP job's requests for one firing apart. A server that has answered one would only repeat
    /// that answer, so a number is used again just while its outcome is unknown.
    pub fn request_number(&self, token: Token) -> u64 {
        let is_first = self.attempt == 1 && !self.is_backfill();
        self.unsettled.unwrap_or(if is_first { 0 } else { token.0 })
    }

    pub fn key(&self) -> Option<&str> {
        self.input.as_ref()?.key.as_deref()
    }

    /// What it was given for a parameter, or else the default.
    pub fn param<'a>(&'a self, Param { name, default }: &'a Param) -> Option<&'a str> {
        self.input
            .as_ref()
            .and_then(|input| input.param(name))
            .or(default.as_deref())
    }

    /// The value of each of these parameters that has one.
    pub fn params(&self, declared: &[Param]) -> impl Iterator<Item = (String, String)> {
        declared
            .iter()
            .filter_map(|param| Some((param.name.clone(), self.param(param)?.to_owned())))
    }

    pub fn payload(&self) -> Option<&str> {
        self.input.as_ref()?.param(Input::PAYLOAD)
    }

    /// Such tasks run one at a time and in order, whatever the job's overlap policy.
    pub fn is_backfill(&self) -> bool {
        self.trigger.is_backfill() || self.after_backfill
    }

    /// Whether the overlap policy applies to firings that come while it runs. They wait for a
    /// backfill, and a node's copy is judged when the next one is made.
    pub fn costs_firings(&self) -> bool {
        !self.is_backfill() && self.part.node().is_none()
    }

    /// The first attempt at a firing that the clock started. Only that has a deadline.
    pub fn is_fresh_firing(&self) -> bool {
        self.trigger == Trigger::Schedule && self.attempt == 1 && self.spread.is_none()
    }
}

/// Why a run went to its node, as that node saw it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pick {
    pub rule: PickRule,
    /// Nodes in the order.
    pub among: u16,
    /// Nodes that a filter moved to the back of it.
    pub demoted: u16,
    /// The node that came first and did not claim.
    pub instead_of: Option<NodeName>,
    #[serde(default)]
    pub waited: Option<Wait>,
}

/// What a run waited for before its node could claim it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    ForRoom,
    ForGroup,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PickRule {
    #[default]
    RoundRobin,
    Random,
    Weighted,
    ResponseTime,
    LeastBusy,
    Hash,
    Prefer,
}
