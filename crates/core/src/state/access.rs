//! Creating, rotating and revoking API tokens.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use onecron_protocol::Fingerprint;

use super::{Apply, State};
use crate::{
    Problem, Time, limits,
    model::{ApiToken, Scope, TeamName, TokenDigest},
    view::TokenView,
};

impl State {
    pub fn api_token(&self, digest: &TokenDigest) -> Option<&ApiToken> {
        self.api_tokens.get(digest)
    }

    /// By name. `authorities` are those of the asking node's secret.
    pub fn api_tokens(&self, authorities: &[Fingerprint], now: Time) -> Vec<TokenView> {
        let view = |token: &ApiToken| TokenView {
            id: token.id,
            name: token.name.clone(),
            scopes: token.scopes.clone(),
            created: token.created,
            created_by: token.created_by.clone(),
            valid: !token.has_expired(now)
                && token
                    .authorities
                    .iter()
                    .any(|authority| authorities.contains(authority)),
            team: token.team.clone(),
            expires: token.expires,
            last_used: token.last_used,
        };
        let mut all: Vec<_> = self
            .api_tokens
            .values()
            .filter(|token| !token.is_replaced)
            .map(view)
            .collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    fn digest_of(&self, name: &str) -> Result<TokenDigest, Problem> {
        let found = self
            .api_tokens
            .iter()
            .find(|(_, token)| token.name == name && !token.is_replaced);
        let unknown = || {
            Problem::new(
                format!("no token is named `{name}`"),
                "`onecron token list` shows them",
            )
        };
        found.map(|(digest, _)| *digest).ok_or_else(unknown)
    }
}

/// What a new API token is to be.
pub(super) struct NewToken<'a> {
    pub(super) name: &'a str,
    pub(super) scopes: &'a BTreeSet<Scope>,
    pub(super) team: Option<&'a TeamName>,
    pub(super) lifetime: Option<Duration>,
}

impl Apply<'_> {
    pub(super) fn create_token(
        &mut self,
        by: &Arc<str>,
        NewToken {
            name,
            scopes,
            team,
            lifetime,
        }: NewToken,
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
                "give it read, lock, operate, apply or admin",
            ));
        }

        if let Some(team) = team {
            self.state.find_team(team)?;
            if scopes.contains(&Scope::Admin) {
                return Err(Problem::new(
                    "a team's token cannot have the scope admin",
                    "give it read,lock,operate,apply for all rights inside the team",
                ));
            }
        }
        if self.state.digest_of(name).is_ok() {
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
            team: team.cloned(),
            rotated: None,
            expires: lifetime.map(|lifetime| self.now + lifetime),
            last_used: None,
            is_replaced: false,
        };
        self.state.api_tokens.insert(digest, token);
        Ok(())
    }

    /// It keeps its id, and so its leases and programs. One that expires gets its whole lifetime again.
    pub(super) fn rotate_token(
        &mut self,
        name: &str,
        digest: TokenDigest,
        authority: Fingerprint,
        grace: Duration,
    ) -> Result<(), Problem> {
        let old_digest = self.state.digest_of(name)?;
        let old = self.state.api_tokens[&old_digest].clone();
        self.revoke_tokens(|token| token.id == old.id);

        let lifetime = old
            .expires
            .map(|end| end.since(old.rotated.unwrap_or(old.created)));
        let new = ApiToken {
            authorities: vec![authority],
            rotated: Some(self.now),
            expires: lifetime.map(|lifetime| self.now + lifetime),
            ..old.clone()
        };
        self.state.api_tokens.insert(digest, new);
        if !grace.is_zero() {
            let expires = Some(old.expires.unwrap_or(Time::MAX).min(self.now + grace));
            self.state.api_tokens.insert(
                old_digest,
                ApiToken {
                    expires,
                    is_replaced: true,
                    ..old
                },
            );
        }
        Ok(())
    }

    pub(super) fn revoke_token(&mut self, name: &str) -> Result<(), Problem> {
        self.state.digest_of(name)?;
        self.revoke_tokens(|token| token.name == name);
        Ok(())
    }

    /// Their leases are left to run out, so that their holders stop before others get their locks.
    pub(super) fn revoke_tokens(&mut self, matches: impl Fn(&ApiToken) -> bool) {
        let ended = self
            .state
            .api_tokens
            .iter()
            .filter(|(_, token)| matches(token));
        for digest in Vec::from_iter(ended.map(|(digest, _)| *digest)) {
            self.state.api_tokens.remove(&digest);
        }
    }
}
