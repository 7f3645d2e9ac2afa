//! Who is calling, and whether they may.

use std::sync::Arc;

use onecron_core::{
    Problem, State, Time, limits,
    model::{ApiToken, LeaseId, Scope, TokenDigest},
    request::Request,
};
use onecron_link::AccessToken;
use onecron_protocol::{Error, Fingerprint, JobId, codec, in_team, operation::RunId, team_in};
use serde::Serialize;

use crate::{
    api::Node,
    base::{blocking, run_credential},
};

/// The largest request from someone who may read, or operate. It holds a team's files for a dry run.
pub const TRIAL_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub enum Caller {
    /// It has shown a certificate from the cluster secret.
    Secret,
    Token(TokenDigest, Arc<ApiToken>),
    /// A service that may report on one run, and has no scope.
    Run(RunId),
}

fn unauthenticated(message: &str) -> Error {
    Error::Unauthenticated(Problem::new(
        format!("refused: {message}"),
        "`onecron token create` makes a new token",
    ))
}

fn unknown_token() -> Error {
    unauthenticated("the token is not known, or has been revoked")
}

pub fn forbidden(message: &str, hint: &str) -> Error {
    Error::Forbidden(Problem::new(format!("refused: {message}"), hint))
}

/// Nothing waits for this, and a note that is lost is made again later.
fn note_use(node: &Node, digest: TokenDigest, now: Time) {
    let mut noted = node.noted_uses.lock();
    if noted
        .get(&digest)
        .is_some_and(|at| now.since(*at) < limits::TOKEN_USE_GAP)
    {
        return;
    }
    noted.retain(|_, at| now.since(*at) < limits::TOKEN_USE_GAP);
    noted.insert(digest, now);

    let cluster = node.cluster.clone();
    tokio::spawn(async move { cluster.submit(Request::TokenUsed(digest).into()).await });
}

impl Caller {
    pub async fn identify(
        node: &Node,
        has_certificate: bool,
        token: Option<&str>,
    ) -> Result<Self, Error> {
        let Some(token) = token else {
            return has_certificate
                .then_some(Self::Secret)
                .ok_or_else(|| unauthenticated("this needs a credential"));
        };

        let token: AccessToken = token.parse().map_err(Error::Unauthenticated)?;
        Self::of_token(node, token.authority, token.digest()).await
    }

    /// Whoever has proved that they have the API token with this digest, which was made under this authority.
    pub async fn of_token(
        node: &Node,
        authority: Fingerprint,
        digest: TokenDigest,
    ) -> Result<Self, Error> {
        // A client such as curl trusts whatever it is told to, so only the node can tell.
        if !node.authorities.contains(&authority) {
            return Err(unauthenticated(
                "the token was made under a secret that this node does not have",
            ));
        }

        let mut state = node.cluster.replica.state();
        // It may be so new that this replica does not have it yet.
        if state.api_token(&digest).is_none() {
            state = node.cluster.current().await?;
        }

        Ok(Self::Token(
            digest,
            state
                .api_token(&digest)
                .ok_or_else(unknown_token)?
                .clone()
                .into(),
        ))
    }

    /// Whoever shows what an HTTP job with `async=true` was sent. `None` if the text is meant as an API token.
    pub fn of_run(node: &Node, text: &str) -> Option<Result<Self, Error>> {
        let run = run_credential::verify(&node.config.secret, text)?;
        Some(run.map(Self::Run).map_err(Error::Unauthenticated))
    }

    pub fn has(&self, scope: Scope) -> bool {
        match self {
            Self::Secret => true,
            Self::Token(_, token) => token.allows(scope),
            Self::Run(_) => false,
        }
    }

    pub fn scopes(&self) -> Vec<Scope> {
        Scope::ALL
            .into_iter()
            .filter(|scope| self.has(*scope))
            .collect()
    }

    /// Made for every call, so that a revocation also ends connections that are open.
    pub fn check(&self, node: &Node, scopes: &[Scope]) -> Result<(), Error> {
        let (digest, token) = match self {
            Self::Secret => return Ok(()),
            Self::Token(digest, token) => (digest, token),
            Self::Run(_) => {
                return Err(forbidden(
                    "this credential is only for reporting on its run",
                    "use an API token",
                ));
            }
        };
        let (state, now) = (node.cluster.replica.state(), node.cluster.clock.now());
        let present = state.api_token(digest).ok_or_else(unknown_token)?;
        if present.has_expired(now) {
            return Err(unauthenticated("the token has expired"));
        }
        if present
            .last_used
            .is_none_or(|last| last + limits::TOKEN_USE_GAP < now)
        {
            note_use(node, *digest, now);
        }

        if scopes.iter().any(|scope| token.allows(*scope)) {
            return Ok(());
        }

        let needed = Vec::from_iter(scopes.iter().map(Scope::to_string)).join(" or ");
        Err(forbidden(
            &format!(
                "this needs the scope {needed}, which the token {} does not have",
                token.name
            ),
            &format!(
                "make another with `onecron token create NAME --scope {}`",
                scopes[0]
            ),
        ))
    }

    pub fn team(&self) -> Option<&str> {
        match self {
            Self::Secret | Self::Run(_) => None,
            Self::Token(_, token) => token.team.as_deref(),
        }
    }

    /// The whole name of what the caller calls by this one. A team's token may leave out `TEAM/`, and cannot get past it.
    pub fn whole_name(&self, name: &str) -> String {
        self.team()
            .map_or_else(|| name.to_owned(), |team| in_team(team, name))
    }

    /// Whether it may run the program that has this file. A team's program is for the team's tokens and operators.
    pub fn may_speak_for(&self, program_file: &str) -> bool {
        self.team() == team_in(program_file) || self.has(Scope::Admin)
    }

    /// Whether it may run the program that has this file, and so may also start and read that program's jobs.
    pub fn owns_program(&self, state: &State, program: &str) -> bool {
        self.has(Scope::Lock)
            && self.may_speak_for(program)
            && state.may_run_program(program, self.owner()).is_ok()
    }

    pub fn owns_job(&self, state: &State, job: JobId) -> bool {
        state
            .program_of(job)
            .is_some_and(|program| self.owns_program(state, program))
    }

    /// What the caller may know of a state. It may take long to work out.
    pub fn sight(&self, state: Arc<State>) -> Arc<State> {
        match self.team() {
            Some(team) => blocking(|| state.seen_by(team)).into(),
            None => state,
        }
    }

    /// The same, for a request that concerns only the job of this name.
    pub fn sight_of_job(&self, state: Arc<State>, name: &str) -> Arc<State> {
        let seen = self
            .team()
            .and_then(|team| state.job_seen_by(team, &self.whole_name(name)));
        // For a name that it does not have, a team is told of similar ones.
        seen.map_or_else(|| self.sight(state), Arc::new)
    }

    pub fn owner(&self) -> Option<u64> {
        if let Self::Token(_, token) = self {
            Some(token.id)
        } else {
            None
        }
    }

    /// The id of a change, from what the caller chose. No caller can aim at the id of another's change, and so make
    /// that pass for a repeat.
    pub fn id_for(&self, chosen: impl Serialize) -> u64 {
        let hash = ring::digest::digest(
            &ring::digest::SHA256,
            &codec::encode(&(self.owner(), chosen)),
        );
        hash.as_ref()[..8]
            .iter()
            .fold(0, |id, byte| id << 8 | u64::from(*byte))
    }

    /// Who a change is recorded as made by. A label is the caller's own word, and a token's name is not.
    pub fn signature(&self, label: &str) -> Arc<str> {
        let label = &label[..label.floor_char_boundary(onecron_schedule::limits::NAME_BYTES)];
        match self {
            Self::Secret | Self::Run(_) => label.into(),
            Self::Token(_, token) => format!("token {} ({label})", token.name).into(),
        }
    }

    /// Whether a lease is open. It is an error if it is someone else's, except to a team, which must not learn of it.
    pub async fn holds(&self, node: &Node, lease: LeaseId) -> Result<bool, Error> {
        let mut state = node.cluster.replica.state();
        if !state.leases().contains_key(&lease) {
            state = Box::pin(node.cluster.current()).await?;
        }
        match state.leases().get(&lease) {
            Some(found) if found.owner != self.owner() && self.team().is_some() => Ok(false),
            Some(found) if found.owner != self.owner() => Err(forbidden(
                "the lease was opened with another credential",
                "use the one that opened it",
            )),
            found => Ok(found.is_some()),
        }
    }
}
