//! Founding a cluster, joining one and leaving it.

use std::time::Duration;

use futures_util::future::join_all;
use onecron_core::{
    NodeName, Problem,
    clock::Reading,
    membership::{Absence, Card, Greeting, Host, Newcomer, Peer, Roster, Step, can_spare},
};
use onecron_protocol::Error;
use tokio::time::sleep;

use crate::{
    disk::{Identity, Meta},
    leader::{LeaderCall, LeaderReply},
    node::Node,
    peers::{Internal, Lane},
};

const ANSWER_TIME: Duration = Duration::from_secs(1);

impl Node {
    pub fn card(&self) -> Card {
        Card {
            id: self.id,
            name: self.config.name.clone(),
            address: self.address.clone(),
            votes: !self.config.worker,
            dry_run: self.config.dry_run,
            cluster: self.peers.cluster.lock().filter(|_| !self.consensus.roster().nodes.is_empty()),
            founders: self.config.seeds.peers().into_keys().collect(),
            lost_store: !self.former_peers.is_empty(),
            format: onecron_core::FORMAT,
        }
    }

    /// Checks that a peer means this node and this cluster. An empty node learns its cluster from that.
    pub fn greet(
        &self,
        cluster: u64,
        to: u64,
        to_name: &NodeName,
        from_address: &str,
    ) -> Result<(), Problem> {
        let roster = self.consensus.roster();
        match self.as_host(&roster).greet(cluster, to, to_name) {
            Greeting::Welcome => Ok(()),
            Greeting::EnterCluster => self.enter_cluster(cluster),
            Greeting::FormerPeer(problem) => {
                *self.former_peer.lock() = Some(from_address.to_owned());
                Err(problem)
            }
            Greeting::Refuse(problem) => Err(problem),
        }
    }

    fn as_host<'a>(&'a self, roster: &'a Roster) -> Host<'a> {
        let cluster = *self.peers.cluster.lock();
        Host { id: self.id, name: &self.config.name, cluster, dry_run: self.config.dry_run, roster }
    }

    fn enter_cluster(&self, cluster: u64) -> Result<(), Problem> {
        let mut current = self.peers.cluster.lock();
        self.store_identity(cluster).map(|()| *current = Some(cluster))
    }

    fn store_identity(&self, cluster: u64) -> Result<(), Problem> {
        let identity = Identity {
            id: self.id,
            cluster: Some(cluster),
            dry_run: self.config.dry_run,
            starts: self.starts,
            restored: false,
        };
        crate::blocking(|| self.disk.set(Meta::Identity, &identity)).map_err(|error| self.disk.failed(error))
    }
}

/// Makes this node a member, with its present address. An error means that it never can be.
pub async fn settle(node: &Node) -> Result<(), Problem> {
    let started = onecron_link::Uptime::now();
    loop {
        let waiting = match step(node, started.elapsed()).await {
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
            && node.waiting_for.lock().replace(problem.clone()).as_ref() != Some(&problem)
        {
            tracing::warn!(hint = problem.hint, "waiting for the cluster: {problem}");
        }
        sleep(if started.elapsed() < ANSWER_TIME * 5 { ANSWER_TIME / 20 } else { ANSWER_TIME / 4 }).await;
    }
    if let Some(cluster) = *node.peers.cluster.lock()
        && node.restored
    {
        node.store_identity(cluster)?;
    }
    *node.waiting_for.lock() = None;
    node.admitted.cancel();
    Ok(())
}

/// Returns whether the node is a member now.
async fn step(node: &Node, waited: Duration) -> Result<bool, Error> {
    let (own, roster) = (node.card(), node.consensus.roster());
    let newcomer = Newcomer {
        own: &own,
        seeds: &node.config.seeds,
        roster: &roster,
        is_in_touch: node.consensus.in_touch(),
        is_restored: node.restored,
        waited,
    };
    let step = if newcomer.is_settled() {
        Step::JoinOwnLeader
    } else {
        newcomer.decide(ask_around(node, &newcomer).await)?
    };

    let join = LeaderCall::Join(own.clone());
    match step {
        Step::JoinOwnLeader => node.to_leader(&join).await.map(|_| true),
        Step::JoinThrough(addresses) => {
            let (address, time) = (&addresses[fastrand::usize(..addresses.len())], join.time() + ANSWER_TIME);
            let message = Internal::Lead { call: join, forward: true };
            node.peers.ask::<LeaderReply>(address, time, &message).await.map(|_| true)
        }
        Step::Found(voters) => {
            node.enter_cluster(fastrand::u64(..))?;
            tracing::info!(voters = voters.len(), "founding a cluster");
            node.consensus.found(voters).await.map(|()| false)
        }
        Step::WaitForMajority => Err(Error::Unavailable(node.why_no_majority())),
        Step::Wait => Ok(false),
    }
}

/// Asks the nodes that it knows of for their cards.
async fn ask_around(node: &Node, newcomer: &Newcomer<'_>) -> Vec<(String, Result<Card, Error>)> {
    let voters = newcomer.roster.other_voters(node.id).map(|(id, peer)| node.peers.address_of(id, peer));
    let former_peer = node.former_peer.lock().clone();
    let addresses = newcomer.whom_to_ask(voters.chain(former_peer).chain(node.former_peers.clone()));

    let ask = |address: String| async move {
        let card = node.peers.ask(&address, ANSWER_TIME, &Internal::Introduce).await;
        (address, card)
    };
    join_all(addresses.into_iter().map(ask)).await
}

async fn answers(node: &Node, id: u64, peer: &Peer) -> bool {
    id == node.id
        || node.peers.call::<Reading>(id, peer, Lane::Control, ANSWER_TIME, &Internal::Clock).await.is_ok()
}

/// On the leader: adds a node, or brings what is known of it up to date.
pub async fn admit(node: &Node, card: &Card) -> Result<(), Error> {
    // It would be sent entries that it cannot read.
    node.replica.state().check_format_of_node(card.format)?;

    let _one_at_a_time = node.changing_members.lock().await;
    // A node that was restored from a backup has no name or address yet, and a new member must reach it.
    if node.consensus.roster().nodes.get(&node.id) == Some(&Peer::default()) {
        node.consensus.set_node(node.id, node.card().peer()).await?;
    }
    let roster = node.consensus.roster();
    if let Some((id, peer)) = node.as_host(&roster).admit(card)? {
        if answers(node, id, peer).await {
            let message = format!("a node named {} is already running, at {}", card.name, peer.address);
            return Err(Problem::new(message, "give each node its own --name").into());
        }
        // A node that lost its disk may have voted and acknowledged entries, so it never returns as itself.
        tracing::warn!(node = %card.name, "the node has a new data directory, and replaces its old self");
        node.consensus.remove(id).await?;
    }

    if roster.nodes.get(&card.id) != Some(&card.peer()) {
        node.consensus.set_node(card.id, card.peer()).await?;
    }
    if card.votes && !roster.voters.contains(&card.id) {
        // With a vote, a node that the leader cannot call could take the majority with it.
        if !answers(node, card.id, &card.peer()).await {
            let message = format!("the leader cannot reach {} at {}", card.name, card.address);
            return Err(Error::Unavailable(Problem::new(
                message,
                "give it an --advertise address that the others can reach",
            )));
        }
        node.consensus.promote(card.id, card.peer()).await?;
    }
    Ok(())
}

/// On the leader: takes a node out of the Raft membership, unless the rest would have no majority.
pub async fn remove(node: &Node, name: &NodeName) -> Result<(), Error> {
    let _one_at_a_time = node.changing_members.lock().await;
    let roster = node.consensus.roster();
    let Some((id, _)) = roster.find(name) else { return Ok(()) };
    let rest: Vec<_> = roster.other_voters(id).collect();
    let up = join_all(rest.iter().map(|(id, peer)| answers(node, *id, peer))).await;
    if !can_spare(up.iter().copied(), Absence::ForGood) {
        return Err(Problem::new(
            format!("without {name} the cluster would have no majority"),
            "bring the other voters up first",
        )
        .into());
    }
    if id == node.id {
        if let Some(((successor, _), _)) = rest.iter().zip(up).find(|(_, up)| *up) {
            node.consensus.hand_over(*successor).await;
        }
        return Err(Error::unavailable("the leader is handing over"));
    }
    node.consensus.remove(id).await
}
