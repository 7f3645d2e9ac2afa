//! The operations with which an administrator changes something.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Period, routes};
use crate::{JobName, Scope, Time, time::Exact, view::Preview};

routes! {
    /// Start a job, now or later
    "POST /v1/jobs/{job}/run" RunJob {
        job: String,
        /// For those that the job declares.
        #[serde(default)]
        params: BTreeMap<String, String>,
        /// Without an offset it is in the job's zone. By default now.
        at: Option<String>,
        /// The job runs once for each key. The reply's `count` is 0 if it was used before.
        key: Option<String>,
    } -> Changed, needs OPERATE;

    /// Stop a job's runs, and drop those that wait
    "POST /v1/jobs/{job}/kill" KillJob {
        job: String,
        /// Only the run with this key, also if it is booked for later.
        key: Option<String>,
        /// Also drop all runs that are booked for later.
        #[serde(default)]
        booked: bool,
    } -> Changed, needs OPERATE_OR_OWN;

    /// Skip a job's firings
    "POST /v1/jobs/{job}/pause" PauseJob {
        job: String,
        /// It resumes by itself after this long.
        #[serde(rename = "for")]
        period: Option<Period>,
    } -> Changed, needs OPERATE;

    /// End a job's pause
    "POST /v1/jobs/{job}/resume" ResumeJob { job: String } -> Changed, needs OPERATE;

    /// Run the firings of a period that did not run
    "POST /v1/jobs/{job}/backfill" BackfillJob {
        job: String,
        from: String,
        /// By default now.
        to: Option<String>,
        /// Also the firings that have run, or may have.
        #[serde(default)]
        force: bool,
    } -> Changed, needs OPERATE;

    /// Run one firing again, and then the jobs that follow it
    "POST /v1/jobs/{job}/rerun" RerunJob {
        job: String,
        /// The firing's time, or its date if it is the only one then. Without an offset it is in the job's zone.
        time: String,
        /// Even if a job that it follows has not succeeded.
        #[serde(default)]
        force: bool,
    } -> Changed, needs OPERATE;

    /// Skip the firings of all jobs
    "POST /v1/pause" PauseAll {
        /// They resume by themselves after this long.
        #[serde(rename = "for")]
        period: Option<Period>,
    } -> Changed, needs OPERATE;

    /// End the pause of all jobs
    "POST /v1/resume" ResumeAll {} -> Changed, needs OPERATE;

    /// Pause a job, the jobs of a file or team, or all jobs, now or later and with a reason
    "POST /v1/freeze" Freeze {
        job: Option<String>,
        file: Option<String>,
        team: Option<String>,
        #[serde(default)]
        all: bool,
        /// By default now. Without an offset, a time is in the job's zone, or else the cluster's.
        from: Option<String>,
        /// A date is included. By default it lasts until it is ended.
        until: Option<String>,
        /// In place of `until`.
        #[serde(rename = "for")]
        period: Option<Period>,
        reason: Option<String>,
    } -> Changed, needs OPERATE;

    /// End the freezes of a job, a file, a team or all jobs
    "POST /v1/thaw" Thaw {
        job: Option<String>,
        file: Option<String>,
        team: Option<String>,
        #[serde(default)]
        all: bool,
        /// Cancel those that lie ahead, and leave those that are in force.
        #[serde(default)]
        planned: bool,
    } -> Changed, needs OPERATE;

    /// Change the time zone of the jobs that name none
    "POST /v1/timezone" SetTimezone { timezone: String } -> Changed, needs ADMIN, takes BULK_TIME;

    /// End a dry run, so that later firings are executed
    "POST /v1/go-live" GoLive {} -> Changed, needs ADMIN;

    /// Take a lock from its holder
    "POST /v1/locks/{name}/release" ReleaseLock {
        name: String,
        /// Free the lock at once. Use this only if you know that the holder's machine is off, or the job may run twice at once.
        #[serde(default)]
        force: bool,
    } -> Changed, needs ADMIN;

    /// Let a job fire again after the clocks were wrongly ahead, or a lock be granted before its min-interval is over
    "POST /v1/locks/{name}/reset" ResetLock { name: String } -> Changed, needs ADMIN;

    /// Give a node no new work
    "POST /v1/nodes/{node}/drain" DrainNode { node: String } -> Changed, needs ADMIN;

    /// Give a drained node work again
    "POST /v1/nodes/{node}/resume" ResumeNode { node: String } -> Changed, needs ADMIN;

    /// Take a node out of the cluster
    "DELETE /v1/nodes/{node}" RemoveNode { node: String } -> Changed, needs ADMIN;

    /// Remove a program's in-process jobs
    "DELETE /v1/programs/{program}" ForgetProgram { program: String } -> Changed, needs APPLY;

    /// Create an API token, which is shown only now
    "POST /v1/tokens" CreateToken {
        name: String,
        scopes: BTreeSet<Scope>,
        /// Its scopes then count only inside this team.
        team: Option<String>,
        /// It ends after this long.
        expires: Option<Period>,
    } -> String, needs ADMIN;

    /// Give an API token a new text, which is shown only now
    "POST /v1/tokens/{name}/rotate" RotateToken {
        name: String,
        /// The old text works for this much longer. By default it ends at once.
        grace: Option<Period>,
    } -> String, needs ADMIN;

    /// Create a team
    "POST /v1/teams" CreateTeam {
        name: String,
        /// Its jobs run only as these, and by default as the first.
        #[serde(default)]
        users: Vec<String>,
        /// Where its `env-file`s may be.
        #[serde(default)]
        env_dirs: Vec<String>,
        /// Its jobs run only on nodes that have one of these, each as `KEY` or `KEY=VALUE`.
        #[serde(default)]
        tags: Vec<String>,
        /// URLs, with commas between them, for the alerts of all its jobs.
        notify: Option<String>,
        /// By default 10,000.
        max_jobs: Option<u32>,
        max_running: Option<u32>,
        /// If the team exists, it gets these settings in place of all its present ones.
        #[serde(default)]
        replace: bool,
    } -> Changed, needs ADMIN, takes BULK_TIME;

    /// Remove a team that has no files left, and revoke its API tokens
    "DELETE /v1/teams/{name}" RemoveTeam { name: String } -> Changed, needs ADMIN;

    /// Revoke an API token
    "DELETE /v1/tokens/{name}" RevokeToken { name: String } -> Changed, needs ADMIN;

    /// Replace the jobs of one cron file, or only check it
    "POST /v1/apply" ApplyFile {
        /// The file of the job set that it replaces, unless its text has headings.
        name: String,
        text: String,
        /// The cluster need not have a file of that name.
        #[serde(default)]
        new: bool,
        /// It has a user column.
        #[serde(default)]
        system: bool,
        #[serde(default)]
        allow_empty: bool,
        #[serde(default)]
        dry_run: bool,
        /// What messages call the file. By default its name.
        path: Option<String>,
        /// Kept with the revision.
        #[serde(default)]
        message: Option<String>,
    } -> Preview, needs APPLY_OR_TRY, takes BULK_TIME;

    /// Remove a cron file and its jobs
    "DELETE /v1/files/{file}" DeleteFile {
        file: String,
        message: Option<String>,
        #[serde(default)]
        dry_run: bool,
    } -> Preview, needs APPLY, takes BULK_TIME;

    /// Make a new revision of a file with the content of an earlier one
    "POST /v1/files/{file}/rollback" RollBackFile {
        file: String,
        /// By default the one before the latest.
        revision: Option<u32>,
        message: Option<String>,
        #[serde(default)]
        dry_run: bool,
    } -> Preview, needs APPLY, takes BULK_TIME;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Changed {
    /// The job that was meant.
    pub job: Option<JobName>,
    /// How many jobs, runs or firings it touched.
    pub count: u32,
    /// The instant by which a run that was started is known.
    #[serde(serialize_with = "Exact::of_any")]
    pub scheduled: Option<Time>,
}
