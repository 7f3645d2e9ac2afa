//! Founding a cluster, joining one and leaving it.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures_util::future::join_all;
use onecron_core::{
    NodeName, Problem,
    clock::Reading,
    membership::{
        Absence, Admission, Callee, Card, Greeting, Newcomer, Peer, Roster, Seeds, Step, can_spare,
    },
    model::Epoch,
    request::Request,
};
use onecron_protocol::Error;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    base::{blocking, config::Config},
    cluster::{
        Cluster,
        disk::{Identity, Meta},
        leader::{LeaderCall, LeaderReply},
        peers::{Internal, Lane},
    },
};

pub(super) const ANSWER_TIME: Duration = Duration::from_secs(1);

/// What a node needs to become a member, and how far it has come.
pub struct Standing {
    pub(super) seeds: Seeds,
    worker: bool,
    dry_run: bool,
    /// Processes started on its data directory, this one included.
    starts: u64,
    /// Random.
    process: u64,
    /// Its directory was filled from a backup, and this is the first start that gets to use it.
    restored: bool,
    /// The voters beside which it had a store that turned out unfit.
    former_peers: Vec<String>,
    /// A node that called this one by the id of a data directory that it no longer has.
    pub(super) former_peer: Mutex<Option<String>>,
    /// Why it is not a member yet.
    pub(super) waiting_for: Mutex<Option<Problem>>,
    /// Whether the leader has confirmed that the node is a member.
    is_admitted: AtomicBool,
    changing_members: tokio::sync::Mutex<()>,
}

impl Standing {
    pub(super) fn new(config: &Config, identity: &Identity, former_peers: Vec<String>) -> Self {
        Self {
            seeds: config.seeds.clone(),
            worker: config.worker,
            dry_run: config.dry_run,
            starts: identity.starts,
            process: fastrand::u64(1..),
            restored: identity.restored,
            former_peers,
            former_peer: Mutex::default(),
            waiting_for: Mutex::default(),
            is_admitted: AtomicBool::new(false),
            changing_members: Default::default(),
        }
    }
}

impl Cluster {
    pub fn is_admitted(&self) -> bool {
        self.admission.is_admitted.load(Ordering::Acquire)
    }

    /// The epoch of this process's first lease.
    pub fn epoch(&self) -> Epoch {
        Epoch {
            store: self.id,
            start: self.admission.starts,
            lease: 0,
            process: self.admission.process,
        }
    }

    pub fn card(&self) -> Card {
        let state = self.replica.state();
        Card {
            id: self.id,
            name: self.name.clone(),
            address: self.address.clone(),
            votes: !self.admission.worker,
            dry_run: self.admission.dry_run,
            cluster: if self.consensus.roster().nodes.is_empty() {
                None
            } else {
                *self.peers.cluster.lock()
            },
            founders: self.admission.seeds.peers().into_keys().collect(),
            lost_store: !self.admission.former_peers.is_empty(),
            format: onecron_core::FORMAT,
            epoch: self.epoch(),
            is_in_touch: self.consensus.in_touch(),
            founded: state.founded(),
            lineage: state.lineage(),
        }
    }

    /// Checks that a peer means this node and this cluster. An empty node learns its cluster from that.
    pub fn greet(
        &self,
        cluster_id: u64,
        to: u64,
        to_name: &NodeName,
        from_address: &str,
    ) -> Result<(), Problem> {
        let roster = self.consensus.roster();
        match self.as_callee(&roster).greet(cluster_id, to, to_name) {
            Greeting::Welcome => Ok(()),
            Greeting::EnterCluster => self.enter_cluster(cluster_id),
            Greeting::FormerPeer(problem) => {
                *self.admission.former_peer.lock() = Some(from_address.to_owned());
                self.consensus.rival_seen.notify_one();
                Err(problem)
            }
            Greeting::Refuse(problem) => Err(problem),
        }
    }

    pub(super) fn as_callee<'a>(&'a self, roster: &'a Roster) -> Callee<'a> {
        let cluster_id = *self.peers.cluster.lock();
        Callee {
            id: self.id,
            name: &self.name,
            cluster: cluster_id,
            dry_run: self.admission.dry_run,
            roster,
            seeds: &self.admission.seeds,
        }
    }

    fn enter_cluster(&self, cluster_id: u64) -> Result<(), Problem> {
        let mut current = self.peers.cluster.lock();
        self.store_identity(cluster_id)
            .map(|()| *current = Some(cluster_id))
    }

    fn store_identity(&self, cluster_id: u64) -> Result<(), Problem> {
        let identity = Identity {
            id: self.id,
            cluster: Some(cluster_id),
            dry_run: self.admission.dry_run,
            starts: self.admission.starts,
            restored: false,
        };
        blocking(|| self.disk.set(Meta::Identity, &identity))
            .map_err(|error| self.disk.failed(error))
    }
}

/// Makes this node a member, with its present address. An error means that it never can be.
pub async fn settle(cluster: &Cluster) -> Result<(), Problem> {
    let started = onecron_link::Uptime::now();
    loop {
        let waiting = match step(cluster, started.elapsed()).await {
            Ok(true) => break,
            Ok(false) => None,
            Err(error) => match error.lasting_problem() {
                Some(problem) => return Err(problem.clone()),
                None => error.problems().first().cloned(),
            },
        };

        // Nodes start in any order, so a peer that is not up yet is no news at first.
        if started.elapsed() > ANSWER_TIME
            && let Some(problem) = waiting
            && cluster
                .admission
                .waiting_for
                .lock()
                .replace(problem.clone())
                .as_ref()
                != Some(&problem)
        {
            tracing::warn!(hint = problem.hint, "waiting for the cluster: {problem}");
        }

        sleep(if started.elapsed() < ANSWER_TIME * 5 {
            ANSWER_TIME / 20
        } else {
            ANSWER_TIME / 4
        })
        .await;
    }

    if let Some(cluster_id) = *cluster.peers.cluster.lock()
        && cluster.admission.restored
    {
        cluster.store_identity(cluster_id)?;
    }
    *cluster.admission.waiting_for.lock() = None;
    cluster.admission.is_admitted.store(true, Ordering::Release);
    Ok(())
}

/// Returns whether the node is a member now.
async fn step(cluster: &Cluster, waited: Duration) -> Result<bool, Error> {
    let (own, roster) = (cluster.card(), cluster.consensus.roster());
    let newcomer = Newcomer {
        own: &own,
        seeds: &cluster.admission.seeds,
        roster: &roster,
        is_in_touch: cluster.consensus.in_touch(),
        is_restored: cluster.admission.restored,
        waited,
    };

    let step = if newcomer.is_settled() {
        Step::JoinOwnLeader
    } else {
        newcomer.decide(ask_around(cluster, &newcomer).await)?
    };

    let join = LeaderCall::Join(own.clone());
    match step {
        Step::JoinOwnLeader => Ok(is_welcome(cluster, &cluster.to_leader(&join).await?)),
        Step::JoinThrough(addresses) => {
            let (address, time) = (
                &addresses[fastrand::usize(..addresses.len())],
                join.time() + ANSWER_TIME,
            );
            let message = Internal::Lead {
                call: join,
                forward: true,
            };
            Ok(is_welcome(
                cluster,
                &cluster.peers.ask(address, time, &message).await?,
            ))
        }
        Step::Found(voters) => {
            cluster.enter_cluster(fastrand::u64(..))?;
            tracing::info!(voters = voters.len(), "founding a cluster");
            cluster.consensus.found(voters).await.map(|()| false)
        }
        Step::WaitForMajority => Err(Error::Unavailable(cluster.why_no_majority())),
        Step::Wait => Ok(false),
    }
}

fn is_welcome(cluster: &Cluster, reply: &LeaderReply) -> bool {
    if matches!(reply, LeaderReply::WentBack) {
        cluster.consensus.give_up_store(
            "the leader shows that this node's store has gone back in time",
            None,
        );
        return false;
    }
    true
}

/// Asks the nodes that it knows of for their cards.
async fn ask_around(
    cluster: &Cluster,
    newcomer: &Newcomer<'_>,
) -> Vec<(String, Result<Card, Error>)> {
    let voters = newcomer
        .roster
        .other_voters(cluster.id)
        .map(|(id, peer)| cluster.peers.address_of(id, peer));
    let former_peer = cluster.admission.former_peer.lock().clone();
    let addresses = newcomer.whom_to_ask(
        voters
            .chain(former_peer)
            .chain(cluster.admission.former_peers.clone()),
    );

    let ask = |address: String| async move {
        let card = cluster
            .peers
            .ask(&address, ANSWER_TIME, &Internal::Introduce)
            .await;
        (address, card)
    };
    join_all(addresses.into_iter().map(ask)).await
}

async fn answers(cluster: &Cluster, id: u64, peer: &Peer) -> bool {
    id == cluster.id
        || cluster
            .peers
            .call::<Reading>(id, peer, Lane::Control, ANSWER_TIME, &Internal::Clock)
            .await
            .is_ok()
}

/// On the leader: adds a node, or brings what is known of it up to date.
pub async fn admit(cluster: &Cluster, card: &Card) -> Result<LeaderReply, Error> {
    let _one_at_a_time = cluster.admission.changing_members.lock().await;
    cluster.consensus.confirm().await?;
    // A node that was restored from a backup has no name or address yet, and a new member must reach it.
    if cluster.consensus.roster().nodes.get(&cluster.id) == Some(&Peer::default()) {
        cluster
            .consensus
            .set_node(cluster.id, cluster.card().peer())
            .await?;
    }

    let roster = cluster.consensus.roster();
    match cluster
        .as_callee(&roster)
        .admit(card, &cluster.replica.state())?
    {
        Admission::Welcome => {}
        Admission::Replaces(id, peer) => replace(cluster, card, id, peer).await?,
        Admission::WentBack => return turn_back(cluster, card).await,
    }

    if roster.nodes.get(&card.id) != Some(&card.peer()) {
        cluster.consensus.set_node(card.id, card.peer()).await?;
    }
    if card.votes && !roster.voters.contains(&card.id) {
        // With a vote, a node that the leader cannot call could take the majority with it.
        if !answers(cluster, card.id, &card.peer()).await {
            let message = format!("the leader cannot reach {} at {}", card.name, card.address);
            return Err(Error::Unavailable(Problem::new(
                message,
                "give it an --advertise address that the others can reach",
            )));
        }
        cluster.consensus.promote(card.id, card.peer()).await?;
    }
    Ok(LeaderReply::Done)
}

async fn replace(cluster: &Cluster, card: &Card, old_id: u64, old: &Peer) -> Result<(), Error> {
    if answers(cluster, old_id, old).await {
        let message = format!(
            "a node named {} is already running, at {}",
            card.name, old.address
        );
        return Err(Problem::new(message, "give each node its own --name").into());
    }
    // A node that lost its disk may have voted and acknowledged entries, so it never returns as itself.
    tracing::warn!(node = %card.name, "the node has a new data directory, and replaces its old self");
    cluster.consensus.remove(old_id).await
}

/// The node loses its vote before it gives up its store. If two did that at once, no majority would be left.
async fn turn_back(cluster: &Cluster, card: &Card) -> Result<LeaderReply, Error> {
    // The call may be a late one from a process that has since been restarted.
    let present: Card = cluster
        .peers
        .ask(&card.address, ANSWER_TIME, &Internal::Introduce)
        .await?;
    if present.epoch != card.epoch {
        return Err(Error::unavailable("the node has been restarted"));
    }

    if cluster.consensus.roster().nodes.contains_key(&card.id) {
        let step_aside = make_dispensable(cluster, card.id, &card.name).await;
        step_aside.map_err(|error| Error::Unavailable(error.problem()))?;
        cluster.consensus.remove(card.id).await?;
    }
    Ok(LeaderReply::WentBack)
}

/// On the leader: takes a node out of the Raft membership for good, unless the rest would have no majority.
pub async fn remove(cluster: &Cluster, name: &NodeName) -> Result<(), Error> {
    let _one_at_a_time = cluster.admission.changing_members.lock().await;
    let Some(id) = cluster.consensus.roster().find(name).map(|(id, _)| id) else {
        return Ok(());
    };
    make_dispensable(cluster, id, name).await?;

    // First, or a node that is restarted at once could join again.
    cluster
        .proposals
        .commit(Request::Expel(id).into(), None)
        .await?;
    cluster.consensus.remove(id).await
}

/// Checks that the other voters have a majority. If this is the node, it hands over, and the next leader goes on.
async fn make_dispensable(cluster: &Cluster, id: u64, name: &NodeName) -> Result<(), Error> {
    let roster = cluster.consensus.roster();
    let rest: Vec<_> = roster.other_voters(id).collect();
    let up = join_all(rest.iter().map(|(id, peer)| answers(cluster, *id, peer))).await;
    if !can_spare(up.iter().copied(), Absence::ForGood) {
        return Err(Problem::new(
            format!("without {name} the cluster would have no majority"),
            "bring the other voters up first",
        )
        .into());
    }

    if id == cluster.id {
        if let Some(((successor, _), _)) = rest.iter().zip(up).find(|(_, up)| *up) {
            cluster.consensus.hand_over(*successor).await;
        }
        return Err(Error::unavailable("the leader is handing over"));
    }
    Ok(())
}
