//! The locks that programs take by name, and those who wait for them.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{LeaseId, Token};
use crate::Time;

/// A program's lock. Its name is apart from those of jobs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedLock {
    pub holder: Option<LeaseId>,
    pub token: Token,
    pub granted: Time,
    /// A free lock is forgotten at this time, when no interval check can need it.
    pub keep_until: Time,
    /// An operator has asked its holder to let go.
    pub revoked: bool,
    /// What its holder says of itself.
    #[serde(default)]
    pub label: Option<Arc<str>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiter {
    pub lease: LeaseId,
    /// The number that its lease gave this wait.
    pub ticket: u64,
    pub min_interval: Option<Duration>,
    /// How many holders it allows. 0.1.0 left this at 0, which counts as 1.
    #[serde(default)]
    pub slots: u32,
    #[serde(default)]
    pub label: Option<Arc<str>>,
}
