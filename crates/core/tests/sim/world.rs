//! One run: the machines, their clusters, the leaders and the clocks, tick by tick.

use std::{collections::BTreeMap, time::Duration};

use onecron_core::{
    State, Time,
    clock::agree,
    membership::{Seeds, turn_away},
    request::*,
};

use crate::{
    cluster::Cluster,
    env::{Env, Message, Route, START, TICK},
    jobs::random_jobs,
    judge::{Judge, Wishes},
    machine::{Disk, Fault, FileState, Machine},
    worker::Worker,
};

/// Ticks with faults and operators, and ticks after they have stopped.
const TROUBLE: u32 = 700;
const CALM: u32 = 500;

pub struct World {
    pub env: Env,
    pub machines: Vec<Machine>,
    /// There is more than one after a restore, or when something has gone wrong.
    pub clusters: Vec<Cluster>,
    /// The processes of the program, oldest first.
    pub programs: Vec<Worker>,
    /// What still runs on machines that were cut off and replaced.
    pub ghosts: Vec<Worker>,
    pub backup: Option<(State, Wishes)>,
    /// The data directories of the nodes that an operator has removed.
    pub removed: Vec<u64>,
    /// The number of the last version of any file.
    pub version: u32,
    /// One machine has `plain` under another name.
    pub has_odd_name: bool,
}

pub fn all_as_peers() -> Seeds {
    Seeds::Peers(BTreeMap::from(
        ["n0", "n1", "n2"].map(|name| (name.parse().unwrap(), name.into())),
    ))
}

/// Returns how many runs there were.
pub fn simulate(seed: u64, narrate: bool) -> usize {
    let mut world = World::new(seed, narrate);
    let fault_rate = [0.003, 0.015, 0.04][world.env.random.usize(..3)];
    let action_rate = [0.005, 0.03][world.env.random.usize(..2)];
    for tick in 0..TROUBLE {
        if world.env.chance(fault_rate) {
            world.strike();
        }
        if world.env.chance(action_rate) {
            world.act();
        }
        world.step(tick);
    }

    world.heal();
    let mut ticks = TROUBLE..TROUBLE + CALM;
    while !world.is_whole() {
        world.step(
            ticks
                .next()
                .expect("stuck: the cluster has not become whole"),
        );
    }
    (0..world.clusters.len()).for_each(|cluster| world.set_up_team(cluster));
    world.put_everything_right();

    let healed = world.env.now;
    (0..CALM).for_each(|tick| world.step(tick));
    // A group's line is served in order, and the faults may have left it long.
    if !world.env.judge.have_all_gone_on(healed) {
        (CALM..2 * CALM).for_each(|tick| world.step(tick));
    }
    world.check_files_are_in_force();
    let cluster = &world.clusters[world.machines[0].disk.cluster.unwrap()];
    world
        .env
        .judge
        .conclude(&cluster.state, healed, world.env.now);
    cluster.check_replay();
    world.env.judge.started.len()
}

impl World {
    fn new(seed: u64, narrate: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let judge = Judge::new(random_jobs(&mut random));
        let mut env = Env::new(random, judge, narrate);
        env.tell(format_args!("{:#?}", env.judge.jobs));

        let grows_from_one = env.chance(0.3);
        let machine = |index| Machine {
            name: format!("n{index}").parse().unwrap(),
            seeds: match index {
                _ if !grows_from_one => all_as_peers(),
                0 => Seeds::Alone,
                _ => Seeds::Join(vec!["n0".into(), "n1".into(), "n2".into()]),
            },
            disk: Disk::empty(&mut env),
            saved_disk: None,
            files: BTreeMap::new(),
            process: None,
            fault: None,
            clock_error: 0,
            restart_at: Time::MAX,
        };

        let mut world = Self {
            machines: (0..3).map(machine).collect(),
            has_odd_name: env.chance(0.3),
            env,
            clusters: Vec::new(),
            programs: Vec::new(),
            ghosts: Vec::new(),
            backup: None,
            removed: Vec::new(),
            version: 0,
        };
        world.deploy_everything();
        world
    }

    fn step(&mut self, tick: u32) {
        self.env.now = self.env.now + TICK;
        self.supervise();
        for cluster in 0..self.clusters.len() {
            let voters = self.present_voters(cluster);
            if tick.is_multiple_of(10) {
                self.agree_on_time(cluster, &voters);
            }
            self.elect(cluster, &voters);
            self.call_members(cluster, &voters);
            self.set_up_team(cluster);
        }

        let on_machines = self.machines.iter_mut().filter_map(Machine::worker);
        for worker in on_machines
            .chain(&mut self.programs)
            .chain(&mut self.ghosts)
        {
            worker.watch_runs(&mut self.env);
        }
        while let Some((route, message)) = self.env.next_arrival() {
            self.deliver(route, message);
        }
        if tick.is_multiple_of(2) {
            (0..self.clusters.len()).for_each(|cluster| self.do_duties(cluster));
        }

        for index in 0..self.machines.len() {
            self.step_machine(index, tick);
        }
        self.step_programs();
    }

    fn supervise(&mut self) {
        let now = self.env.now;
        for machine in &mut self.machines {
            if machine.restart_at <= now {
                machine.restart_at = Time::MAX;
                machine.crash(&mut self.env, TICK);
            }
            machine.fault.take_if(|(_, until)| *until <= now);
            if machine.process.is_none() && !machine.has(&[Fault::Down]) {
                machine.start(&mut self.env);
            }
        }
    }

    fn step_machine(&mut self, index: usize, tick: u32) {
        let machine = &mut self.machines[index];
        if machine.process.is_none() || machine.has(&[Fault::Frozen]) {
            return;
        }
        match machine.worker() {
            Some(worker) => worker.step(&mut self.env),
            None if tick.is_multiple_of(3) => self.seek_cluster(index),
            None => {}
        }
        if tick.is_multiple_of(4) {
            self.report_files(index, tick);
        }
    }

    /// A node schedules for a program, so it has the leader's time and state.
    fn step_programs(&mut self) {
        for program in &mut self.programs {
            let cluster = &self.clusters[program.route.cluster];
            if let Some(process) = cluster
                .leader
                .and_then(|leader| self.machines[leader].process.as_ref())
            {
                program.agreed = process.agreed.or(program.agreed);
                program.catch_up(cluster);
            }
            program.step(&mut self.env);
        }
    }

    fn report_files(&mut self, index: usize, tick: u32) {
        let machine = &mut self.machines[index];
        let is_due = machine
            .process
            .as_ref()
            .is_some_and(|process| match process.files {
                FileState::Unreported => true,
                FileState::Disputed => tick.is_multiple_of(40),
                FileState::Known => false,
            });
        if !is_due
            || !machine.is_reachable()
            || !machine.worker().is_some_and(|worker| worker.is_current())
        {
            return;
        }

        if self.removed.contains(&machine.disk.id) {
            return;
        }
        let cluster = machine.disk.cluster.unwrap();
        let Some(stamp) = self.stamp(cluster) else {
            return;
        };
        if let Some(report) = self.machines[index].report_files(&self.clusters[cluster].state) {
            let before = self.clusters[cluster].state.clone();
            let result =
                self.clusters[cluster].operate(&mut self.env, stamp, Action::ReportDisk(report));
            assert!(
                result.is_ok(),
                "invalid: a report entered the log and was refused: {result:?}"
            );
            self.check_change_by_disk(index, &before, &self.clusters[cluster].state);
        }
    }

    pub fn present_voters(&self, cluster: usize) -> Vec<usize> {
        let voters = &self.clusters[cluster].roster.voters;
        let votes = |machine: &Machine| {
            machine.is_reachable()
                && machine.disk.cluster == Some(cluster)
                && voters.contains(&machine.disk.id)
        };
        (0..self.machines.len())
            .filter(|index| votes(&self.machines[*index]))
            .collect()
    }

    fn elect(&mut self, cluster: usize, present: &[usize]) {
        let cluster = &mut self.clusters[cluster];
        let has_majority = 2 * present.len() > cluster.roster.voters.len();
        cluster.leader = cluster
            .leader
            .filter(|leader| present.contains(leader) && has_majority);
        if cluster.leader.is_none() && has_majority && self.env.chance(0.2) {
            cluster.leader = self.env.random.choice(present.iter().copied());
            cluster.roster.term += 1;
        }
    }

    fn agree_on_time(&mut self, cluster: usize, present: &[usize]) {
        let leads = Vec::from_iter(
            present
                .iter()
                .map(|index| self.machines[*index].clock_error),
        );
        let followed = |index: &usize| {
            self.machines[*index]
                .process
                .as_ref()?
                .agreed
                .filter(|agreed| agreed.by_majority)
        };
        let settled = present.iter().find_map(followed);

        for index in present {
            let Machine {
                seeds,
                disk,
                process: Some(process),
                ..
            } = &mut self.machines[*index]
            else {
                continue;
            };
            let floor = disk.replica.last_stamp().micros() - self.env.now.micros();
            let current = process
                .agreed
                .filter(|own| own.by_majority)
                .or(settled)
                .or(process.agreed);
            let clocks = seeds.clocks(&self.clusters[cluster].roster, &disk.replica);
            process.agreed = agree(leads.clone(), clocks, current, floor);
        }
        for process in self
            .machines
            .iter_mut()
            .filter_map(|machine| machine.process.as_mut())
        {
            if let Some(worker) = &mut process.worker {
                worker.agreed = process.agreed;
            }
        }
    }

    /// The stamp that the cluster's leader would give an entry, and whether that is a guess.
    fn leaders_time(&self, cluster: usize) -> Option<(Time, bool)> {
        let agreed = self.machines[self.clusters[cluster].leader?]
            .process
            .as_ref()?
            .agreed?;
        Some((
            Time::from_micros(self.env.now.micros() + agreed.lead),
            !agreed.by_majority,
        ))
    }

    pub fn stamp(&self, cluster: usize) -> Option<Time> {
        self.leaders_time(cluster).map(|(stamp, _)| stamp)
    }

    fn do_duties(&mut self, index: usize) {
        let Some((stamp, is_guess)) = self.leaders_time(index) else {
            return;
        };
        let Cluster {
            roster,
            leader,
            deadlines,
            state,
            ..
        } = &mut self.clusters[index];
        let route = Route {
            process: self.machines[leader.unwrap()].epoch().process,
            cluster: index,
        };

        let overdue = deadlines.overdue(roster.term, state, self.env.now.since(START));
        let lapsed = state
            .next_lapse()
            .filter(|at| *at <= stamp)
            .map(|_| Request::Tick);
        let guessing =
            (is_guess != state.is_time_guessed()).then_some(Request::TimeIsGuessed(is_guess));
        for request in overdue
            .into_iter()
            .map(Request::Expire)
            .chain(lapsed)
            .chain(guessing)
        {
            self.env.send(route, Message::Duty(roster.term, request));
        }
    }

    fn deliver(&mut self, route: Route, message: Message) {
        let is_its_machine = |machine: &&mut Machine| {
            machine
                .process
                .as_ref()
                .is_some_and(|process| process.id == route.process)
        };
        let machine = self.machines.iter_mut().find(is_its_machine);
        if machine
            .as_ref()
            .is_some_and(|machine| machine.has(&[Fault::CutOff]))
        {
            return;
        }
        // What a process sent before it died or froze may still arrive.
        if !matches!(
            message,
            Message::Answer(..) | Message::Renewed { .. } | Message::Beat { .. }
        ) {
            return self.deliver_to_leader(route, message);
        }

        let worker = match machine {
            Some(machine) if machine.has(&[Fault::Deaf]) => None,
            // It waits in the socket.
            Some(machine) if machine.has(&[Fault::Frozen]) => return self.env.send(route, message),
            Some(machine) if matches!(message, Message::Answer(_, Response::Rejected(_))) => {
                return machine.crash(&mut self.env, Duration::from_secs(1));
            }
            Some(machine) => machine.worker(),
            None => self
                .programs
                .iter_mut()
                .find(|program| program.route.process == route.process),
        };
        if let Some(worker) = worker {
            worker.receive(message, self.env.now);
        }
    }

    fn deliver_to_leader(&mut self, route: Route, message: Message) {
        let Some((stamp, is_guess)) = self.leaders_time(route.cluster) else {
            return;
        };
        let (cluster, env) = (&mut self.clusters[route.cluster], &mut self.env);
        match message {
            Message::Submit(id, request) => {
                let turned_away = match &request {
                    Request::Open(open) => {
                        turn_away(open, &cluster.state, &cluster.roster, is_guess)
                    }
                    _ => None,
                };
                let response = turned_away.unwrap_or_else(|| cluster.commit(env, stamp, request));
                env.send(route, Message::Answer(id, response));
            }
            Message::Renew { lease, sent } => {
                let goes_on = cluster
                    .deadlines
                    .renew(
                        cluster.roster.term,
                        lease,
                        &cluster.state,
                        env.now.since(START),
                    )
                    .unwrap();
                env.send(
                    route,
                    Message::Renewed {
                        lease,
                        sent,
                        goes_on,
                    },
                );
            }
            Message::Heartbeat {
                job,
                token,
                sent,
                ending,
            } => {
                if let Some(ending) = ending {
                    cluster.commit(env, stamp, Request::Report { job, token, ending });
                }
                if let Some(beat) = cluster.heartbeat(env, stamp, job, token, sent) {
                    env.send(route, beat);
                }
            }
            Message::Duty(term, request) if term == cluster.roster.term => {
                drop(cluster.commit(env, stamp, request))
            }
            _ => {}
        }
    }
}
