//! Whether a node can start a run, from what its probes have found. Times are on its monotonic clock.

use std::time::Duration;

use crate::model::Handicap;

/// A part that takes longer to answer a probe counts as stuck. A slow disk's sync fits in.
const ANSWER_TIME: Duration = Duration::from_secs(2);

/// How long a node takes no firings after it could not start one, even if its probes pass.
const AFTER_FAILURE: Duration = Duration::from_secs(2);

/// What is probed.
#[derive(Debug, Clone, Copy)]
pub enum Probed {
    Warden,
    Disk,
}

#[derive(Default)]
struct Probe {
    /// Since when an answer is due.
    open_since: Option<Duration>,
    found: Option<Handicap>,
}

impl Probe {
    fn is_overdue(&self, now: Duration) -> bool {
        self.open_since
            .is_some_and(|since| now >= since + ANSWER_TIME)
    }
}

#[derive(Default)]
pub struct Findings {
    warden: Probe,
    disk: Probe,
    /// Why the last start failed, and when.
    failure: Option<(Handicap, Duration)>,
}

impl Findings {
    pub fn asked(&mut self, part: Probed, now: Duration) {
        self.probe(part).open_since.get_or_insert(now);
    }

    pub fn found(&mut self, part: Probed, handicap: Option<Handicap>) {
        *self.probe(part) = Probe {
            open_since: None,
            found: handicap,
        };
    }

    pub fn start_failed(&mut self, handicap: Handicap, now: Duration) {
        self.failure = Some((handicap, now));
    }

    pub fn handicap(&self, now: Duration) -> Option<Handicap> {
        if self.disk.is_overdue(now) {
            return Some(Handicap::StalledDisk);
        }
        if self.warden.is_overdue(now) {
            return Some(Handicap::StuckWarden);
        }
        let recent_failure = self.failure.filter(|(_, at)| now < *at + AFTER_FAILURE);
        self.disk
            .found
            .or(self.warden.found)
            .or(recent_failure.map(|(handicap, _)| handicap))
    }

    fn probe(&mut self, part: Probed) -> &mut Probe {
        match part {
            Probed::Warden => &mut self.warden,
            Probed::Disk => &mut self.disk,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_unfit_while_a_probe_is_overdue_or_has_failed_and_then_recovers() {
        let (mut findings, at) = (Findings::default(), Duration::from_secs);
        findings.asked(Probed::Disk, at(10));
        findings.asked(Probed::Disk, at(11));
        assert_eq!(findings.handicap(at(11)), None);
        assert_eq!(findings.handicap(at(12)), Some(Handicap::StalledDisk));

        findings.found(Probed::Disk, Some(Handicap::FullDisk));
        assert_eq!(findings.handicap(at(13)), Some(Handicap::FullDisk));
        findings.found(Probed::Disk, None);
        assert_eq!(findings.handicap(at(14)), None);

        findings.start_failed(Handicap::NoProcesses, at(20));
        findings.found(Probed::Warden, None);
        assert_eq!(findings.handicap(at(21)), Some(Handicap::NoProcesses));
        assert_eq!(findings.handicap(at(22)), None);
    }
}
