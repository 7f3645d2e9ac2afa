//! A job's runs that are booked for later, and the keys that make them once only.

use std::{ops::Deref, sync::Arc};

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Booking, Part, Task, Trigger, booking::ByKey, collected};
use crate::Time;

/// It is kept apart from the work table, since a million may wait and nothing may have to look at them all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Book {
    pub waiting: Waiting,
    /// The keys of the runs that have been called, both ways round.
    #[serde(deserialize_with = "collected")]
    pub(crate) used_keys: OrdMap<Arc<str>, Time>,
    #[serde(deserialize_with = "collected")]
    pub(crate) used_order: OrdMap<Time, Arc<str>>,
    /// Of all that wait.
    pub(crate) weight: u64,
    pub(crate) last_called: Time,
}

/// The bookings by the instant at which each is due, and by which it is known. Only that map is stored.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(Time, Booking)>", into = "OrdMap<Time, Booking>")]
pub struct Waiting {
    by_instant: OrdMap<Time, Booking>,
    by_key: OrdMap<ByKey, Time>,
}

impl Waiting {
    fn insert(&mut self, at: Time, booking: Booking) {
        if booking.key().is_some() {
            self.by_key.insert(ByKey(booking.clone()), at);
        }
        self.by_instant.insert(at, booking);
    }

    pub(crate) fn remove(&mut self, at: Time) -> Option<Booking> {
        let booking = self.by_instant.remove(&at)?;
        if let Some(key) = booking.key() {
            self.by_key.remove(key);
        }
        Some(booking)
    }
}

impl Deref for Waiting {
    type Target = OrdMap<Time, Booking>;

    fn deref(&self) -> &Self::Target {
        &self.by_instant
    }
}

impl From<Vec<(Time, Booking)>> for Waiting {
    fn from(bookings: Vec<(Time, Booking)>) -> Self {
        let mut waiting = Self::default();
        for (at, booking) in bookings {
            waiting.insert(at, booking);
        }
        waiting
    }
}

impl From<Waiting> for OrdMap<Time, Booking> {
    fn from(waiting: Waiting) -> Self {
        waiting.by_instant
    }
}

/// What counts towards the limits of one team, or of the jobs of no team.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub(crate) booked: u64,
    pub(crate) keys: u64,
    /// The weight of its rows. `State` has a field of its own for those of no team.
    pub(crate) work: u64,
}

impl Book {
    pub fn is_booked_instant(at: Time) -> bool {
        at.micros() % 2 == 1
    }

    /// Whether a task was called from a book, and is not a part of one that was.
    pub(crate) fn has_called(task: &Task) -> bool {
        matches!(task.trigger, Trigger::Manual { .. })
            && Self::is_booked_instant(task.scheduled)
            && task.part == Part::Whole
    }

    /// Whether a task was called from a book, and has not been started.
    pub(crate) fn could_take_back(task: &Task) -> bool {
        Self::has_called(task) && task.attempt == 1
    }

    pub fn instant_of(&self, key: &str) -> Option<Time> {
        self.waiting
            .by_key
            .get(key.as_bytes())
            .or_else(|| self.used_keys.get(key))
            .copied()
    }

    pub(crate) fn add(&mut self, at: Time, booking: Booking) {
        self.weight += booking.weight();
        self.waiting.insert(at, booking);
    }

    /// An instant that no other firing of the job has. Only those of bookings are an odd number of microseconds.
    /// Those for one time follow each other in the order of booking.
    pub(crate) fn free_instant(&self, wanted: Time) -> Time {
        let mut instant = Time::from_micros(wanted.max(self.last_called.just_after()).micros() | 1);
        // With over half a million for one second, they run on into the next.
        while let Some((taken, _)) = self
            .waiting
            .range(instant..Time::from_secs(instant.secs() + 1))
            .next_back()
        {
            instant = Time::from_micros(taken.micros() + 2);
        }
        instant
    }
}
