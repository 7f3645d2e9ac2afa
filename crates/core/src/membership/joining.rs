//! What a node that is starting does next, from what it knows and what the others have answered.

use std::{collections::BTreeMap, time::Duration};

use onecron_protocol::Error;

use super::{Card, Peer, Roster, Seeds, other_cluster};
use crate::{Problem, model::Settings};

/// How long a node without peers listens before it founds a cluster. If it was the founder of one
/// that has since grown, and has lost its disk, the others are calling it several times a second.
const LISTEN: Duration = Duration::from_millis(1_200);

/// A node that the leader has not yet confirmed as a member in this start.
pub struct Newcomer<'a> {
    pub own: &'a Card,
    pub seeds: &'a Seeds,
    /// As its own store has it.
    pub roster: &'a Roster,
    /// It leads a majority, or has just heard from a leader.
    pub is_in_touch: bool,
    /// Its directory was filled from a backup, and has not been used since.
    pub is_restored: bool,
    /// Since its start.
    pub waited: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Ask the leader that it knows to confirm it.
    JoinOwnLeader,
    /// Ask any of these nodes to pass that on to their leader.
    JoinThrough(Vec<String>),
    /// Found a cluster with these voters.
    Found(BTreeMap<u64, Peer>),
    /// Its cluster has no majority just now.
    WaitForMajority,
    Wait,
}

fn waiting(message: impl Into<String>, hint: &str) -> Error {
    Error::Unavailable(Problem::new(message, hint))
}

impl Newcomer<'_> {
    fn is_at_home(&self) -> bool {
        self.is_in_touch && self.roster.nodes.contains_key(&self.own.id)
    }

    /// Whether it can go to its own leader without asking anyone first.
    ///
    /// Flags that name strangers must be checked. A node that once ran alone would otherwise go on
    /// doing so, beside the cluster that it was pointed at.
    pub fn is_settled(&self) -> bool {
        let names_strangers = matches!(self.seeds, Seeds::Join(_))
            || self
                .seeds
                .peers()
                .keys()
                .any(|name| self.roster.find(name).is_none());
        self.is_at_home() && !names_strangers
    }

    /// Whom to ask for their cards: those in its flags, and then those that it remembers.
    pub fn whom_to_ask(&self, remembered: impl IntoIterator<Item = String>) -> Vec<String> {
        let mut addresses = match self.seeds {
            Seeds::Alone => Vec::new(),
            Seeds::Join(addresses) => addresses.clone(),
            Seeds::Peers(peers) => peers
                .iter()
                .filter(|(name, _)| **name != self.own.name)
                .map(|(_, address)| address.clone())
                .collect(),
        };
        for address in remembered {
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        addresses
    }

    /// An error that lasts means that the node can never be a member. Any other says what it waits for.
    pub fn decide(&self, answers: Vec<(String, Result<Card, Error>)>) -> Result<Step, Error> {
        if let Some(step) = self.join_existing(&answers)? {
            return Ok(step);
        }

        // A backup that was restored on two machines would make two clusters, so the others are heard first.
        let heard = 1 + answers.iter().filter(|(_, card)| card.is_ok()).count();
        if self.is_restored && self.roster.voters.len() == 1 && heard <= self.own.founders.len() / 2
        {
            let message =
                "this node was restored from a backup, and most of its peers have not answered";
            return Err(waiting(message, "start them with empty --data directories"));
        }

        if self.is_at_home() {
            return Ok(Step::JoinOwnLeader);
        }
        if self.own.cluster.is_some() {
            return Ok(Step::WaitForMajority);
        }

        // The others may have the wrong secret, so that is waited out like any other fault of theirs.
        let cards: Result<Vec<_>, _> = answers.into_iter().map(|(_, card)| card).collect();
        self.found(&cards.map_err(|error| Error::Unavailable(error.problem()))?)
    }

    /// `None` if no other node has answered that it is in a cluster.
    fn join_existing(
        &self,
        answers: &[(String, Result<Card, Error>)],
    ) -> Result<Option<Step>, Error> {
        let (mut ours, mut foreign) = (Vec::new(), Vec::new());
        for (address, card) in answers {
            match card {
                Ok(card) if card.id == self.own.id || card.cluster.is_none() => {}
                Ok(card) if self.own.cluster.is_none() || self.own.cluster == card.cluster => {
                    ours.push(address.clone())
                }
                Ok(_) => foreign.push(address),
                Err(_) => {}
            }
        }

        if !ours.is_empty() {
            return Ok(Some(Step::JoinThrough(ours)));
        }

        let Some(address) = foreign.first() else {
            return Ok(None);
        };
        let problem = other_cluster().in_file(address);
        // One node at a stale address is no reason to stop: the rest of this cluster may be coming.
        let is_hopeless = foreign.len() == answers.len() || matches!(self.seeds, Seeds::Join(_));
        Err(if is_hopeless {
            problem.into()
        } else {
            Error::Unavailable(problem)
        })
    }

    /// This node is empty, and all that it asked have answered that they are too.
    fn found(&self, others: &[Card]) -> Result<Step, Error> {
        let own = self.own;
        if own.lost_store || others.iter().any(|card| card.lost_store) {
            let hint = "use `onecron restore`; to start afresh instead, empty every node's --data";
            return Err(waiting(
                "a store was damaged, and no node has the cluster's state",
                hint,
            ));
        }

        match self.seeds {
            Seeds::Join(_) => {
                return Err(Error::unavailable(
                    "the node to join is in no cluster itself yet",
                ));
            }
            Seeds::Alone if !others.is_empty() || self.waited < LISTEN => return Ok(Step::Wait),
            Seeds::Alone | Seeds::Peers(_) => {}
        }

        // Two lists of founders would make two clusters, so all must have the same.
        let hint = "give every founding node the same --peers";
        for (name, card) in own
            .founders
            .iter()
            .filter(|name| **name != own.name)
            .zip(others)
        {
            if card.name != *name {
                return Err(waiting(
                    format!("the node at the address of {name} is called {}", card.name),
                    hint,
                ));
            }

            if card.founders != own.founders {
                return Err(waiting(
                    format!("{name} was started with other --peers"),
                    hint,
                ));
            }
        }

        match others
            .iter()
            .filter(|card| card.dry_run != own.dry_run)
            .count()
        {
            0 => {}
            opposed if opposed * 2 > own.founders.len() => {
                return Err(Settings::mixed_modes().into());
            }
            _ => return Err(Error::Unavailable(Settings::mixed_modes())),
        }

        // The first by name founds it, and the others wait to be called.
        if others.iter().any(|card| card.name <= own.name) {
            return Ok(Step::Wait);
        }
        Ok(Step::Found(
            others
                .iter()
                .chain([own])
                .map(|card| (card.id, card.peer()))
                .collect(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(id: u64, cluster: Option<u64>) -> Card {
        Card {
            id,
            name: format!("n{id}").parse().unwrap(),
            address: format!("a{id}"),
            votes: true,
            dry_run: false,
            cluster,
            founders: ["n1", "n2", "n3"].map(|name| name.parse().unwrap()).into(),
            lost_store: false,
            format: crate::FORMAT,
            epoch: Default::default(),
            is_in_touch: false,
            founded: None,
            lineage: Default::default(),
        }
    }

    fn decide(own: &Card, others: [Result<Card, Error>; 2]) -> Result<Step, Error> {
        let seeds = Seeds::Peers(
            (1..=3)
                .map(|id| card(id, None))
                .map(|card| (card.name, card.address))
                .collect(),
        );
        let roster = Roster::default();
        let newcomer = Newcomer {
            own,
            seeds: &seeds,
            roster: &roster,
            is_in_touch: false,
            is_restored: false,
            waited: LISTEN,
        };
        newcomer.decide(newcomer.whom_to_ask([]).into_iter().zip(others).collect())
    }

    #[test]
    fn only_the_first_founds_and_only_when_all_have_answered_that_they_are_empty() {
        let [n1, n2, n3] = [1, 2, 3].map(|id| card(id, None));
        assert!(
            matches!(decide(&n1, [Ok(n2.clone()), Ok(n3.clone())]), Ok(Step::Found(voters)) if voters.len() == 3)
        );
        assert_eq!(
            decide(&n2, [Ok(n1.clone()), Ok(n3.clone())]),
            Ok(Step::Wait)
        );

        let silent = Err(Error::unavailable("down"));
        assert!(matches!(
            decide(&n1, [Ok(n2.clone()), silent]),
            Err(Error::Unavailable(_))
        ));
        let damaged = Card {
            lost_store: true,
            ..n3
        };

        assert!(matches!(
            decide(&n1, [Ok(n2), Ok(damaged)]),
            Err(Error::Unavailable(_))
        ));
    }

    #[test]
    fn a_node_joins_its_own_cluster_and_stops_only_if_all_others_are_in_another() {
        let (empty, member) = (card(1, None), card(1, Some(7)));
        let through_n3 = Ok(Step::JoinThrough(vec!["a3".into()]));
        assert_eq!(
            decide(&empty, [Ok(card(2, None)), Ok(card(3, Some(7)))]),
            through_n3
        );
        assert_eq!(
            decide(&member, [Ok(card(2, Some(8))), Ok(card(3, Some(7)))]),
            through_n3
        );

        assert!(matches!(
            decide(&member, [Ok(card(2, Some(8))), Ok(card(3, None))]),
            Err(Error::Unavailable(_))
        ));
        assert!(matches!(
            decide(&member, [Ok(card(2, Some(8))), Ok(card(3, Some(8)))]),
            Err(Error::Refused(_))
        ));
    }
}
