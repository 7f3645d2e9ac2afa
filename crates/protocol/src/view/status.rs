//! The cluster's health.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{JobTrouble, StateCount};
use crate::{JobName, NodeName, Problem, Time};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Status {
    /// There is a majority, every voter is up, and there is nothing in `problems`. Jobs may be failing all the same.
    pub healthy: bool,
    pub leader: Option<NodeName>,
    pub term: u64,
    pub time: Time,
    pub timezone: Option<String>,
    pub dry_run: bool,
    pub jobs: usize,
    pub paused: usize,
    pub running: usize,
    pub waiting: usize,
    pub nodes: Vec<NodeView>,
    /// The processes that run in-process jobs.
    pub programs: Vec<ProgramView>,
    /// The format that all nodes read.
    pub format: u8,
    pub problems: Vec<Notice>,
    /// What is worth knowing, and does not make the cluster unhealthy.
    #[serde(default)]
    pub notes: Vec<Notice>,
    /// The names of the failing jobs, up to 10,000.
    #[serde(default)]
    pub failing: Vec<JobName>,
    /// How many jobs are in each state, the worst first.
    #[serde(default)]
    pub states: Vec<StateCount>,
    /// Up to 25 jobs of each state that needs attention, the worst first.
    #[serde(default)]
    pub attention: Vec<JobTrouble>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ProgramView {
    pub name: NodeName,
    pub up: bool,
    pub running: u32,
    pub max_running: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct NodeView {
    pub name: NodeName,
    pub up: bool,
    /// `leader`, `follower` or `worker`.
    pub role: String,
    /// `active`, `unfit`, `draining`, `drained`, `stopping`, `starting` or `down`.
    pub state: String,
    pub address: Option<String>,
    /// Its wall clock minus cluster time.
    pub clock_offset_ms: Option<i64>,
    pub clock_ok: bool,
    pub tags: BTreeMap<String, String>,
    pub zone: Option<String>,
    pub weight: u32,
    pub running: u32,
    pub max_running: u32,
    /// Load average per core.
    pub load: Option<f64>,
    pub claims: u64,
    pub early_claims: u64,
    pub late_claims: u64,
    /// Files on its disk that differ from the cluster's.
    pub drift: Vec<String>,
    /// `None` for a node that is down, or runs no commands.
    pub containment: Option<Containment>,
    /// A revision, and the digest that its replica had then. It is the same on all nodes of one release.
    pub replica: Option<String>,
}

/// How a node keeps hold of a run's processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Containment {
    /// Each run has a cgroup, as well as all that `session` gives it.
    Cgroup,
    /// Each run has a session of its own, and its descendants are tracked.
    Session,
}

impl std::fmt::Display for Containment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Something that an operator should know.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Notice {
    pub message: String,
    pub hint: String,
}

impl From<Problem> for Notice {
    fn from(Problem { message, hint, .. }: Problem) -> Self {
        Self { message, hint }
    }
}
