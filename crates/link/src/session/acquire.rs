//! Taking a lock by name, for the library, `onecron lock` and the HTTP API alike.

use std::time::Duration;

use onecron_protocol::{
    Error, check_name,
    lease::{Command, NotGranted, Refusal, taken_away},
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

impl Session {
    /// Waits for a lock in turn for at most `wait`, or with no wait tries once.
    pub async fn acquire(
        &self,
        name: &str,
        wait: Duration,
        min_interval: Option<Duration>,
    ) -> Result<Result<Guard, NotGranted>, Error> {
        check_name("lock", name)?;
        let wait = wait.min(limits::DURATION);
        let limit = Instant::now() + wait;
        let mut ticket = (!wait.is_zero()).then(|| self.ticket());

        let number = ticket.as_ref().map(|ticket| ticket.number);
        let failure = self.failure(wait.is_zero());
        let answer = self.send(Command::Acquire {
            name: name.into(),
            min_interval,
            ticket: number,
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
