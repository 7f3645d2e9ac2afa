//! The alerts and mail that have not arrived, for `status` and the metrics.

use std::{collections::BTreeMap, time::Duration};

use onecron_core::{JobName, Problem, State};
use onecron_link::Uptime;
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family};

/// What could not be delivered for this long is dropped, and a drop is shown for as long again.
pub const GIVE_UP: Duration = Duration::from_hours(24);

/// The pause between attempts doubles up to this.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A target that fails for less has had a hiccup.
const HICCUP: Duration = Duration::from_secs(3);

/// Targets that are remembered.
const TARGETS: usize = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    JobAlert,
    ClusterAlert,
    Mail,
}

impl Channel {
    fn label(self) -> [(&'static str, String); 1] {
        [(
            "kind",
            if self == Self::Mail { "mail" } else { "alert" }.into(),
        )]
    }
}

pub struct Failure {
    pub problem: Problem,
    pub job: Option<JobName>,
    /// There will be no further attempt.
    pub is_dropped: bool,
}

struct Entry {
    failure: Failure,
    /// Of the job, since an edit may be the cure.
    version: Option<u32>,
    first: Uptime,
    last: Uptime,
}

pub struct Undelivered {
    /// By URL or recipient.
    targets: Mutex<BTreeMap<(Channel, String), Entry>>,
    pub failures: Family<[(&'static str, String); 1], Counter>,
}

impl Default for Undelivered {
    fn default() -> Self {
        let failures = Family::<_, Counter>::default();
        for channel in [Channel::JobAlert, Channel::Mail] {
            drop(failures.get_or_create(&channel.label()));
        }
        Self {
            targets: Mutex::default(),
            failures,
        }
    }
}

impl Undelivered {
    pub fn failed(&self, channel: Channel, target: &str, failure: Failure, state: &State) {
        tracing::warn!(again = !failure.is_dropped, "{}", failure.problem);
        self.failures.get_or_create(&channel.label()).inc();

        let (mut targets, key, now) = (
            self.targets.lock(),
            (channel, target.to_owned()),
            Uptime::now(),
        );
        let first = targets.remove(&key).map_or(now, |earlier| earlier.first);
        if targets.len() >= TARGETS {
            targets.pop_first();
        }
        let version = version_of(&failure, state);
        targets.insert(
            key,
            Entry {
                failure,
                version,
                first,
                last: now,
            },
        );
    }

    pub fn arrived(&self, channel: Channel, target: &str) {
        self.targets.lock().remove(&(channel, target.to_owned()));
    }

    /// For when another node has taken over the attempts.
    pub fn forget_attempts(&self, channel: Channel) {
        self.targets
            .lock()
            .retain(|(own, _), entry| *own != channel || entry.failure.is_dropped);
    }

    pub fn problems(&self, state: &State) -> Vec<Problem> {
        let mut targets = self.targets.lock();
        targets.retain(|_, entry| {
            entry.last.elapsed() < GIVE_UP && entry.version == version_of(&entry.failure, state)
        });

        let lasting = targets
            .values()
            .filter(|entry| entry.failure.is_dropped || entry.first.elapsed() > HICCUP);
        lasting.map(|entry| entry.failure.problem.clone()).collect()
    }
}

fn version_of(failure: &Failure, state: &State) -> Option<u32> {
    let id = state.find_job(failure.job.as_ref()?).ok()?;
    Some(state.job(id)?.version)
}
