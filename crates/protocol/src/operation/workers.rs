//! The worker protocol: three calls with which a program in any language runs in-process jobs.

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Period, ProgramJob, calls, routes};
use crate::{JobId, JobName, Problem, Time, Token, excerpt, time::Exact};

routes! {
    /// Declare a program's jobs, and wait for runs of them
    "POST /v1/programs/{program}/claim" ClaimRuns {
        program: String,
        jobs: Vec<ProgramJob>,
        /// From the last answer. A process leaves it out of its first claim, which is answered at once, and then
        /// sends one claim at a time.
        cursor: Option<String>,
        /// What history calls the process, such as its host's name.
        worker: Option<String>,
        /// How long to wait for a run: up to `1m`, and by default `20s`.
        wait: Option<Period>,
        /// How long a run may go without a heartbeat: `1s` to `1h`, and by default `10s`.
        lease: Option<Period>,
        /// How many runs it takes at once. By default 1.
        max_running: Option<u32>,
        /// For jobs with `tags=`.
        #[serde(default)]
        tags: BTreeMap<String, String>,
        /// Its availability zone.
        zone: Option<String>,
        /// Its share under `placement=weighted`.
        weight: Option<u32>,
    } -> Claimed, needs LOCK, takes BULK_TIME;

    /// Say that a run is still going, and learn whether it must stop
    "POST /v1/runs/{run}/heartbeat" Heartbeat {
        run: String,
        /// What it has printed since the last call.
        #[serde(default)]
        output: String,
    } -> Beat, needs LOCK, takes BULK_TIME;

    /// Say how a run has ended
    "POST /v1/runs/{run}/finish" FinishRun {
        run: String,
        outcome: Reported,
        /// Why it failed.
        error: Option<String>,
        /// What it has printed since the last call.
        #[serde(default)]
        output: String,
        /// From a run with `lists_items`. The job then runs for each.
        #[serde(default)]
        items: Vec<String>,
    } -> (), needs LOCK, takes BULK_TIME;
}

calls! {
    /// What a run of an in-process job has printed since the last call.
    AppendOutput { run: RunId, bytes: bytes::Bytes } -> (), needs LOCK;
}

/// How a run has ended. `stopped` is for one that was cut short, because a heartbeat said so or its process is leaving.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Reported {
    Succeeded,
    Failed,
    Stopped,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Claimed {
    /// Pass it with the next claim. A claim that is sent again with the old one gets the same runs again.
    pub cursor: String,
    pub runs: Vec<Assignment>,
}

/// A run that a worker has been granted.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Assignment {
    /// Stands for it in the paths of `heartbeat` and `finish`.
    pub run: String,
    /// The name under which the worker declared the code to run.
    pub handler: String,
    pub job: JobName,
    /// The same for every attempt at a firing.
    #[serde(serialize_with = "Exact::of")]
    pub scheduled: Time,
    /// The fencing token.
    pub token: Token,
    /// Counted from 1.
    pub attempt: u32,
    /// Counted from 0.
    pub shard: Option<u32>,
    pub shards: Option<u32>,
    /// It is the first run of a job with `each=`, and is to finish with `items`.
    pub lists_items: bool,
    pub item: Option<Arc<str>>,
    pub key: Option<String>,
    pub payload: Option<String>,
    pub params: BTreeMap<String, String>,
    /// How often to send a heartbeat.
    pub heartbeat_ms: u64,
    /// As in the answer to a heartbeat.
    pub safe_for_ms: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Beat {
    /// Stop the work, go on with heartbeats until it has ended, and then finish the run.
    pub stop: bool,
    /// Why it must stop.
    pub reason: Option<String>,
    /// Stop this long after the answer has arrived, unless another heartbeat has succeeded by then.
    pub safe_for_ms: u64,
}

/// Stands for a run in a path. Its job is in it, so that it can still be found once it has been given up for lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunId {
    pub job: JobId,
    pub token: Token,
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.job.0, self.token.0)
    }
}

impl FromStr for RunId {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let parse = || {
            let (job, token) = text.split_once('-')?;
            Some(Self {
                job: JobId(job.parse().ok()?),
                token: Token(token.parse().ok()?),
            })
        };
        parse().ok_or_else(|| {
            Problem::new(
                format!("there is no run `{}`", excerpt(text)),
                "pass the `run` that came with it",
            )
        })
    }
}
