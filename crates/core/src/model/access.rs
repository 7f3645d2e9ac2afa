//! API tokens.

use std::{collections::BTreeSet, sync::Arc};

use onecron_protocol::{Fingerprint, Scope, Time};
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
}

impl ApiToken {
    pub fn allows(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope) || self.scopes.contains(&Scope::Admin)
    }
}
