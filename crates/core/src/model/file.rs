//! A file of the job set, and what it has been.

use std::{collections::BTreeMap, sync::Arc};

use imbl::Vector;
use onecron_schedule::{CronFile, FileKind};
use serde::{Deserialize, Serialize};

use super::{JobId, collected};
use crate::{NodeName, Time};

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
    /// What the nodes have under its name, or had until they removed it.
    #[serde(default)]
    pub copies: BTreeMap<NodeName, NodeCopy>,
    /// The key of the file of which it was found to be a copy under another name.
    #[serde(default)]
    pub twin_of: Option<u64>,
    /// Of a program: those that its replicas have registered, oldest first.
    #[serde(default)]
    pub definitions: Vec<Definition>,
}

/// One version of a program's jobs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub hash: u64,
    /// Its content, while a live replica has it and another is in force.
    pub standby: Option<Arc<CronFile>>,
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

/// A file on one node's disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeCopy {
    pub hash: u64,
    /// The file's latest revision when the copy last changed. Its standing counts only until the next.
    pub revision: u32,
    pub standing: Standing,
}

/// What a change of a node's copy asks of the cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// Nothing.
    Idle,
    /// The copy was current, so the change is taken.
    Edit,
    /// It is taken if most copies make the same change.
    Vote,
    /// The node started with content that the cluster has had and left.
    Outdated,
}

impl File {
    /// Stands for a file that is not there.
    pub const ABSENT: u64 = 0;

    /// Files are found by a quick hash of their names, and a team could make up a name with the hash of another.
    pub(crate) fn answers_to(&self, name: &str) -> bool {
        self.name.is_empty() || self.name == name
    }

    pub fn hash(&self) -> u64 {
        self.source
            .as_ref()
            .map_or(Self::ABSENT, |source| source.hash)
    }

    /// The number of its latest revision, or 0 if the cluster has never had the file.
    pub fn revision(&self) -> u32 {
        self.revisions.last().map_or(0, |revision| revision.number)
    }

    /// Whether a revision after this one had some content.
    pub(crate) fn has_had(&self, hash: u64, after: u32) -> bool {
        let mut later = self
            .revisions
            .iter()
            .filter(|revision| revision.number > after);
        later.any(|revision| revision.hash == hash) || (after == 0 && self.disk_hash == Some(hash))
    }
}
