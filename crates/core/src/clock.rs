//! Choosing cluster time from the voters' clocks.
//!
//! A clock is represented by its lead: what it shows, minus this node's monotonic clock, in
//! microseconds. A lead stays constant while the clock runs true, so samples taken at different
//! moments compare directly, and cluster time is carried forward by keeping one.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Time, limits::CLOCK_TOLERANCE};

const TOLERANCE: i64 = CLOCK_TOLERANCE.as_micros() as i64;

/// The lead that cluster time has over this node's monotonic clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Agreed {
    pub lead: i64,
    /// Whether it continues what a majority agreed on. If not, it is a guess, and flagged.
    pub by_majority: bool,
}

/// Cluster time, from the leads of the voters that answer now.
///
/// `current` is what this node or a peer followed so far. `floor` is the lead of a clock that shows
/// the last committed stamp. `None` means that too few clocks are known to tell the time at all.
pub fn agree(
    mut leads: Vec<i64>,
    voters: usize,
    current: Option<Agreed>,
    floor: i64,
) -> Option<Agreed> {
    leads.sort_unstable();
    let majority = voters / 2 + 1;
    if leads.len() < majority {
        return current;
    }

    let median = leads[(leads.len() - 1) / 2];
    let complete = leads.len() == voters && voters % 2 == 1;
    let close = leads
        .windows(majority)
        .find(|group| group[majority - 1] - group[0] <= TOLERANCE);
    if complete || close.is_some() {
        let lead = close.map_or(median, |group| median.clamp(group[0], group[majority - 1]));
        return Some(Agreed {
            lead,
            by_majority: true,
        });
    }

    if let Some(current) = current.filter(|current| current.by_majority) {
        let continues = leads
            .iter()
            .copied()
            .find(|lead| (lead - current.lead).abs() <= TOLERANCE);
        return Some(Agreed {
            lead: continues.unwrap_or(current.lead),
            by_majority: true,
        });
    }

    // Too early only delays a firing, while too late would run it before its time.
    let plausible = leads.iter().copied().find(|lead| *lead >= floor);
    Some(Agreed {
        lead: plausible.unwrap_or(leads[leads.len() - 1]),
        by_majority: false,
    })
}

/// Rounds for which a jump must persist. While a wrong clock is put right and another goes wrong,
/// one round can see the two agree.
const ROUNDS_BEFORE_JUMP: u32 = 3;

/// How long a cold start waits for the other voters before it guesses between clocks that disagree.
const PATIENCE: Duration = Duration::from_secs(3);

/// What a node's clocks show.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reading {
    pub wall: i64,
    /// Its cluster time, if that goes back to a majority.
    pub agreed: Option<i64>,
    /// How long its syncs take.
    pub sync: Duration,
}

/// One exchange with another voter. The times are this node's monotonic ones.
pub struct Exchange {
    pub voter: u64,
    pub sent: i64,
    pub reading: Reading,
    pub received: i64,
}

/// What a node knows at the end of one round of measuring.
pub struct Round {
    /// Its monotonic clock.
    pub now: i64,
    /// The lead of its own wall clock, which counts only if it is a voter.
    pub own_lead: i64,
    pub is_voter: bool,
    pub voters: usize,
    pub exchanges: Vec<Exchange>,
    /// That of the last entry in its replica.
    pub last_stamp: Time,
}

/// Decides from round to round which time a node follows.
#[derive(Default)]
pub struct Timekeeper {
    followed: Option<Agreed>,
    bounds: BTreeMap<u64, Bounds>,
    /// Rounds in a row in which the clocks have called for a jump.
    jumping: u32,
    guessing_since: Option<i64>,
}

impl Timekeeper {
    /// Returns the time to follow from now on, unless there is no news.
    pub fn conclude(&mut self, round: Round) -> Option<Agreed> {
        let mut leads = Vec::from_iter(round.is_voter.then_some(round.own_lead));
        let mut followed_by_peer = None;
        for Exchange {
            voter,
            sent,
            reading,
            received,
        } in round.exchanges
        {
            let measured = Bounds::new(sent, reading.wall, received);
            let bounds = self
                .bounds
                .entry(voter)
                .and_modify(|known| *known = known.narrowed(measured));
            let lead = bounds.or_insert(measured).estimate(round.own_lead);

            leads.push(lead);
            if let Some(agreed) = reading.agreed {
                followed_by_peer.get_or_insert(Agreed {
                    lead: lead + agreed - reading.wall,
                    by_majority: true,
                });
            }
        }

        let settled = self.followed.filter(|followed| followed.by_majority);
        let current = settled.or(followed_by_peer).or(self.followed);
        let found = agree(
            leads,
            round.voters,
            current,
            round.last_stamp.micros() - round.now,
        )?;

        let is_jump = settled.is_some_and(|settled| (found.lead - settled.lead).abs() > TOLERANCE);
        self.jumping = if is_jump { self.jumping + 1 } else { 0 };
        if is_jump && self.jumping < ROUNDS_BEFORE_JUMP {
            return None;
        }

        if !found.by_majority {
            let guessing_for = round.now - *self.guessing_since.get_or_insert(round.now);
            if guessing_for < PATIENCE.as_micros() as i64 {
                return None;
            }
        }

        self.followed = Some(found);
        self.followed
    }
}

/// The range in which a peer's lead must lie, given all that was measured.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    low: i64,
    high: i64,
    measured: i64,
}

impl Bounds {
    /// From one exchange: the peer read `shown` between our `sent` and `received`.
    pub fn new(sent: i64, shown: i64, received: i64) -> Self {
        Self {
            low: shown - received,
            high: shown - sent,
            measured: received,
        }
    }

    /// Combines with a newer measurement, so that one slow exchange does not blur the estimate.
    pub fn narrowed(self, newer: Self) -> Self {
        // Two healthy clocks drift apart by less than 500 parts in a million.
        let drift = (newer.measured - self.measured) / 2_000;
        let (low, high) = (
            newer.low.max(self.low - drift),
            newer.high.min(self.high + drift),
        );
        if low <= high {
            Self { low, high, ..newer }
        } else {
            newer
        }
    }

    /// The peer's lead. A clock that cannot be told from our own counts as equal to it.
    pub fn estimate(self, own: i64) -> i64 {
        if (self.low..=self.high).contains(&own) {
            own
        } else {
            self.low.midpoint(self.high)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000_000;

    fn lead(leads: &[i64], current: Option<i64>, floor: i64) -> Option<(i64, bool)> {
        let current = current.map(|lead| Agreed {
            lead,
            by_majority: true,
        });
        agree(leads.to_vec(), 3, current, floor).map(|agreed| (agreed.lead, agreed.by_majority))
    }

    #[test]
    fn one_wrong_clock_of_three_is_outvoted() {
        assert_eq!(lead(&[HOUR, 0, 5], Some(HOUR), 0), Some((5, true)));
        assert_eq!(lead(&[-HOUR, 0, 5], None, 0), Some((0, true)));
    }

    #[test]
    fn of_two_that_disagree_the_one_that_continues_is_kept() {
        assert_eq!(lead(&[-HOUR, 7], Some(0), 0), Some((7, true)));
        assert_eq!(lead(&[-HOUR, HOUR], Some(0), 0), Some((0, true)));
    }

    #[test]
    fn a_cold_start_discards_a_clock_before_the_last_stamp_and_else_takes_the_earlier() {
        assert_eq!(lead(&[-HOUR, 0], None, -10), Some((0, false)));
        assert_eq!(lead(&[HOUR, 0], None, -10), Some((0, false)));
    }

    #[test]
    fn a_jump_and_a_guess_are_followed_only_once_they_have_lasted() {
        let round = |second: i64, own_lead: i64, peers_lead: i64| {
            let now = second * 1_000_000;
            let reading = Reading {
                wall: now + peers_lead,
                agreed: None,
                sync: Duration::ZERO,
            };
            let exchanges = vec![Exchange {
                voter: 2,
                sent: now,
                reading,
                received: now,
            }];
            Round {
                now,
                own_lead,
                is_voter: true,
                voters: 3,
                exchanges,
                last_stamp: Time::default(),
            }
        };

        let leads = |keeper: &mut Timekeeper, rounds: Vec<Round>| {
            Vec::from_iter(
                rounds
                    .into_iter()
                    .map(|round| Some(keeper.conclude(round)?.lead)),
            )
        };

        let jump = vec![
            round(0, 0, 0),
            round(1, HOUR, HOUR),
            round(2, HOUR, HOUR),
            round(3, HOUR, HOUR),
        ];
        assert_eq!(
            leads(&mut Timekeeper::default(), jump),
            [Some(0), None, None, Some(HOUR)]
        );
        let cold_start = vec![round(0, 0, HOUR), round(2, 0, HOUR), round(3, 0, HOUR)];
        assert_eq!(
            leads(&mut Timekeeper::default(), cold_start),
            [None, None, Some(0)]
        );
    }

    #[test]
    fn a_lone_clock_decides_nothing() {
        assert_eq!(lead(&[HOUR], None, 0), None);
        assert_eq!(lead(&[HOUR], Some(0), 0), Some((0, true)));
    }

    #[test]
    fn a_slow_exchange_keeps_the_estimate_and_a_step_replaces_it() {
        let quick = Bounds::new(0, 5_050, 100);
        assert!(
            (quick
                .narrowed(Bounds::new(1_000, 6_010, 900_000))
                .estimate(0)
                - 5_000)
                .abs()
                < 500
        );
        assert_eq!(
            quick
                .narrowed(Bounds::new(1_000, HOUR + 1_050, 1_100))
                .estimate(0),
            HOUR
        );
    }
}
