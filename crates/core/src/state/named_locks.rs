//! Locks that programs take by name, with the interval check for callers that bring their own timer.

use std::sync::Arc;

use super::{Apply, State, claims::Claimed, sight::starting_with};
use crate::{
    Time, limits,
    model::{LeaseId, NamedLock, News, Reason, Token, Waiter},
    request::{Grant, Refusal, Reply},
};

/// A lock's first slot is the lock itself, and the others are locks like `NAME#2`, which no caller can name.
fn slot_name(name: &Arc<str>, number: u32) -> Arc<str> {
    if number == 1 {
        name.clone()
    } else {
        format!("{name}#{number}").into()
    }
}

fn split_slot(name: &str) -> (&str, u32) {
    name.split_once('#').map_or((name, 1), |(lock, number)| {
        (lock, number.parse().unwrap_or(1))
    })
}

impl State {
    /// Whether a token holds the lock of this name: a program's, or a job's.
    pub fn is_held_by(&self, name: &str, token: Token) -> bool {
        let prefix = format!("{name}#");
        let other_slots = starting_with(&self.locks, &prefix).map(|(_, lock)| lock);
        let mut slots = self.locks.get(name).into_iter().chain(other_slots);
        let job = self.runs.get(&token).and_then(|run| self.job(run.task.job));
        slots.any(|lock| lock.holder.is_some() && lock.token == token)
            || job.is_some_and(|job| &*job.name == name || job.formerly.as_deref() == Some(name))
    }

    /// The token of a lock that a lease holds, unless an operator has asked for it back.
    pub fn wanted_lock_of(&self, lease: LeaseId) -> Option<Token> {
        let (token, name) = self.held_by(lease).next()?;
        self.locks
            .get(name)
            .filter(|lock| !lock.revoked)
            .map(|_| token)
    }

    /// When a lock that is no longer in the lock map was last granted, if that is remembered.
    pub fn past_grant(&self, name: &str) -> Option<Time> {
        self.past_grants.get(name).copied()
    }

    /// Those who wait for a lock, first come first.
    pub(crate) fn waiters_of(&self, name: &Arc<str>) -> impl Iterator<Item = &Waiter> {
        self.waiters
            .range((name.clone(), 0)..=(name.clone(), u64::MAX))
            .map(|(_, waiter)| waiter)
    }

    fn held_by(&self, lease: LeaseId) -> impl Iterator<Item = (Token, &Arc<str>)> {
        self.held_locks
            .range((lease, Token(0))..=(lease, Token(u64::MAX)))
            .map(|(key, name)| (key.1, name))
    }
}

impl Apply<'_> {
    /// `caller.ticket` counts only if it `may_wait`.
    pub(super) fn acquire(&mut self, name: &Arc<str>, caller: Waiter, may_wait: bool) -> Claimed {
        if self.state.was_name_refused(name) {
            return Err(Refusal::InvalidName);
        }
        match self.grant_a_slot(name, &caller) {
            Err(Refusal::Held) if may_wait => {
                if self.state.waiters.len() + self.state.news.len() >= limits::WAITERS {
                    return Err(Refusal::Full);
                }
                self.withdraw(caller.lease, caller.ticket);
                let place = (name.clone(), self.next_id());
                self.state
                    .tickets
                    .insert((caller.lease, caller.ticket), place.clone());
                self.state.waiters.insert(place, caller);
                Ok(Reply::Done)
            }
            result => result.map(Reply::Granted),
        }
    }

    /// Takes the first of the caller's slots that can be had. With an interval, each slot keeps its own.
    fn grant_a_slot(&mut self, name: &Arc<str>, caller: &Waiter) -> Result<Grant, Refusal> {
        let mut refusal = Refusal::TooSoon;
        for number in 1..=caller.slots.max(1) {
            self.steps += u64::from(number > 1);
            match self.grant_lock(&slot_name(name, number), caller) {
                Err(Refusal::Held) => refusal = Refusal::Held,
                Err(Refusal::TooSoon) => {}
                result => return result,
            }
        }
        Err(refusal)
    }

    /// The interval check, the lock and the update, in one step.
    fn grant_lock(&mut self, name: &Arc<str>, caller: &Waiter) -> Result<Grant, Refusal> {
        let (lease, interval) = (caller.lease, caller.min_interval.unwrap_or_default());
        let mut keep_until = self.now + interval;
        match self.state.locks.get(name) {
            Some(lock) if !interval.is_zero() && self.now < lock.granted + interval => {
                return Err(Refusal::TooSoon);
            }
            Some(lock) if lock.holder.is_some() => return Err(Refusal::Held),
            Some(lock) => {
                keep_until = keep_until.max(lock.keep_until);
                self.state
                    .free_locks
                    .remove(&(lock.keep_until, name.clone()));
            }
            None if !interval.is_zero()
                && self
                    .state
                    .past_grant(name)
                    .is_some_and(|granted| self.now < granted + interval) =>
            {
                return Err(Refusal::TooSoon);
            }
            None if self.state.locks.len() >= limits::NAMED_LOCKS => return Err(Refusal::Full),
            None => {}
        }

        let token = self.next_token();
        let lock = NamedLock {
            holder: Some(lease),
            token,
            granted: self.now,
            keep_until,
            revoked: false,
            label: caller.label.clone(),
        };

        self.state.locks.insert(name.clone(), lock);
        self.state.held_locks.insert((lease, token), name.clone());
        Ok(Grant {
            token,
            at: self.now,
            stop_by: self.now,
        })
    }

    pub(super) fn withdraw(&mut self, lease: LeaseId, ticket: u64) {
        if let Some(place) = self.state.tickets.remove(&(lease, ticket)) {
            self.state.waiters.remove(&place);
        }
    }

    /// Hands the lock to the next waiter in the same entry, so that nobody can jump the queue.
    pub(super) fn release(&mut self, lease: LeaseId, token: Token) {
        let Some(name) = self.state.held_locks.remove(&(lease, token)) else {
            return;
        };
        let Some(lock) = self.state.locks.get_mut(&name) else {
            return;
        };

        (lock.holder, lock.label) = (None, None);
        let keep_until = lock.keep_until;
        let (queue, number) = split_slot(&name);
        let queue: Arc<str> = if number == 1 {
            name.clone()
        } else {
            queue.into()
        };
        loop {
            let Some(next) = self
                .state
                .waiters_of(&queue)
                .find(|waiter| waiter.slots.max(1) >= number)
                .cloned()
            else {
                break;
            };

            self.withdraw(next.lease, next.ticket);
            let result = self.grant_lock(&name, &next);
            self.tell(
                next.lease,
                News::Turn {
                    ticket: next.ticket,
                    result,
                },
            );
            if result.is_ok() {
                return;
            }
        }

        if keep_until > self.now {
            self.state.free_locks.insert((keep_until, name));
        } else {
            self.forget_lock(&name);
        }
    }

    pub(super) fn release_all(&mut self, lease: LeaseId) {
        let tickets: Vec<_> = self
            .state
            .tickets
            .range((lease, 0)..=(lease, u64::MAX))
            .map(|(key, _)| key.1)
            .collect();
        tickets
            .into_iter()
            .for_each(|ticket| self.withdraw(lease, ticket));
        let tokens: Vec<_> = self.state.held_by(lease).map(|(token, _)| token).collect();
        tokens
            .into_iter()
            .for_each(|token| self.release(lease, token));
    }

    /// Asks the holder to let go, or with `force` frees the lock at once. Returns whether it was held.
    pub(super) fn revoke(&mut self, by: &Arc<str>, name: &str, force: bool) -> bool {
        let Some(NamedLock {
            holder: Some(lease),
            token,
            revoked,
            ..
        }) = self.state.locks.get_mut(name)
        else {
            return false;
        };

        *revoked = true;
        let (lease, token) = (*lease, *token);
        self.tell(
            lease,
            News::Revoked {
                token,
                reason: Reason::Killed { by: by.clone() },
            },
        );
        if force {
            self.release(lease, token);
        }
        true
    }

    /// Lifts the interval check.
    pub(super) fn reset_lock(&mut self, name: &Arc<str>) {
        self.forget_past_grant(name);
        if let Some(lock) = self.state.locks.get_mut(name) {
            lock.granted = Time::default();
        }
    }

    /// Makes the interval check of a free lock count from now, as if it had just been granted.
    pub(super) fn restart_interval(&mut self, name: &Arc<str>) {
        let Some(lock) = self.state.locks.get_mut(name) else {
            return;
        };
        self.state
            .free_locks
            .remove(&(lock.keep_until, name.clone()));
        (lock.keep_until, lock.granted) =
            (self.now + lock.keep_until.since(lock.granted), self.now);
        self.state
            .free_locks
            .insert((lock.keep_until, name.clone()));
    }

    /// Takes a free lock out of the map. The next caller may ask for an interval that the last did not.
    fn forget_lock(&mut self, name: &Arc<str>) {
        let Some(lock) = self.state.locks.remove(name) else {
            return;
        };
        if self.state.is_in_format_1() {
            return;
        }

        self.forget_past_grant(name);
        self.state.past_grants.insert(name.clone(), lock.granted);
        self.state
            .past_grant_order
            .insert((lock.granted, name.clone()));
        if self.state.past_grants.len() > limits::PAST_GRANTS
            && let Some((_, oldest)) = self.state.past_grant_order.remove_min()
        {
            self.state.past_grants.remove(&oldest);
        }
    }

    fn forget_past_grant(&mut self, name: &Arc<str>) {
        if let Some(granted) = self.state.past_grants.remove(name) {
            self.state.past_grant_order.remove(&(granted, name.clone()));
        }
    }

    pub(super) fn forget_old_locks(&mut self) {
        while let Some(entry) = self
            .state
            .free_locks
            .get_min()
            .filter(|(until, _)| *until <= self.now)
            .cloned()
        {
            self.state.free_locks.remove(&entry);
            self.forget_lock(&entry.1);
        }
    }
}
