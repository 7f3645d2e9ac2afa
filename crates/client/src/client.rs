//! A client of one cluster, and its settings.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use onecron_link::{Remote, session::Session};

use onecron_protocol::{
    lease::Applicant,
    operation::{CheckFence, Operation, Seen},
};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::{Credential, Error, Problem, Secret, threads};

/// A client of one cluster. Its clones share a connection and a lease.
#[derive(Clone)]
pub struct Client {
    pub(crate) remote: Remote,
    pub(crate) session: Arc<OnceLock<Session>>,
    lease: Duration,
    /// The shared connections and the leases live here.
    pub(crate) runtime: Handle,
}

impl Client {
    /// Connects on first use. Any one node will do; more addresses let it go on when that one is down.
    pub fn new(
        addresses: impl IntoIterator<Item = impl AsRef<str>>,
        credential: impl Into<Credential>,
    ) -> Result<Self, Error> {
        let remote = Remote::new(addresses, credential.into())?.labelled(&process_name());
        Ok(Self {
            remote,
            session: Arc::default(),
            lease: Duration::from_secs(10),
            runtime: threads::LEASES.handle()?,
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
            remote: self.remote.labelled(label),
            ..self
        }
    }

    /// Sets how long its locks outlive it if it dies or is cut off: 1 s to 1 h, and 10 s by default.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self {
            lease,
            session: Arc::default(),
            ..self
        }
    }

    /// Whether a majority of the nodes answers, and takes this client's credential.
    pub async fn health(&self) -> Result<(), Error> {
        // Of all that needs a majority, this costs a node least.
        self.ask(CheckFence {
            name: String::new(),
            token: 0,
        })
        .await?
        .confirmed()
        .map(drop)
    }

    pub(crate) async fn ask<O: Operation>(&self, request: O) -> Result<Seen<O::Reply>, Error> {
        let remote = self.remote.clone();
        let asking = self.runtime.spawn(async move { remote.ask(request).await });
        AbortOnDropHandle::new(asking)
            .await
            .map_err(Error::unavailable)?
    }

    pub(crate) fn open_session(&self, applicant: Applicant) -> Session {
        let _on_own_thread = self.runtime.enter();
        self.remote.session(self.lease, applicant)
    }

    /// That of its locks.
    pub(crate) fn session(&self) -> &Session {
        self.session.get_or_init(|| {
            let _on_own_thread = self.runtime.enter();
            self.remote.session_for_locks(self.lease)
        })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("remote", &self.remote)
            .field("lease", &self.lease)
            .finish_non_exhaustive()
    }
}

/// `pid@host`.
pub(crate) fn process_name() -> String {
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let host: String = host
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c))
        .take(48)
        .collect();
    format!("{}@{host}", std::process::id())
}
