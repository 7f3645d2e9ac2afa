//! A time in which a job has trouble, and how much of it is told when.
//!
//! News is told at once: the first trouble of each kind, and recovery. What repeats goes into a digest. So does
//! news of a job that keeps failing and recovering.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::AlertKind;
use crate::Time;

/// From the first alert to the first digest, and from one digest to the next.
pub const FIRST_DIGEST: Duration = Duration::from_mins(5);
pub const NEXT_DIGEST: Duration = Duration::from_hours(1);

/// Alerts of one episode that may be sent at once.
pub const AT_ONCE: u32 = 6;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Episode {
    pub since: Time,
    pub troubles: u32,
    /// The kinds of trouble that have been told since the last recovery.
    kinds: Vec<AlertKind>,
    told_at_once: u32,
    /// The earliest time for a further digest.
    quiet_until: Time,
    /// The alerts that are held back, and until when.
    pub held: Option<(Time, Vec<u64>)>,
}

impl Episode {
    pub fn new(now: Time) -> Self {
        Self {
            since: now,
            troubles: 0,
            kinds: Vec::new(),
            told_at_once: 0,
            quiet_until: now + FIRST_DIGEST,
            held: None,
        }
    }

    /// For a job that is not failing: whether new trouble starts a new episode.
    pub fn is_over(&self, now: Time) -> bool {
        now >= self.quiet_until
    }

    /// Returns the kind of alert to raise, and until when to hold it back. It replaces one that is still held.
    pub fn note(&mut self, kind: AlertKind, now: Time) -> (AlertKind, Option<Time>) {
        let is_recovery = kind == AlertKind::Recovered;
        let is_news = !self.kinds.contains(&kind);
        if is_recovery {
            self.kinds.clear();
        } else {
            self.troubles = self.troubles.saturating_add(1);
            self.kinds.extend(is_news.then_some(kind));
        }

        if is_news && (self.told_at_once < AT_ONCE || now >= self.quiet_until) {
            self.told_at_once += 1;
            self.quiet_until = self.quiet_until.max(now + FIRST_DIGEST);
            return (kind, None);
        }

        let due = match &self.held {
            Some((until, _)) if *until > now => *until,
            _ => self.quiet_until.max(now),
        };
        self.quiet_until = due + NEXT_DIGEST;
        (
            if is_recovery { kind } else { AlertKind::Digest },
            Some(due),
        )
    }
}
