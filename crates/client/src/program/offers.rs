//! Takes offers from a node's scheduler, claims them, and tells it what came of that.

use std::{sync::Arc, time::Duration};

use onecron_link::{Uptime, session::Answer, wire::Connection};
use onecron_protocol::{
    LeaseId, Reason, Time,
    lease::Command,
    operation::{AnswerOffers, Answered, GetOffers, Offer, Offers, POLL},
};
use tokio_util::sync::CancellationToken;

use super::{
    Process,
    supervise::{self, Granted},
};

/// A node that takes this much longer than it may is left for another.
const PATIENCE: Duration = Duration::from_secs(1);

/// Cluster time, carried forward from what a node last said.
#[derive(Clone, Copy)]
pub(super) struct ClusterClock(Time, Uptime);

impl ClusterClock {
    pub(super) fn now(self) -> Time {
        self.0 + self.1.elapsed()
    }
}

pub(super) async fn follow(process: Arc<Process>) {
    let mut standing = process.session.standing();
    let mut registered_under = standing.borrow().lease;
    loop {
        let Ok(Some(lease)) = standing
            .wait_for(|now| now.lease.is_some())
            .await
            .map(|now| now.lease)
        else {
            return;
        };

        // The cluster keeps a definition that is not in force only while a process with it has a lease.
        if registered_under != Some(lease)
            && process
                .client
                .ask(process.registration.clone())
                .await
                .is_ok()
        {
            registered_under = Some(lease);
        }

        if let Ok(connection) = process.client.remote.connect().await {
            // An offer whose answer does not arrive would stay open, so any failure ends the connection.
            let failed = CancellationToken::new();
            tokio::select! {
                _ = failed.run_until_cancelled(listen(&process, &connection, lease, &failed)) => {}
                _ = standing.wait_for(|now| now.lease != Some(lease)) => {}
            }
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn listen(
    process: &Arc<Process>,
    connection: &Arc<Connection>,
    lease: LeaseId,
    failed: &CancellationToken,
) {
    while let Ok(Offers { now, offers }) =
        connection.ask(POLL + PATIENCE, &GetOffers { lease }).await
    {
        if offers.is_empty() {
            continue;
        }
        let claiming = claim(process.clone(), offers, ClusterClock(now, Uptime::now()));
        let (connection, failed) = (connection.clone(), failed.clone());
        process.tasks.spawn(async move {
            let answers = claiming.await;
            if connection
                .ask(POLL + PATIENCE, &AnswerOffers { answers })
                .await
                .is_err()
            {
                failed.cancel();
            }
        });
    }
}

/// Sends the commands at once, and then starts what is granted.
fn claim(
    process: Arc<Process>,
    offers: Vec<Offer>,
    clock: ClusterClock,
) -> impl Future<Output = Vec<Answered>> {
    let send = |Offer {
                    key,
                    command,
                    claim,
                    plan,
                }| {
        // The node only knows that the run holds the lock. That it is really going, this process must confirm.
        let unfounded = matches!(&command, Command::Pass { reason: Reason::Overlap { token, .. }, .. } if process.session.is_ending(*token));
        (
            key,
            claim,
            plan,
            (!unfounded).then(|| process.session.send(command)),
        )
    };

    let sent: Vec<_> = offers.into_iter().map(send).collect();
    async move {
        let mut answered = Vec::with_capacity(sent.len());
        for (key, claim, plan, answer) in sent {
            let answer = if let Some(answer) = answer {
                answer.await.ok()
            } else {
                None
            };
            let Some(Answer { revision, result }) = answer else {
                answered.push(Answered {
                    key,
                    revision: 0,
                    refused: true,
                });
                continue;
            };
            answered.push(Answered {
                key,
                revision,
                refused: result.is_err(),
            });
            if let (Ok(Some(guard)), Some(claim)) = (result, claim) {
                process.tasks.spawn(supervise::execute(
                    process.clone(),
                    Granted {
                        claim,
                        plan,
                        guard,
                        clock,
                    },
                ));
            }
        }
        answered
    }
}
