//! Time, chance and the network.

use std::{collections::BTreeMap, fmt, time::Duration};

use onecron_core::{
    Time,
    model::{JobId, LeaseId, Token},
    request::*,
};

use crate::judge::Judge;

pub const TICK: Duration = Duration::from_millis(50);
pub const START: Time = Time::from_secs(1_800_000_000);

/// A connection between a process and whoever leads its cluster.
#[derive(Clone, Copy)]
pub struct Route {
    pub process: u64,
    pub cluster: usize,
}

#[derive(Clone)]
pub enum Message {
    Submit(u64, Request),
    Renew {
        lease: LeaseId,
        sent: Time,
    },
    Answer(u64, Response),
    Renewed {
        lease: LeaseId,
        sent: Time,
        goes_on: bool,
    },
    /// For a run that has a lease of its own. With a result it is `finish`.
    Heartbeat {
        job: JobId,
        token: Token,
        sent: Time,
        ending: Option<Box<Ending>>,
    },
    /// Without a time, the run has ended.
    Beat {
        token: Token,
        safe_until: Option<Time>,
        stop: bool,
    },
    /// The leader's own proposal, which counts only in its term.
    Duty(u64, Request),
}

/// What every part of the simulation shares.
pub struct Env {
    /// True time, which is also every machine's monotonic clock.
    pub now: Time,
    pub random: fastrand::Rng,
    pub judge: Judge,
    /// From then on runs are short and succeed, so that every backlog can be worked off.
    pub healed: bool,
    /// How often a message is lost, and doubled, and long delayed.
    pub noise: f64,
    wire: BTreeMap<(Time, u64), (Route, Message)>,
    narrate: bool,
}

impl Env {
    pub fn new(mut random: fastrand::Rng, judge: Judge, narrate: bool) -> Self {
        let noise = [0.0, 0.02, 0.15][random.usize(..3)];
        Self {
            now: START,
            random,
            judge,
            healed: false,
            noise,
            wire: BTreeMap::new(),
            narrate,
        }
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.f64() < probability
    }

    pub fn send(&mut self, route: Route, message: Message) {
        let copies = usize::from(!self.chance(self.noise)) + usize::from(self.chance(self.noise));
        for message in std::iter::repeat_n(message, copies) {
            let longest = if self.chance(self.noise) { 100 } else { 2 };
            let arrival = self.now + TICK * self.random.u32(..longest);
            self.wire
                .insert((arrival, self.random.u64(..)), (route, message));
        }
    }

    pub fn next_arrival(&mut self) -> Option<(Route, Message)> {
        self.wire
            .first_entry()
            .filter(|first| first.key().0 <= self.now)
            .map(|first| first.remove())
    }

    pub fn tell(&self, what: fmt::Arguments) {
        if self.narrate {
            println!("{:?} {what}", self.now);
        }
    }
}
