//! Taking a lock by name, for the library, `onecron lock` and the HTTP API alike.

use std::{sync::Arc, time::Duration};

use onecron_protocol::{
    Error,
    lease::{Command, NotGranted, Refusal, check_lock, taken_away},
    limits,
    operation::CALL_TIME,
};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout, timeout_at},
};

use super::{Guard, Session, Turn};
use crate::Uptime;

/// A place in a lock's queue. Dropping it leaves the queue. A grant that crosses that finds nobody
/// waiting, and so is released.
struct Ticket {
    session: Session,
    number: u64,
    turn: oneshot::Receiver<Turn>,
    /// Whether the cluster may have it in a queue.
    is_queued: bool,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.session
            .shared
            .inner
            .lock()
            .waiting_for_turn
            .remove(&self.number);
        if self.is_queued {
            drop(self.session.send(Command::Withdraw(self.number)));
        }
    }
}

fn no_majority() -> Error {
    Error::unavailable("no majority answered in time")
}

/// How a lock is to be taken. By default it has one slot, and is tried once.
#[derive(Debug, Clone)]
#[must_use]
pub struct LockRequest {
    name: Arc<str>,
    wait: Duration,
    min_interval: Option<Duration>,
    slots: u32,
    label: Option<Arc<str>>,
}

impl LockRequest {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            wait: Duration::ZERO,
            min_interval: None,
            slots: 1,
            label: None,
        }
    }

    /// Waits in turn for at most this long.
    pub fn wait(self, wait: Duration) -> Self {
        Self {
            wait: wait.min(limits::DURATION),
            ..self
        }
    }

    /// Loses if the lock was last granted less than this long ago.
    pub fn min_interval(self, interval: impl Into<Option<Duration>>) -> Self {
        Self {
            min_interval: interval.into(),
            ..self
        }
    }

    /// Lets so many hold the lock at once. All callers should give the same number.
    pub fn slots(self, slots: u32) -> Self {
        Self { slots, ..self }
    }

    /// What others are shown while this caller holds the lock, such as its address.
    pub fn label<'a>(self, label: impl Into<Option<&'a str>>) -> Self {
        Self {
            label: label.into().map(Into::into),
            ..self
        }
    }
}

impl Session {
    pub async fn acquire(&self, request: LockRequest) -> Result<Result<Guard, NotGranted>, Error> {
        let LockRequest {
            name,
            wait,
            min_interval,
            slots,
            label,
        } = request;
        check_lock(&name, slots, label.as_deref())?;
        let limit = Instant::now() + wait;
        let mut ticket = (!wait.is_zero()).then(|| self.ticket());

        let number = ticket.as_ref().map(|ticket| ticket.number);
        let failure = self.failure(wait.is_zero());
        let answer = self.send(Command::Acquire {
            name,
            min_interval,
            ticket: number,
            slots,
            label,
        });

        let answer = tokio::select! {
            error = failure => return Err(error),
            answer = timeout(wait.max(CALL_TIME), answer) => answer.ok().and_then(Result::ok).ok_or_else(no_majority)?,
        };

        let result = match (answer.result, &mut ticket) {
            (Ok(None), Some(ticket)) => self.wait_for_turn(ticket, limit).await?,
            (result, ticket) => {
                if let Some(ticket) = ticket {
                    ticket.is_queued = false;
                }
                result.and_then(|guard| guard.ok_or(Refusal::Revoked))
            }
        };

        match result {
            Ok(guard) if timeout(CALL_TIME, guard.confirmed()).await == Ok(true) => Ok(Ok(guard)),
            Ok(_) => Err(taken_away()),
            Err(refusal) => NotGranted::of(refusal).map(Err),
        }
    }

    fn ticket(&self) -> Ticket {
        let (sender, turn) = oneshot::channel();
        let mut inner = self.shared.inner.lock();
        inner.last_ticket += 1;
        let number = inner.last_ticket;
        inner.waiting_for_turn.insert(number, sender);
        Ticket {
            session: self.clone(),
            number,
            turn,
            is_queued: true,
        }
    }

    async fn wait_for_turn(&self, ticket: &mut Ticket, limit: Instant) -> Result<Turn, Error> {
        let waited = tokio::select! {
            waited = timeout_at(limit, &mut ticket.turn) => waited,
            error = self.failure(false) => return Err(error),
        };

        match waited {
            Ok(Ok(turn)) => {
                ticket.is_queued = false;
                Ok(turn)
            }
            Ok(Err(_)) => Err(taken_away()),
            Err(_) if self.standing().borrow().safe_until < Uptime::now() => Err(no_majority()),
            Err(_) => Ok(Err(Refusal::Held)),
        }
    }
}
