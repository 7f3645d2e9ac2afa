//! API tokens, and what each may do.

use std::{collections::BTreeSet, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Problem, Time};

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
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Scope {
    type Err = Problem;

    fn from_str(word: &str) -> Result<Self, Problem> {
        let mut scopes = [Self::Read, Self::Lock, Self::Admin].into_iter();
        scopes
            .find(|scope| scope.to_string().eq_ignore_ascii_case(word.trim()))
            .ok_or_else(|| Problem::new(format!("`{word}` is not a scope"), "use read, lock or admin"))
    }
}

/// The SHA-256 of an API token. The token itself is stored nowhere.
pub type TokenDigest = [u8; 32];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ApiToken {
    /// Never used again, even for a token of the same name.
    pub id: u64,
    pub name: String,
    pub scopes: BTreeSet<Scope>,
    pub created: Time,
    pub created_by: Arc<str>,
}

impl ApiToken {
    pub fn allows(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope) || self.scopes.contains(&Scope::Admin)
    }
}
