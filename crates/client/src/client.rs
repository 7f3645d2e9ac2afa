//! A client of one cluster: its settings, and the calls that need no lease.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
    time::Duration,
};

use onecron_core::{Problem, model::Scope, view::Preview};
use onecron_link::{session::Session, trust::Dialer, wire::CALL_TIME};
use serde::de::DeserializeOwned;

use crate::{
    AccessToken, Credential, Error, Secret,
    api::{Call, Control, Done, Query, Seen, Upload},
    nodes::{Nodes, parse_address},
};

/// The same, for a call that carries or returns a whole job set.
const BULK_TIME: Duration = Duration::from_secs(120);

/// A client of one cluster. Its clones share a connection and a lease.
#[derive(Clone)]
pub struct Client {
    pub(crate) nodes: Arc<Nodes>,
    pub(crate) session: Arc<OnceLock<Session>>,
    /// Who changes are recorded as made by, and locks as held by.
    pub(crate) label: Arc<str>,
    pub(crate) lease: Duration,
}

impl Client {
    /// Connects on first use. Any one node will do; more addresses let it go on when that one is down.
    pub fn new(
        addresses: impl IntoIterator<Item = impl AsRef<str>>,
        credential: impl Into<Credential>,
    ) -> Result<Self, Error> {
        let addresses = addresses
            .into_iter()
            .map(|address| parse_address(address.as_ref()))
            .collect::<Result<Vec<_>, _>>()?;
        if addresses.is_empty() {
            return Err(Problem::new("no node's address was given", "give at least one, as host:port").into());
        }
        Ok(Self {
            nodes: Nodes::new(addresses, Dialer::new(credential.into())?).into(),
            session: Arc::default(),
            label: process_name().into(),
            lease: Duration::from_secs(10),
        })
    }

    /// Reads `ONECRON_ADDR`, and `ONECRON_TOKEN` or else `ONECRON_SECRET_FILE`.
    pub fn from_env() -> Result<Self, Error> {
        let var = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let unset = |what: &str| {
            Problem::new(
                format!("{what} is not set"),
                "`onecron token create NAME --scope lock` makes a token",
            )
        };
        let addresses = var("ONECRON_ADDR").ok_or_else(|| unset("ONECRON_ADDR"))?;
        let credential = match (var("ONECRON_TOKEN"), var("ONECRON_SECRET_FILE")) {
            (Some(token), _) => Credential::Token(token.parse()?),
            (None, Some(path)) => Credential::Secret(Secret::read(path.as_ref())?),
            (None, None) => return Err(unset("ONECRON_TOKEN").into()),
        };
        Self::new(addresses.split(','), credential)
    }

    /// Sets the name under which the cluster records what this client does.
    pub fn labelled(self, label: &str) -> Self {
        Self {
            label: label[..label.floor_char_boundary(onecron_schedule::limits::NAME_BYTES)].into(),
            ..self
        }
    }

    /// Sets how long its locks outlive it if it dies or is cut off: 1 s to 1 h, and 10 s by default.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self { lease, session: Arc::default(), ..self }
    }

    /// The nodes that it was given, and what opens a connection to one.
    pub fn endpoints(&self) -> (&[String], &Dialer) {
        (&self.nodes.addresses, &self.nodes.dialer)
    }

    /// `T` is the type that the query names.
    pub async fn query<T: DeserializeOwned>(&self, query: Query) -> Result<Seen<T>, Error> {
        let call = Call::Query(query);
        let mut seen: Seen<T> = self.call(&call).await?;
        // A node that is cut off must not speak for a cluster that is well.
        for _ in 1..self.nodes.addresses.len() {
            if seen.stale.is_none() || !self.nodes.try_another().await {
                break;
            }
            seen = self.call(&call).await.unwrap_or(seen);
        }
        Ok(seen)
    }

    pub async fn control(&self, control: Control) -> Result<Done, Error> {
        self.call(&Call::Control { id: fastrand::u64(..), by: self.label.clone(), control }).await
    }

    pub async fn apply(&self, upload: Upload) -> Result<Preview, Error> {
        self.call(&Call::Apply { id: fastrand::u64(..), by: self.label.clone(), upload }).await
    }

    pub async fn create_token(&self, name: &str, scopes: BTreeSet<Scope>) -> Result<AccessToken, Error> {
        let call =
            Call::CreateToken { id: fastrand::u64(..), by: self.label.clone(), name: name.into(), scopes };
        Ok(self.call::<String>(&call).await?.parse()?)
    }

    pub async fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Error> {
        let bulk = matches!(call, Call::Apply { .. } | Call::Register { .. } | Call::Query(Query::Backup));
        self.nodes.call(call, if bulk { BULK_TIME } else { CALL_TIME }).await
    }
}

/// `pid@host`.
pub(crate) fn process_name() -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let host: String =
        host.chars().filter(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c)).take(48).collect();
    format!("{}@{host}", std::process::id())
}
