//! `onecron status` and `onecron nodes`, as far as the replicated state knows. A node adds the rest.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::View;
use crate::{NodeName, Problem, Time, limits, model::Member};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// There is a majority, every voter is up, and there is nothing in `problems`.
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
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProgramView {
    pub name: NodeName,
    pub up: bool,
    pub running: u32,
    pub max_running: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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
}

/// How a node keeps hold of a run's processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    pub message: String,
    pub hint: String,
}

impl From<Problem> for Notice {
    fn from(Problem { message, hint, .. }: Problem) -> Self {
        Self { message, hint }
    }
}

impl NodeView {
    /// `member` is `None` for a node that has not yet had a lease.
    pub fn new(name: NodeName, member: Option<&Member>, up: bool) -> Self {
        let state = match member {
            _ if !up => "down",
            Some(member) if member.stopping => "stopping",
            Some(member) if member.drained_by.is_some() && member.running > 0 => "draining",
            Some(member) if member.drained_by.is_some() => "drained",
            Some(member) if member.lease.is_some() => "active",
            _ => "starting",
        };
        let count = |of: fn(&Member) -> u64| member.map_or(0, of);
        Self {
            name,
            up,
            role: "worker".into(),
            state: state.into(),
            address: None,
            clock_offset_ms: None,
            clock_ok: true,
            tags: member.map(|member| member.profile.tags.clone()).unwrap_or_default(),
            zone: member.and_then(|member| member.profile.zone.clone()),
            weight: member.map_or(1, |member| member.profile.weight),
            running: member.map_or(0, |member| member.running),
            max_running: member.map_or(0, |member| member.profile.max_running),
            load: None,
            claims: count(|member| member.claims),
            early_claims: count(|member| member.early),
            late_claims: count(|member| member.late),
            drift: Vec::new(),
            containment: None,
        }
    }
}

/// Jobs that are named for each kind of problem.
const NAMED: usize = 10;

impl View<'_> {
    pub fn status(&self) -> Status {
        let state = self.state;
        let (mut jobs, mut paused) = (0, 0);
        let (mut unplaced, mut fenced) = (Vec::new(), Vec::new());
        for (_, job, spec) in state.jobs() {
            jobs += 1;
            paused += usize::from(job.pause_at(self.now).is_some());
            if unplaced.len() <= NAMED
                && let Some(why) = state.lacks_node(&spec).or(job.stranded.as_deref().map(str::to_owned))
            {
                let hint = match spec.file().name.strip_prefix(onecron_schedule::PROGRAM_PREFIX) {
                    Some(program) => {
                        format!("start a process of {program} that has this job, or a new one without it")
                    }
                    None => "start or resume a node that suits it, or change the job".into(),
                };
                unplaced.push(Problem::new(format!("job {} has no eligible node: {why}", job.name), hint));
            }
            if fenced.len() <= NAMED && job.fence > self.now + limits::CLOCK_TOLERANCE * 4 {
                fenced.push(Problem::new(
                    format!(
                        "job {} will not fire until {}: the clocks were ahead when it last did",
                        job.name, job.fence
                    ),
                    format!(
                        "`onecron locks reset {}` lifts the fence, and lets those firings run again",
                        job.name
                    ),
                ));
            }
        }
        let mut problems = Vec::new();
        for mut kind in [unplaced, fenced] {
            if let Some(last) = kind.get_mut(NAMED) {
                last.message += " (and so may more jobs)";
            }
            problems.extend(kind.into_iter().map(Notice::from));
        }
        let programs =
            state.members.iter().filter(|(_, member)| member.serves.is_some()).map(|(name, member)| {
                ProgramView {
                    name: name.clone(),
                    up: member.lease.is_some(),
                    running: member.running,
                    max_running: member.profile.max_running,
                }
            });
        Status {
            healthy: false,
            leader: None,
            term: 0,
            time: self.now,
            timezone: state.settings().map(|settings| settings.timezone.to_string()),
            dry_run: state.settings().is_some_and(|settings| settings.dry_run),
            jobs,
            paused,
            running: state.runs.len(),
            waiting: state.work.len(),
            nodes: Vec::new(),
            programs: programs.collect(),
            format: state.format(),
            problems,
        }
    }
}
