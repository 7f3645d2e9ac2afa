//! A file of the job set, and what it has been.

use std::sync::Arc;

use imbl::Vector;
use onecron_schedule::{CronFile, FileKind};
use serde::{Deserialize, Serialize};

use super::{JobId, collected};
use crate::Time;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    /// `None` once removed. The entry stays, so that a stale node cannot bring the file back.
    pub source: Option<Arc<CronFile>>,
    /// The hash of the last version that 0.1.0 took from a node's disk.
    pub disk_hash: Option<u64>,
    /// The job of each of its lines.
    pub jobs: Arc<[JobId]>,
    /// Of a program's file.
    #[serde(default)]
    pub owner: Option<Owner>,
    /// Empty for a file that 0.1.0 removed.
    #[serde(default)]
    pub name: String,
    /// Oldest first. A program's file has none.
    #[serde(default, deserialize_with = "collected")]
    pub revisions: Vector<Revision>,
}

/// Whom a program belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    /// Whoever has the secret or an `admin` token. They may also run any other program.
    Operators,
    /// The API token of this name, so that it can be revoked and made anew.
    Token(String),
}

/// One change of a file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// Counted from 1 for each file.
    pub number: u32,
    pub at: Time,
    /// `None` for what 0.1.0 left, which kept no revisions.
    pub by: Option<Arc<str>>,
    pub message: Option<Arc<str>>,
    /// [`File::ABSENT`] if it removed the file.
    pub hash: u64,
    pub removed_jobs: u32,
    /// What the file held. It is here once a later revision has replaced it, and until it is too old to keep.
    pub content: Option<(FileKind, Arc<str>)>,
}

impl File {
    /// Stands for a file that is not there.
    pub const ABSENT: u64 = 0;

    pub fn hash(&self) -> u64 {
        self.source
            .as_ref()
            .map_or(Self::ABSENT, |source| source.hash)
    }

    /// The number of its latest revision, or 0 if the cluster has never had the file.
    pub fn revision(&self) -> u32 {
        self.revisions.last().map_or(0, |revision| revision.number)
    }
}
