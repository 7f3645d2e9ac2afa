//! A machine: its data directory, its flags, its cron files, and the node that runs on it.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use onecron_core::{
    FORMAT, NodeName, State, Time,
    clock::Agreed,
    files::{FileProposal, Listing, Source},
    membership::{Callee, Card, Roster, Seeds},
    model::*,
    request::*,
};
use onecron_schedule::CronFile;

use crate::{env::Env, jobs::Home, worker::Worker};

#[derive(Clone, Default)]
pub struct Disk {
    pub id: u64,
    starts: u64,
    /// The index of its cluster.
    pub cluster: Option<usize>,
    pub roster: Roster,
    pub replica: State,
    pub is_restored: bool,
}

impl Disk {
    pub fn empty(env: &mut Env) -> Self {
        Self {
            id: env.random.u64(..),
            ..Self::default()
        }
    }
}

/// One start of a node. All of it is lost in a crash.
pub struct Process {
    pub id: u64,
    pub started: Time,
    pub agreed: Option<Agreed>,
    pub heard_from_leader: Time,
    /// The address of a node that called it by another data directory's id.
    pub former_peer: Option<String>,
    /// Once it has been admitted.
    pub worker: Option<Worker>,
    /// No file has changed since the start.
    is_starting: bool,
    pub files: FileState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileState {
    Unreported,
    Known,
    /// The cluster knows them, and has not taken all.
    Disputed,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Down,
    Frozen,
    CutOff,
    /// It votes and sends, and hears no answer.
    Deaf,
}

pub struct Machine {
    /// Also its address.
    pub name: NodeName,
    pub seeds: Seeds,
    pub disk: Disk,
    pub saved_disk: Option<Disk>,
    pub files: BTreeMap<Home, Arc<CronFile>>,
    pub process: Option<Process>,
    /// With its end.
    pub fault: Option<(Fault, Time)>,
    /// Of its wall clock, in microseconds.
    pub clock_error: i64,
    /// When the node is next killed and started again.
    pub restart_at: Time,
}

impl Machine {
    pub fn has(&self, faults: &[Fault]) -> bool {
        self.fault.is_some_and(|(fault, _)| faults.contains(&fault))
    }

    pub fn is_reachable(&self) -> bool {
        self.process.is_some() && !self.has(&[Fault::Frozen, Fault::CutOff])
    }

    pub fn worker(&mut self) -> Option<&mut Worker> {
        self.process.as_mut()?.worker.as_mut()
    }

    pub fn start(&mut self, env: &mut Env) {
        self.disk.starts += 1;
        self.process = Some(Process {
            id: env.random.u64(..),
            started: env.now,
            agreed: None,
            heard_from_leader: Time::MIN,
            former_peer: None,
            worker: None,
            is_starting: true,
            files: FileState::Unreported,
        });
    }

    /// Its supervisor starts it again after a while.
    pub fn crash(&mut self, env: &mut Env, pause: Duration) {
        env.tell(format_args!("{} is down for {pause:?}", self.name));
        if let Some(worker) = self.worker() {
            worker.crash(env);
        }
        self.process = None;
        self.fault = Some((Fault::Down, env.now + pause));
    }

    pub fn is_in_touch(&self, now: Time) -> bool {
        self.process
            .as_ref()
            .is_some_and(|process| now.since(process.heard_from_leader) < Duration::from_secs(1))
    }

    pub fn epoch(&self) -> Epoch {
        Epoch {
            store: self.disk.id,
            start: self.disk.starts,
            lease: 0,
            process: self.process.as_ref().unwrap().id,
        }
    }

    pub fn card(&self, now: Time) -> Card {
        Card {
            id: self.disk.id,
            name: self.name.clone(),
            address: self.name.to_string(),
            votes: true,
            dry_run: false,
            cluster: if self.disk.roster.nodes.is_empty() {
                None
            } else {
                self.disk.cluster.map(|index| index as u64)
            },
            founders: self.seeds.peers().into_keys().collect(),
            lost_store: false,
            format: FORMAT,
            epoch: self.epoch(),
            is_in_touch: self.is_in_touch(now),
            founded: self.disk.replica.founded(),
            lineage: self.disk.replica.lineage(),
        }
    }

    pub fn as_callee<'a>(&'a self, roster: &'a Roster) -> Callee<'a> {
        Callee {
            id: self.disk.id,
            name: &self.name,
            cluster: self.disk.cluster.map(|index| index as u64),
            dry_run: false,
            roster,
            seeds: &self.seeds,
        }
    }

    pub fn be_admitted(&mut self, cluster: usize) {
        let applicant = Applicant::Node {
            name: self.name.clone(),
            epoch: self.epoch(),
            profile: Profile {
                max_running: 3,
                ..Profile::default()
            },
            settings: Settings {
                timezone: "UTC".into(),
                dry_run: false,
            },
            format: FORMAT,
            authorities: Vec::new(),
        };
        let process = self.process.as_mut().unwrap();
        process.worker = Some(Worker::new(
            self.name.clone(),
            applicant,
            process.id,
            cluster,
        ));
        self.disk.is_restored = false;
    }

    pub fn edit(&mut self, home: Home, file: Option<Arc<CronFile>>) {
        match file {
            Some(file) => drop(self.files.insert(home, file)),
            None => drop(self.files.remove(&home)),
        }
        if let Some(process) = &mut self.process {
            (process.is_starting, process.files) = (false, FileState::Unreported);
        }
    }

    /// What the node has to tell a cluster with this state, if anything.
    pub fn report_files(&mut self, state: &State) -> Option<DiskReport> {
        let source = |file: &Arc<CronFile>| Source {
            path: file.name.clone().into(),
            file: file.clone(),
            unterminated: false,
        };
        let listing = Listing {
            files: self.files.values().map(source).collect(),
            ..Listing::default()
        };

        let process = self.process.as_mut()?;
        let proposal = FileProposal::new(
            state,
            &self.name,
            Path::new("etc"),
            &listing,
            process.is_starting,
        );
        if proposal.report.is_none() {
            process.files = if proposal.problems.is_empty() {
                FileState::Known
            } else {
                FileState::Disputed
            };
        }
        proposal.report
    }
}
