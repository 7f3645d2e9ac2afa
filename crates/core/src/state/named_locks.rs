//! Locks that programs take by name, with the interval check for callers that bring their own timer.

use std::{sync::Arc, time::Duration};

use onecron_schedule::check_name;

use super::{Apply, State, claims::Claimed};
use crate::{
    Time, limits,
    model::{LeaseId, NamedLock, Token},
    request::{Grant, Refusal, Reply},
};

impl State {
    /// The named locks that a lease holds and no operator has asked it to give up.
    pub fn locks_of(&self, lease: LeaseId) -> Vec<Token> {
        let wanted = |name| self.locks.get(name).is_some_and(|lock: &NamedLock| !lock.revoked);
        self.held_by(lease).filter(|(_, name)| wanted(*name)).map(|(token, _)| token).collect()
    }

    fn held_by(&self, lease: LeaseId) -> impl Iterator<Item = (Token, &Arc<str>)> {
        self.held_locks.range((lease, Token(0))..=(lease, Token(u64::MAX))).map(|(key, name)| (key.1, name))
    }
}

impl Apply<'_> {
    pub(super) fn acquire(
        &mut self,
        lease: LeaseId,
        name: &Arc<str>,
        min_interval: Option<Duration>,
    ) -> Claimed {
        check_name("lock", name).map_err(|_| Refusal::InvalidName)?;
        let interval = min_interval.unwrap_or_default();
        let mut keep_until = self.now + interval;
        match self.state.locks.get(name) {
            Some(lock) if lock.holder.is_some() => return Err(Refusal::Held),
            Some(lock) if !interval.is_zero() && self.now < lock.granted + interval => {
                return Err(Refusal::TooSoon);
            }
            Some(lock) => {
                keep_until = keep_until.max(lock.keep_until);
                self.state.free_locks.remove(&(lock.keep_until, name.clone()));
            }
            None if self.state.locks.len() >= limits::NAMED_LOCKS => return Err(Refusal::Full),
            None => {}
        }
        let token = self.next_token();
        let lock = NamedLock { holder: Some(lease), token, granted: self.now, keep_until, revoked: false };
        self.state.locks.insert(name.clone(), lock);
        self.state.held_locks.insert((lease, token), name.clone());
        Ok(Reply::Granted(Grant { token, at: self.now, stop_by: self.now }))
    }

    pub(super) fn release(&mut self, lease: LeaseId, token: Token) {
        let Some(name) = self.state.held_locks.remove(&(lease, token)) else { return };
        if let Some(lock) = self.state.locks.remove(&name).filter(|lock| lock.keep_until > self.now) {
            self.state.free_locks.insert((lock.keep_until, name.clone()));
            self.state.locks.insert(name, NamedLock { holder: None, ..lock });
        }
    }

    pub(super) fn release_all(&mut self, lease: LeaseId) {
        let tokens: Vec<_> = self.state.held_by(lease).map(|(token, _)| token).collect();
        tokens.into_iter().for_each(|token| self.release(lease, token));
    }

    /// Asks the holder to let go, or with `force` frees the lock at once. Returns whether it was held.
    pub(super) fn revoke(&mut self, name: &str, force: bool) -> bool {
        let Some(NamedLock { holder: Some(lease), token, revoked, .. }) = self.state.locks.get_mut(name)
        else {
            return false;
        };
        *revoked = true;
        let (lease, token) = (*lease, *token);
        if force {
            self.release(lease, token);
        }
        true
    }

    /// Lifts the interval check.
    pub(super) fn reset_lock(&mut self, name: &str) {
        if let Some(lock) = self.state.locks.get_mut(name) {
            lock.granted = Time::default();
        }
    }

    pub(super) fn forget_old_locks(&mut self) {
        while let Some(entry) =
            self.state.free_locks.get_min().filter(|(until, _)| *until <= self.now).cloned()
        {
            self.state.free_locks.remove(&entry);
            self.state.locks.remove(&entry.1);
        }
    }
}
