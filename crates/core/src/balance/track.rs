//! How one job has fared on each candidate: its recent speed, and a circuit breaker.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CallResult, Candidate, key};
use crate::{Time, limits};

/// Failures in a row that open the breaker.
const STRIKES: u32 = 3;

/// How long it stays open at first. Each failed probe doubles it.
const SIDELINE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Track {
    key: u64,
    latency: Option<Duration>,
    failures: u32,
    sidelined_until: Time,
}

impl Track {
    fn sideline(&mut self, now: Time) {
        if let Some(failed_probes) = self.failures.checked_sub(STRIKES) {
            self.sidelined_until =
                now + (SIDELINE * (1 << failed_probes.min(10))).min(limits::BACKOFF_CAP);
        }
    }
}

impl Candidate<'_> {
    /// Fills in what the tracks know about it.
    pub fn tracked(self, tracks: &[Track], now: Time) -> Self {
        match tracks.iter().find(|track| track.key == key(self.name)) {
            Some(track) => Self {
                latency: track.latency,
                sidelined: self.sidelined || now < track.sidelined_until,
                ..self
            },
            None => self,
        }
    }
}

/// A candidate was chosen. If that was a probe, no second one follows until its result is in.
pub fn note_probe(tracks: &mut [Track], key: u64, now: Time) {
    tracks
        .iter_mut()
        .filter(|track| track.key == key)
        .for_each(|track| track.sideline(now));
}

/// Without `timed`, only candidates that are failing take up memory.
pub fn note_call(tracks: &mut Vec<Track>, call: &CallResult, timed: bool, now: Time) {
    let known = tracks.iter().position(|track| track.key == call.key);
    let mut track = known.map_or(
        Track {
            key: call.key,
            ..Track::default()
        },
        |index| tracks.remove(index),
    );
    if call.ok {
        // A failure's time says nothing: failing fast must not attract more work.
        let latency = track
            .latency
            .map_or(call.took, |before| (before * 3 + call.took) / 4);
        track = Track {
            key: call.key,
            latency: timed.then_some(latency),
            ..Track::default()
        };
    } else {
        track.failures = track.failures.saturating_add(1);
        track.sideline(now);
    }

    if track.latency.is_some() || track.failures > 0 {
        tracks.drain(..(tracks.len() + 1).saturating_sub(limits::MEMBERS));
        tracks.push(track);
    }
}
