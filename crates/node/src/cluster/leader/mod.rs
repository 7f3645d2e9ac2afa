//! What only the leader does, and the way to it from any node.

mod duties;
mod proposals;

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use onecron_core::{
    NodeName, Problem, State, Time,
    membership::{Card, turn_away},
    model::{LeaseId, News},
    request::{Action, Command, Effect, LeaseRequest, Reply, Request, Response, SignedAction},
    span,
};
use onecron_link::{Uptime, session::Link, wire::time_for};
use onecron_protocol::Error;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::cluster::{
    Cluster, membership,
    peers::{Internal, Lane},
    raft::allowance,
};
pub use duties::attend;
use onecron_core::model::Run;
use onecron_protocol::operation::RunId;
pub use proposals::{Proposal, Proposals, write_entries};

/// How long a node looks for a majority before it says that there is none. Several elections fit in.
fn majority_time() -> Duration {
    Duration::from_secs(2) + 2 * allowance()
}

pub const RESTORE_HINT: &str = "if most stores are gone, stop all nodes, run `onecron backup FILE --data DIR` on an intact one, and then `onecron restore`";

/// A claim that is at most this early is held until it is due. An earlier one is refused.
const HOLD: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum LeaderCall {
    Submit(Arc<Request>),
    Renew(LeaseId),
    /// The revision that a current read must have reached.
    Revision,
    Join(Card),
    Remove(NodeName),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum LeaderReply {
    Response(Response),
    Renewal(bool),
    Revision(u64),
    Done,
    /// The node that asked to join must do so with an empty store.
    WentBack,
}

impl LeaderCall {
    pub fn bytes(&self) -> usize {
        if let Self::Submit(request) = self {
            request.bytes()
        } else {
            0
        }
    }

    pub fn time(&self) -> Duration {
        match self {
            Self::Join(_) | Self::Remove(_) => majority_time() * 4,
            _ => majority_time() + time_for(self.bytes()),
        }
    }
}

/// Says so if round trips or syncs are so slow that the timeouts have been stretched.
pub fn slowness() -> Option<Problem> {
    let message = format!(
        "round trips or syncs are slow, so an election may take {}",
        span(3 * allowance())
    );
    (!allowance().is_zero()).then(|| {
        Problem::new(
            message,
            "voters do best within 50 ms of each other, on disks that sync in under 20 ms",
        )
    })
}

fn mismatched<T>() -> Result<T, Error> {
    Err(Error::unavailable("the leader answered another question"))
}

impl Cluster {
    /// Takes a call to whoever leads, through elections, within its time limit. Every call is safe to repeat.
    pub async fn to_leader(&self, call: &LeaderCall) -> Result<LeaderReply, Error> {
        let mut roster = self.consensus.subscribe();
        let attempts = async {
            loop {
                let known = roster.borrow_and_update().clone();
                let attempt = async {
                    let result = match known
                        .leader
                        .and_then(|id| Some((id, known.nodes.get(&id)?)))
                    {
                        Some((id, _)) if id == self.id => self.lead(call).await,
                        Some((id, peer)) => {
                            let lane = if call.bytes() > 256 << 10 {
                                Lane::Bulk
                            } else {
                                Lane::Control
                            };
                            let message = Internal::Lead {
                                call: call.clone(),
                                forward: false,
                            };
                            Box::pin(self.peers.call(id, peer, lane, call.time(), &message)).await
                        }
                        None => std::future::pending().await,
                    };
                    if matches!(result, Err(Error::Unavailable(_))) {
                        sleep(Duration::from_millis(10)).await;
                        return None;
                    }
                    Some(result)
                };
                // A leader that has been replaced may never answer.
                tokio::select! {
                    result = attempt => if let Some(result) = result { return result },
                    _ = roster.wait_for(|now| (now.leader, now.term, now.nodes.is_empty()) != (known.leader, known.term, known.nodes.is_empty())) => {}
                }
            }
        };

        timeout(call.time(), attempts)
            .await
            .unwrap_or_else(|_| Err(Error::Unavailable(self.why_no_majority())))
    }

    /// Answers a call as the leader. The caller sets a time limit.
    pub async fn lead(&self, call: &LeaderCall) -> Result<LeaderReply, Error> {
        self.consensus
            .leading()
            .ok_or_else(|| Error::unavailable(format!("{} does not lead", self.name)))?;
        Ok(match call {
            LeaderCall::Submit(request) => {
                LeaderReply::Response(self.propose(request.clone()).await?)
            }
            LeaderCall::Renew(lease) => {
                // Renewals stay off the disk, so only a leader that has just been confirmed may give one.
                let term = self.consensus.confirm().await?;
                // The state is read under the lock: an ended lease is gone from it before it is gone from the table.
                let renewed = self.deadlines.lock().renew(
                    term,
                    *lease,
                    &self.replica.state(),
                    Uptime::now().0,
                );
                LeaderReply::Renewal(
                    renewed.ok_or_else(|| Error::unavailable("the term has ended"))?,
                )
            }
            LeaderCall::Revision => {
                self.consensus.confirm().await?;
                LeaderReply::Revision(self.replica.state().revision())
            }
            LeaderCall::Join(card) => Box::pin(membership::admit(self, card)).await?,
            LeaderCall::Remove(name) => Box::pin(membership::remove(self, name))
                .await
                .map(|()| LeaderReply::Done)?,
        })
    }

    /// Renews a run's own lease, or gives it another. `None` if the run has ended.
    pub async fn keep_run(&self, id: RunId) -> Result<Option<Run>, Error> {
        let mut state = self.replica.state();
        for _ in 0..3 {
            let run = state.detached_run(id.job, id.token);
            match run.map(|run| run.lease) {
                Some(Some(lease)) if self.renew(lease).await? => return Ok(run.cloned()),
                Some(None) => drop(self.submit(Request::Reattach(id.token).into()).await?),
                // The replica is behind, or the lease's end is being committed.
                _ => {}
            }
            state = self.current().await?;
            if state.detached_run(id.job, id.token).is_none() {
                return Ok(None);
            }
        }
        Err(Error::Unavailable(Problem::new(
            "the run's lease could not be renewed",
            "send the heartbeat again",
        )))
    }

    fn stamp(&self) -> Result<Time, Error> {
        self.clock
            .agreed_now()
            .ok_or_else(|| Error::unavailable("the cluster's time is not known yet"))
    }

    /// Commits a request, unless it is from a node that was removed.
    async fn propose(&self, request: Arc<Request>) -> Result<Response, Error> {
        self.replica.state().can_store(&request)?;
        match &*request {
            Request::Open(open) => {
                let (state, roster) = (self.replica.state(), self.consensus.roster());
                if let Some(response) = turn_away(open, &state, &roster, self.clock.is_guess()) {
                    return Ok(response);
                }
            }
            Request::Batch(batch) => {
                let due = batch.commands.iter().filter_map(|command| match command {
                    Command::Fire { due, .. } => Some(*due),
                    Command::Pass { through, .. } => Some(*through),
                    _ => None,
                });
                let arrived = self.stamp()?;
                let early = due
                    .map(|due| due.since(arrived))
                    .filter(|early| *early <= HOLD)
                    .max();
                if let Some(early) = early.filter(|early| !early.is_zero()) {
                    sleep(early).await;
                }
            }
            _ => {}
        }
        self.proposals.commit(request, None).await
    }

    pub async fn submit(&self, request: Arc<Request>) -> Result<Response, Error> {
        let LeaderReply::Response(response) = self.to_leader(&LeaderCall::Submit(request)).await?
        else {
            return mismatched();
        };
        self.count_refusals(&response);
        Ok(response)
    }

    fn count_refusals(&self, response: &Response) {
        let Response::Replies { replies, .. } = response else {
            return;
        };
        for reply in replies {
            if let Reply::Refused(refusal) = reply {
                self.refusals
                    .get_or_create(&[("reason", refusal.to_string())])
                    .inc();
            }
        }
    }

    pub async fn renew(&self, lease: LeaseId) -> Result<bool, Error> {
        let LeaderReply::Renewal(renewal) = self.to_leader(&LeaderCall::Renew(lease)).await? else {
            return mismatched();
        };
        Ok(renewal)
    }

    pub async fn operate(&self, id: u64, by: Arc<str>, action: Action) -> Result<Effect, Error> {
        self.operate_signed(SignedAction {
            id,
            by,
            action,
            input: None,
        })
        .await
    }

    pub async fn operate_signed(&self, action: SignedAction) -> Result<Effect, Error> {
        let Response::Operated(result) = self.submit(Request::Operate(action).into()).await? else {
            return mismatched();
        };
        Ok(result?)
    }

    /// A state that shows everything that was acknowledged before this call.
    pub async fn current(&self) -> Result<Arc<State>, Error> {
        let LeaderReply::Revision(revision) = self.to_leader(&LeaderCall::Revision).await? else {
            return mismatched();
        };
        let caught_up = timeout(
            majority_time() * 3,
            self.replica.when(|state| state.revision() >= revision),
        )
        .await;
        caught_up.map_err(|_| {
            Error::unavailable(format!(
                "{} is still catching up with the leader",
                self.name
            ))
        })
    }

    pub fn why_no_majority(&self) -> Problem {
        let (roster, reachable) = (self.consensus.roster(), self.clock.reachable());
        if roster.voters.is_empty() && self.card().lost_store {
            return Problem::new(
                format!(
                    "no majority: the store of {} was damaged, and it has found no majority to copy from",
                    self.name
                ),
                RESTORE_HINT,
            );
        }
        if roster.voters.is_empty() {
            let waiting = self
                .admission
                .waiting_for
                .lock()
                .clone()
                .unwrap_or_else(|| Problem::new("it is starting", "try again"));
            return Problem {
                message: format!("no majority: {} is in no cluster yet: {waiting}", self.name),
                ..waiting
            };
        }

        let absent = roster
            .nodes
            .iter()
            .filter(|(id, _)| roster.voters.contains(id) && !reachable.contains(id));
        let mut absent: Vec<_> = absent.map(|(_, peer)| peer.name.as_str()).collect();
        absent.sort_unstable();
        let (all, needed) = (roster.voters.len(), roster.voters.len() / 2 + 1);
        if all - absent.len() >= needed {
            return Problem::new(
                "no majority has agreed on a leader in time",
                slowness().map_or(
                    "try again; if it lasts, see the nodes' logs".into(),
                    |slow| slow.message,
                ),
            );
        }

        Problem::new(
            format!(
                "no majority: {} cannot reach {}, and {needed} of {all} voters are needed",
                self.name,
                absent.join(" or ")
            ),
            "no job starts until most nodes are up and can reach each other",
        )
    }
}

/// How the node's own session reaches the leader.
pub struct OwnLink(pub Arc<Cluster>);

impl OwnLink {
    fn cluster(&self) -> Result<&Cluster, Error> {
        // Before it is a member, the leader would take it for a node that was removed.
        if !self.0.is_admitted() {
            return Err(Error::unavailable("the node is not a member"));
        }
        Ok(&self.0)
    }
}

impl Link for OwnLink {
    async fn submit(&self, request: &LeaseRequest) -> Result<Response, Error> {
        // Boxed, or an optimised build of any program that embeds a node overflows rustc's depth limit.
        self.cluster()?
            .submit(Arc::new(request.clone().into()))
            .boxed()
            .await
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool, Error> {
        self.cluster()?.renew(lease).boxed().await
    }

    /// A node sees what concerns it in its own replica.
    async fn news(&self, _: LeaseId, _: u64) -> Result<Vec<(u64, News)>, Error> {
        std::future::pending().await
    }
}
