//! Cluster time: measured against the voters' clocks, and carried forward on the monotonic clock.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use onecron_core::{
    Time,
    clock::{Agreed, Exchange, Reading, Round, Timekeeper},
    limits::CLOCK_TOLERANCE,
    pace::{Pace, Probe},
};
use onecron_link::Uptime;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::cluster::{
    Cluster,
    peers::{Internal, Lane},
    raft::stretched,
};

const ROUND: Duration = Duration::from_millis(500);

pub struct Clock {
    agreed: watch::Sender<Option<Agreed>>,
    offset_file: Option<PathBuf>,
    /// The voters that answered in the last round, this node included.
    reachable: Mutex<BTreeSet<u64>>,
}

impl Clock {
    pub fn new(offset_file: Option<PathBuf>) -> Self {
        Self {
            agreed: watch::Sender::default(),
            offset_file,
            reachable: Mutex::default(),
        }
    }

    /// `None` until enough clocks have been seen.
    pub fn agreed_now(&self) -> Option<Time> {
        self.agreed
            .borrow()
            .map(|agreed| Time::from_micros(Uptime::now().micros() + agreed.lead))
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
        self.agreed
            .borrow()
            .is_some_and(|agreed| !agreed.by_majority)
    }

    /// The wall clock minus cluster time, in microseconds.
    pub fn offset(&self) -> Option<i64> {
        let agreed = *self.agreed.borrow();
        agreed.map(|agreed| self.own_lead() - agreed.lead)
    }

    pub fn reachable(&self) -> BTreeSet<u64> {
        self.reachable.lock().clone()
    }

    pub fn reading(&self, sync: Duration) -> Reading {
        let agreed = if self.is_guess() {
            None
        } else {
            self.agreed_now().map(Time::micros)
        };
        Reading {
            wall: self.own_lead() + Uptime::now().micros(),
            agreed,
            sync,
        }
    }

    fn own_lead(&self) -> i64 {
        let injected = self.offset_file.as_ref().and_then(|path| {
            std::fs::read_to_string(path)
                .ok()?
                .trim()
                .parse::<i64>()
                .ok()
        });
        // The thread may be descheduled between reading the two clocks, so the tightest pair counts.
        let pair = |_| {
            let (before, wall) = (
                Uptime::now(),
                SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            );
            (before.elapsed(), wall.as_micros() as i64 - before.micros())
        };
        (0..3).map(pair).min().unwrap_or_default().1 + injected.unwrap_or(0) * 1_000_000
    }
}

/// Measures the voters' clocks for as long as the node runs.
pub async fn keep_time(cluster: &Cluster) {
    let clock = &cluster.clock;
    let (mut timekeeper, mut was_off) = (Timekeeper::default(), false);
    let mut pace = Pace::default();
    for round in 0..=u64::MAX {
        let measured = measure(cluster).await;
        let own_lead = measured.own_lead;
        keep_pace(cluster, &mut pace, &measured);

        if let Some(found) = timekeeper.conclude(measured) {
            // Those who wait are woken only for a change that matters to a timer.
            clock.agreed.send_if_modified(|agreed| {
                let old = agreed.replace(found);
                old.is_none_or(|old| (old.lead - found.lead).abs() > 1_000)
            });

            // On a guess, nobody knows whose clock is the wrong one.
            let is_off = found.by_majority
                && (own_lead - found.lead).abs() > CLOCK_TOLERANCE.as_micros() as i64;
            if is_off && !was_off {
                let offset_ms = (own_lead - found.lead) / 1_000;
                tracing::warn!(
                    offset_ms,
                    "this node's clock is off; it keeps to the cluster's time"
                );
            }
            was_off = is_off;
        }

        // Quick rounds at first, since nothing is claimed before the time is known.
        let hurry = clock.agreed_now().is_none() || round < 10;
        tokio::time::sleep(if hurry { ROUND / 10 } else { ROUND }).await;
    }
}

/// The same exchanges show how slow the network and the disks are.
fn keep_pace(cluster: &Cluster, pace: &mut Pace, round: &Round) {
    let probe = |exchange: &Exchange| Probe {
        voter: exchange.voter,
        round_trip: Duration::from_micros(exchange.received.abs_diff(exchange.sent)),
        sync: exchange.reading.sync,
    };
    let probes = Vec::from_iter(round.exchanges.iter().map(probe));
    let factor = pace.conclude(cluster.disk.kv.sync_time(), round.voters, &probes);

    if (factor > 1) != (stretched::factor() > 1) {
        tracing::info!(
            factor,
            "timeouts between the nodes now follow their round trips and syncs"
        );
    }
    stretched::set_factor(factor);
}

/// Reads the other voters' clocks, and notes which of them answered.
async fn measure(cluster: &Cluster) -> Round {
    let roster = cluster.consensus.roster();
    let exchange = |(voter, peer)| async move {
        let sent = Uptime::now().micros();
        let reading = cluster
            .peers
            .call(voter, peer, Lane::Control, ROUND * 2, &Internal::Clock)
            .await
            .ok()?;
        Some(Exchange {
            voter,
            sent,
            reading,
            received: Uptime::now().micros(),
        })
    };

    let exchanges: Vec<_> = join_all(roster.other_voters(cluster.id).map(exchange))
        .await
        .into_iter()
        .flatten()
        .collect();

    let is_voter = roster.voters.contains(&cluster.id);
    let answered = exchanges.iter().map(|exchange| exchange.voter);
    *cluster.clock.reachable.lock() = answered.chain(is_voter.then_some(cluster.id)).collect();

    Round {
        now: Uptime::now().micros(),
        own_lead: cluster.clock.own_lead(),
        is_voter,
        voters: cluster
            .admission
            .seeds
            .clocks(&roster, &cluster.replica.state()),
        exchanges,
        last_stamp: cluster.replica.state().last_stamp(),
    }
}
