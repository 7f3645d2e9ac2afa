//! Calls to a job's `notify` and `ping` URLs that are still to be made.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Record;
use crate::{JobName, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AlertKind {
    Failed,
    TimedOut,
    Unreachable,
    Lost,
    Missed,
    Skipped,
    NoNode,
    Recovered,
    Ping,
    /// A change of a file removed the job.
    Removed,
}

impl AlertKind {
    /// If not, its record holds only a time and a reason.
    pub fn is_about_a_firing(self) -> bool {
        !matches!(self, Self::Removed)
    }
}

/// Replicated, so that it is sent once for the cluster and outlives the node that raised it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alert {
    pub kind: AlertKind,
    pub url: String,
    pub job: JobName,
    pub raised: Time,
    pub record: Arc<Record>,
}
