//! What a node makes of another that calls it, or that wants to join.

use super::{Card, Peer, Roster, Seeds, other_cluster};
use crate::{
    NodeName, Problem, State, limits,
    model::Settings,
    request::{Applicant, Open, Response},
};

/// The node that is called.
pub struct Callee<'a> {
    pub id: u64,
    pub name: &'a NodeName,
    pub cluster: Option<u64>,
    pub dry_run: bool,
    pub roster: &'a Roster,
    pub seeds: &'a Seeds,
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

/// What the leader does for a node that may be a member.
#[derive(Debug, PartialEq, Eq)]
pub enum Admission<'a> {
    Welcome,
    /// This member has its name and another data directory. It must be gone, and be removed first.
    Replaces(u64, &'a Peer),
    /// Its data directory has gone back in time, so it may have forgotten votes and entries. It is removed,
    /// and then joins with an empty one.
    WentBack,
}

impl Callee<'_> {
    pub fn founded_alone(&self) -> bool {
        self.seeds.founds_alone() && self.roster.voters.len() == 1
    }

    /// The caller names its cluster and whom it means, since an address may have passed to another node.
    pub fn greet(&self, cluster: u64, to: u64, to_name: &NodeName) -> Greeting {
        let is_empty = self.roster.nodes.is_empty();
        if to != self.id {
            let problem = Problem::new(
                format!("this is not the {to_name} that you knew"),
                "it has another data directory",
            );
            return if to_name == self.name && (is_empty || self.founded_alone()) {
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

    /// On the leader, whose state must be current: whether a node may join.
    pub fn admit(&self, card: &Card, state: &State) -> Result<Admission<'_>, Problem> {
        // It would be sent entries that it cannot read.
        state.check_format_of_node(card.format)?;
        if card.cluster.is_some() && card.cluster != self.cluster {
            return Err(other_cluster());
        }
        let is_founding = state.settings().is_none();
        if !state.accepts_mode(card.dry_run) || (is_founding && card.dry_run != self.dry_run) {
            return Err(Settings::mixed_modes());
        }

        if state.expelled.contains(&card.id) && !self.roster.nodes.contains_key(&card.id) {
            return Err(removed(&card.name));
        }
        if state
            .members
            .get(&card.name)
            .is_some_and(|known| card.epoch.has_gone_back_from(&known.epoch))
        {
            return Ok(Admission::WentBack);
        }

        let is_second_voter = card.votes && self.roster.voters.len() == 1 && card.id != self.id;
        if is_second_voter && self.seeds.founds_alone() {
            return Err(Problem::new(
                format!(
                    "{} takes no second voter: with a new disk, its flags would make it found another cluster",
                    self.name
                ),
                format!(
                    "first restart {} with --peers that lists all voters, or with --join",
                    self.name
                ),
            ));
        }

        match self.roster.find(&card.name) {
            Some((id, peer)) if id != card.id => Ok(Admission::Replaces(id, peer)),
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
            _ => Ok(Admission::Welcome),
        }
    }
}

fn removed(name: &NodeName) -> Problem {
    Problem::new(
        format!("{name} has been removed from the cluster"),
        "to add it again, start it with --join and an empty --data directory",
    )
}

/// On the leader: the answer to a request for a lease that must not enter the log, if it is one.
pub fn turn_away(
    open: &Open,
    state: &State,
    roster: &Roster,
    is_time_guessed: bool,
) -> Option<Response> {
    if let Applicant::Node { name, epoch, .. } = &open.applicant
        && roster.find(name).is_none_or(|(id, _)| id != epoch.store)
    {
        return Some(Response::Rejected(removed(name)));
    }
    if state.is_restoring() && is_time_guessed {
        let message = "the voters' clocks disagree, so it is not known until when the old cluster may have run";
        return Some(Response::NotYet(Problem::new(
            message,
            "set the clocks right, or start the missing voter",
        )));
    }
    None
}
