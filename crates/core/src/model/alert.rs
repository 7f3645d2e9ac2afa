//! Calls to a job's `notify` and `ping` URLs that are still to be made.

use std::{sync::Arc, time::Duration};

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
    /// A node's copy of the job's file was changed, and the cluster's was not.
    EditNotTaken,
    /// Most nodes' stores have gone back in time.
    HistoryLost,
    /// More trouble of a kind that has been told. Its record is the latest.
    Digest,
    /// The run has passed its `warn-after`.
    Slow,
    /// Nothing has succeeded by the job's `expect-by`.
    Late,
}

impl AlertKind {
    /// If not, its record holds only a time and a reason.
    pub fn is_about_a_firing(self) -> bool {
        !matches!(self, Self::Removed | Self::EditNotTaken | Self::HistoryLost)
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
    /// The job's, or else the cluster's.
    #[serde(default)]
    pub zone: Option<Arc<str>>,
    /// How often the job has been in trouble in its [`Episode`], and since when.
    #[serde(default)]
    pub troubles: Option<(u32, Time)>,
    #[serde(default)]
    pub held_until: Option<Time>,
}

impl Alert {
    /// A deploy reaches the nodes one after another, so an edit that is not taken at first may be soon.
    pub fn due(&self) -> Time {
        match self.kind {
            AlertKind::EditNotTaken => self.raised + Duration::from_secs(5),
            _ => self.held_until.unwrap_or(Time::MIN),
        }
    }
}
