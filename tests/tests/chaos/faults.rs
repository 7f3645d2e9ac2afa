//! What is done to the cluster.

use std::{collections::BTreeMap, fs, thread::sleep, time::Duration};

use onecron_tests::*;
use rustix::process::Signal;

use crate::{
    network::{self, NODES, VOTERS},
    operator::Operator,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Freeze,
    Partition,
    OneWay,
    LeaderAlone,
    Delay,
    Loss,
    ClockStep,
    PowerCut,
    PowerCutOfAll,
    FullDisk,
    StalledDisk,
    /// The node, or its warden, can open nothing more.
    NoDescriptors,
    StuckWarden,
    /// One more voter joins, or is removed.
    Membership,
    Wipe,
    /// One voter is dead, and the leader is cut off from two others.
    PartialPartition,
    /// A round trip of 300 ms between all nodes.
    SlowNetwork,
    /// A data directory is copied, and put back after the node has run on.
    RollBack,
}

use Fault::*;

const ALL: [Fault; 19] = [
    Kill,
    Freeze,
    Partition,
    OneWay,
    LeaderAlone,
    Delay,
    Loss,
    ClockStep,
    PowerCut,
    PowerCutOfAll,
    FullDisk,
    StalledDisk,
    NoDescriptors,
    StuckWarden,
    Membership,
    Wipe,
    PartialPartition,
    SlowNetwork,
    RollBack,
];

pub struct Chaos {
    /// They come first, so that they are thawed before the nodes are killed.
    pub disks: Vec<Disk>,
    pub cluster: Cluster,
    pub random: fastrand::Rng,
    pub operator: Operator,
    pub struck: BTreeMap<Fault, u64>,
}

impl Chaos {
    /// One fault or two, for shorter or longer than a lease. Then all is put right.
    pub fn round(&mut self) {
        self.operator.act(&self.cluster, &mut self.random);
        let leader = self.cluster.leader();
        // Every kind has its turn, even in a short run.
        let mut kinds = ALL;
        self.random.shuffle(&mut kinds);
        kinds.sort_by_key(|kind| self.struck.contains_key(kind));
        // A node that has gone back counts as a failed one, and beside others could make a majority of such.
        let second = Some(kinds[1]).filter(|kind| {
            self.random.bool()
                && !matches!(kind, Membership | Wipe | RollBack)
                && kinds[0] != RollBack
        });
        for fault in [kinds[0]].into_iter().chain(second) {
            let node = if matches!(fault, LeaderAlone | PartialPartition) {
                leader
            } else {
                self.random.usize(1..=VOTERS)
            };
            println!("{} {fault:?} n{node}", rfc3339(now() as i64));
            *self.struck.entry(fault).or_default() += 1;
            self.strike(fault, node);
            sleep(Duration::from_millis(self.random.u64(..500)));
        }
        sleep(Duration::from_millis(self.random.u64(..4_500)));
        self.heal();
    }

    fn strike(&mut self, fault: Fault, node: usize) {
        let (cluster, others) = (
            &mut self.cluster,
            (1..=NODES).filter(|other| *other != node),
        );
        // A process that waits for a frozen disk does not die, and neither does the disk fill.
        if matches!(
            fault,
            Kill | PowerCut | PowerCutOfAll | FullDisk | PartialPartition
        ) {
            self.disks.iter().for_each(Disk::thaw);
        }

        let is_up = cluster.running().contains(&node);
        match fault {
            Kill if is_up => cluster.kill(node),
            Freeze if is_up => cluster.signal(cluster.pid(node), Signal::STOP),
            NoDescriptors if is_up => {
                let victims = [cluster.pid(node)]
                    .into_iter()
                    .chain(children_of(cluster.pid(node)));
                cluster.limit_descriptors(
                    self.random.choice(Vec::from_iter(victims)).unwrap(),
                    Some(3),
                );
            }
            StuckWarden if is_up => {
                for warden in children_of(cluster.pid(node)) {
                    cluster.signal_if_alive(warden, Signal::STOP);
                }
            }
            Kill | Freeze | NoDescriptors | StuckWarden => {}
            StalledDisk => self.disks[node - 1].freeze(),
            Partition | LeaderAlone => others.for_each(|other| network::cut(node, other)),
            PartialPartition => {
                let others = Vec::from_iter(others);
                network::kill_all(others[0]);
                others[1..3]
                    .iter()
                    .for_each(|other| network::cut(node, *other));
            }
            SlowNetwork => {
                network::slow_down();
                sleep(Duration::from_secs(4));
            }
            RollBack => self.roll_back(node),
            OneWay => network::lose(node % VOTERS + 1, node, 1.0),
            Delay => network::delay(node),
            Loss => others.for_each(|other| network::lose(other, node, 0.3)),
            ClockStep => cluster.set_clock(
                node,
                [2, -2, 30, -30, 86_400, -86_400][self.random.usize(..6)],
            ),
            PowerCut | PowerCutOfAll => {
                let victims = if fault == PowerCut {
                    node..=node
                } else {
                    1..=NODES
                };
                victims.clone().for_each(network::kill_all);
                victims.for_each(|node| self.disks[node - 1].cut_power());
            }
            FullDisk => self.disks[node - 1].fill(),
            Membership if cluster.running().contains(&NODES) => {
                cluster.ok("nodes drain n6");
                wait("n6 is removed", || cluster.cli("nodes remove n6").code == 0);
                network::kill_all(NODES);
                // Without the sync, a power cut would bring the removed node's directory back.
                Ran::of(&mut cluster.shell("rm -r disk6/data; sync -f disk6")).expect(0, "");
            }
            Membership => cluster.up([NODES]),
            Wipe => {
                network::kill_all(node);
                fs::remove_dir_all(cluster.path(&format!("disk{node}/data"))).unwrap();
            }
        }
    }

    fn roll_back(&mut self, node: usize) {
        let run = |cluster: &Cluster, script: String| {
            drop(Ran::of(&mut cluster.shell(&script)).expect(0, ""))
        };
        network::kill_all(node);
        run(&self.cluster, format!("cp -a disk{node}/data saved"));
        self.heal();

        network::kill_all(node);
        run(
            &self.cluster,
            format!("rm -r disk{node}/data; mv saved disk{node}/data; sync -f disk{node}"),
        );
    }

    fn heal(&mut self) {
        network::heal();
        self.disks.iter().for_each(Disk::thaw);
        self.disks.iter().for_each(Disk::make_room);
        let cluster = &mut self.cluster;
        let members = if cluster.path("disk6/data").exists() {
            NODES
        } else {
            VOTERS
        };

        (1..=NODES).for_each(|node| cluster.set_clock(node, 0));
        wait("the cluster is whole again", || {
            let running = cluster.running();
            for node in 1..=members {
                if !running.contains(&node) {
                    cluster.spawn(node, cluster.serve(node));
                    continue;
                }
                for pid in [cluster.pid(node)]
                    .into_iter()
                    .chain(children_of(cluster.pid(node)))
                {
                    cluster.signal_if_alive(pid, Signal::CONT);
                    cluster.limit_descriptors(pid, None);
                }
            }

            let status = cluster.cli("status --json");
            let is_back =
                |node: &&serde_json::Value| node["state"] == "active" && node["role"] != "worker";
            status.code == 0
                && status.json()["nodes"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(is_back)
                    .count()
                    == members
        });
    }
}
