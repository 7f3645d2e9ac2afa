//! Proof that a lock is held.

use std::{fmt, time::Duration};

use onecron_link::session;

use crate::{Error, Token};

/// Holds a lock until it is released or dropped.
///
/// A drop, whether by an early return, a panic or a cancelled task, queues the release, which is
/// repeated until it commits. If the process dies first, the lease ends and frees the lock.
#[must_use = "dropping the guard releases the lock"]
pub struct Guard(pub(crate) session::Guard);

impl Guard {
    /// The fencing token: above that of every earlier grant. Pass it to what the lock protects.
    pub fn token(&self) -> Token {
        self.0.token()
    }

    /// Resolves when an operator asks for the lock, or a new lease did not take it over.
    pub async fn revoked(&self) {
        self.0.revoked().await;
    }

    /// Resolves when the holder must stop: it was revoked, or its lease could not be renewed. In the
    /// second case that is before anyone else can be granted the lock.
    pub async fn lost(&self) {
        self.0.lost().await;
    }

    /// Whether [`lost`](Self::lost) would resolve at once.
    pub fn is_lost(&self) -> bool {
        self.0.is_lost()
    }

    /// Waits until the lease covers the present moment. Returns false if the lock was revoked first.
    pub async fn confirmed(&self) -> bool {
        self.0.confirmed().await
    }

    /// Releases the lock, and waits until the cluster has committed that.
    pub async fn release(self) {
        self.0.release().await;
    }

    /// The same, for at most this long. After an error the release is still on its way, or the lease ends.
    pub async fn release_within(self, limit: Duration) -> Result<(), Error> {
        let released = tokio::time::timeout(limit, self.release()).await;
        released.map_err(|_| Error::unavailable("no majority has confirmed the release in time"))
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("token", &self.token())
            .finish_non_exhaustive()
    }
}
