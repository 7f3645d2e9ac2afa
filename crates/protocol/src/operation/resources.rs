//! Jobs that are made one by one through the API, as for each of a service's customers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::routes;
use crate::{JobName, Time};

routes! {
    /// Create or replace one job
    "PUT /v1/jobs/{job}" PutJob {
        /// For a job with a `handler` it is `app:PROGRAM/NAME`.
        job: String,
        schedule: String,
        /// By default the cluster's.
        timezone: Option<String>,
        /// As in a `# onecron:` comment.
        #[serde(default)]
        options: String,
        /// What a shell runs. A job has one of `command`, `http` and `handler`.
        command: Option<String>,
        /// A method and URLs, as in `POST https://billing.internal/run`.
        http: Option<String>,
        /// The name of one of the program's jobs, whose code this one runs.
        handler: Option<String>,
        /// What each run is given. A value cannot hold a comma.
        #[serde(default)]
        params: BTreeMap<String, String>,
        /// Only if the job has this version, or with `*` any.
        if_match: Option<String>,
        /// With `*`, only if there is no such job.
        if_none_match: Option<String>,
    } -> JobVersion, needs APPLY_OR_OWN;

    /// Remove a job that `PUT` has made
    "DELETE /v1/jobs/{job}" DeleteJob {
        job: String,
        /// Only if the job has this version.
        if_match: Option<String>,
    } -> (), needs APPLY_OR_OWN;
}

/// What `PUT` was given.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct JobDefinition {
    pub schedule: String,
    pub timezone: Option<String>,
    pub options: String,
    pub command: Option<String>,
    pub http: Option<String>,
    pub handler: Option<String>,
    pub params: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct JobVersion {
    pub job: JobName,
    /// For `If-Match`. It is also the answer's `ETag`.
    pub version: String,
    pub next: Option<Time>,
}
