//! One process's lease: opened, renewed, and used to send numbered batches of commands.
//!
//! A batch is sent again until it is answered, so every claim is resolved. A grant that nobody is
//! waiting for any more is dropped like any other guard, and so released.

mod ticket;
mod worker;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use onecron_core::{
    Problem,
    deadlines::margin,
    model::{JobId, LeaseId, News, Reason, Token},
    request::{Applicant, Command, Ending, Refusal, Request, Response},
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use worker::Worker;

use crate::{Error, Guard, Uptime};

/// The way to the leader. Each call has a time limit; the session repeats those that fail.
pub trait Link: Send + Sync + 'static {
    fn submit(&self, request: &Request) -> impl Future<Output = Result<Response, Error>> + Send;
    /// Whether the lease goes on.
    fn renew(&self, lease: LeaseId) -> impl Future<Output = Result<bool, Error>> + Send;
    /// Waits for the lease's news after a serial number.
    fn news(
        &self,
        lease: LeaseId,
        after: u64,
    ) -> impl Future<Output = Result<Vec<(u64, News)>, Error>> + Send;
}

/// The lease as its holder knows it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Standing {
    pub lease: Option<LeaseId>,
    /// Until then nobody else is granted its locks.
    pub safe_until: Uptime,
    /// Why the cluster will not give it one.
    pub rejected: Option<Problem>,
}

/// The result of a command.
pub struct Answer {
    /// A replica at this revision shows it.
    pub revision: u64,
    /// Only a claim that starts something has a guard.
    pub result: Result<Option<Guard>, Refusal>,
}

struct Submission {
    command: Command,
    answer: oneshot::Sender<Answer>,
    /// A run's result is delivered even if nobody else is left to keep the session.
    _keeps: Option<Session>,
}

struct Hold {
    job: Option<JobId>,
    revoked: CancellationToken,
    reason: Option<Reason>,
    /// Its release has been queued, with this result.
    ending: Option<Ending>,
}

struct Shared {
    /// Callers bound it: each waits for its answer, and a guard sends one release.
    queue: mpsc::UnboundedSender<Submission>,
    holds: Mutex<BTreeMap<Token, Hold>>,
    /// The last ticket's number, and those who wait for their turn.
    tickets: Mutex<(u64, BTreeMap<u64, oneshot::Sender<ticket::Turn>>)>,
    standing: watch::Sender<Standing>,
    /// The last call that no node could serve.
    unreachable: watch::Sender<Option<Error>>,
    count: watch::Sender<usize>,
    term: Duration,
    stop: CancellationToken,
    stopped: CancellationToken,
}

/// A run's result that has not reached the cluster.
pub type Unreported = (JobId, Token, Ending);

/// Cheap to clone. When the last clone and the last guard are gone, the lease is closed.
#[derive(Clone)]
pub struct Session {
    shared: Arc<Shared>,
    _alive: Arc<DropGuard>,
}

impl Session {
    /// `applicant` is given the number of leases that this session has had.
    pub fn start(
        link: impl Link,
        term: Duration,
        applicant: impl Fn(u64) -> Applicant + Send + Sync + 'static,
        unreported: Vec<Unreported>,
    ) -> Self {
        let (queue, submissions) = mpsc::unbounded_channel();
        let (standing, count) = (watch::Sender::default(), watch::Sender::default());
        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        let alive = Arc::new(stop.clone().drop_guard());
        let shared = Arc::new(Shared {
            queue,
            holds: Mutex::default(),
            tickets: Mutex::default(),
            unreachable: watch::Sender::default(),
            standing,
            count,
            term,
            stop,
            stopped,
        });
        let worker = Worker::new(link, shared.clone(), Arc::downgrade(&alive));
        let session = Self { shared, _alive: alive };
        for (job, token, ending) in unreported {
            session.hold(token, Some(job));
            drop(session.end(token, ending));
        }
        tokio::spawn(async move {
            let _stopped = worker.shared.stopped.drop_guard_ref();
            worker.shared.stop.run_until_cancelled(worker.run(applicant, submissions)).await;
            worker.close().await;
        });
        session
    }

    /// Queues a command at once. The answer may take as long as an outage does.
    pub fn send(&self, command: Command) -> oneshot::Receiver<Answer> {
        let (answer, receiver) = oneshot::channel();
        let _keeps = matches!(command, Command::Finish { .. }).then(|| self.clone());
        drop(self.shared.queue.send(Submission { command, answer, _keeps }));
        receiver
    }

    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.shared.standing.subscribe()
    }

    /// Tells a guard that it should stop, or no longer holds.
    pub fn revoke(&self, token: Token) {
        self.shared.revoke(token, None);
    }

    /// Why the cluster asked for a lock back, if it said so.
    pub(crate) fn revocation(&self, token: Token) -> Option<Reason> {
        self.shared.holds.lock().get(&token)?.reason.clone()
    }

    /// Whether a guard's release is on its way.
    pub(crate) fn is_ending(&self, token: Token) -> bool {
        self.shared.holds.lock().get(&token).is_some_and(|hold| hold.ending.is_some())
    }

    /// Resolves when the cluster refuses this session, or with `impatient` when a first lease cannot be had.
    pub(crate) fn failure(&self, impatient: bool) -> impl Future<Output = Error> + use<> {
        let (mut standing, mut unreachable) = (self.standing(), self.shared.unreachable.subscribe());
        let impatient = impatient && standing.borrow().lease.is_none();
        async move {
            let rejected = async {
                standing.wait_for(|standing| standing.rejected.is_some()).await.ok()?.rejected.clone()
            };
            tokio::select! {
                Some(problem) = rejected => problem.into(),
                Ok(()) = unreachable.changed(), if impatient => {
                    unreachable.borrow().clone().unwrap_or_else(|| Error::unavailable("no node answered"))
                }
                else => Error::unavailable("the client has been closed"),
            }
        }
    }

    /// The tokens whose guards are alive, or whose releases are on their way.
    pub fn held(&self) -> Vec<Token> {
        self.shared.holds.lock().keys().copied().collect()
    }

    /// Waits until every guard's release has been committed.
    pub async fn settled(&self) {
        drop(self.shared.count.subscribe().wait_for(|count| *count == 0).await);
    }

    /// Closes the lease, and returns the results that did not get through.
    pub async fn close(&self) -> Vec<Unreported> {
        self.shared.stop.cancel();
        self.shared.stopped.cancelled().await;
        let holds = self.shared.holds.lock();
        holds.iter().filter_map(|(token, hold)| Some((hold.job?, *token, hold.ending.clone()?))).collect()
    }

    pub(crate) fn margin(&self) -> Duration {
        margin(self.shared.term)
    }

    fn hold(&self, token: Token, job: Option<JobId>) -> CancellationToken {
        let revoked = CancellationToken::new();
        self.shared.edit_holds(|holds| {
            drop(holds.insert(token, Hold { job, revoked: revoked.clone(), reason: None, ending: None }))
        });
        revoked
    }

    /// Queues a guard's release.
    pub(crate) fn end(&self, token: Token, ending: Ending) -> oneshot::Receiver<Answer> {
        let job = self.shared.holds.lock().get_mut(&token).and_then(|hold| {
            hold.ending = Some(ending.clone());
            hold.job
        });
        self.send(match job {
            Some(job) => Command::Finish { job, token, ending: Box::new(ending) },
            None => Command::Release(token),
        })
    }
}

impl Shared {
    /// Returns whether the token is known.
    fn revoke(&self, token: Token, reason: Option<&Reason>) -> bool {
        let revoke = |hold: &mut Hold| {
            hold.reason = hold.reason.take().or(reason.cloned());
            hold.revoked.cancel();
        };
        self.holds.lock().get_mut(&token).map(revoke).is_some()
    }
    fn edit_holds(&self, edit: impl FnOnce(&mut BTreeMap<Token, Hold>)) {
        let mut holds = self.holds.lock();
        edit(&mut holds);
        self.count.send_if_modified(|count| std::mem::replace(count, holds.len()) != 0 && holds.is_empty());
    }

    fn revoke_where(&self, lost: impl Fn(Token, &Hold) -> bool) {
        self.holds
            .lock()
            .iter()
            .filter(|(token, hold)| lost(**token, hold))
            .for_each(|(_, hold)| hold.revoked.cancel());
    }
}
