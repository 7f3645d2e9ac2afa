//! Taking locks by name.

use std::time::Duration;

use onecron_protocol::operation::{CheckFence, GetLock};

use crate::{Client, Error, Guard, LockRequest, NotGranted, Time, Token};

/// Whoever holds a lock.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// From its [`LockRequest::label`].
    pub label: Option<String>,
    /// Its API token and its process, as `onecron locks` shows them.
    pub client: String,
    pub token: Token,
    pub since: Time,
}

impl Client {
    /// Takes a lock if it is free, and was last granted at least `min_interval` ago.
    ///
    /// Losing is `None`. An error means that no majority answered; a grant that comes later is released.
    pub async fn try_lock(
        &self,
        name: &str,
        min_interval: Option<Duration>,
    ) -> Result<Option<Guard>, Error> {
        self.lock(name, Duration::ZERO, min_interval).await
    }

    /// Waits for a lock for at most `wait`. Callers get it in the order in which they asked.
    ///
    /// The interval check is made on arrival, and again at the caller's turn; failing it is `None` at
    /// once. If the caller's lease ends while it waits, that is an error. Dropping the future leaves the queue.
    pub async fn lock(
        &self,
        name: &str,
        wait: Duration,
        min_interval: Option<Duration>,
    ) -> Result<Option<Guard>, Error> {
        Ok(self.acquire(name, wait, min_interval).await?.ok())
    }

    /// As [`lock`](Self::lock), with the reason for losing.
    pub async fn acquire(
        &self,
        name: &str,
        wait: Duration,
        min_interval: Option<Duration>,
    ) -> Result<Result<Guard, NotGranted>, Error> {
        self.lock_with(LockRequest::new(name).wait(wait).min_interval(min_interval))
            .await
    }

    /// The same, also with slots or a label.
    pub async fn lock_with(
        &self,
        request: LockRequest,
    ) -> Result<Result<Guard, NotGranted>, Error> {
        Ok(self.session().acquire(request).await?.map(Guard))
    }

    /// Whether a token holds a lock, be it a program's or a job's, as a majority confirms now.
    pub async fn fence(&self, name: &str, token: Token) -> Result<bool, Error> {
        self.ask(CheckFence {
            name: name.into(),
            token: token.0,
        })
        .await?
        .confirmed()
    }

    /// Frees all locks of this client and its clones at once, which can then take no more.
    ///
    /// Call it before the process ends. Otherwise a release that is still on its way waits for the lease.
    pub async fn close(self) {
        if let Some(session) = self.session.get() {
            session.close().await;
        }
    }

    /// Who holds a lock, as a majority confirms now. So followers find their leader.
    pub async fn holder(&self, name: &str) -> Result<Option<Holder>, Error> {
        let lock = match self
            .ask(GetLock {
                name: format!("lock:{name}"),
            })
            .await
        {
            Err(Error::NotFound(_)) => return Ok(None),
            seen => seen?.confirmed()?,
        };
        let holder = || {
            Some(Holder {
                client: lock.holder?,
                label: lock.label,
                token: lock.token?,
                since: lock.held_since?,
            })
        };
        Ok(holder())
    }
}
