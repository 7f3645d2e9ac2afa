//! Delayed tasks, which are booked runs of a job, and their results.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Changed, Period, routes};
use crate::{Outcome, Time, time::Exact, view::RunView};

routes! {
    /// Book runs of a job, all or none
    "POST /v1/jobs/{job}/tasks" BookTasks {
        job: String,
        /// Up to 10,000. The reply's `count` leaves out those whose key was used before.
        tasks: Vec<NewTask>,
    } -> Changed, needs OPERATE_OR_OWN, takes BULK_TIME;

    /// Wait for a firing or a task to end
    "GET /v1/jobs/{job}/result" GetResult {
        job: String,
        /// The task's key.
        key: Option<String>,
        /// In place of a key: the instant that `run` answered with.
        scheduled: Option<Time>,
        /// Up to `1m`. By default it answers at once.
        wait: Option<Period>,
    } -> FiringResult, needs ANY, takes BULK_TIME;
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct NewTask {
    /// When it is due. By default now.
    pub at: Option<Time>,
    /// In place of `at`: this long from now.
    pub delay: Option<Period>,
    /// The job runs once for each key.
    pub key: Option<String>,
    /// Any text. With the parameters it may take 32 KiB.
    pub payload: Option<String>,
    /// For those that the job declares.
    #[serde(default)]
    pub params: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct FiringResult {
    #[serde(serialize_with = "Exact::of")]
    pub scheduled: Time,
    /// Null until its last attempt and all its parts have ended.
    pub outcome: Option<Outcome>,
    /// Oldest first.
    pub runs: Vec<RunView>,
}
