//! The life of one attempt at a run, be it a node's or a program's: when it may start, and what ends it.

use std::time::Duration;

use onecron_protocol::{Outcome, Reason, Time, lease::Ending};
use tokio_util::sync::CancellationToken;

use super::Guard;
use crate::Uptime;

/// How far past its deadline a run that was granted in time may still start.
const LATE_START: Duration = Duration::from_secs(1);

pub struct Attempt<'a> {
    pub guard: &'a Guard,
    /// Fires when the process that holds it wants all its runs ended.
    pub abort: &'a CancellationToken,
}

impl Attempt<'_> {
    /// Waits until the lease covers the present: a grant may arrive after an outage, before a renewal does.
    /// An error is the result of a run that must not start.
    #[expect(
        clippy::result_large_err,
        reason = "it becomes the result of the run, which is as large"
    )]
    pub async fn may_start(
        &self,
        cluster_time: impl Fn() -> Time,
        good_until: Time,
    ) -> Result<(), Ending> {
        if self.abort.run_until_cancelled(self.guard.confirmed()).await != Some(true) {
            return Err(self.stopped());
        }
        if cluster_time() > good_until + LATE_START {
            return Err(Ending::new(Outcome::Missed, Some(Reason::Deadline)));
        }
        Ok(())
    }

    /// Does work that is stopped by being dropped.
    pub async fn watch_over(
        &self,
        timeout_at: Uptime,
        work: impl Future<Output = Ending>,
    ) -> Ending {
        tokio::select! {
            biased;
            () = self.stop_wanted() => self.stopped(),
            () = self.guard.lost() => Ending::cut_off(),
            () = timeout_at.reached() => Ending::timed_out(),
            ending = work => ending,
        }
    }

    /// Resolves when an operator, a newer run or the process's own stop wants the run ended.
    pub async fn stop_wanted(&self) {
        self.abort.run_until_cancelled(self.guard.revoked()).await;
    }

    /// The result of a run that was ended that way.
    pub fn stopped(&self) -> Ending {
        let reason = match self.guard.why_revoked() {
            Some(reason) => reason,
            None if self.abort.is_cancelled() => Reason::NodeStopped,
            None => Reason::error("its lock was taken away"),
        };
        Ending::new(Outcome::Killed, Some(reason))
    }
}
