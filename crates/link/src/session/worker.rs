//! The task behind a session: it sends the requests, renews the lease and fetches the news.

use std::{sync::Arc, time::Duration};

use onecron_protocol::{Error, LeaseId, lease::Response};
use tokio::time::{sleep, timeout};

use super::{Link, Shared};
use crate::Uptime;

/// The pauses before a request is sent again: after no answer, after "not yet", and after a refusal.
const RETRY_PAUSE: Duration = Duration::from_millis(20);
const NOT_YET_PAUSE: Duration = Duration::from_millis(500);
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);

/// How long a session that is closing tries to free its locks. After that they wait for the lease to end.
const CLOSING_TIME: Duration = Duration::from_secs(2);

struct Worker<L> {
    link: L,
    shared: Arc<Shared>,
}

pub(super) async fn run(link: impl Link, shared: Arc<Shared>) {
    let _stopped = shared.stopped.drop_guard_ref();
    let worker = Worker {
        link,
        shared: shared.clone(),
    };
    shared.stop.run_until_cancelled(worker.hold_leases()).await;
    worker.close().await;
}

impl<L: Link> Worker<L> {
    async fn hold_leases(&self) {
        loop {
            self.keep_sending(None).await;
            let Some(lease) = self.lease() else { continue };
            tokio::select! {
                biased;
                () = self.keep_sending(Some(lease)) => {}
                () = self.keep_renewing(lease) => {}
                () = self.keep_listening(lease) => {}
            }
        }
    }

    fn lease(&self) -> Option<LeaseId> {
        self.shared.inner.lock().machine.lease()
    }

    /// Returns when the session's lease is no longer this one.
    async fn keep_sending(&self, lease: Option<LeaseId>) {
        while self.lease() == lease {
            let lingering = self.shared.inner.lock().linger.left(Uptime::now().0);
            if !lingering.is_zero() {
                drop(timeout(lingering, self.shared.queued.notified()).await);
                continue;
            }

            let in_flight = self.shared.inner.lock().machine.request(Uptime::now().0);
            let Some(in_flight) = in_flight else {
                self.shared.queued.notified().await;
                continue;
            };

            match self.link.submit(&in_flight.request).await {
                Ok(Response::Rejected(problem)) => self.pause_after(problem.into()).await,
                Ok(response) => {
                    let is_settled = self
                        .shared
                        .step(|machine| machine.answered(in_flight.id, response));
                    if !is_settled {
                        sleep(if lease.is_some() {
                            RETRY_PAUSE
                        } else {
                            NOT_YET_PAUSE
                        })
                        .await;
                    }
                }
                Err(error) => self.pause_after(error).await,
            }
        }
    }

    async fn keep_renewing(&self, lease: LeaseId) {
        while self.lease() == Some(lease) {
            let due = Uptime(self.shared.inner.lock().machine.renew_at());
            due.reached().await;

            let sent = Uptime::now();
            match self.link.renew(lease).await {
                Ok(goes_on) => self
                    .shared
                    .step(|machine| machine.renewed(lease, sent.0, goes_on)),
                Err(error) => self.pause_after(error).await,
            }
        }
    }

    async fn keep_listening(&self, lease: LeaseId) {
        loop {
            let heard = self.shared.inner.lock().machine.heard();
            let Ok(all) = self.link.news(lease, heard).await else {
                sleep(RETRY_PAUSE).await;
                continue;
            };
            for (serial, news) in all {
                self.shared.step(|machine| machine.hear(serial, news));
            }
        }
    }

    /// Tells those who wait why a call failed, and pauses before the next attempt.
    async fn pause_after(&self, error: Error) {
        if error.lasting_problem().is_some() {
            self.shared
                .standing
                .send_modify(|standing| standing.rejected = Some(error));
            return sleep(REFUSAL_PAUSE).await;
        }
        self.shared.unreachable.send_replace(Some(error));
        sleep(RETRY_PAUSE).await;
    }

    async fn close(&self) {
        let (request, unanswered) = self
            .shared
            .step(|machine| (machine.close(), machine.abandon_commands()));
        drop(unanswered);

        let Some(request) = request else { return };
        let closing = async {
            while self.link.submit(&request).await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
        };
        drop(timeout(CLOSING_TIME, closing).await);
    }
}
