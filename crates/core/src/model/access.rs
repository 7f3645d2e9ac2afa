//! API tokens.

use std::{collections::BTreeSet, sync::Arc};

use onecron_protocol::{Fingerprint, Scope, TeamName, Time};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiToken {
    /// Never used again, even for a token of the same name.
    pub id: u64,
    pub name: String,
    pub scopes: BTreeSet<Scope>,
    pub created: Time,
    pub created_by: Arc<str>,
    /// It was made under the secret of one of these.
    #[serde(default)]
    pub authorities: Vec<Fingerprint>,
    #[serde(default)]
    pub team: Option<TeamName>,
    /// When this text of it was made, if not when it was created.
    #[serde(default)]
    pub rotated: Option<Time>,
    #[serde(default)]
    pub expires: Option<Time>,
    #[serde(default)]
    pub last_used: Option<Time>,
    /// This is its old text, which works until `expires`.
    #[serde(default)]
    pub is_replaced: bool,
}

impl ApiToken {
    pub fn has_expired(&self, now: Time) -> bool {
        self.expires.is_some_and(|end| end <= now)
    }

    pub fn allows(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope) || self.scopes.contains(&Scope::Admin)
    }
}
