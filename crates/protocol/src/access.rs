//! API tokens, and what each may do.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Problem;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Look at jobs, runs, output, locks, nodes and metrics.
    Read,
    /// Take named locks, check fencing tokens and run in-process jobs.
    Lock,
    /// Everything, which includes running commands on every node.
    Admin,
    /// Run, kill, pause, resume, rerun and backfill jobs.
    Operate,
    /// Read and change cron files. Without a team, that includes running commands on every node.
    Apply,
}

impl Scope {
    pub const ALL: [Self; 5] = [
        Self::Read,
        Self::Lock,
        Self::Operate,
        Self::Apply,
        Self::Admin,
    ];
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Scope {
    type Err = Problem;

    fn from_str(word: &str) -> Result<Self, Problem> {
        let mut scopes = Self::ALL.into_iter();
        scopes
            .find(|scope| scope.to_string().eq_ignore_ascii_case(word.trim()))
            .ok_or_else(|| {
                Problem::new(
                    format!("`{word}` is not a scope"),
                    "use read, lock, operate, apply or admin",
                )
            })
    }
}

/// The SHA-256 of an API token. The token itself is stored nowhere.
pub type TokenDigest = [u8; 32];

/// Stands for one line of a cluster's secret: the SHA-256 of the public key of the authority that comes
/// from it. Unlike a certificate, no library update can change that.
pub type Fingerprint = [u8; 32];
