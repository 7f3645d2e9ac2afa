//! Creating and revoking API tokens.

use std::{collections::BTreeSet, sync::Arc};

use onecron_protocol::Fingerprint;

use super::{Apply, State};
use crate::{
    Problem, limits,
    model::{ApiToken, Scope, TokenDigest},
    view::TokenView,
};

impl State {
    pub fn api_token(&self, digest: &TokenDigest) -> Option<&ApiToken> {
        self.api_tokens.get(digest)
    }

    /// By name. `authorities` are those of the asking node's secret.
    pub fn api_tokens(&self, authorities: &[Fingerprint]) -> Vec<TokenView> {
        let view = |token: &ApiToken| TokenView {
            id: token.id,
            name: token.name.clone(),
            scopes: token.scopes.clone(),
            created: token.created,
            created_by: token.created_by.clone(),
            valid: token
                .authorities
                .iter()
                .any(|authority| authorities.contains(authority)),
        };
        let mut all: Vec<_> = self.api_tokens.values().map(view).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    fn digest_of(&self, name: &str) -> Option<TokenDigest> {
        self.api_tokens
            .iter()
            .find(|(_, token)| token.name == name)
            .map(|(digest, _)| *digest)
    }
}

impl Apply<'_> {
    pub(super) fn create_token(
        &mut self,
        by: &Arc<str>,
        name: &str,
        scopes: &BTreeSet<Scope>,
        digest: TokenDigest,
        authority: Option<Fingerprint>,
    ) -> Result<(), Problem> {
        if self.state.was_name_refused(name) {
            return Err(Problem::new(
                "the token's name is not valid",
                "choose another",
            ));
        }

        if scopes.is_empty() {
            return Err(Problem::new(
                "a token needs a scope",
                "give it read, lock or admin",
            ));
        }

        if self.state.digest_of(name).is_some() {
            return Err(Problem::new(
                format!("there is a token named `{name}`"),
                "revoke it, or choose another name",
            ));
        }

        if self.state.api_tokens.len() >= limits::API_TOKENS {
            return Err(Problem::new(
                format!("there are {} tokens", limits::API_TOKENS),
                "revoke some",
            ));
        }

        let token = ApiToken {
            id: self.next_id(),
            name: name.into(),
            scopes: scopes.clone(),
            created: self.now,
            created_by: by.clone(),
            authorities: authority.into_iter().collect(),
        };
        self.state.api_tokens.insert(digest, token);
        Ok(())
    }

    /// Its leases are left to run out, so that their holders stop before others get their locks.
    pub(super) fn revoke_token(&mut self, name: &str) -> Result<(), Problem> {
        let unknown = || {
            Problem::new(
                format!("no token is named `{name}`"),
                "`onecron token list` shows them",
            )
        };
        let digest = self.state.digest_of(name).ok_or_else(unknown)?;
        self.state.api_tokens.remove(&digest);
        Ok(())
    }
}
