//! One process's lease: opened, renewed, and used to send numbered batches of commands.
//!
//! A batch is sent again until it is answered, so every claim is resolved. A grant that nobody is
//! waiting for any more is dropped like any other guard, and so released.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use onecron_core::{
    Problem, limits,
    model::{JobId, LeaseId, Token},
    request::{Applicant, Batch, Command, Ending, Open, Refusal, Reply, Request, Response},
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Error, Guard, Uptime, api::Renewal};

/// The way to the leader. Each call has a time limit; the session repeats those that fail.
pub trait Link: Send + Sync + 'static {
    fn submit(&self, request: &Request) -> impl Future<Output = Result<Response, Error>> + Send;
    fn renew(&self, lease: LeaseId) -> impl Future<Output = Result<Renewal, Error>> + Send;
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
}

struct Hold {
    job: Option<JobId>,
    revoked: CancellationToken,
    /// Its release has been queued, with this result.
    ending: Option<Ending>,
}

struct Shared {
    /// Callers bound it: each waits for its answer, and a guard sends one release.
    queue: mpsc::UnboundedSender<Submission>,
    holds: Mutex<BTreeMap<Token, Hold>>,
    standing: watch::Sender<Standing>,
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
        let shared =
            Arc::new(Shared { queue, holds: Mutex::default(), standing, count, term, stop, stopped });
        let worker = Worker { link, shared: shared.clone(), alive: Arc::downgrade(&alive) };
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
        drop(self.shared.queue.send(Submission { command, answer }));
        receiver
    }

    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.shared.standing.subscribe()
    }

    /// Tells a guard that it should stop, or no longer holds.
    pub fn revoke(&self, token: Token) {
        self.shared.holds.lock().get(&token).inspect(|hold| hold.revoked.cancel());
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
            drop(holds.insert(token, Hold { job, revoked: revoked.clone(), ending: None }))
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

/// The holder gives up this long before the leader does: time to stop what it was doing.
fn margin(term: Duration) -> Duration {
    (term / 5).min(Duration::from_secs(1))
}

impl Shared {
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

const RETRY_PAUSE: Duration = Duration::from_millis(20);

struct Worker<L> {
    link: L,
    shared: Arc<Shared>,
    /// A new guard needs a session, but the worker must not keep its own alive.
    alive: Weak<DropGuard>,
}

impl<L: Link> Worker<L> {
    async fn run(
        &self,
        applicant: impl Fn(u64) -> Applicant,
        mut submissions: mpsc::UnboundedReceiver<Submission>,
    ) {
        // Outlives a lease: a batch that met the end of one is sent again under the next.
        let mut pending = Vec::new();
        for leases in 0.. {
            let Some(lease) = self.open(applicant(leases)).await else { continue };
            tokio::select! {
                () = self.keep_renewing(lease) => {}
                () = self.keep_sending(lease, &mut submissions, &mut pending) => {}
            }
            self.shared
                .standing
                .send_modify(|standing| (standing.lease, standing.safe_until) = (None, Uptime::default()));
        }
    }

    async fn open(&self, applicant: Applicant) -> Option<LeaseId> {
        let held = self.shared.holds.lock().keys().copied().collect();
        let request = Request::Open(Open { applicant, term: self.shared.term, held });
        let first_sent = Uptime::now();
        loop {
            let pause = match self.link.submit(&request).await {
                Ok(Response::Opened { lease, kept }) => {
                    // Before the new deadline is published, or it would cover runs that it does not hold.
                    self.shared.revoke_where(|token, _| !kept.contains(&token));
                    self.publish(lease, first_sent);
                    return Some(lease);
                }
                Ok(Response::LeaseEnded) => return None,
                Ok(Response::Rejected(problem)) => self.reject(problem),
                Err(Error::Refused(mut problems)) if !problems.is_empty() => {
                    self.reject(problems.swap_remove(0))
                }
                Ok(_) => RETRY_PAUSE * 25,
                Err(_) => RETRY_PAUSE,
            };
            tokio::time::sleep(pause).await;
        }
    }

    fn reject(&self, problem: Problem) -> Duration {
        self.shared.standing.send_modify(|standing| standing.rejected = Some(problem));
        Duration::from_secs(1)
    }

    /// The leader counts from when it received the request, which is later than `sent`.
    fn publish(&self, lease: LeaseId, sent: Uptime) {
        let safe_until = sent + self.shared.term - margin(self.shared.term);
        self.shared.standing.send_replace(Standing { lease: Some(lease), safe_until, rejected: None });
    }

    async fn keep_renewing(&self, lease: LeaseId) {
        let term = self.shared.term;
        loop {
            let due = self.shared.standing.borrow().safe_until
                + margin(term)
                + (term / 5).min(Duration::from_secs(2))
                - term;
            due.reached().await;
            let (sent, known) = (Uptime::now(), self.shared.holds.lock().keys().copied().collect::<Vec<_>>());
            match self.link.renew(lease).await {
                Ok(Renewal::Renewed(held)) => {
                    let gone =
                        |token| known.binary_search(&token).is_ok() && held.binary_search(&token).is_err();
                    self.shared.revoke_where(|token, hold| hold.job.is_none() && gone(token));
                    self.publish(lease, sent);
                }
                Ok(Renewal::Ended) => return,
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }

    async fn keep_sending(
        &self,
        lease: LeaseId,
        submissions: &mut mpsc::UnboundedReceiver<Submission>,
        pending: &mut Vec<Submission>,
    ) {
        for number in 1.. {
            if pending.is_empty() {
                pending.extend(submissions.recv().await);
                let mut bytes = 0;
                while pending.len() < limits::BATCH && bytes < 4 << 20 {
                    let Ok(next) = submissions.try_recv() else { break };
                    bytes += next.command.bytes();
                    pending.push(next);
                }
            }
            let commands = pending.iter().map(|submission| submission.command.clone()).collect();
            let (request, first_sent) = (Request::Batch(Batch { lease, number, commands }), Uptime::now());
            loop {
                match self.link.submit(&request).await {
                    Ok(Response::Replies { revision, replies }) => {
                        for (submission, reply) in pending.drain(..).zip(replies) {
                            self.deliver(submission, reply, revision, first_sent);
                        }
                        break;
                    }
                    Ok(Response::LeaseEnded) => return,
                    _ => tokio::time::sleep(RETRY_PAUSE).await,
                }
            }
        }
    }

    fn deliver(&self, Submission { command, answer }: Submission, reply: Reply, revision: u64, sent: Uptime) {
        let job = match command {
            Command::Finish { token, .. } | Command::Release(token) => {
                self.shared.edit_holds(|holds| drop(holds.remove(&token)));
                None
            }
            Command::Fire { firing, .. } => Some(firing.job),
            Command::Take { job, .. } => Some(job),
            _ => None,
        };
        let result = match reply {
            Reply::Refused(refusal) => Err(refusal),
            Reply::Done => Ok(None),
            Reply::Granted(grant) => Ok(self.alive.upgrade().map(|_alive| {
                let session = Session { shared: self.shared.clone(), _alive };
                let revoked = session.hold(grant.token, job);
                Guard::new(session, grant, sent, revoked)
            })),
        };
        drop(answer.send(Answer { revision, result }));
    }

    /// Closing frees a program's locks at once. It would also record a node's runs as lost, so a node
    /// with a result still to report leaves its lease to the next start.
    async fn close(&self) {
        let has_runs = self.shared.holds.lock().values().any(|hold| hold.job.is_some());
        let lease = self.shared.standing.send_replace(Standing::default()).lease;
        let Some(lease) = lease.filter(|_| !has_runs) else { return };
        let closing = async {
            while self.link.submit(&Request::Close(lease)).await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        };
        drop(tokio::time::timeout(Duration::from_secs(1), closing).await);
    }
}
