//! What goes into the Raft log, and what comes back.

use std::sync::Arc;

use onecron_schedule::CronFile;
use serde::{Deserialize, Serialize};

pub use crate::state::{Action, LostHistory, Precondition, Wish};
use crate::{
    NodeName, Time,
    model::{JobId, LeaseId, Token, TokenDigest},
};
pub use onecron_protocol::lease::{
    Applicant, AtFence, Batch, Command, Denial, Effect, Ending, Grant, LeaseRequest, Open, Refusal,
    Reply, RequestKey, Response, Terms,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Open(Open),
    Batch(Batch),
    /// The holder is leaving, and none of its runs is still going.
    Close(LeaseId),
    Operate(SignedAction),
    /// From the leader: the lease was not renewed in time.
    Expire(LeaseId),
    /// From the leader: an unreachable run's `stop_by` has passed.
    Tick,
    /// From the leader: there is a majority again.
    Recovered {
        from: Time,
    },
    /// From the leader: these alerts need no further attempt.
    Delivered(Vec<u64>),
    /// From the leader: an operator has removed the node with this data directory.
    Expel(u64),
    /// From the leader: whether cluster time is only a guess.
    TimeIsGuessed(bool),
    /// From a node whose history the others have lost.
    Lost(LostHistory),
    /// From a node that has been shown this API token.
    TokenUsed(TokenDigest),
    /// From a node that has had a heartbeat for an unreachable run.
    Reattach(Token),
    /// From a node that has been told over HTTP how a run has ended.
    Report {
        job: JobId,
        token: Token,
        ending: Box<Ending>,
    },
}

impl From<LeaseRequest> for Request {
    fn from(request: LeaseRequest) -> Self {
        match request {
            LeaseRequest::Open(open) => Self::Open(open),
            LeaseRequest::Batch(batch) => Self::Batch(batch),
            LeaseRequest::Close(lease) => Self::Close(lease),
        }
    }
}

impl Request {
    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Batch(batch) => batch.bytes(),
            Self::Operate(SignedAction {
                action: Action::Book { runs, .. },
                ..
            }) => runs.iter().map(|run| 32 + run.input.bytes()).sum(),
            Self::Operate(signed) => {
                128 + signed
                    .action
                    .files()
                    .map(|file| 3 * file.text.len())
                    .sum::<usize>()
            }
            Self::Open(open) => open.bytes(),
            Self::Report { ending, .. } => 128 + ending.bytes(),
            _ => 128,
        }
    }
}

/// An operator's request. One with a known `id` is answered again but not applied again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedAction {
    pub id: u64,
    pub by: Arc<str>,
    pub action: Action,
    /// If the id comes from an `Idempotency-Key`, the digest of what was asked for.
    #[serde(default)]
    pub input: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChange {
    pub name: String,
    /// `None` removes the file.
    pub file: Option<Arc<CronFile>>,
    pub origin: Origin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Operator,
    /// Only 0.1.0 wrote this: a node's own file, which had the hash `old` when it last agreed with the cluster.
    Disk {
        old: Option<u64>,
    },
    /// A program's registration, with the id of its API token unless it has the secret.
    Program {
        token: Option<u64>,
    },
}

/// What a node has found on its disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskReport {
    pub node: NodeName,
    /// The files are as the node found them at its start.
    pub is_starting: bool,
    pub copies: Vec<ReportedCopy>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportedCopy {
    pub name: String,
    /// [`File::ABSENT`](crate::model::File::ABSENT) if the node has removed it.
    pub hash: u64,
    /// Left out if it is what the cluster has.
    pub file: Option<Arc<CronFile>>,
}
