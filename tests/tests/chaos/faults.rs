//! What is done to the cluster.

use std::{collections::BTreeMap, fs, thread::sleep, time::Duration};

use onecron_tests::*;
use rustix::process::Signal;

use crate::network;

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
    /// A fourth voter joins, or is removed.
    Membership,
    Wipe,
}

use Fault::*;

const ALL: [Fault; 16] = [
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
];

pub struct Chaos {
    /// They come first, so that they are thawed before the nodes are killed.
    pub disks: Vec<Disk>,
    pub cluster: Cluster,
    pub random: fastrand::Rng,
    pub struck: BTreeMap<Fault, u64>,
}

impl Chaos {
    /// One fault or two, for shorter or longer than a lease. Then all is put right.
    pub fn round(&mut self) {
        let leader = self.cluster.leader();
        // Every kind has its turn, even in a short run.
        let mut kinds = ALL;
        self.random.shuffle(&mut kinds);
        kinds.sort_by_key(|kind| self.struck.contains_key(kind));
        let second =
            Some(kinds[1]).filter(|kind| self.random.bool() && !matches!(kind, Membership | Wipe));
        for fault in [kinds[0]].into_iter().chain(second) {
            let node = if fault == LeaderAlone {
                leader
            } else {
                self.random.usize(1..=3)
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
        let (cluster, others) = (&mut self.cluster, (1..=4).filter(|other| *other != node));
        // A process that waits for a frozen disk does not die, and neither does the disk fill.
        if matches!(fault, Kill | PowerCut | PowerCutOfAll | FullDisk) {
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
            Partition | LeaderAlone => others.for_each(|other| {
                [(node, other), (other, node)]
                    .into_iter()
                    .for_each(|(from, to)| network::lose(from, to, 1.0))
            }),
            OneWay => network::lose(node % 3 + 1, node, 1.0),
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
                    1..=4
                };
                victims.clone().for_each(network::kill_all);
                victims.for_each(|node| self.disks[node - 1].cut_power());
            }
            FullDisk => self.disks[node - 1].fill(),
            Membership if cluster.running().contains(&4) => {
                cluster.ok("nodes drain n4");
                wait("n4 is removed", || cluster.cli("nodes remove n4").code == 0);
                network::kill_all(4);
                fs::remove_dir_all(cluster.path("disk4/data")).unwrap();
            }
            Membership => cluster.up([4]),
            Wipe => {
                network::kill_all(node);
                fs::remove_dir_all(cluster.path(&format!("disk{node}/data"))).unwrap();
            }
        }
    }

    fn heal(&mut self) {
        network::heal();
        self.disks.iter().for_each(Disk::thaw);
        self.disks.iter().for_each(Disk::make_room);
        let cluster = &mut self.cluster;
        let members = if cluster.path("disk4/data").exists() {
            4
        } else {
            3
        };

        (1..=4).for_each(|node| cluster.set_clock(node, 0));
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
