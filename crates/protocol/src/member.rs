//! What a node, or a program's process, says about itself when it asks for a lease.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{JobName, Problem};

/// What a cluster takes from its first node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub timezone: Arc<str>,
    pub dry_run: bool,
}

impl Settings {
    /// A dry node among real ones would swallow the firings that it claims.
    pub fn mixed_modes() -> Problem {
        Problem::new(
            "a cluster never mixes --dry-run nodes and real ones",
            "give all nodes the same mode; `onecron go-live` ends a dry run",
        )
    }
}

/// What a node says about itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub tags: BTreeMap<String, String>,
    pub zone: Option<String>,
    pub weight: u32,
    /// Zero for a node that only votes.
    pub max_running: u32,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            tags: BTreeMap::new(),
            zone: None,
            weight: 1,
            max_running: 256,
        }
    }
}

impl Profile {
    /// A wanted tag without a value matches any value.
    pub fn has_tags(&self, wanted: &[(String, String)]) -> bool {
        wanted.iter().all(|(key, value)| {
            self.tags
                .get(key)
                .is_some_and(|own| value.is_empty() || own == value)
        })
    }

    /// With none to choose from, any node will do.
    pub fn has_any_tag(&self, choices: &[(String, String)]) -> bool {
        choices.is_empty()
            || choices
                .iter()
                .any(|tag| self.has_tags(std::slice::from_ref(tag)))
    }
}

/// The in-process jobs that a program's process has code for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Serves {
    /// The program's file in the job set, and the hash of the version that this process registered.
    pub file: String,
    pub hash: u64,
    /// Only 0.1.0 wrote this. Its processes took any version of these jobs.
    pub jobs: BTreeSet<JobName>,
    /// Its jobs, each with the digest of its schedule and options.
    #[serde(default)]
    pub versions: BTreeMap<JobName, u64>,
    /// It uses the worker protocol.
    #[serde(default)]
    pub reports_over_http: bool,
}

/// Orders the leases of one node, so that a delayed request cannot displace a newer lease.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch {
    /// The node's data directory.
    pub store: u64,
    /// Processes started on it.
    pub start: u64,
    /// Leases opened by this process.
    pub lease: u64,
    /// Random for each process. A data directory that has gone back in time counts a start a second time.
    #[serde(default)]
    pub process: u64,
}

impl Epoch {
    /// Whether both are of one process.
    pub fn is_same_start(&self, other: &Self) -> bool {
        (self.store, self.start, self.process) == (other.store, other.start, other.process)
    }

    /// Whether a process that is running now has a data directory which has forgotten the start that
    /// is `known` from it.
    pub fn has_gone_back_from(&self, known: &Self) -> bool {
        self.store == known.store && self.start <= known.start && !self.is_same_start(known)
    }
}
