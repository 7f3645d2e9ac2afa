//! Who is in a cluster, and the decisions on founding one, joining it and leaving it.

mod admission;
mod joining;
mod rivalry;

use std::collections::{BTreeMap, BTreeSet};

pub use admission::{Admission, Callee, Greeting, turn_away};
pub use joining::{Newcomer, Step};
pub use rivalry::Yield;
use serde::{Deserialize, Serialize};

use crate::{Lineage, NodeName, Problem, State, Time, model::Epoch};

/// A member, as Raft stores it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    pub address: String,
}

/// Who is in the cluster and who leads it, as far as this node knows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Roster {
    /// A leader that is cut off goes on naming itself.
    pub leader: Option<u64>,
    pub term: u64,
    pub nodes: BTreeMap<u64, Peer>,
    pub voters: BTreeSet<u64>,
}

impl Roster {
    /// The voters beside one node.
    pub fn other_voters(&self, own: u64) -> impl Iterator<Item = (u64, &Peer)> {
        let nodes = self.nodes.iter().map(|(id, peer)| (*id, peer));
        nodes.filter(move |(id, _)| *id != own && self.voters.contains(id))
    }

    pub fn find(&self, name: &str) -> Option<(u64, &Peer)> {
        self.nodes
            .iter()
            .find(|(_, peer)| peer.name == name)
            .map(|(id, peer)| (*id, peer))
    }
}

/// How a node finds its cluster.
#[derive(Debug, Clone)]
pub enum Seeds {
    /// It is a cluster of one, which can grow.
    Alone,
    /// The founding voters, itself among them. These addresses go before the stored ones.
    Peers(BTreeMap<NodeName, String>),
    /// Nodes of a cluster that exists.
    Join(Vec<String>),
}

impl Seeds {
    /// How many voters have a say in the time. A restored node is the only voter at first, and its clock alone
    /// must not decide, so the others in its flags count too.
    pub fn clocks(&self, roster: &Roster, state: &State) -> usize {
        match self {
            Self::Peers(peers) if state.is_restoring() || state.revision() == 0 => {
                roster.voters.len().max(peers.len())
            }
            _ => roster.voters.len(),
        }
    }

    /// Whether a node with an empty data directory would found a cluster without hearing from any other.
    pub fn founds_alone(&self) -> bool {
        match self {
            Self::Alone => true,
            Self::Peers(peers) => peers.len() == 1,
            Self::Join(_) => false,
        }
    }

    pub fn peers(&self) -> BTreeMap<NodeName, String> {
        if let Self::Peers(peers) = self {
            peers.clone()
        } else {
            BTreeMap::new()
        }
    }
}

/// How a node introduces itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Card {
    pub id: u64,
    pub name: NodeName,
    pub address: String,
    pub votes: bool,
    pub dry_run: bool,
    /// `None` while it is empty.
    pub cluster: Option<u64>,
    /// The names in its `--peers`.
    pub founders: Vec<NodeName>,
    /// It is empty only because its store was unfit.
    pub lost_store: bool,
    /// The newest that it reads.
    pub format: u8,
    /// That of its process's first lease.
    pub epoch: Epoch,
    /// It leads a majority, or has just heard from a leader.
    pub is_in_touch: bool,
    /// When its cluster was founded.
    pub founded: Option<Time>,
    pub lineage: Lineage,
}

impl Card {
    pub fn peer(&self) -> Peer {
        Peer {
            name: self.name.to_string(),
            address: self.address.clone(),
        }
    }
}

fn other_cluster() -> Problem {
    Problem::new(
        "the node's data directory belongs to another cluster",
        "correct --peers or --join; to move the node, give it an empty --data",
    )
}

/// For how long a voter goes away.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Absence {
    /// It still counts among the voters, as when it is stopped.
    ForAWhile,
    /// It is removed.
    ForGood,
}

/// Whether the majority can spare a voter. `others` says of each other voter whether it stays.
pub fn can_spare(others: impl IntoIterator<Item = bool>, absence: Absence) -> bool {
    let others: Vec<_> = others.into_iter().collect();
    let staying = others.iter().filter(|stays| **stays).count();
    let voters = others.len() + usize::from(absence == Absence::ForAWhile);
    staying > voters / 2
}
