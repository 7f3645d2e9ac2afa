//! The operations of those who hold leases: takers of locks, and programs with jobs of their own.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Period, calls, routes};
use crate::{
    JobName, LeaseId, Param, Serves, Task, Time, Token,
    lease::{Command, Key, LeaseRequest, News, Response},
};

// For programs in any language. Each grant has a lease of its own, which its holder renews.
routes! {
    /// Take a lock, or wait for it in turn
    "POST /v1/locks/{name}/acquire" AcquireLock {
        name: String,
        /// How long the lock lasts without a renewal: `1s` to `1h`, and by default `10s`.
        lease: Option<Period>,
        /// How long to wait for it, up to `1h`. By default it is tried once.
        wait: Option<Period>,
        /// Refuse it if it was last granted less than this long ago.
        min_interval: Option<Period>,
        /// At most so many hold it at once. By default 1.
        slots: Option<u32>,
        /// What others are shown while the caller holds it, such as its address.
        label: Option<String>,
    } -> Held, needs LOCK;

    /// Keep a lock
    "POST /v1/leases/{lease}/renew" KeepLock { lease: String } -> Held, needs LOCK;

    /// Release a lock
    "DELETE /v1/leases/{lease}" FreeLock { lease: String } -> (), needs LOCK;
}

calls! {
    /// Passed on to the leader.
    Submit { request: LeaseRequest } -> Response, needs LOCK;

    /// Whether the lease goes on. Passed on to the leader.
    Renew { lease: LeaseId } -> bool, needs LOCK;

    /// What comes after a serial number. Waits up to [`POLL`](super::POLL) for some.
    GetNews { lease: LeaseId, after: u64 } -> Vec<(u64, News)>, needs LOCK;

    /// Reads a program's jobs as the node understands them, and changes nothing.
    PlanProgram { program: String, jobs: Vec<ProgramJob> } -> ProgramPlan, needs LOCK, takes BULK_TIME;

    /// Puts a program's jobs into the job set.
    RegisterProgram { program: String, jobs: Vec<ProgramJob> } -> (), needs LOCK, takes BULK_TIME;

    /// Waits up to [`POLL`](super::POLL) for some. The node keeps a scheduler for the lease until the connection ends.
    GetOffers { lease: LeaseId } -> Offers, needs LOCK;

    /// What became of the offers on this connection.
    AnswerOffers { answers: Vec<Answered> } -> (), needs LOCK;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Held {
    /// The fencing token.
    pub token: Token,
    pub lease: LeaseId,
    /// Stop this long after the answer has arrived, unless a renewal has succeeded by then. Renew at a fifth of it.
    pub safe_for_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ProgramJob {
    pub name: String,
    pub schedule: String,
    /// As in a `# onecron:` comment.
    #[serde(default)]
    pub options: String,
    /// Empty for the cluster's.
    #[serde(default)]
    pub timezone: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProgramPlan {
    /// The file of the job set that holds the program's jobs, and its hash.
    pub file: String,
    pub hash: u64,
    /// In the order in which they were given.
    pub jobs: Vec<JobPlan>,
}

/// What a process must know of a job to run it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobPlan {
    pub name: JobName,
    pub timeout: Option<Duration>,
    /// Its first run lists the items for the others.
    pub lists_items: bool,
    #[serde(default)]
    pub params: Vec<Param>,
    /// Of its schedule and options.
    #[serde(default)]
    pub digest: u64,
    /// The job whose code it runs, if that is not itself.
    #[serde(default)]
    pub handler: Option<JobName>,
}

impl ProgramPlan {
    /// What a process with this plan says of itself.
    pub fn serves(&self) -> Serves {
        Serves {
            file: self.file.clone(),
            hash: self.hash,
            versions: self
                .jobs
                .iter()
                .map(|job| (job.name.clone(), job.digest))
                .collect(),
            ..Serves::default()
        }
    }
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
    /// For a job that was made through the API, and that the process has therefore not registered.
    #[serde(default)]
    pub plan: Option<Box<JobPlan>>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Answered {
    pub key: Key,
    pub revision: u64,
    pub refused: bool,
}
