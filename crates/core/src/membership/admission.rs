//! What a node makes of another that calls it, or that wants to join.

use super::{Card, Peer, Roster, other_cluster};
use crate::{NodeName, Problem, limits, model::Settings};

/// The node that is called.
pub struct Callee<'a> {
    pub id: u64,
    pub name: &'a NodeName,
    pub cluster: Option<u64>,
    pub dry_run: bool,
    pub roster: &'a Roster,
}

/// What follows from being called by a peer.
#[derive(Debug, PartialEq, Eq)]
pub enum Greeting {
    Welcome,
    /// The node is empty, and learns from this call which cluster it is in.
    EnterCluster,
    /// The caller knows this node's name from a data directory that it no longer has.
    FormerPeer(Problem),
    Refuse(Problem),
}

impl Callee<'_> {
    /// The caller names its cluster and whom it means, since an address may have passed to another node.
    pub fn greet(&self, cluster: u64, to: u64, to_name: &NodeName) -> Greeting {
        let is_empty = self.roster.nodes.is_empty();
        if to != self.id {
            let problem = Problem::new(
                format!("this is not the {to_name} that you knew"),
                "it has another data directory",
            );
            return if is_empty && to_name == self.name {
                Greeting::FormerPeer(problem)
            } else {
                Greeting::Refuse(problem)
            };
        }

        if self.cluster == Some(cluster) {
            Greeting::Welcome
        } else if is_empty {
            Greeting::EnterCluster
        } else {
            Greeting::Refuse(other_cluster())
        }
    }

    /// On the leader: whether a node may join. Returns the member that has its name and another data
    /// directory, if there is one. That must be gone, and be removed first.
    pub fn admit(&self, card: &Card) -> Result<Option<(u64, &Peer)>, Problem> {
        if card.cluster.is_some() && card.cluster != self.cluster {
            return Err(other_cluster());
        }
        if card.dry_run != self.dry_run {
            return Err(Settings::mixed_modes());
        }

        match self.roster.find(&card.name) {
            Some((id, peer)) if id != card.id => Ok(Some((id, peer))),
            Some((id, _)) if self.roster.voters.contains(&id) && !card.votes => Err(Problem::new(
                format!(
                    "{} is a voter, and cannot become a worker in place",
                    card.name
                ),
                format!("run `onecron nodes remove {}` first", card.name),
            )),
            None if self.roster.nodes.len() >= limits::MEMBERS => Err(Problem::new(
                "the cluster is full",
                format!(
                    "a cluster has at most {} nodes: remove those that are gone",
                    limits::MEMBERS
                ),
            )),
            _ => Ok(None),
        }
    }
}
