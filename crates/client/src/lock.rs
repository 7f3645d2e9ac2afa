//! Taking locks by name.

use std::time::Duration;

use onecron_core::{
    Problem,
    model::Token,
    request::{Applicant, Command, Refusal},
};
use onecron_schedule::check_name;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    Client, Error, Guard, Uptime, api::Query, client::CALL_TIME, nodes::ClientLink, session::Session,
};

/// Why a lock was not granted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NotGranted {
    /// Someone else held it for as long as the caller would wait.
    Held,
    /// It was last granted less than the minimum interval ago.
    TooSoon,
}

impl NotGranted {
    /// Tells losing, which is ordinary, from a refusal that is an error.
    pub fn of(refusal: Refusal) -> Result<Self, Error> {
        match refusal {
            Refusal::Held => Ok(Self::Held),
            Refusal::TooSoon => Ok(Self::TooSoon),
            Refusal::Full => {
                Err(Problem::new("too many locks are held or waited for", "release some").into())
            }
            _ => Err(taken_away()),
        }
    }

    pub fn problem(self, name: &str) -> Problem {
        match self {
            Self::Held => Problem::new(
                format!("the lock {name} is held"),
                format!("`onecron locks lock:{name}` shows by whom"),
            ),
            Self::TooSoon => {
                Problem::new(format!("the lock {name} was granted less than the minimum interval ago"), "")
            }
        }
    }
}

fn taken_away() -> Error {
    Error::Unavailable(Problem::new(
        "the lease ended, or the lock was taken away, before it could be used",
        "ask again",
    ))
}

impl Client {
    /// Takes a lock if it is free, and was last granted at least `min_interval` ago.
    ///
    /// Losing is `None`. An error means that no majority answered; a grant that comes later is released.
    pub async fn try_lock(&self, name: &str, min_interval: Option<Duration>) -> Result<Option<Guard>, Error> {
        self.lock(name, Duration::ZERO, min_interval).await
    }

    /// Waits for a lock for at most `wait`. Callers get it in the order in which they asked.
    ///
    /// The interval check is made on arrival, and again at the caller's turn; failing it is `None` at
    /// once. If the caller's lease ends while it waits, that is an error. Dropping the future leaves the queue.
    pub async fn lock(
        &self,
        name: &str,
        wait: Duration,
        min_interval: Option<Duration>,
    ) -> Result<Option<Guard>, Error> {
        Ok(self.acquire(name, wait, min_interval).await?.ok())
    }

    /// As [`lock`](Self::lock), with the reason for losing.
    pub async fn acquire(
        &self,
        name: &str,
        wait: Duration,
        min_interval: Option<Duration>,
    ) -> Result<Result<Guard, NotGranted>, Error> {
        check_name("lock", name)?;
        let session = self.session();
        let wait = wait.min(onecron_schedule::limits::DURATION);
        let limit = Instant::now() + wait;
        let mut ticket = (!wait.is_zero()).then(|| session.ticket());
        let command = Command::Acquire {
            name: name.into(),
            min_interval,
            ticket: ticket.as_ref().map(|ticket| ticket.number),
        };
        let (failure, answer) = (session.failure(wait.is_zero()), session.send(command));
        let no_majority = || Error::unavailable("no majority answered in time");
        let answer = tokio::select! {
            error = failure => return Err(error),
            answer = timeout(wait.max(CALL_TIME), answer) => answer.ok().and_then(Result::ok).ok_or_else(no_majority)?,
        };
        let result = match (answer.result, &mut ticket) {
            (Ok(None), Some(ticket)) => match timeout_at(limit, ticket.turn()).await {
                Ok(turn) => turn.ok_or_else(taken_away)?,
                Err(_) if session.standing().borrow().safe_until < Uptime::now() => return Err(no_majority()),
                Err(_) => Err(Refusal::Held),
            },
            (result, ticket) => {
                if let Some(ticket) = ticket {
                    ticket.queued = false;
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

    /// Whether a token holds a lock, be it a program's or a job's, as a majority confirms now.
    pub async fn fence(&self, name: &str, token: Token) -> Result<bool, Error> {
        let seen = self.query(Query::Fence { name: name.into(), token }).await?;
        seen.stale.map_or(Ok(seen.data), |why| Err(Error::Unavailable(why)))
    }

    /// Frees all locks of this client and its clones at once, which can then take no more.
    ///
    /// Call it before the process ends. Otherwise a release that is still on its way waits for the lease.
    pub async fn close(self) {
        if let Some(session) = self.session.get() {
            session.close().await;
        }
    }

    fn session(&self) -> &Session {
        self.session.get_or_init(|| {
            let (link, label) = (ClientLink::new(self.nodes.clone(), self.lease), self.label.clone());
            Session::start(link, self.lease, move |_| Applicant::Client { label: label.clone() }, Vec::new())
        })
    }
}
