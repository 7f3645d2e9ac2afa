//! What a client can ask of any node.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use onecron_core::{
    JobName, NodeName, Problem, Time,
    model::{LeaseId, Token},
    request::{Effect, Request},
    view::RunView,
};
use serde::{Deserialize, Serialize};

/// Each variant names the type of its reply.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Call {
    /// `Response`. Passed on to the leader.
    Submit(Request),
    /// [`Renewal`]. Passed on to the leader.
    Renew(LeaseId),
    /// [`Seen`], of the query's type.
    Query(Query),
    /// [`Done`]. Repeating it with the same `id` does not repeat its effect.
    Control { id: u64, by: Arc<str>, control: Control },
    /// `Preview`.
    Apply { id: u64, by: Arc<str>, upload: Upload },
    /// [`Output`], from the node that ran it.
    Output { node: NodeName, token: Token, offset: u64 },
    /// Between nodes; `onecron-node` defines the content.
    Internal(Bytes),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Renewal {
    /// With the named locks that the lease still holds.
    Renewed(Vec<Token>),
    Ended,
}

/// A job is given by any unique part of its name or command.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Query {
    /// `Status`.
    Status,
    /// `Vec<JobView>`.
    Jobs,
    /// `Vec<LockView>`.
    Locks { name: Option<String> },
    /// `Vec<RunView>`.
    Runs { job: Option<String>, limit: u32 },
    /// [`Firing`].
    Firing { job: String, scheduled: Time },
    /// `Option<FoundRun>`. Without a token, the latest.
    Run { job: String, token: Option<Token> },
    /// `Why`.
    Why { job: String, time: Option<String> },
    /// `Audit`.
    Audit { since: Duration },
    /// `String`.
    Export { file: Option<String> },
    /// `Vec<Time>`: what a backfill would run.
    Backfill { job: String, from: String, to: String, force: bool },
}

/// A node's answer to a query.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Seen<T> {
    pub data: T,
    /// Why the node could not confirm with a majority that its replica is current.
    pub stale: Option<Problem>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Firing {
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

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Control {
    Run { job: String },
    Kill { job: String },
    Pause { job: Option<String>, period: Option<Duration> },
    Resume { job: Option<String> },
    Backfill { job: String, from: String, to: String, force: bool },
    Release { lock: String, force: bool },
    Reset { lock: String },
    Drain { node: String, drained: bool },
    Remove { node: String },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Done {
    /// The job that was meant.
    pub job: Option<JobName>,
    pub effect: Effect,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Upload {
    /// As the operator typed it, for messages.
    pub path: String,
    /// The file of the job set that it replaces, unless its text has headings.
    pub name: String,
    /// The name was given with `--as`, and so may be new.
    pub may_be_new: bool,
    pub system: bool,
    pub text: String,
    pub allow_empty: bool,
    pub dry_run: bool,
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
