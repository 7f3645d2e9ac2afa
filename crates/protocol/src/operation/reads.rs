//! The operations that change nothing.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Period, calls, routes};
use crate::{
    JobName, NodeName, Scope, Time, Token,
    view::{
        Audit, CallerView, Change, FileView, JobDetail, JobOrder, JobRow, JobState, LockView,
        RevisionView, RunView, Status, TeamView, TokenView, Upcoming, Why,
    },
};

/// The most rows on a page.
pub const PAGE_ROWS: usize = 10_000;

/// History is kept for 30 days, which touch 31 dates.
pub const MOST_DAYS: u32 = 31;

routes! {
    /// The jobs that need attention, and the cluster's health, leader, nodes and clocks
    "GET /v1/status" GetStatus {} -> Status, needs READ;

    /// The jobs, by name or in another order
    #[derive(Default)]
    "GET /v1/jobs" ListJobs {
        #[cfg_attr(feature = "schema", schemars(range(min = 1, max = PAGE_ROWS)))]
        limit: Option<usize>,
        after: Option<String>,
        /// Only those with this text in their name or command.
        #[serde(default)]
        matching: String,
        /// How many records come with each job: 10 by default, and at most.
        recent: Option<usize>,
        /// Only those in this state.
        #[serde(default)]
        state: Option<JobState>,
        /// Only those of this cron file or program.
        #[serde(default)]
        file: Option<String>,
        /// Only those of this team.
        #[serde(default)]
        team: Option<String>,
        /// By default `name`.
        #[serde(default)]
        sort: Option<JobOrder>,
        /// Also how each job fared on so many days, of which the last is today.
        #[serde(default)]
        #[cfg_attr(feature = "schema", schemars(range(min = 1, max = MOST_DAYS)))]
        days: Option<u32>,
        /// The time zone of those days. By default the cluster's.
        #[serde(default)]
        tz: Option<String>,
    } -> Vec<JobRow>, needs READ;

    /// How many jobs fire in each minute of the coming 24 hours
    "GET /v1/upcoming" GetUpcoming {
        /// Only the jobs with this text in their name or command.
        #[serde(default)]
        matching: String,
        /// Only the jobs of this cron file or program.
        file: Option<String>,
        /// Only the jobs of this team.
        team: Option<String>,
    } -> Upcoming, needs READ;

    /// The cron files and programs, by name
    "GET /v1/files" ListFiles {
        #[cfg_attr(feature = "schema", schemars(range(min = 1, max = PAGE_ROWS)))]
        limit: Option<usize>,
        after: Option<String>,
    } -> Vec<FileView>, needs READ;

    /// What operators have done, newest first
    "GET /v1/changes" ListChanges {
        /// Only what was done to the job with this exact name.
        job: Option<String>,
        #[cfg_attr(feature = "schema", schemars(range(min = 1, max = PAGE_ROWS)))]
        limit: Option<usize>,
    } -> Vec<Change>, needs READ;

    /// One job, with its options, its chain, its next firings and its last runs
    "GET /v1/jobs/{job}" GetJob { job: String } -> JobDetail, needs READ_OR_OWN;

    /// The history, newest first
    #[derive(Default)]
    "GET /v1/runs" ListRuns {
        #[cfg_attr(feature = "schema", schemars(range(min = 1, max = PAGE_ROWS)))]
        limit: Option<usize>,
        after: Option<String>,
        /// A job's exact name.
        job: Option<String>,
        /// Only the runs that have not ended.
        #[serde(default)]
        going: bool,
        /// Only those that failed, timed out, or were killed, lost or missed, or are unreachable.
        #[serde(default)]
        failed: bool,
        /// Only those that were going or were recorded within this long, such as `24h`.
        #[serde(default)]
        since: Option<Period>,
        /// Only those on this node.
        #[serde(default)]
        node: Option<String>,
    } -> Vec<RunView>, needs READ;

    /// What became of a firing
    "GET /v1/jobs/{job}/why" ExplainFiring {
        job: String,
        /// The last firing up to this time. Without an offset it is in the job's zone. By default now.
        time: Option<String>,
    } -> Why, needs READ;

    /// The firings that a backfill would run
    "GET /v1/jobs/{job}/backfill" PreviewBackfill {
        job: String,
        from: String,
        /// By default now.
        to: Option<String>,
        /// Also the firings that have run, or may have.
        #[serde(default)]
        force: bool,
    } -> Vec<Time>, needs READ;

    /// A piece of a run's output
    "GET /v1/jobs/{job}/output" GetOutput {
        job: String,
        /// The run's token. By default the latest run.
        run: Option<u64>,
        #[serde(default)]
        offset: u64,
    } -> OutputPiece, needs READ;

    /// The history, checked against the schedules
    "GET /v1/audit" GetAudit {
        /// By default `24h`.
        since: Option<Period>,
    } -> Audit, needs READ;

    /// The lock map: the jobs' locks, then the programs'
    "GET /v1/locks" ListLocks {
        #[cfg_attr(feature = "schema", schemars(range(min = 1, max = PAGE_ROWS)))]
        limit: Option<usize>,
        after: Option<String>,
        /// Only the locks that are not free.
        #[serde(default)]
        held: bool,
    } -> Vec<LockView>, needs ANY;

    /// One lock
    "GET /v1/locks/{name}" GetLock { name: String } -> LockView, needs ANY;

    /// Whether a fencing token holds a lock
    "GET /v1/locks/{name}/fence" CheckFence { name: String, token: u64 } -> bool, needs ANY;

    /// The next firings of an expression
    "GET /v1/next" ListNextFirings {
        expression: String,
        /// By default UTC.
        tz: Option<String>,
        /// Firings strictly after this time. By default now.
        after: Option<String>,
        #[cfg_attr(feature = "schema", schemars(range(min = 1, max = PAGE_ROWS)))]
        limit: Option<usize>,
    } -> Vec<Time>, needs READ;

    /// What the caller may do
    "GET /v1/scopes" ListScopes {} -> Vec<Scope>, needs ANY;

    /// Who the caller is
    "GET /v1/me" GetCaller {} -> CallerView, needs ANY;

    /// The job set as text, with its variables, headers and webhooks
    "GET /v1/export" ExportJobs {
        /// By default all, each under a heading.
        file: Option<String>,
    } -> String, needs APPLY;

    /// The revisions of the cron files, newest first
    "GET /v1/history" ListRevisions {
        /// By default all.
        file: Option<String>,
        #[cfg_attr(feature = "schema", schemars(range(min = 1, max = PAGE_ROWS)))]
        limit: Option<usize>,
    } -> Vec<RevisionView>, needs READ;

    /// How two revisions of a file differ, as a unified diff
    "GET /v1/files/{file}/diff" DiffFile {
        file: String,
        /// By default the one before `to`.
        from: Option<u32>,
        /// By default the latest.
        to: Option<u32>,
    } -> String, needs APPLY, takes BULK_TIME;

    /// The API tokens
    "GET /v1/tokens" ListTokens {} -> Vec<TokenView>, needs ADMIN;

    /// The teams
    "GET /v1/teams" ListTeams {} -> Vec<TeamView>, needs ADMIN;

    /// A backup file
    "GET /v1/backup" GetBackup {} -> Bytes, needs ADMIN, takes BULK_TIME;

    /// The certificate of the cluster's authority
    "GET /v1/ca" GetAuthority {} -> String, needs ANY;

    /// This node's metrics
    "GET /metrics" GetMetrics {} -> String, needs READ;

    /// Server-sent events: `started` and `ended` with a run, `jobs` and `nodes` when those change, and `reset` when events were lost
    "GET /v1/events" WatchEvents {
        /// Only the runs of this job, or with a `*` at the end of those whose names start so.
        job: Option<String>,
        /// Only these, with commas between them: `started`, `ended`, `jobs`, `nodes`.
        events: Option<String>,
        /// Only the runs that have not ended well.
        #[serde(default)]
        trouble: bool,
        /// An event's id. What came after it is sent first.
        after: Option<String>,
        /// The same, as a browser sends it. It goes before `after`.
        last_event_id: Option<String>,
    } -> (), needs READ;

    /// This document
    "GET /v1/openapi.json" GetOpenApi {} -> (), needs ANY;
}

calls! {
    /// Newest first. Runs that are going are never the ones that the limit leaves out.
    #[derive(Default)]
    LatestRuns {
        job: Option<String>,
        limit: u32,
        #[serde(default)]
        failed: bool,
        #[serde(default)]
        since: Option<Period>,
        #[serde(default)]
        node: Option<String>,
    } -> Vec<RunView>, needs READ;

    GetFiring { job: String, scheduled: Time, only_last_rerun: bool } -> FiringRuns, needs READ;

    /// Without a token, the latest.
    FindRun { job: String, token: Option<Token> } -> Option<FoundRun>, needs READ;

    /// From the node that ran it, byte for byte.
    ReadOutput { job: String, node: NodeName, token: Token, offset: u64 } -> Output, needs READ;

    /// The only job that has this text in its name or, for a caller who may read, its command.
    SearchJob { text: String } -> JobName, needs ANY;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FiringRuns {
    pub runs: Vec<RunView>,
    /// More runs of it may follow.
    pub open: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FoundRun {
    pub run: RunView,
    /// The replicated end of a failed run's output.
    pub tail: Option<Arc<str>>,
}

/// A piece of a run's output.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Output {
    /// Bytes between the offset asked for and `bytes`, which were not kept.
    pub dropped: u64,
    pub bytes: Bytes,
    /// The run has ended and this reaches the end of its output.
    pub complete: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct OutputPiece {
    pub run: RunView,
    /// Bytes before `text` that were not kept.
    pub dropped: u64,
    /// What is not UTF-8 is replaced.
    pub text: String,
    /// Where the next piece starts.
    pub offset: u64,
    /// The run has ended, and this is the end of its output.
    pub complete: bool,
}
