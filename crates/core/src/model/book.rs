//! A job's runs that are booked for later, and the keys that make them once only.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Input, JobId, Part, Task, Trigger, collected};
use crate::Time;

/// It is kept apart from the work table, since a million may wait and nothing may have to look at them all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Book {
    /// By the instant at which each is due, and by which it is known.
    #[serde(deserialize_with = "collected")]
    pub waiting: OrdMap<Time, Booking>,
    #[serde(deserialize_with = "collected")]
    pub(crate) waiting_keys: OrdMap<Arc<str>, Time>,
    /// The keys of the runs that have been called, both ways round.
    #[serde(deserialize_with = "collected")]
    pub(crate) used_keys: OrdMap<Arc<str>, Time>,
    #[serde(deserialize_with = "collected")]
    pub(crate) used_order: OrdMap<Time, Arc<str>>,
    /// Of all that wait.
    pub(crate) weight: u64,
    pub(crate) last_called: Time,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Booking {
    pub by: Arc<str>,
    pub input: Option<Arc<Input>>,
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
        self.waiting_keys
            .get(key)
            .or_else(|| self.used_keys.get(key))
            .copied()
    }

    pub(crate) fn add(&mut self, at: Time, booking: Booking) {
        self.waiting_keys
            .extend(booking.key().map(|key| (key.clone(), at)));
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

impl Booking {
    pub(crate) fn key(&self) -> Option<&Arc<str>> {
        self.input.as_ref()?.key.as_ref()
    }

    pub(crate) fn weight(&self) -> u64 {
        1 + self
            .input
            .as_ref()
            .map_or(0, |input| input.bytes() as u64 / 256)
    }

    pub fn task(&self, job: JobId, scheduled: Time) -> Task {
        let trigger = Trigger::Manual {
            by: self.by.clone(),
        };
        Task {
            input: self.input.clone(),
            ..Task::new(job, scheduled, trigger)
        }
    }
}
