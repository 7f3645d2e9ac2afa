//! How much a node stretches Raft's timeouts, from the round trips and syncs that it has measured.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

/// What an election may take at the normal pace. It is Raft's shortest election timeout.
pub const ELECTION: Duration = Duration::from_millis(220);

/// Enough for syncs of two seconds. Anything slower is a stalled disk.
const MOST: u32 = 64;

/// The least of the last few measurements. One slow sync or exchange is a hiccup, and must not slow failover.
#[derive(Debug, Default)]
pub struct Lately(VecDeque<Duration>);

impl Lately {
    pub fn add(&mut self, measured: Duration) {
        self.0.push_front(measured);
        self.0.truncate(3);
    }

    pub fn least(&self) -> Duration {
        self.0.iter().copied().min().unwrap_or_default()
    }
}

/// One answer from another voter.
pub struct Probe {
    pub voter: u64,
    pub round_trip: Duration,
    /// How long its syncs take.
    pub sync: Duration,
}

#[derive(Default)]
pub struct Pace {
    round_trips: BTreeMap<u64, Lately>,
    /// What the slowest voter that a majority needs added to an election, when a majority last answered.
    others_share: Option<Duration>,
}

impl Pace {
    /// Returns the factor by which timeouts are stretched. An election takes two round trips, and a vote costs
    /// three syncs on the candidate and three on each voter.
    pub fn conclude(&mut self, own_sync: Duration, voters: usize, probes: &[Probe]) -> u32 {
        let mut shares = Vec::new();
        for probe in probes {
            let round_trips = self.round_trips.entry(probe.voter).or_default();
            round_trips.add(probe.round_trip);
            shares.push(2 * round_trips.least() + 3 * probe.sync);
        }
        shares.sort_unstable();
        if let Some(slowest_needed) = shares.get((voters / 2).saturating_sub(1)) {
            self.others_share = Some(*slowest_needed);
        }

        let election = 3 * own_sync + self.others_share.unwrap_or(3 * own_sync);
        (election.div_duration_f32(ELECTION).ceil() as u32).clamp(1, MOST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn probes(round_trips: &[u64]) -> Vec<Probe> {
        let probe = |(voter, millis): (u64, &u64)| Probe {
            voter,
            round_trip: Duration::from_millis(*millis),
            sync: Duration::ZERO,
        };
        (0..).zip(round_trips).map(probe).collect()
    }

    #[test]
    fn only_a_lasting_delay_of_a_voter_that_is_needed_slows_the_pace() {
        let mut pace = Pace::default();
        let mut round =
            |round_trips: &[u64]| pace.conclude(Duration::ZERO, 3, &probes(round_trips));
        assert_eq!(round(&[1, 500]), 1);
        assert_eq!(
            [round(&[500, 500]), round(&[500, 500]), round(&[500, 500])],
            [1, 1, 5]
        );
        assert_eq!([round(&[]), round(&[1, 500])], [5, 1]);

        assert_eq!(Pace::default().conclude(Duration::from_secs(1), 3, &[]), 28);
    }
}
