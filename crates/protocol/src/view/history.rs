//! Runs, and what became of firings.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{JobName, NodeName, Outcome, Time, Token, time::Exact};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RunView {
    pub job: JobName,
    #[serde(serialize_with = "Exact::of")]
    pub scheduled: Time,
    /// The last firing of a stretch that did not run.
    pub through: Option<Time>,
    pub node: Option<NodeName>,
    pub token: Option<Token>,
    pub attempt: u32,
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    pub reason: Option<String>,
    pub trigger: String,
    pub shard: Option<u32>,
    pub item: Option<Arc<str>>,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    /// Of the firing that it is a part of, while that is open.
    pub progress: Option<Progress>,
    /// What `run` gave it.
    #[serde(default)]
    pub key: Option<Arc<str>>,
    #[serde(default)]
    pub params: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Progress {
    pub parts: u32,
    pub succeeded: u32,
    pub failed: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Why {
    pub job: JobName,
    #[serde(serialize_with = "Exact::of_any")]
    pub scheduled: Option<Time>,
    /// An outcome, or `waiting`, `upcoming`, `forgotten` or `none`.
    pub verdict: String,
    pub explanation: Vec<String>,
    pub runs: Vec<RunView>,
    pub next: Option<Time>,
    /// It is empty for a job that is in no chain.
    #[serde(default)]
    pub chain: Vec<ChainStep>,
}

/// How one job of a chain stands with a firing. Each comes after those that it follows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ChainStep {
    pub job: JobName,
    pub after: Vec<JobName>,
    /// `success`, `failure` or `always`.
    pub when: String,
    /// How many jobs lie before it on the longest way.
    pub depth: usize,
    #[serde(serialize_with = "Exact::of_any")]
    pub scheduled: Option<Time>,
    /// An outcome, or `waiting`, `upcoming` or `none`.
    pub verdict: String,
    /// It has not ended or not succeeded, later steps depend on it, and no earlier step is the cause.
    pub holds_up: bool,
}

impl ChainStep {
    /// A line for each step.
    pub fn draw(steps: &[Self]) -> Vec<String> {
        let label = |step: &Self| match step.depth.min(8) {
            0 => step.job.to_string(),
            depth => format!("{}└ {}", "  ".repeat(depth - 1), step.job),
        };
        let width = steps
            .iter()
            .map(|step| label(step).chars().count())
            .max()
            .unwrap_or(0);

        let line = |step: &Self| {
            let mut line = format!("{:width$}  {:11}", label(step), step.verdict);
            if !step.after.is_empty() {
                line += &format!(
                    "  after {}",
                    Vec::from_iter(step.after.iter().map(|name| &**name)).join(", ")
                );
            }
            if step.when != "success" {
                line += &format!(" (when={})", step.when);
            }
            if step.holds_up {
                line += "  ← holds up the chain";
            }
            line.trim_end().to_owned()
        };
        steps.iter().map(line).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Audit {
    /// No doubles, no gaps, and no loss but by a restore.
    pub ok: bool,
    pub since: Time,
    pub until: Time,
    pub jobs: usize,
    /// Records by outcome. A stretch of skips is one record.
    pub records: BTreeMap<String, u64>,
    /// Firings that were granted twice without a retry or an operator's override.
    pub doubles: Vec<Finding>,
    /// Firings with no verdict.
    pub gaps: Vec<Finding>,
    /// Firings that were missed or lost, for a reason that is on record. At most 1,000.
    pub explained: Vec<Finding>,
    /// Parts of the period that could not be checked. At most 1,000.
    pub unchecked: Vec<Finding>,
    pub outages: Vec<Outage>,
    pub changes: Vec<Change>,
    /// Times of which the cluster has no record.
    #[serde(default)]
    pub losses: Vec<LossView>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct LossView {
    pub from: Time,
    pub to: Time,
    /// It lies between a backup and its restore. If not, most nodes' stores went back in time, and firings of
    /// that time may have run twice.
    pub restored: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Finding {
    pub job: JobName,
    pub from: Time,
    pub through: Time,
    pub detail: String,
}

/// Something that an operator, or a node's cron file, changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Change {
    pub at: Time,
    pub by: String,

    pub job: Option<JobName>,
    pub what: String,
}

/// A time in which the cluster had no majority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Outage {
    /// The last moment at which it is known to have had one.
    pub from: Time,
    pub to: Time,
}
