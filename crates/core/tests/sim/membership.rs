//! Founding and joining: the real decisions, carried out as the node does.

use std::time::Duration;

use onecron_core::{
    State,
    membership::{Absence, Admission, Card, Greeting, Newcomer, Roster, Step, can_spare},
};
use onecron_protocol::Error;

use crate::{
    cluster::Cluster,
    env::TICK,
    machine::{Disk, FileState},
    world::{World, all_as_peers},
};

/// A machine's address is its name.
fn index_of(address: &str) -> usize {
    address[1..].parse().unwrap()
}

impl World {
    /// All machines are voters of one cluster, have leases, and have told it of their files.
    pub fn is_whole(&self) -> bool {
        let Some(cluster) = self.machines[0].disk.cluster else {
            return false;
        };
        let is_at_work = |index: &usize| {
            let process = self.machines[*index].process.as_ref().unwrap();
            process.files != FileState::Unreported
                && process
                    .worker
                    .as_ref()
                    .is_some_and(|worker| worker.is_current())
        };
        let voters = self.present_voters(cluster);
        self.stamp(cluster).is_some()
            && voters.len() == self.machines.len()
            && voters.iter().all(is_at_work)
    }

    /// The leader, or for want of one a candidate, calls each member at its address.
    pub fn call_members(&mut self, index: usize, present: &[usize]) {
        let cluster = &self.clusters[index];
        let Some(caller) = cluster.leader.or(present.first().copied()) else {
            return;
        };

        for (id, peer) in &cluster.roster.nodes {
            let machine = &mut self.machines[index_of(&peer.address)];
            if !machine.is_reachable() {
                continue;
            }

            match machine
                .as_callee(&machine.disk.roster)
                .greet(index as u64, *id, &machine.name)
            {
                Greeting::Welcome | Greeting::EnterCluster => machine.disk.cluster = Some(index),
                Greeting::FormerPeer(_) => {
                    machine.process.as_mut().unwrap().former_peer = Some(format!("n{caller}"));
                    continue;
                }
                Greeting::Refuse(_) => continue,
            }

            if cluster.leader.is_some() && !self.env.chance(self.env.noise * 5.0) {
                machine.process.as_mut().unwrap().heard_from_leader = self.env.now;
                if machine.disk.roster != cluster.roster {
                    machine.disk.roster = cluster.roster.clone();
                }
                if machine.disk.replica.revision() != cluster.state.revision() {
                    machine.disk.replica = cluster.state.clone();
                }
                if let Some(worker) = machine.worker() {
                    worker.catch_up(cluster);
                }
            }
        }
    }

    fn ask(&self, asker: usize, address: &str) -> Result<Card, Error> {
        let (asker, asked) = (&self.machines[asker], &self.machines[index_of(address)]);
        if asker.is_reachable() && asked.is_reachable() {
            Ok(asked.card(self.env.now))
        } else {
            Err(Error::unavailable("no answer"))
        }
    }

    pub fn seek_cluster(&mut self, index: usize) {
        let (machine, now) = (&self.machines[index], self.env.now);
        let (own, process) = (machine.card(now), machine.process.as_ref().unwrap());
        let newcomer = Newcomer {
            own: &own,
            seeds: &machine.seeds,
            roster: &machine.disk.roster,
            is_in_touch: machine.is_in_touch(now),
            is_restored: machine.disk.is_restored,
            waited: now.since(process.started),
        };

        let remembered = machine
            .disk
            .roster
            .other_voters(own.id)
            .map(|(_, peer)| peer.address.clone());
        let addresses = newcomer.whom_to_ask(remembered.chain(process.former_peer.clone()));
        let answers = addresses
            .into_iter()
            .map(|address| (address.clone(), self.ask(index, &address)))
            .collect();
        let step = if newcomer.is_settled() {
            Ok(Step::JoinOwnLeader)
        } else {
            newcomer.decide(answers)
        };

        match step {
            Ok(Step::JoinOwnLeader) => self.join(index, machine.disk.cluster.unwrap()),
            Ok(Step::JoinThrough(addresses)) => self.join(
                index,
                self.machines[index_of(&addresses[0])].disk.cluster.unwrap(),
            ),
            Ok(Step::Found(nodes)) => {
                let roster = Roster {
                    voters: nodes.keys().copied().collect(),
                    nodes,
                    ..Roster::default()
                };
                self.found(index, roster, State::default());
            }
            Ok(Step::Wait | Step::WaitForMajority) | Err(Error::Unavailable(_)) => {}
            Err(_) => self.machines[index].crash(&mut self.env, Duration::from_secs(1)),
        }
    }

    pub fn found(&mut self, index: usize, roster: Roster, state: State) {
        self.env
            .tell(format_args!("n{index} founds a cluster with {roster:?}"));
        let disk = &mut self.machines[index].disk;
        (disk.cluster, disk.roster, disk.replica) =
            (Some(self.clusters.len()), roster.clone(), state.clone());
        self.clusters.push(Cluster::new(roster, state));
    }

    fn join(&mut self, index: usize, cluster: usize) {
        let Some(leader) = self.clusters[cluster]
            .leader
            .filter(|leader| self.machines[*leader].is_reachable())
        else {
            return;
        };
        let Ok(card) = self.ask(leader, &self.machines[index].name) else {
            return;
        };
        let Cluster { roster, state, .. } = &self.clusters[cluster];

        match self.machines[leader].as_callee(roster).admit(&card, state) {
            Ok(Admission::Welcome) => {}
            Ok(Admission::Replaces(old, _)) => self.take_out(cluster, old),
            Ok(Admission::WentBack) => return self.turn_back(index, cluster),
            Err(problem) => {
                self.env
                    .tell(format_args!("n{index} is refused: {problem}"));
                // The operator does as the hint says.
                if problem.hint.starts_with("first restart") {
                    self.machines[leader].seeds = all_as_peers();
                    self.machines[leader].crash(&mut self.env, TICK);
                }
                return self.machines[index].crash(&mut self.env, Duration::from_secs(1));
            }
        }

        assert!(
            !self.removed.contains(&card.id),
            "readmitted: n{index} is back, though it was removed"
        );
        let roster = &mut self.clusters[cluster].roster;
        roster.nodes.insert(card.id, card.peer());
        roster.voters.insert(card.id);
        self.machines[index].be_admitted(cluster);
    }

    fn turn_back(&mut self, index: usize, cluster: usize) {
        if self.can_do_without(index, cluster) {
            self.env
                .tell(format_args!("n{index} has gone back, and starts afresh"));
            self.take_out(cluster, self.machines[index].disk.id);
            self.machines[index].crash(&mut self.env, TICK);
            self.machines[index].disk = Disk::empty(&mut self.env);
        }
    }

    pub fn can_do_without(&self, index: usize, cluster: usize) -> bool {
        let present = self.present_voters(cluster);
        let others = self.clusters[cluster]
            .roster
            .other_voters(self.machines[index].disk.id);
        can_spare(
            others.map(|(_, peer)| present.contains(&index_of(&peer.address))),
            Absence::ForGood,
        )
    }

    pub fn take_out(&mut self, cluster: usize, id: u64) {
        let Cluster { roster, leader, .. } = &mut self.clusters[cluster];
        roster.nodes.remove(&id);
        roster.voters.remove(&id);
        leader.take_if(|leader| self.machines[*leader].disk.id == id);
    }
}
