//! Cluster time: measured against the voters' clocks, and carried forward on the monotonic clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use onecron_core::{
    Time,
    clock::{Agreed, Bounds, agree},
    limits::CLOCK_TOLERANCE,
};
use onecron_link::Uptime;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    node::Node,
    peers::{Internal, Lane},
};

const ROUND: Duration = Duration::from_millis(500);

/// Rounds for which a jump must persist. While a wrong clock is put right and another goes wrong,
/// one round can see the two agree.
const ROUNDS_BEFORE_JUMP: u32 = 3;

/// How long a cold start waits for the other voters before it guesses between clocks that disagree.
const PATIENCE: Duration = Duration::from_secs(3);

/// What a node's clocks show.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reading {
    wall: i64,
    /// Its cluster time, if that goes back to a majority.
    agreed: Option<i64>,
}

pub struct Clock {
    agreed: watch::Sender<Option<Agreed>>,
    offset_file: Option<PathBuf>,
    /// The voters that answered in the last round, this node included.
    reachable: Mutex<BTreeSet<u64>>,
}

impl Clock {
    pub fn new(offset_file: Option<PathBuf>) -> Self {
        Self { agreed: watch::Sender::default(), offset_file, reachable: Mutex::default() }
    }

    /// `None` until enough clocks have been seen.
    pub fn agreed_now(&self) -> Option<Time> {
        self.agreed.borrow().map(|agreed| Time::from_micros(Uptime::now().micros() + agreed.lead))
    }

    /// Cluster time, or for want of it the wall clock. Only for display and for waiting.
    pub fn now(&self) -> Time {
        self.at(Uptime::now())
    }

    pub fn at(&self, uptime: Uptime) -> Time {
        let lead = self.agreed.borrow().map(|agreed| agreed.lead);
        Time::from_micros(uptime.micros() + lead.unwrap_or_else(|| self.own_lead()))
    }

    /// Changes when cluster time is first known, or jumps.
    pub fn subscribe(&self) -> watch::Receiver<Option<Agreed>> {
        self.agreed.subscribe()
    }

    pub fn is_guess(&self) -> bool {
        self.agreed.borrow().is_some_and(|agreed| !agreed.by_majority)
    }

    /// The wall clock minus cluster time, in microseconds.
    pub fn offset(&self) -> Option<i64> {
        let agreed = *self.agreed.borrow();
        agreed.map(|agreed| self.own_lead() - agreed.lead)
    }

    pub fn reachable(&self) -> BTreeSet<u64> {
        self.reachable.lock().clone()
    }

    pub fn reading(&self) -> Reading {
        let agreed = self.agreed_now().filter(|_| !self.is_guess()).map(Time::micros);
        Reading { wall: self.own_lead() + Uptime::now().micros(), agreed }
    }

    fn own_lead(&self) -> i64 {
        let injected = self
            .offset_file
            .as_ref()
            .and_then(|path| std::fs::read_to_string(path).ok()?.trim().parse::<i64>().ok());
        // The thread may be descheduled between reading the two clocks, so the tightest pair counts.
        let pair = |_| {
            let (before, wall) = (Uptime::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
            (before.elapsed(), wall.as_micros() as i64 - before.micros())
        };
        (0..3).map(pair).min().unwrap_or_default().1 + injected.unwrap_or(0) * 1_000_000
    }
}

/// Measures the voters' clocks for as long as the node runs.
pub async fn keep_time(node: &Node) {
    let clock = &node.clock;
    let mut bounds: BTreeMap<u64, Bounds> = BTreeMap::new();
    let (mut jumping, mut guessing_since, mut flagged) = (0, None, false);
    for round in 0_u64.. {
        let roster = node.consensus.roster();
        let others = roster.nodes.iter().filter(|(id, _)| roster.voters.contains(id) && **id != node.id);
        let readings = join_all(others.map(|(id, peer)| async move {
            let sent = Uptime::now().micros();
            let reading: Reading =
                node.peers.call(*id, peer, Lane::Control, ROUND * 2, &Internal::Clock).await.ok()?;
            Some((*id, Bounds::new(sent, reading.wall, Uptime::now().micros()), reading))
        }));
        let readings: Vec<_> = readings.await.into_iter().flatten().collect();

        let own = clock.own_lead();
        let mut leads: BTreeMap<_, _> =
            roster.voters.get(&node.id).map(|id| (*id, own)).into_iter().collect();
        let mut theirs = None;
        for (id, measured, reading) in readings {
            let lead = bounds
                .entry(id)
                .and_modify(|known| *known = known.narrowed(measured))
                .or_insert(measured)
                .estimate(own);
            leads.insert(id, lead);
            theirs = theirs.or(reading
                .agreed
                .map(|agreed| Agreed { lead: lead + agreed - reading.wall, by_majority: true }));
        }
        *clock.reachable.lock() = leads.keys().copied().collect();

        let current = *clock.agreed.borrow();
        let settled = current.filter(|current| current.by_majority);
        let floor = node.replica.state().last_stamp().micros() - Uptime::now().micros();
        let found =
            agree(leads.into_values().collect(), roster.voters.len(), settled.or(theirs).or(current), floor);
        let tolerance = CLOCK_TOLERANCE.as_micros() as i64;
        let jumps =
            found.zip(settled).is_some_and(|(found, settled)| (found.lead - settled.lead).abs() > tolerance);
        jumping = if jumps { jumping + 1 } else { 0 };
        let guess = found.is_some_and(|found| !found.by_majority);
        let too_soon = (jumps && jumping < ROUNDS_BEFORE_JUMP)
            || (guess && guessing_since.get_or_insert_with(Uptime::now).elapsed() < PATIENCE);
        if let Some(found) = found.filter(|_| !too_soon) {
            clock.agreed.send_if_modified(|agreed| {
                agreed.replace(found).is_none_or(|old| (old.lead - found.lead).abs() > 1_000)
            });
            let offset_ms = (own - found.lead) / 1_000;
            if !std::mem::replace(&mut flagged, (own - found.lead).abs() > tolerance) && flagged {
                tracing::warn!(offset_ms, "this node's clock is off; it keeps to the cluster's time");
            }
        }
        // Quick rounds at first, since nothing is claimed before the time is known.
        let hurry = clock.agreed_now().is_none() || round < 10;
        tokio::time::sleep(if hurry { ROUND / 10 } else { ROUND }).await;
    }
}
