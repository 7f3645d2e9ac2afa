//! Choosing cluster time from the voters' clocks.
//!
//! A clock is represented by its lead: what it shows, minus this node's monotonic clock, in
//! microseconds. A lead stays constant while the clock runs true, so samples taken at different
//! moments compare directly, and cluster time is carried forward by keeping one.

use crate::limits::CLOCK_TOLERANCE;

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
pub fn agree(mut leads: Vec<i64>, voters: usize, current: Option<Agreed>, floor: i64) -> Option<Agreed> {
    leads.sort_unstable();
    let majority = voters / 2 + 1;
    if leads.len() < majority {
        return current;
    }
    let median = leads[(leads.len() - 1) / 2];
    let complete = leads.len() == voters && voters % 2 == 1;
    let close = leads.windows(majority).find(|group| group[majority - 1] - group[0] <= TOLERANCE);
    if complete || close.is_some() {
        let lead = close.map_or(median, |group| median.clamp(group[0], group[majority - 1]));
        return Some(Agreed { lead, by_majority: true });
    }
    if let Some(current) = current.filter(|current| current.by_majority) {
        let continues = leads.iter().copied().find(|lead| (lead - current.lead).abs() <= TOLERANCE);
        return Some(Agreed { lead: continues.unwrap_or(current.lead), by_majority: true });
    }
    // Too early only delays a firing, while too late would run it before its time.
    let plausible = leads.iter().copied().find(|lead| *lead >= floor);
    Some(Agreed { lead: plausible.unwrap_or(leads[leads.len() - 1]), by_majority: false })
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
        Self { low: shown - received, high: shown - sent, measured: received }
    }

    /// Combines with a newer measurement, so that one slow exchange does not blur the estimate.
    pub fn narrowed(self, newer: Self) -> Self {
        // Two healthy clocks drift apart by less than 500 parts in a million.
        let drift = (newer.measured - self.measured) / 2_000;
        let (low, high) = (newer.low.max(self.low - drift), newer.high.min(self.high + drift));
        if low <= high { Self { low, high, ..newer } } else { newer }
    }

    /// The peer's lead. A clock that cannot be told from our own counts as equal to it.
    pub fn estimate(self, own: i64) -> i64 {
        if (self.low..=self.high).contains(&own) { own } else { self.low.midpoint(self.high) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000_000;

    fn lead(leads: &[i64], current: Option<i64>, floor: i64) -> Option<(i64, bool)> {
        let current = current.map(|lead| Agreed { lead, by_majority: true });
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
    fn a_lone_clock_decides_nothing() {
        assert_eq!(lead(&[HOUR], None, 0), None);
        assert_eq!(lead(&[HOUR], Some(0), 0), Some((0, true)));
    }

    #[test]
    fn a_slow_exchange_keeps_the_estimate_and_a_step_replaces_it() {
        let quick = Bounds::new(0, 5_050, 100);
        assert!((quick.narrowed(Bounds::new(1_000, 6_010, 900_000)).estimate(0) - 5_000).abs() < 500);
        assert_eq!(quick.narrowed(Bounds::new(1_000, HOUR + 1_050, 1_100)).estimate(0), HOUR);
    }
}
