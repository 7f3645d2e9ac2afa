//! At most one timer for each key, in the order of time.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Key;
use crate::Time;

#[derive(Default)]
pub(super) struct Timers {
    queue: BTreeSet<(Time, Key)>,
    of: FxHashMap<Key, Time>,
}

impl Timers {
    /// `Time::MAX` is no timer.
    pub(super) fn set(&mut self, key: Key, at: Time) {
        let old = if at == Time::MAX {
            self.of.remove(&key)
        } else {
            self.of.insert(key, at)
        };
        if old != Some(at) {
            old.map(|old| self.queue.remove(&(old, key)));
            self.queue.extend((at != Time::MAX).then_some((at, key)));
        }
    }

    pub(super) fn next(&self) -> Time {
        self.queue.first().map_or(Time::MAX, |(at, _)| *at)
    }

    pub(super) fn take_due(&mut self, now: Time) -> Option<Key> {
        let (_, key) = (self.next() <= now).then(|| self.queue.pop_first())??;
        self.of.remove(&key);
        Some(key)
    }
}
