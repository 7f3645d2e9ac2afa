//! Proof that a lock is held.

use futures_util::{Stream, stream};
use onecron_protocol::{LeaseId, Outcome, Reason, Token, lease::Ending, session::Granted};
use tokio_util::sync::CancellationToken;

use super::Session;
use crate::Uptime;

/// Holds a lock, for a program or for a run. Dropping it queues the release.
#[must_use = "dropping the guard releases the lock"]
pub struct Guard {
    session: Session,
    granted: Granted,
    revoked: CancellationToken,
    ended: bool,
}

impl Guard {
    pub(super) fn new(session: Session, granted: Granted, revoked: CancellationToken) -> Self {
        Self {
            session,
            granted,
            revoked,
            ended: false,
        }
    }

    /// The fencing token: above that of every earlier grant. Pass it to what the lock protects.
    pub fn token(&self) -> Token {
        self.granted.token
    }

    /// Until when the lock is safe even without a lease. For a program's lock that is already past.
    pub fn stop_by(&self) -> Uptime {
        Uptime(self.granted.stop_by)
    }

    /// The moment at which the holder must have stopped, as it moves on with each renewal.
    pub fn deadlines(&self) -> impl Stream<Item = Uptime> + use<> {
        let (mut standing, stop_by) = (self.session.standing(), self.stop_by());
        standing.mark_changed();
        stream::unfold(standing, move |mut standing| async move {
            standing.changed().await.ok()?;
            let deadline = standing.borrow_and_update().safe_until.max(stop_by);
            Some((deadline, standing))
        })
    }

    /// Resolves when an operator asks for the lock, or a new lease did not take it over.
    pub async fn revoked(&self) {
        self.revoked.cancelled().await;
    }

    /// Resolves when the holder must stop: it was revoked, or its lease could not be renewed. In the
    /// second case that is before anyone else can be granted the lock.
    pub async fn lost(&self) {
        tokio::select! {
            biased;
            () = self.revoked() => {}
            () = self.deadline_reached() => {}
        }
    }

    pub fn is_lost(&self) -> bool {
        let deadline = self
            .session
            .standing()
            .borrow()
            .safe_until
            .max(self.stop_by());
        self.revoked.is_cancelled() || deadline <= Uptime::now()
    }

    /// The same, but not if the cluster has only asked for the lock, and waits for it.
    pub async fn unprotected(&self) {
        self.lost().await;
        if self.why_revoked().is_some() {
            self.deadline_reached().await;
        }
    }

    async fn deadline_reached(&self) {
        let mut standing = self.session.standing();
        loop {
            let deadline = standing.borrow_and_update().safe_until.max(self.stop_by());
            tokio::select! {
                biased;
                Ok(()) = standing.changed() => {}
                () = deadline.reached() => return,
            }
        }
    }

    /// Waits until the lease covers the present moment. Returns false if the lock was revoked first.
    pub async fn confirmed(&self) -> bool {
        let mut standing = self.session.standing();
        if standing.borrow().safe_until > Uptime::now() {
            return !self.revoked.is_cancelled();
        }
        tokio::select! {
            biased;
            () = self.revoked() => false,
            current = standing.wait_for(|standing| standing.safe_until > Uptime::now()) => {
                current.is_ok() && !self.revoked.is_cancelled()
            }
        }
    }

    /// Why the cluster asked for the lock back, if it said so.
    pub fn why_revoked(&self) -> Option<Reason> {
        self.session
            .shared
            .inner
            .lock()
            .machine
            .why_revoked(self.token())
            .cloned()
    }

    /// Ends the session, and leaves the lock and its lease to a caller who renews that by other means.
    pub fn hand_over(mut self) -> Option<LeaseId> {
        self.ended = true;
        self.session.shared.step(|machine| {
            let lease = machine.lease();
            // The request that would free the lock is not sent.
            machine.close();
            self.session.shared.stop.cancel();
            lease
        })
    }

    /// Leaves a run that has a lease of its own to whoever does its work.
    pub fn let_go(mut self) {
        self.ended = true;
        self.session
            .shared
            .inner
            .lock()
            .revocations
            .remove(&self.token());
        self.session
            .shared
            .step(|machine| machine.let_go(self.token()));
    }

    /// Releases the lock, and waits until the cluster has committed that.
    pub async fn release(self) {
        self.finish(Ending::new(Outcome::Succeeded, None)).await;
    }

    /// Releases a run's lock with its result. The release is queued at once, awaited or not.
    pub fn finish(mut self, ending: Ending) -> impl Future<Output = ()> + use<> {
        self.ended = true;
        let (session, committed) = (
            self.session.clone(),
            self.session.end(self.token(), ending, self.granted.is_run),
        );
        async move { drop((committed.await, session)) }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if !self.ended {
            let ending = Ending::new(Outcome::Failed, Some(Reason::GuardDropped));
            drop(self.session.end(self.token(), ending, self.granted.is_run));
        }
    }
}
