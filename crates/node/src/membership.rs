//! Founding a cluster, joining one and leaving it.

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use onecron_core::{NodeName, Problem, limits, model::Settings};
use onecron_protocol::Error;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::{
    Seeds,
    clock::Reading,
    disk::{Identity, Meta},
    leader::{LeaderCall, LeaderReply},
    node::Node,
    peers::{Internal, Lane, Peer},
};

/// How long a node without peers listens before it founds a cluster. If it was the founder of one
/// that has since grown, and has lost its disk, the others are calling it several times a second.
const LISTEN: Duration = Duration::from_millis(1_200);

const ANSWER_TIME: Duration = Duration::from_secs(1);

/// How a node introduces itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Card {
    id: u64,
    name: NodeName,
    address: String,
    votes: bool,
    dry_run: bool,
    /// `None` while it is empty.
    cluster: Option<u64>,
    /// The names in its `--peers`.
    founders: Vec<NodeName>,
    /// It is empty only because its store was unfit.
    lost_store: bool,
    /// The newest that it reads.
    format: u8,
}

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
        let empty = self.consensus.roster().nodes.is_empty();
        if to != self.id {
            if empty && *to_name == self.config.name {
                *self.former_peer.lock() = Some(from_address.to_owned());
            }
            return Err(Problem::new(
                format!("this is not the {to_name} that you knew"),
                "it has another data directory",
            ));
        }
        match *self.peers.cluster.lock() == Some(cluster) {
            true => return Ok(()),
            false if !empty => return Err(other_cluster()),
            false => {}
        }
        self.enter_cluster(cluster)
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

impl Card {
    fn peer(&self) -> Peer {
        Peer { name: self.name.to_string(), address: self.address.clone() }
    }
}

fn other_cluster() -> Problem {
    Problem::new(
        "the node's data directory belongs to another cluster",
        "correct --peers or --join; to move the node, give it an empty --data",
    )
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
    let join = LeaderCall::Join(own.clone());
    let at_home = node.consensus.in_touch() && roster.nodes.contains_key(&node.id);
    // Flags that name strangers are checked first. A node that once ran alone would otherwise go on
    // doing so, beside the cluster that it was pointed at.
    let founders = node.config.seeds.peers();
    let names_strangers = matches!(node.config.seeds, Seeds::Join(_))
        || founders.keys().any(|name| roster.find(name).is_none());
    if at_home && !names_strangers {
        return node.to_leader(&join).await.map(|_| true);
    }

    let mut addresses: Vec<_> =
        founders.iter().filter(|(name, _)| **name != own.name).map(|(_, address)| address.clone()).collect();
    if let Seeds::Join(seeds) = &node.config.seeds {
        addresses.clone_from(seeds);
    }
    let voters = roster.nodes.iter().filter(|(id, _)| roster.voters.contains(id) && **id != node.id);
    for address in voters
        .map(|(id, peer)| node.peers.address_of(*id, peer))
        .chain(node.former_peer.lock().clone())
        .chain(node.former_peers.clone())
    {
        addresses.extend((!addresses.contains(&address)).then_some(address));
    }
    let cards = join_all(
        addresses.iter().map(|address| node.peers.ask::<Card>(address, ANSWER_TIME, &Internal::Introduce)),
    )
    .await;

    let mut members = addresses.iter().zip(&cards).filter_map(|(address, card)| {
        Some((address, card.as_ref().ok().filter(|card| card.id != own.id)?.cluster?))
    });
    let ours: Vec<_> =
        members.clone().filter(|(_, cluster)| own.cluster.is_none_or(|own| own == *cluster)).collect();
    if let Some((address, _)) = fastrand::choice(ours) {
        let message = Internal::Lead { call: join.clone(), forward: true };
        return node
            .peers
            .ask::<LeaderReply>(address, join.time() + ANSWER_TIME, &message)
            .await
            .map(|_| true);
    }
    if let Some((address, _)) = members.next() {
        // One node at a stale address is no reason to stop: the rest of this cluster may be coming.
        let problem = other_cluster().in_file(address);
        return Err(
            if members.count() + 1 == addresses.len() || matches!(node.config.seeds, Seeds::Join(_)) {
                problem.into()
            } else {
                Error::Unavailable(problem)
            },
        );
    }
    // A backup that was restored on two machines would make two clusters, so the others are heard first.
    let heard = 1 + cards.iter().filter(|card| card.is_ok()).count();
    if node.restored && roster.voters.len() == 1 && heard <= founders.len() / 2 {
        let message = "this node was restored from a backup, and most of its peers have not answered";
        return Err(Error::Unavailable(Problem::new(message, "start them with empty --data directories")));
    }
    if at_home {
        return node.to_leader(&join).await.map(|_| true);
    }
    if own.cluster.is_some() {
        return Err(Error::Unavailable(node.why_no_majority()));
    }
    // The others may have the wrong secret, so that is waited out like any other fault of theirs.
    let cards: Vec<_> = cards
        .into_iter()
        .collect::<Result<_, _>>()
        .map_err(|error| Error::Unavailable(error.problems()[0].clone()))?;
    if own.lost_store || cards.iter().any(|card| card.lost_store) {
        let hint = "use `onecron restore`; to start afresh instead, empty every node's --data";
        return Err(Error::Unavailable(Problem::new(
            "a store was damaged, and no node has the cluster's state",
            hint,
        )));
    }
    match &node.config.seeds {
        Seeds::Join(_) => Err(Error::unavailable("the node to join is in no cluster itself yet")),
        Seeds::Alone if !cards.is_empty() || waited < LISTEN => Ok(false),
        _ => found(node, own, cards).await.map(|()| false),
    }
}

/// Every founder has answered that it is empty. Two lists would make two clusters, so all must agree.
async fn found(node: &Node, own: Card, others: Vec<Card>) -> Result<(), Error> {
    let expected = own.founders.iter().filter(|name| **name != own.name);
    if let Some((name, card)) =
        expected.zip(&others).find(|(name, card)| card.name != **name || card.founders != own.founders)
    {
        let message = match card.name == *name {
            true => format!("{name} was started with other --peers"),
            false => format!("the node at the address of {name} is called {}", card.name),
        };
        return Err(Error::Unavailable(Problem::new(message, "give every founding node the same --peers")));
    }
    match others.iter().filter(|card| card.dry_run != own.dry_run).count() {
        0 => {}
        opposed if opposed * 2 > own.founders.len() => return Err(Settings::mixed_modes().into()),
        _ => return Err(Error::Unavailable(Settings::mixed_modes())),
    }
    if others.iter().all(|card| own.name < card.name) {
        node.enter_cluster(fastrand::u64(..))?;
        let voters: BTreeMap<_, _> = others.iter().chain([&own]).map(|card| (card.id, card.peer())).collect();
        tracing::info!(voters = voters.len(), "founding a cluster");
        node.consensus.found(voters).await?;
    }
    Ok(())
}

async fn answers(node: &Node, id: u64, peer: &Peer) -> bool {
    id == node.id
        || node.peers.call::<Reading>(id, peer, Lane::Control, ANSWER_TIME, &Internal::Clock).await.is_ok()
}

/// On the leader: adds a node, or brings what is known of it up to date.
pub async fn admit(node: &Node, card: &Card) -> Result<(), Error> {
    if card.cluster.is_some_and(|cluster| Some(cluster) != *node.peers.cluster.lock()) {
        return Err(other_cluster().into());
    }
    if card.dry_run != node.config.dry_run {
        return Err(Settings::mixed_modes().into());
    }
    // It would be sent entries that it cannot read.
    node.replica.state().check_format_of_node(card.format)?;

    let _one_at_a_time = node.changing_members.lock().await;
    // A node that was restored from a backup has no name or address yet, and a new member must reach it.
    if node.consensus.roster().nodes.get(&node.id) == Some(&Peer::default()) {
        node.consensus.set_node(node.id, node.card().peer()).await?;
    }
    let roster = node.consensus.roster();
    match roster.find(&card.name) {
        Some((id, peer)) if id != card.id => {
            if answers(node, id, peer).await {
                let message = format!("a node named {} is already running, at {}", card.name, peer.address);
                return Err(Problem::new(message, "give each node its own --name").into());
            }
            // A node that lost its disk may have voted and acknowledged entries, so it never returns as itself.
            tracing::warn!(node = %card.name, "the node has a new data directory, and replaces its old self");
            node.consensus.remove(id).await?;
        }
        Some((id, _)) if roster.voters.contains(&id) && !card.votes => {
            let hint = format!("run `onecron nodes remove {}` first", card.name);
            return Err(Problem::new(
                format!("{} is a voter, and cannot become a worker in place", card.name),
                hint,
            )
            .into());
        }
        None if roster.nodes.len() >= limits::MEMBERS => {
            let hint = format!("a cluster has at most {} nodes: remove those that are gone", limits::MEMBERS);
            return Err(Problem::new("the cluster is full", hint).into());
        }
        _ => {}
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
    let rest: Vec<_> =
        roster.nodes.iter().filter(|(other, _)| roster.voters.contains(other) && **other != id).collect();
    let up = join_all(rest.iter().map(|(id, peer)| answers(node, **id, peer))).await;
    if up.iter().filter(|up| **up).count() <= rest.len() / 2 {
        return Err(Problem::new(
            format!("without {name} the cluster would have no majority"),
            "bring the other voters up first",
        )
        .into());
    }
    if id == node.id {
        if let Some(((successor, _), _)) = rest.iter().zip(up).find(|(_, up)| *up) {
            node.consensus.hand_over(**successor).await;
        }
        return Err(Error::unavailable("the leader is handing over"));
    }
    node.consensus.remove(id).await
}
