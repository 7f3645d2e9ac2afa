//! When a node tells the cluster's own `--notify` URLs of the problems that `status` shows.

use std::{collections::BTreeSet, time::Duration};

use crate::model::episode::{AT_ONCE, FIRST_DIGEST, NEXT_DIGEST};

/// Problems that a node remembers having told.
const REMEMBERED: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tidings {
    /// There is a problem that has not been told.
    Trouble,
    Digest,
    Recovered,
}

/// What one node has seen and told. Times are on its monotonic clock.
#[derive(Default)]
pub struct Watch {
    last_seen: BTreeSet<String>,
    told: BTreeSet<String>,
    last_told: Duration,
    /// Alerts since the cluster was last quiet for a while.
    recent: u32,
}

impl Watch {
    /// Whether it has told of trouble, and not of its end.
    pub fn owes_recovery(&self) -> bool {
        !self.told.is_empty()
    }

    /// A problem counts once two looks in a row have shown it, and so does the end of all. A node that
    /// does not speak for the cluster only ends what it has begun.
    pub fn look(&mut self, messages: &[&str], speaks: bool, now: Duration) -> Option<Tidings> {
        let seen = BTreeSet::from_iter(messages.iter().map(|message| without_figures(message)));
        let before = std::mem::replace(&mut self.last_seen, seen);
        let lasting = BTreeSet::from_iter(self.last_seen.intersection(&before));

        let quiet = now.saturating_sub(self.last_told);
        if self.recent >= AT_ONCE && quiet < FIRST_DIGEST {
            return None;
        }
        if self.last_seen.is_empty() && before.is_empty() {
            return self.owes_recovery().then_some(Tidings::Recovered);
        }

        if !speaks || lasting.is_empty() {
            None
        } else if lasting.iter().any(|problem| !self.told.contains(*problem)) {
            Some(Tidings::Trouble)
        } else {
            (quiet >= NEXT_DIGEST).then_some(Tidings::Digest)
        }
    }

    /// What the last look returned has arrived, or never will.
    pub fn told(&mut self, now: Duration) {
        let was_quiet = now.saturating_sub(self.last_told) >= NEXT_DIGEST;
        self.recent = if was_quiet { 1 } else { self.recent + 1 };
        self.last_told = now;

        // What was told stays so until all is well, or two problems that take turns would each be news.
        if self.last_seen.is_empty() || self.told.len() > REMEMBERED {
            self.told.clear();
        }
        self.told.extend(self.last_seen.iter().cloned());
    }

    /// For when the node no longer looks.
    pub fn look_away(&mut self) {
        self.last_seen.clear();
    }
}

/// A clock that is off by another amount is the same problem.
fn without_figures(message: &str) -> String {
    let words = message
        .split(' ')
        .filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()));
    Vec::from_iter(words).join(" ")
}

#[cfg(test)]
mod tests {
    use super::{Tidings::*, *};

    fn told(
        looks: impl IntoIterator<Item = (u64, &'static [&'static str])>,
    ) -> Vec<(u64, Tidings)> {
        let (mut watch, mut told) = (Watch::default(), Vec::new());
        for (second, messages) in looks {
            let now = Duration::from_secs(second);
            if let Some(tidings) = watch.look(messages, true, now) {
                watch.told(now);
                told.push((second, tidings));
            }
        }
        told
    }

    #[test]
    fn a_lasting_problem_is_told_once_then_hourly_and_at_its_end() {
        let looks: [(u64, &[&str]); 10] = [
            (0, &["n2 is down"]),
            (5, &[]),
            (10, &["n1 is 3s ahead"]),
            (15, &["n1 is 4s ahead"]),
            (20, &["n1 is 5s ahead", "n3 is down"]),
            (25, &["n1 is 6s ahead", "n3 is down"]),
            (30, &["n3 is down"]),
            (3_700, &["n3 is down"]),
            (3_705, &[]),
            (3_710, &[]),
        ];
        assert_eq!(
            told(looks),
            [
                (15, Trouble),
                (25, Trouble),
                (3_700, Digest),
                (3_710, Recovered)
            ]
        );
    }

    #[test]
    fn two_problems_that_take_turns_are_each_told_once() {
        let looks = (0..100).map(|look| {
            (
                look * 5,
                if look % 4 < 2 {
                    &["a failed"][..]
                } else {
                    &["b failed"]
                },
            )
        });
        assert_eq!(told(looks), [(5, Trouble), (15, Trouble)]);
    }

    #[test]
    fn a_problem_that_comes_and_goes_is_soon_told_less_often() {
        let looks = (0..720).map(|look| {
            (
                look * 5,
                if look % 4 < 2 {
                    &["n2 is down"][..]
                } else {
                    &[]
                },
            )
        });
        assert!((7..=18).contains(&told(looks).len()));
    }
}
