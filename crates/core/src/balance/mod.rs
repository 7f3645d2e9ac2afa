//! Ranks candidates: the nodes for a firing, the upstreams of an HTTP job, the nodes for a client.
//!
//! The order depends only on the arguments, and not on the order in which candidates are listed, so
//! nodes that share a state agree on it without talking.
//!
//! ```
//! use onecron_core::balance::{Candidate, Choice, Rule, rank};
//!
//! struct ShortestName;
//!
//! impl Rule for ShortestName {
//!     fn order(&self, _: &Choice, candidates: &mut [&Candidate]) {
//!         candidates.sort_by_key(|candidate| candidate.name.len());
//!     }
//! }
//!
//! let candidates = [Candidate::new("alpha"), Candidate::new("pi")];
//! assert_eq!(rank(&ShortestName, &Choice::default(), &candidates).order[0].name, "pi");
//! ```

mod rules;
mod track;

use std::time::Duration;

pub use onecron_protocol::lease::CallResult;
pub use rules::{Hash, LeastBusy, Prefer, Random, ResponseTime, RoundRobin, Weighted, key};
pub use track::{Track, note_call, note_probe};

/// A node or an upstream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Candidate<'a> {
    pub name: &'a str,
    pub zone: Option<&'a str>,
    pub weight: u32,
    pub running: u32,
    pub capacity: u32,
    /// Load average per core, in hundredths.
    pub load: u16,
    /// How long the job has lately taken there.
    pub latency: Option<Duration>,
    /// Its circuit breaker is open, or the attempt before this one failed there.
    pub sidelined: bool,
    /// One that is down is never chosen, but counts against its zone.
    pub up: bool,
}

impl<'a> Candidate<'a> {
    pub fn new(name: &'a str) -> Self {
        Self {
            name,
            zone: None,
            weight: 1,
            running: 0,
            capacity: u32::MAX,
            load: 0,
            latency: None,
            sidelined: false,
            up: true,
        }
    }
}

/// What is being placed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Choice<'a> {
    /// What a consistent hash is taken of.
    pub key: &'a str,
    /// Rises by one from each choice to the next.
    pub turn: u64,
    /// Differs from choice to choice, and is the same on every node.
    pub seed: u64,
    /// The zone to prefer.
    pub zone: Option<&'a str>,
}

/// Puts candidates in order, best first.
pub trait Rule {
    /// The candidates come sorted by name, and there is at least one.
    fn order(&self, choice: &Choice, candidates: &mut [&Candidate]);
}

pub struct Ranking<'c, 'a> {
    /// Every candidate that is up, best first.
    pub order: Vec<&'c Candidate<'a>>,
    /// How many at the end a filter put there.
    pub demoted: usize,
}

/// Applies the filters, then the rule among candidates that the filters do not tell apart.
///
/// A filter only moves a candidate back. If it catches all of them, it therefore changes nothing.
pub fn rank<'c, 'a>(
    rule: &dyn Rule,
    choice: &Choice,
    candidates: &'c [Candidate<'a>],
) -> Ranking<'c, 'a> {
    let tier = |candidate: &Candidate| {
        let troubled = candidate
            .zone
            .is_some_and(|zone| zone_is_troubled(zone, candidates));
        let elsewhere = choice.zone.is_some() && candidate.zone != choice.zone;
        (
            candidate.running >= candidate.capacity,
            candidate.sidelined,
            troubled,
            elsewhere,
        )
    };

    let mut tiered: Vec<_> = candidates
        .iter()
        .filter(|candidate| candidate.up)
        .map(|c| (tier(c), c))
        .collect();
    tiered.sort_by_key(|(tier, candidate)| (*tier, candidate.name));
    let mut order: Vec<_> = tiered.iter().map(|(_, candidate)| *candidate).collect();
    let mut start = 0;
    let mut demoted = 0;
    for same in tiered.chunk_by(|a, b| a.0 == b.0) {
        rule.order(choice, &mut order[start..start + same.len()]);
        demoted += if start > 0 { same.len() } else { 0 };
        start += same.len();
    }
    Ranking { order, demoted }
}

/// Most of the zone is down, or what is up is nine tenths full.
fn zone_is_troubled(zone: &str, candidates: &[Candidate]) -> bool {
    let (mut all, mut up, mut running, mut capacity) = (0, 0, 0, 0);
    for candidate in candidates
        .iter()
        .filter(|candidate| candidate.zone == Some(zone))
    {
        all += 1;
        if candidate.up {
            up += 1;
            running += u64::from(candidate.running);
            capacity += u64::from(candidate.capacity);
        }
    }
    up * 2 < all || running * 10 >= capacity * 9
}
