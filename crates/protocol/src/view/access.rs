//! API tokens.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Scope, Time};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TokenView {
    /// Never used again, even for a token of the same name.
    pub id: u64,
    pub name: String,
    pub scopes: BTreeSet<Scope>,
    pub created: Time,
    pub created_by: Arc<str>,
    /// False once the secret that it was made under has been rotated out.
    pub valid: bool,
}
