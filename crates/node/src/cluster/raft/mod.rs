//! Consensus. Nothing outside this folder names openraft.

mod log;
mod machine;
mod network;
mod stored;
pub mod stretched;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use onecron_core::{
    Problem, Time,
    membership::{Peer, Roster},
    pace,
    request::{Applicant, Open, Request, Response},
};
use onecron_protocol::Error;
use openraft::{
    ChangeMembers, Config, EntryPayload, Instant, Raft, ReadPolicy, SnapshotPolicy,
    async_runtime::WatchReceiver, type_config::alias::EntryOf,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use crate::cluster::{peers::Peers, replica::Replica};
pub use network::RaftCall;
pub use stored::Stored;

openraft::declare_raft_types!(pub Types: D = Stamped, R = Vec<Response>, Node = Peer, AsyncRuntime = stretched::StretchedRuntime);

/// Requests, with the cluster time at which the leader proposed them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stamped {
    now: Time,
    /// One that has a term counts only in an entry of that term. What a leader decided from its own
    /// memory is void once another has led in between.
    requests: Vec<(Option<u64>, Arc<Request>)>,
    /// Random for each process that leads.
    #[serde(default)]
    process: u64,
}

impl Stamped {
    /// Whether replicas take a digest after this entry: once an hour, and when a node gets a lease.
    fn is_checkpoint(&self, last_stamp: Time) -> bool {
        let hour = |time: Time| time.secs() / 3_600;
        let admits_node = |(_, request): &(_, Arc<Request>)| {
            matches!(
                &**request,
                Request::Open(Open {
                    applicant: Applicant::Node { .. },
                    ..
                })
            )
        };
        hour(self.now) != hour(last_stamp) || self.requests.iter().any(admits_node)
    }
}

impl fmt::Display for Stamped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "request at {:#}", self.now)
    }
}

fn size_of_entry(entry: &EntryOf<Types>) -> usize {
    let EntryPayload::Normal(stamped) = &entry.payload else {
        return 0;
    };
    stamped
        .requests
        .iter()
        .map(|(_, request)| request.bytes())
        .sum()
}

/// A snapshot is taken after this many entries or bytes. Both bound the disk, and the replay after a restart.
const SNAPSHOT_ENTRIES: u64 = 10_000;
const SNAPSHOT_BYTES: usize = 64 << 20;

/// A leader that has heard from no majority for this long takes no writes: they would only pile up.
const QUORUM_SILENCE: Duration = Duration::from_secs(1);

/// How long a node calls no election after its own commands have kept it off the processors.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Disowned {
    why: &'static str,
    /// A node of the cluster to join next, if that is not among this store's voters.
    rejoin_through: Option<String>,
}

/// What a slow network or disk adds to the time that a call between nodes may take. It is zero at the normal pace.
pub fn allowance() -> Duration {
    pace::ELECTION * (stretched::factor() - 1)
}

pub struct Consensus {
    /// Told when a node calls whose history or cluster is at odds with this one's.
    pub rival_seen: Notify,
    process: u64,
    replica: Arc<Replica>,
    raft: Raft<Types, machine::Machine>,
    log: log::Log,
    roster: watch::Sender<Arc<Roster>>,
    /// The snapshot that is arriving.
    incoming: Mutex<(u64, Vec<u8>)>,
    /// Set when the node must not go on with this store.
    disowned: watch::Sender<Option<Disowned>>,
    peers: Arc<Peers>,
    /// Until then the node calls no election.
    patient_until: Mutex<Option<std::time::Instant>>,
}

impl Consensus {
    pub async fn start(
        id: u64,
        Stored {
            disk,
            log,
            machine,
            replica,
            ..
        }: Stored,
        peers: Arc<Peers>,
    ) -> Result<Self, Problem> {
        let config = Config {
            // A dead leader is replaced after the longest timeout plus a random one: about 550 ms.
            heartbeat_interval: 100,
            election_timeout_min: pace::ELECTION.as_millis() as u64,
            election_timeout_max: 300,
            enable_pre_vote: Some(true),
            // A leader that reaches only a minority falls silent by turns, or those would never vote for another.
            quorum_loss_probe_interval: Some(600),
            backoff: Some("20ms 40ms ...100ms".into()),
            install_snapshot_timeout: network::INSTALL_TIME.as_millis() as u64,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(SNAPSHOT_ENTRIES),
            max_in_snapshot_log_to_keep: 1_000,
            broadcast_submitted_on_append: Some(true),
            ..Config::default()
        };

        let raft = Raft::new(
            id,
            Arc::new(config),
            network::Network::new(peers.clone(), replica.clone()),
            log.clone(),
            machine,
        )
        .await;
        let raft = raft.map_err(|error| disk.failed(error))?;

        // Until Raft has answered once, its metrics show no members, and the node would pass for an empty one.
        raft.with_raft_state(|_| ())
            .await
            .map_err(|error| disk.failed(error))?;
        let consensus = Self {
            rival_seen: Notify::new(),
            process: fastrand::u64(..) | 1 << 63,
            replica,
            raft,
            log,
            roster: watch::Sender::default(),
            incoming: Mutex::default(),
            disowned: watch::Sender::default(),
            peers,
            patient_until: Mutex::default(),
        };
        consensus.refresh_roster();
        Ok(consensus)
    }

    /// Resolves when the node must not go on as itself, and its next start will not.
    pub async fn until_disowned(&self) -> std::io::Result<()> {
        let mut changes = self.disowned.subscribe();
        let disowned = changes
            .wait_for(Option::is_some)
            .await
            .map(|disowned| disowned.clone());
        let Ok(Some(Disowned {
            why,
            rejoin_through,
        })) = disowned
        else {
            return Ok(());
        };

        tracing::error!("{why}; the node starts again, with an empty store");
        self.log.condemn(rejoin_through).await
    }

    pub fn give_up_store(&self, why: &'static str, rejoin_through: Option<String>) {
        self.disowned.send_replace(Some(Disowned {
            why,
            rejoin_through,
        }));
    }

    /// Keeps the anchor close behind the log. An idle node writes nothing.
    pub async fn keep_anchor(&self) -> std::io::Result<()> {
        let mut roster = self.subscribe();
        loop {
            self.update_anchor().await?;
            drop(tokio::time::timeout(Duration::from_secs(1), roster.changed()).await);
        }
    }

    async fn update_anchor(&self) -> std::io::Result<()> {
        let roster = self.roster();
        let others = roster.other_voters(*self.raft.node_id());
        let others = others
            .map(|(id, peer)| self.peers.address_of(id, peer))
            .collect();
        self.log
            .update_anchor((!roster.nodes.is_empty()).then_some(others))
            .await
    }

    /// Keeps the roster current and the log short. Returns why Raft stopped.
    pub async fn watch(&self) -> String {
        let mut metrics = self.raft.server_metrics();
        loop {
            self.refresh_roster();
            self.end_patience_when_due();
            if self.log.has_grown_by(SNAPSHOT_BYTES) {
                drop(self.raft.trigger().snapshot().await);
            }
            let closed = tokio::time::timeout(Duration::from_millis(500), metrics.changed())
                .await
                .is_ok_and(|changed| changed.is_err());
            match self.raft.metrics().borrow_watched().running_state.clone() {
                Err(fatal) => return fatal.to_string(),
                Ok(()) if closed => return "Raft has stopped".into(),
                Ok(()) => {}
            }
        }
    }

    /// The node's own burst has held it up, so the leader's silence proves nothing. If the leader has really
    /// died, nothing more is granted and the burst ends.
    pub fn be_patient(&self) {
        let mut until = self.patient_until.lock();
        if until.is_none() {
            self.raft.runtime_config().elect(false);
        }
        *until = Some(std::time::Instant::now() + PATIENCE);
    }

    fn end_patience_when_due(&self) {
        let mut until = self.patient_until.lock();
        if until.is_some_and(|until| until <= std::time::Instant::now()) {
            *until = None;
            self.raft.runtime_config().elect(true);
        }
    }

    fn refresh_roster(&self) {
        // Cloned at once: Raft cannot go on while its metrics are borrowed.
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        let roster = Roster {
            leader: metrics.current_leader,
            term: metrics.vote.leader_id.term,
            nodes: metrics
                .membership_config
                .nodes()
                .map(|(id, peer)| (*id, peer.clone()))
                .collect(),
            voters: metrics.membership_config.voter_ids().collect(),
        };
        if **self.roster.borrow() != roster {
            self.roster.send_replace(Arc::new(roster));
        }
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.roster.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Roster>> {
        self.roster.subscribe()
    }

    /// The term, if this node leads and has just heard from a majority.
    pub fn leading(&self) -> Option<u64> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let heard = metrics
            .last_quorum_acked
            .is_some_and(|acked| acked.elapsed() < QUORUM_SILENCE)
            || metrics.membership_config.voter_ids().eq([metrics.id]);
        (metrics.state.is_leader() && heard).then_some(metrics.current_term)
    }

    /// Whether this node leads a majority, or has just heard from a leader.
    pub fn in_touch(&self) -> bool {
        let contact = self
            .raft
            .server_metrics()
            .borrow_watched()
            .last_leader_contact;
        self.leading().is_some()
            || contact.is_some_and(|contact| contact.elapsed() < QUORUM_SILENCE)
    }

    /// On the leader. The caller sets a time limit; after an error the outcome is unknown.
    pub async fn write(
        &self,
        now: Time,
        requests: Vec<(Option<u64>, Arc<Request>)>,
    ) -> Result<Vec<Response>, Error> {
        Ok(self
            .raft
            .client_write(Stamped {
                now,
                requests,
                process: self.process,
            })
            .await
            .map_err(Error::unavailable)?
            .data)
    }

    /// Confirms with a majority that this node leads, and waits for its replica. Returns the term.
    pub async fn confirm(&self) -> Result<u64, Error> {
        let read = self
            .raft
            .ensure_linearizable(ReadPolicy::ReadIndex)
            .await
            .map_err(Error::unavailable)?;
        Ok(read.committed_leader_id().term)
    }

    pub async fn found(&self, voters: BTreeMap<u64, Peer>) -> Result<(), Error> {
        self.raft
            .initialize(voters)
            .await
            .map_err(Error::unavailable)
    }

    /// Adds a node without a vote, or changes the address of one that is known.
    pub async fn set_node(&self, id: u64, peer: Peer) -> Result<(), Error> {
        self.change(ChangeMembers::SetNodes([(id, peer)].into()))
            .await
    }

    /// Gives a node a vote once it has caught up.
    pub async fn promote(&self, id: u64, peer: Peer) -> Result<(), Error> {
        self.raft
            .add_learner(id, peer, true)
            .await
            .map_err(Error::unavailable)?;
        self.change(ChangeMembers::AddVoterIds([id].into())).await
    }

    pub async fn remove(&self, id: u64) -> Result<(), Error> {
        let ids = [id].into();
        let votes = self.roster().voters.contains(&id);
        self.change(if votes {
            ChangeMembers::RemoveVoters(ids)
        } else {
            ChangeMembers::RemoveNodes(ids)
        })
        .await
    }

    async fn change(&self, change: ChangeMembers<u64, Peer>) -> Result<(), Error> {
        self.raft
            .change_membership(change, false)
            .await
            .map_err(Error::unavailable)?;
        self.refresh_roster();
        Ok(())
    }

    pub async fn hand_over(&self, to: u64) {
        drop(self.raft.trigger().transfer_leader(to).await);
    }

    pub async fn stop(&self) {
        drop(self.raft.shutdown().await);
        if self.log.flush().await.is_ok() {
            drop(self.update_anchor().await);
        }
    }
}
