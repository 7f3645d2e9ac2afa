//! API tokens and teams.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Scope, TeamName, Time};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CallerView {
    /// Whom its changes are recorded as made by.
    pub name: String,
    pub team: Option<String>,
    pub scopes: Vec<Scope>,
    /// It has signed in to a shared dashboard, and so can sign out.
    pub signed_in: bool,
    /// The cluster's time and zone, which `status` takes longer to tell.
    pub time: Time,
    pub timezone: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TokenView {
    /// Never used again, even for a token of the same name.
    pub id: u64,
    pub name: String,
    pub scopes: BTreeSet<Scope>,
    pub created: Time,
    pub created_by: Arc<str>,
    /// False once it has expired, or the secret that it was made under has been rotated out.
    pub valid: bool,
    #[serde(default)]
    pub team: Option<TeamName>,
    #[serde(default)]
    pub expires: Option<Time>,
    /// It may be up to five minutes behind.
    #[serde(default)]
    pub last_used: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TeamView {
    pub name: TeamName,
    pub users: Vec<String>,
    pub env_dirs: Vec<String>,
    pub tags: Vec<String>,
    /// Only the origins.
    pub notify: Vec<String>,
    pub jobs: usize,
    pub max_jobs: u32,
    pub running: usize,
    pub max_running: Option<u32>,
}
