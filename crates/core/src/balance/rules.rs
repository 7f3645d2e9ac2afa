//! The placement rules. All use integers only, so that every platform computes the same order.

use std::cmp::Reverse;

use onecron_schedule::Placement;

use super::{Candidate, Choice, Rule};

/// A stable number for a name.
pub fn key(name: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(name.as_bytes())
}

/// The finaliser of SplitMix64.
fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// 2^64 over the golden ratio. Its multiples fill the range as evenly as any sequence can.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// Each in turn.
pub struct RoundRobin;

impl Rule for RoundRobin {
    fn order(&self, choice: &Choice, candidates: &mut [&Candidate]) {
        let count = candidates.len() as u64;
        candidates.rotate_left((choice.turn % count) as usize);
        // The stand-ins rotate too, so that the others share the firings of a dead node.
        if count > 1 {
            candidates[1..].rotate_left((choice.turn / count % (count - 1)) as usize);
        }
    }
}

/// Shuffled by the choice's seed.
pub struct Random;

impl Rule for Random {
    fn order(&self, choice: &Choice, candidates: &mut [&Candidate]) {
        candidates.sort_by_cached_key(|candidate| mix(key(candidate.name) ^ mix(choice.seed)));
    }
}

/// In proportion to weight, and interleaved: 1:2 gives b a b, not b b a.
pub struct Weighted;

impl Rule for Weighted {
    fn order(&self, choice: &Choice, candidates: &mut [&Candidate]) {
        // Within a round, a candidate of weight w has its slots at 1/2w, 3/2w and so on.
        let mut slots: Vec<(u64, usize)> = Vec::new();
        for (index, candidate) in candidates.iter().enumerate() {
            let weight = u64::from(candidate.weight.clamp(1, crate::limits::WEIGHT));
            slots.extend((0..weight).map(|slot| (((2 * slot + 1) << 32) / weight, index)));
        }
        let turn = (choice.turn % slots.len() as u64) as usize;
        let (_, &mut (_, first), _) = slots.select_nth_unstable(turn);
        candidates[..=first].rotate_right(1);
        candidates[1..].sort_by_key(|candidate| Reverse(candidate.weight));
    }
}

/// Shares go with the inverse square of the time taken, and never below a thirtieth of the best.
pub struct ResponseTime;

impl Rule for ResponseTime {
    fn order(&self, choice: &Choice, candidates: &mut [&Candidate]) {
        let micros =
            |candidate: &Candidate| candidate.latency.map(|latency| latency.as_micros().max(1));
        let best = candidates
            .iter()
            .filter_map(|candidate| micros(candidate))
            .min()
            .unwrap_or(1);

        // One that has not been measured counts as the best, so that it is.
        let share = |candidate: &Candidate| {
            (1_000 * best / micros(candidate).unwrap_or(best))
                .pow(2)
                .max(33_333)
        };

        let total: u128 = candidates.iter().map(|candidate| share(candidate)).sum();
        let mut point = (u128::from(choice.turn.wrapping_mul(GOLDEN)) * total) >> 64;
        let mut reached = |candidate: &&Candidate| {
            point
                .checked_sub(share(candidate))
                .map(|rest| point = rest)
                .is_none()
        };

        let first = candidates.iter().position(&mut reached).unwrap_or(0);
        candidates[..=first].rotate_right(1);
        candidates[1..].sort_by_key(|candidate| candidate.latency);
    }
}

/// Fewest running; then lowest load; then each in turn.
pub struct LeastBusy;

impl Rule for LeastBusy {
    fn order(&self, choice: &Choice, candidates: &mut [&Candidate]) {
        RoundRobin.order(choice, candidates);
        // In steps of half a core: finer differences are noise, and would pin idle clusters to one node.
        candidates.sort_by_key(|candidate| (candidate.running, candidate.load / 50));
    }
}

/// A consistent-hash ring, keyed by the given text or else by the choice's.
pub struct Hash<'a>(pub Option<&'a str>);

impl Hash<'_> {
    /// With this many points each, a candidate's share of the ring is within about 4% of its due.
    const VIRTUAL_NODES: u64 = 512;
}

impl Rule for Hash<'_> {
    fn order(&self, choice: &Choice, candidates: &mut [&Candidate]) {
        let point = key(self.0.unwrap_or(choice.key));
        // Walking the ring from the key meets the candidates in the order of their nearest points.
        candidates.sort_by_cached_key(|candidate| {
            let base = key(candidate.name);
            (0..Self::VIRTUAL_NODES)
                .map(|n| mix(base.wrapping_add(n.wrapping_mul(GOLDEN))).wrapping_sub(point))
                .min()
        });
    }
}

/// The listed ones in their order, then the rest in turn.
pub struct Prefer<'a>(pub &'a [String]);

impl Rule for Prefer<'_> {
    fn order(&self, choice: &Choice, candidates: &mut [&Candidate]) {
        let place = |candidate: &Candidate| {
            // An upstream's name is its URL, which a host or a host and port stands for.
            let authority = candidate
                .name
                .split_once("://")
                .and_then(|(_, rest)| rest.split('/').next());
            let host = authority.map(|authority| {
                authority
                    .rsplit_once(':')
                    .map_or(authority, |(host, _)| host)
            });
            self.0
                .iter()
                .position(|name| [Some(candidate.name), authority, host].contains(&Some(name)))
        };

        candidates.sort_by_cached_key(|candidate| place(candidate).unwrap_or(usize::MAX));
        let listed = candidates
            .iter()
            .take_while(|candidate| place(candidate).is_some())
            .count();
        if listed < candidates.len() {
            RoundRobin.order(choice, &mut candidates[listed..]);
        }
    }
}

impl Rule for Placement {
    fn order(&self, choice: &Choice, candidates: &mut [&Candidate]) {
        let rule: &dyn Rule = match self {
            Self::RoundRobin => &RoundRobin,
            Self::Random => &Random,
            Self::Weighted => &Weighted,
            Self::ResponseTime => &ResponseTime,
            Self::LeastBusy => &LeastBusy,
            Self::Hash(key) => &Hash(key.as_deref()),
            Self::Prefer(names) => &Prefer(names),
        };
        rule.order(choice, candidates);
    }
}
