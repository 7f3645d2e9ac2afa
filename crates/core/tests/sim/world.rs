//! The network, the leader, the clocks and the faults.

use std::{collections::BTreeMap, fmt, time::Duration};

use onecron_core::{State, Time, clock::agree, deadlines::Deadlines, model::LeaseId, request::*};
use onecron_schedule::{FileKind, NoHost, sections};

use crate::{
    judge::{JOBS, Judge},
    node::Node,
};

const TICK: Duration = Duration::from_millis(50);
const START: Time = Time::from_secs(1_800_000_000);
/// Ticks with faults, and ticks after they have healed.
const TROUBLE: u32 = 600;
const CALM: u32 = 500;

#[derive(Clone, Copy)]
pub struct RequestId {
    /// Of the node that sent it.
    pub start: u64,
    pub number: u64,
}

/// Between a node and whoever leads.
#[derive(Clone)]
pub enum Message {
    Submit(RequestId, Request),
    Renew {
        lease: LeaseId,
        sent: Time,
    },
    Answer(RequestId, Response),
    Renewed {
        lease: LeaseId,
        sent: Time,
        goes_on: bool,
    },
    /// The leader's own proposal, which counts only in its term.
    Duty(u64, Request),
}

/// What every part of the simulation shares.
pub struct Env {
    /// True time, which is also every node's monotonic clock.
    pub now: Time,
    pub random: fastrand::Rng,
    pub judge: Judge,
    /// From then on runs are short, so that every backlog can be worked off.
    pub healed: bool,
    /// How often a message is lost, and doubled, and long delayed.
    noise: f64,
    wire: BTreeMap<(Time, u64), (usize, Message)>,
    narrate: bool,
}

impl Env {
    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.f64() < probability
    }

    pub fn send(&mut self, node: usize, message: Message) {
        let copies = usize::from(!self.chance(self.noise)) + usize::from(self.chance(self.noise));
        for message in std::iter::repeat_n(message, copies) {
            let delay = if self.chance(self.noise) {
                self.random.u32(..100)
            } else {
                self.random.u32(..2)
            };
            self.wire.insert(
                (self.now + TICK * delay, self.random.u64(..)),
                (node, message),
            );
        }
    }

    pub fn tell(&self, what: fmt::Arguments) {
        if self.narrate {
            println!("{:?} {what}", self.now);
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Down,
    Frozen,
    CutOff,
    /// It votes and sends, and hears no answer.
    Deaf,
}

struct World {
    env: Env,
    nodes: [Node; 3],
    /// Each with its end.
    faults: [Option<(Fault, Time)>; 3],
    /// Of each wall clock, in microseconds. At most one is wrong.
    errors: [i64; 3],
    leader: Option<usize>,
    term: u64,
    deadlines: Deadlines,
    log: Vec<(Time, Request)>,
    state: State,
}

/// Returns how many runs there were.
pub fn simulate(seed: u64, narrate: bool) -> usize {
    let mut random = fastrand::Rng::with_seed(seed);
    let (noise, rate) = (
        [0.0, 0.02, 0.15][random.usize(..3)],
        [0.005, 0.02, 0.05][random.usize(..3)],
    );
    let mut world = World {
        env: Env {
            now: START,
            random,
            judge: Judge::default(),
            healed: false,
            noise,
            wire: BTreeMap::new(),
            narrate,
        },
        nodes: [0, 1, 2].map(|index| Node::start(index, 0, State::default())),
        faults: [None; 3],
        errors: [0; 3],
        leader: None,
        term: 0,
        deadlines: Deadlines::default(),
        log: Vec::new(),
        state: State::default(),
    };

    world.commit(START, job_set());
    for tick in 0..TROUBLE {
        if world.env.chance(rate) {
            world.strike(tick);
        }
        world.step(tick);
    }

    (world.faults, world.errors, world.env.noise) = ([None; 3], [0; 3], 0.0);
    world.env.healed = true;
    let healed = world.env.now;
    (0..CALM).for_each(|tick| world.step(tick));
    world
        .env
        .judge
        .conclude(&world.state, START, healed, world.env.now);
    for node in &mut world.nodes {
        node.replicate(&world.log[node.replica.revision() as usize..]);
        assert!(node.replica == world.state, "a replica differs");
    }
    world.env.judge.started.len()
}

fn job_set() -> Request {
    let text = JOBS
        .map(|(name, period, options)| {
            format!("# onecron: name={name} {options}\n@every {period}s true\n")
        })
        .concat();
    let file = Some(
        sections(&text).unwrap()[0]
            .parse("jobs", FileKind::User, &NoHost)
            .unwrap(),
    );
    let action = Action::SetFiles(vec![FileChange {
        name: "jobs".into(),
        file,
        origin: Origin::Operator,
    }]);
    Request::Operate(SignedAction {
        id: 0,
        by: "me".into(),
        action,
    })
}

impl World {
    fn has(&self, node: usize, faults: &[Fault]) -> bool {
        self.faults[node]
            .is_some_and(|(fault, until)| faults.contains(&fault) && self.env.now < until)
    }

    fn in_touch(&self, node: usize) -> bool {
        !self.has(node, &[Fault::Down, Fault::Frozen, Fault::CutOff])
    }

    fn strike(&mut self, tick: u32) {
        let random = &mut self.env.random;
        let (node, until) = (random.usize(..3), self.env.now + TICK * random.u32(1..160));
        let (victims, fault) = match random.u8(..11) {
            0 | 1 => (node..node + 1, Fault::Down),
            2 => (0..3, Fault::Down),
            3 => (node..node + 1, Fault::Frozen),
            4 | 5 => (node..node + 1, Fault::CutOff),
            6 => (node..node + 1, Fault::Deaf),
            7 => return self.leader = None,
            8 => {
                self.nodes[node].unfit_until = until.min(START + TICK * TROUBLE);
                return self
                    .env
                    .tell(format_args!("n{node} is unfit until {until:?}"));
            }
            _ => {
                self.errors = [0; 3];
                self.errors[node] =
                    [2, -2, -4, 30, -30, 86_400, -86_400][random.usize(..7)] * 1_000_000;
                return self
                    .env
                    .tell(format_args!("the clocks are off by {:?}", self.errors));
            }
        };

        for node in victims {
            let until = until + TICK * self.env.random.u32(..60);
            self.env
                .tell(format_args!("n{node} is {fault:?} until {until:?}"));
            self.faults[node] = Some((fault, until));
            if fault == Fault::Down {
                self.nodes[node].crash(&mut self.env);
                self.nodes[node] =
                    Node::start(node, u64::from(tick) + 1, self.nodes[node].replica.clone());
            }
        }
    }

    fn step(&mut self, tick: u32) {
        self.env.now = self.env.now + TICK;
        let present = Vec::from_iter((0..3).filter(|node| self.in_touch(*node)));
        if tick.is_multiple_of(10) {
            self.agree_on_time(&present);
        }

        self.leader = self
            .leader
            .filter(|leader| present.contains(leader) && present.len() >= 2);
        if self.leader.is_none() && present.len() >= 2 && self.env.chance(0.2) {
            (self.leader, self.term) = (
                self.env.random.choice(present.iter().copied()),
                self.term + 1,
            );
        }

        self.nodes
            .iter_mut()
            .for_each(|node| node.watch_runs(&mut self.env));
        while let Some(due) = self
            .env
            .wire
            .first_entry()
            .filter(|due| due.key().0 <= self.env.now)
        {
            let (node, message) = due.remove();
            self.deliver(node, message);
        }

        if let Some((leader, now)) = self.leading().filter(|_| tick.is_multiple_of(2)) {
            let overdue = self
                .deadlines
                .overdue(self.term, &self.state, self.env.now.since(START));
            let lapsed = self
                .state
                .next_lapse()
                .filter(|at| *at <= now)
                .map(|_| Request::Tick);
            for request in overdue.into_iter().map(Request::Expire).chain(lapsed) {
                self.env.send(leader, Message::Duty(self.term, request));
            }
        }

        for index in 0..3 {
            if self.in_touch(index)
                && self.leader.is_some()
                && !self.env.chance(self.env.noise * 5.0)
            {
                let node = &mut self.nodes[index];
                node.replicate(&self.log[node.replica.revision() as usize..]);
            }
            if !self.has(index, &[Fault::Down, Fault::Frozen]) {
                self.nodes[index].step(&mut self.env);
            }
        }
    }

    fn agree_on_time(&mut self, present: &[usize]) {
        let settled = present
            .iter()
            .filter_map(|node| self.nodes[*node].agreed)
            .find(|agreed| agreed.by_majority);
        for &index in present {
            let node = &mut self.nodes[index];
            let floor = node.replica.last_stamp().micros() - self.env.now.micros();
            let current = node
                .agreed
                .filter(|own| own.by_majority)
                .or(settled)
                .or(node.agreed);
            node.agreed = agree(
                present.iter().map(|node| self.errors[*node]).collect(),
                3,
                current,
                floor,
            );
        }
    }

    /// The leader, with the stamp that it would give an entry.
    fn leading(&self) -> Option<(usize, Time)> {
        let leader = self.leader?;
        Some((leader, self.nodes[leader].cluster_time(self.env.now)?))
    }

    fn commit(&mut self, now: Time, request: Request) -> Response {
        let response = self.state.apply(now, &request, &mut Vec::new());
        self.env.tell(format_args!("  {request:?} => {response:?}"));
        self.log.push((now, request));
        response
    }

    fn deliver(&mut self, node: usize, message: Message) {
        let to_node = matches!(message, Message::Answer(..) | Message::Renewed { .. });
        if to_node && self.has(node, &[Fault::Frozen]) {
            // It waits in the socket.
            return self.env.send(node, message);
        }

        // What a node sent before it died or froze may still arrive.
        if self.has(
            node,
            if to_node {
                &[Fault::Down, Fault::CutOff, Fault::Deaf]
            } else {
                &[Fault::CutOff]
            },
        ) {
            return;
        }

        match (message, self.leading()) {
            (Message::Answer(id, response), _) => {
                self.nodes[node].answered(id, response, self.env.now)
            }
            (
                Message::Renewed {
                    lease,
                    sent,
                    goes_on,
                },
                _,
            ) => self.nodes[node].renewed(lease, sent, goes_on, self.env.now),
            (Message::Submit(id, request), Some((_, now))) => {
                let response = self.commit(now, request);
                self.env.send(node, Message::Answer(id, response));
            }
            (Message::Renew { lease, sent }, Some(_)) => {
                let goes_on = self
                    .deadlines
                    .renew(self.term, lease, &self.state, self.env.now.since(START))
                    .unwrap();
                self.env.send(
                    node,
                    Message::Renewed {
                        lease,
                        sent,
                        goes_on,
                    },
                );
            }
            (Message::Duty(term, request), Some((_, now))) if term == self.term => {
                drop(self.commit(now, request))
            }
            _ => {}
        }
    }
}
