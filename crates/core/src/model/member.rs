//! Those who run jobs, which are nodes and the processes of programs, and their leases.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Epoch, LeaseId, Profile, Serves};
use crate::{
    NodeName, Time,
    request::{Reply, RequestKey},
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// `None` for a node.
    pub serves: Option<Arc<Serves>>,
    /// The newest format that it can read.
    pub format: u8,
    pub profile: Profile,
    pub epoch: Epoch,
    pub lease: Option<LeaseId>,
    /// Its process is on its way out. Ends with the process.
    pub stopping: bool,
    /// Who drained it. Outlasts the process.
    pub drained_by: Option<Arc<str>>,
    /// The boot for which its `@reboot` jobs were started.
    pub boot: Option<String>,
    pub running: u32,
    /// Its runs of one instant that have already ended. They still count as placed in that instant.
    pub ended_of: (Time, u32),
    /// Load average per core, in hundredths, when its last run ended.
    pub load: u16,
    pub claims: u64,
    /// Claims refused because they came before their time, and after another node's.
    pub early: u64,
    pub late: u64,
    /// When it got its latest lease.
    #[serde(default)]
    pub since: Time,
}

impl Member {
    pub(crate) fn new(profile: Profile) -> Self {
        Self {
            serves: None,
            format: 0,
            profile,
            epoch: Epoch::default(),
            lease: None,
            stopping: false,
            drained_by: None,
            boot: None,
            running: 0,
            ended_of: Default::default(),
            load: 0,
            claims: 0,
            early: 0,
            late: 0,
            since: Time::default(),
        }
    }

    /// Whether the job is of its kind: for a node those of cron files, for a program its own.
    pub fn knows(&self, spec: &onecron_schedule::JobSpec) -> bool {
        match &self.serves {
            None => !spec.is_in_process(),
            Some(own) => {
                let file = spec.file();
                if !spec.is_in_process() || own.file != file.program() {
                    return false;
                }
                if let Some(handler) = spec.handler() {
                    return own.versions.contains_key(&handler);
                }
                // Code that was written for other options may do harm, as when it knows nothing of shards.
                own.hash == file.hash
                    || own.versions.get(&spec.name) == Some(&spec.digest)
                    || own.jobs.contains(&spec.name)
            }
        }
    }

    pub fn suits(&self, spec: &onecron_schedule::JobSpec) -> bool {
        self.profile.max_running > 0
            && self.knows(spec)
            && self.profile.has_tags(&spec.options().tags)
            && self.profile.has_any_tag(spec.team_tags())
    }

    pub fn may_run(&self, spec: &onecron_schedule::JobSpec) -> bool {
        self.takes_work() && self.suits(spec)
    }

    pub fn takes_work(&self) -> bool {
        self.lease.is_some() && !self.stopping && self.drained_by.is_none()
    }

    pub fn room(&self) -> u32 {
        self.profile.max_running.saturating_sub(self.running)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holder {
    Node(NodeName),
    Client(Arc<str>),
    Program(NodeName),
    /// A run that has a lease of its own.
    Run,
}

/// Covers all locks of one process. Its deadline lives in the leader's memory, so renewals touch no disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub holder: Holder,
    /// The API token that opened it. No other may use it.
    pub owner: Option<u64>,
    pub term: Duration,
    /// The number of its last batch, and the replies, in case they were lost on the way.
    pub batch: u64,
    pub replies: Arc<[Reply]>,
    #[serde(default)]
    pub key: Option<RequestKey>,
}
