//! What a client can ask of any node.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bytes::Bytes;
use onecron_core::{
    JobName, NodeName, Problem, Time,
    model::{LeaseId, Scope, Task, Token},
    request::{Command, Effect, Request},
    scheduler::Key,
    view::RunView,
};
use onecron_schedule::ProgramJob;
use serde::{Deserialize, Serialize};

/// Each variant names the type of its reply.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Call {
    /// [`Routed`] `Response`. Passed on to the leader.
    Submit(Request),
    /// [`Routed`] `bool`: whether the lease goes on. Passed on to the leader.
    Renew(LeaseId),
    /// [`Routed`] `Vec<(u64, News)>`: what comes after a serial number. Waits up to [`POLL`] for some.
    News { lease: LeaseId, after: u64 },
    /// `()`. Puts a program's jobs into the job set.
    Register { by: Arc<str>, program: String, jobs: Vec<ProgramJob> },
    /// [`Offers`]. Waits up to [`POLL`] for some. The node keeps a scheduler for the lease until the connection ends.
    Offers(LeaseId),
    /// `()`. What became of the offers on this connection.
    Answers(Vec<Answered>),
    /// `String`: the new token.
    CreateToken { id: u64, by: Arc<str>, name: String, scopes: BTreeSet<Scope> },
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

/// The HTTP header with the name under which a change is recorded. It is the caller's own word.
pub const BY_HEADER: &str = "onecron-by";

/// How long a node holds a call that waits for something to happen.
pub const POLL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Routed<T> {
    pub reply: T,
    /// The leader's address, unless this came from the leader.
    pub leader: Option<String>,
}

/// What a program's process should do now, as a node's replica shows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Offers {
    pub now: Time,
    pub offers: Vec<Offer>,
}

/// The process sends the command itself, so one that has died or frozen is never granted anything.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Offer {
    pub key: Key,
    pub command: Command,
    /// What to run if it is granted, and until when it may start.
    pub claim: Option<(JobName, Task, Time)>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Answered {
    pub key: Key,
    pub revision: u64,
    pub refused: bool,
}

/// A job is given by its exact name.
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
    /// `bool`: whether the token holds the lock.
    Fence { name: String, token: Token },
    /// `Vec<ApiToken>`.
    Tokens,
    /// `String`: the certificates of the cluster's authority, in PEM.
    Authority,
    /// `Bytes`: a backup file.
    Backup,
    /// `Vec<Time>`: what a backfill would run.
    Backfill { job: String, from: String, to: String, force: bool },
    /// `JobName`: the only job that has this text in its name or, for a caller who may read, its command.
    Search { text: String },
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
    Run {
        job: String,
    },
    Kill {
        job: String,
    },
    Pause {
        job: Option<String>,
        period: Option<Duration>,
    },
    Resume {
        job: Option<String>,
    },
    Backfill {
        job: String,
        from: String,
        to: String,
        force: bool,
    },
    Release {
        lock: String,
        force: bool,
    },
    Reset {
        lock: String,
    },
    Drain {
        node: String,
        drained: bool,
    },
    Remove {
        node: String,
    },
    RevokeToken {
        name: String,
    },
    /// Removes a program's jobs.
    Forget {
        program: String,
    },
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
