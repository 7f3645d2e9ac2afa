//! Runs on demand that have a time or a key. They wait in their job's book, and join its queue when they are due.

use std::sync::Arc;

use onecron_schedule::{JobSpec, Overlap};
use serde::{Deserialize, Serialize};

use super::{Apply, State, claims::Claimed};
use crate::{
    Problem, Time, limits,
    model::*,
    request::{Denial, Effect, Refusal, Reply},
};

/// Rows that bookings make ready at once, for a job whose runs may overlap and for one whose runs may not. The
/// rest stay in the book.
const READY_SIDE_BY_SIDE: usize = 1_024;
const READY_IN_TURN: usize = 1;

/// One run that is asked for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wish {
    /// `None` is now.
    pub at: Option<Time>,
    pub input: Input,
}

impl State {
    pub fn book_of(&self, job: JobId) -> Option<&Book> {
        self.books.get(&job)
    }

    /// When the earliest of a job's booked runs is due.
    pub(crate) fn first_booking(&self, job: JobId) -> Option<Time> {
        self.book_of(job)?.waiting.get_min().map(|(at, _)| *at)
    }

    /// How many of a job's bookings its queue would take now.
    pub(crate) fn room_for_bookings(
        &self,
        id: JobId,
        job: &Job,
        spec: &JobSpec,
        now: Time,
    ) -> usize {
        let most = if spec.options().overlap == Overlap::Allow {
            READY_SIDE_BY_SIDE
        } else {
            READY_IN_TURN
        };
        // Later runs do not count, or a job that always has some waiting would never get to its bookings.
        let first = self.first_booking(id).unwrap_or(now);
        let ready = self
            .queue_of(id, job)
            .filter(|(_, work)| work.not_before <= now && work.task.scheduled <= first)
            .take(most)
            .count();
        // They are called in portions, and not one by one.
        if 2 * ready > most || !self.has_work_room(id, (most - ready) as u64, (most - ready) as u64)
        {
            return 0;
        }
        most - ready
    }
}

impl Apply<'_> {
    /// Either all are taken or none. One whose key is known counts as taken.
    pub(super) fn book(
        &mut self,
        by: &Arc<str>,
        id: JobId,
        wishes: &[Wish],
    ) -> Result<Effect, Denial> {
        self.state.existing(id)?;
        if let [Wish { at: None, input }] = wishes
            && input.key.is_none()
        {
            return self
                .run_now(by, id, Some(input.clone().into()))
                .map(Effect::Started);
        }

        let bookings = Vec::from_iter(wishes.iter().map(|wish| Booking::new(by, &wish.input)));
        let known = self.state.books.get(&id);
        let is_new = |(wish, _): &(&Wish, &Booking)| {
            let key = wish.input.key.as_ref();
            key.zip(known)
                .is_none_or(|(key, book)| book.instant_of(key).is_none())
        };
        let new = wishes.iter().zip(&bookings).filter(is_new);
        let weight: u64 = new.map(|(_, booking)| booking.weight()).sum();
        if self.usage(id).booked + weight > limits::BOOKINGS {
            let hint = format!(
                "at most {} may wait: cancel some, or wait until some have run",
                limits::BOOKINGS
            );
            return Err(Problem::new("too many runs are booked", hint).into());
        }

        let book = self.state.books.entry(id).or_default();
        let (weight_before, mut new, mut first) = (book.weight, 0, None);
        for (wish, booking) in wishes.iter().zip(bookings) {
            if let Some(known) = wish.input.key.as_ref().and_then(|key| book.instant_of(key)) {
                first.get_or_insert(known);
                continue;
            }
            let instant = book.free_instant(wish.at.map_or(self.now, |at| at.max(self.now)));
            book.add(instant, booking);
            first.get_or_insert(instant);
            new += 1;
        }

        let added = book.weight - weight_before;
        self.usage(id).booked += added;
        self.edit(id, |_| {});
        Ok(Effect::Booked {
            new,
            first: first.unwrap_or(self.now),
        })
    }

    pub(super) fn call_bookings(&mut self, id: JobId) -> Claimed {
        let (job, spec) = self.state.live(id).ok_or(Refusal::Outdated)?;
        if self.state.pause_at(job, self.now).is_some() {
            return Err(Refusal::Outdated);
        }
        let room = self.state.room_for_bookings(id, job, &spec, self.now);
        let waiting = &self
            .state
            .books
            .get(&id)
            .ok_or(Refusal::AlreadyRan)?
            .waiting;
        let due = Vec::from_iter(waiting.range(..=self.now).take(room).map(|(at, _)| *at));
        if due.is_empty() {
            return Err(if room == 0 {
                Refusal::Full
            } else {
                Refusal::Early
            });
        }

        for at in due {
            let Some(booking) = self.take_booking(id, at) else {
                continue;
            };
            let task = booking.task(id, at);
            self.note_as_called(
                id,
                at,
                task.input.as_ref().and_then(|input| input.key.as_ref()),
            );
            match self.state.loss_at(at).map(|loss| loss.reason.clone()) {
                Some(unknown) => self.give_up(&task, Outcome::Lost, unknown),
                None => self.enqueue(task, self.now, None),
            }
        }
        self.edit(id, |_| {});
        Ok(Reply::Done)
    }

    fn take_booking(&mut self, id: JobId, at: Time) -> Option<Booking> {
        let book = self.state.books.get_mut(&id)?;
        let booking = book.waiting.remove(at)?;
        book.weight -= booking.weight();
        self.usage(id).booked -= booking.weight();
        Some(booking)
    }

    pub(super) fn take_back(&mut self, task: Task) {
        let (Trigger::Manual { by }, true) =
            (task.trigger, self.state.books.contains_key(&task.job))
        else {
            return;
        };
        self.forget_key(task.job, task.scheduled);

        let booking = Booking::new(&by, &task.input.unwrap_or_default());
        self.usage(task.job).booked += booking.weight();
        self.state.books[&task.job].add(task.scheduled, booking);
    }

    fn note_as_called(&mut self, id: JobId, at: Time, key: Option<&Arc<str>>) {
        let book = &mut self.state.books[&id];
        book.last_called = book.last_called.max(at);
        let Some(key) = key else { return };
        book.used_keys.insert(key.clone(), at);
        book.used_order.insert(at, key.clone());
        self.usage(id).keys += 1;

        // Two go for each that comes, so no one entry has many to forget.
        for _ in 0..2 {
            let is_crowded = self.usage(id).keys > limits::KEYS;
            let used = &self.state.books[&id].used_order;
            let Some(&(oldest, _)) = used.get_min() else {
                return;
            };
            let is_surplus = is_crowded && used.len() > limits::KEYS_ALWAYS_KEPT;
            if oldest < at && (is_surplus || oldest + limits::KEY_AGE < self.now) {
                self.forget_key(id, oldest);
            }
        }
    }

    fn forget_key(&mut self, id: JobId, at: Time) {
        let book = &mut self.state.books[&id];
        if let Some(key) = book.used_order.remove(&at) {
            book.used_keys.remove(&key);
            self.usage(id).keys -= 1;
        }
    }

    /// Drops or stops the run with a key. If nothing of it has started, the key is free again.
    pub(super) fn cancel_booking(&mut self, id: JobId, key: &str, reason: &Reason) -> u32 {
        let Some(at) = self
            .state
            .books
            .get(&id)
            .and_then(|book| book.instant_of(key))
        else {
            return 0;
        };
        self.discard_all(id, reason, |task| {
            task.scheduled == at && Book::could_take_back(task)
        });
        if let Some(booking) = self.take_booking(id, at) {
            // Its record is of now, since its own instant may be given to another.
            let instant = self.spend_instant(id);
            let record = Record::unrun(
                &booking.task(id, instant),
                Outcome::Skipped,
                Some(reason.clone()),
                self.now,
            );
            self.record(id, &record.into());
            self.edit(id, |_| {});
            return 1;
        }

        let going = self
            .state
            .runs_where(|run| run.task.job == id && run.task.scheduled == at);
        going.iter().for_each(|token| self.stop_run(*token, reason));
        going.len() as u32 + self.discard_all(id, reason, |task| task.scheduled == at)
    }

    /// They get one record, at the present time.
    pub(super) fn cancel_bookings(&mut self, by: &Arc<str>, id: JobId) -> u32 {
        self.discard_all(
            id,
            &Reason::Killed { by: by.clone() },
            Book::could_take_back,
        );
        let Some(book) = self
            .state
            .books
            .get_mut(&id)
            .filter(|book| !book.waiting.is_empty())
        else {
            return 0;
        };
        let (count, weight) = (book.waiting.len() as u32, book.weight);
        (book.waiting, book.weight) = Default::default();

        let task = Task::new(
            id,
            self.spend_instant(id),
            Trigger::Manual { by: by.clone() },
        );
        let reason = Reason::BookingsDropped {
            by: by.clone(),
            count,
        };
        self.record(
            id,
            &Record::unrun(&task, Outcome::Skipped, Some(reason), self.now).into(),
        );
        self.usage(id).booked -= weight;
        count
    }

    fn spend_instant(&mut self, id: JobId) -> Time {
        let book = &mut self.state.books[&id];
        book.last_called = book.free_instant(self.now);
        book.last_called
    }

    pub(super) fn forget_book(&mut self, id: JobId) {
        if let Some(book) = self.state.books.get(&id) {
            let (weight, keys) = (book.weight, book.used_order.len() as u64);
            let usage = self.usage(id);
            (usage.booked, usage.keys) = (usage.booked - weight, usage.keys - keys);
            self.state.books.remove(&id);
        }
    }
}
