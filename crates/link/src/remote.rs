//! A cluster, as a client reaches it.

use std::{fmt, sync::Arc, time::Duration};

use onecron_protocol::{
    Error, Problem,
    lease::Applicant,
    limits,
    operation::{Call, Operation, Seen},
};

use crate::{
    Credential,
    nodes::{ClientLink, Nodes},
    parse_address,
    session::Session,
    trust::Dialer,
    wire::Connection,
};

/// Connects on first use. Its clones share a connection.
#[derive(Clone)]
pub struct Remote {
    nodes: Arc<Nodes>,
    /// Who changes are recorded as made by, and locks as held by.
    label: Arc<str>,
}

impl Remote {
    pub fn new(
        addresses: impl IntoIterator<Item = impl AsRef<str>>,
        credential: Credential,
    ) -> Result<Self, Error> {
        let addresses = addresses
            .into_iter()
            .map(|address| parse_address(address.as_ref()));
        let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
        if addresses.is_empty() {
            return Err(Problem::new(
                "no node's address was given",
                "give at least one, as host:port",
            )
            .into());
        }

        let nodes = Nodes::new(addresses, Dialer::new(credential)?);
        Ok(Self {
            nodes: nodes.into(),
            label: "".into(),
        })
    }

    pub fn labelled(self, label: &str) -> Self {
        Self {
            label: label[..label.floor_char_boundary(limits::NAME_BYTES)].into(),
            ..self
        }
    }

    /// The nodes that it was given, and what opens a connection to one.
    pub fn endpoints(&self) -> (&[String], &Dialer) {
        (&self.nodes.addresses, &self.nodes.dialer)
    }

    pub async fn ask<O: Operation>(&self, request: O) -> Result<Seen<O::Reply>, Error> {
        let call = Call {
            id: fastrand::u64(..),
            by: self.label.to_string(),
            ..Call::of(&request)
        };
        drop(request);
        let mut seen: Seen<O::Reply> = self.nodes.call(&call, O::TIME).await?;

        // A node that is cut off must not speak for a cluster that is well.
        for _ in 1..self.nodes.addresses.len() {
            if seen.stale.is_none() || !self.nodes.try_another().await {
                break;
            }
            seen = self.nodes.call(&call, O::TIME).await.unwrap_or(seen);
        }
        Ok(seen)
    }

    /// A connection that is not shared.
    pub async fn connect(&self) -> Result<Arc<Connection>, Error> {
        self.nodes
            .connect(&[])
            .await
            .map(|(_, connection)| connection)
    }

    pub fn session(&self, term: Duration, applicant: Applicant) -> Session {
        Session::start(
            ClientLink::new(self.nodes.clone(), term),
            term,
            applicant,
            Vec::new(),
        )
    }

    /// A session that takes locks by name.
    pub fn session_for_locks(&self, term: Duration) -> Session {
        self.session(
            term,
            Applicant::Client {
                label: self.label.clone(),
            },
        )
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote")
            .field("addresses", &self.nodes.addresses)
            .field("label", &self.label)
            .finish_non_exhaustive()
    }
}
