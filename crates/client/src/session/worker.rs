//! The task behind a session: it opens the lease, renews it, sends the batches and hears the news.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use onecron_core::{
    Problem,
    deadlines::margin,
    limits,
    model::{JobId, LeaseId, News, Reason, Token},
    request::{Applicant, Batch, Command, Grant, Open, Reply, Request, Response},
};
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::sleep};
use tokio_util::sync::DropGuard;

use super::{Answer, Link, Session, Shared, Standing, Submission};
use crate::{Error, Guard, Uptime};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Worker<L> {
    link: L,
    pub(super) shared: Arc<Shared>,
    /// A new guard needs a session, but the worker must not keep its own alive.
    alive: Weak<DropGuard>,
    /// The serial number of the last news.
    heard: AtomicU64,
    /// Revocations that may have overtaken the reply with their grant.
    overtaking: Mutex<Vec<(Token, Reason)>>,
}

impl<L: Link> Worker<L> {
    pub(super) fn new(link: L, shared: Arc<Shared>, alive: Weak<DropGuard>) -> Self {
        Self { link, shared, alive, heard: AtomicU64::new(0), overtaking: Mutex::default() }
    }

    pub(super) async fn run(
        &self,
        applicant: impl Fn(u64) -> Applicant,
        mut submissions: mpsc::UnboundedReceiver<Submission>,
    ) {
        // Outlives a lease: a batch that met the end of one is sent again under the next.
        let mut pending = Vec::new();
        for leases in 0.. {
            let Some(lease) = self.open(applicant(leases)).await else { continue };
            tokio::select! {
                biased;
                () = self.keep_sending(lease, &mut submissions, &mut pending) => {}
                () = self.keep_renewing(lease) => {}
                () = self.keep_listening(lease) => {}
            }
            self.shared.standing.send_replace(Standing::default());
            self.shared.revoke_where(|_, hold| hold.job.is_none());
            self.shared.tickets.lock().1.clear();
        }
    }

    async fn open(&self, applicant: Applicant) -> Option<LeaseId> {
        let held = self.shared.holds.lock().keys().copied().collect();
        let request = Request::Open(Open { held, ..Open::new(applicant, self.shared.term) });
        let first_sent = Uptime::now();
        loop {
            let pause = match self.link.submit(&request).await {
                Ok(Response::Opened { lease, kept }) => {
                    // Before the new deadline is published, or it would cover runs that it does not hold.
                    self.shared.revoke_where(|token, _| kept.binary_search(&token).is_err());
                    self.publish(lease, first_sent);
                    return Some(lease);
                }
                Ok(Response::LeaseEnded) => return None,
                Ok(Response::Rejected(problem)) => self.reject(problem),
                Ok(_) => RETRY_PAUSE * 25,
                Err(error) => self.fail(error),
            };
            sleep(pause).await;
        }
    }

    fn reject(&self, problem: Problem) -> Duration {
        self.shared.standing.send_modify(|standing| standing.rejected = Some(problem));
        Duration::from_secs(1)
    }

    /// Returns the pause before the next attempt.
    fn fail(&self, error: Error) -> Duration {
        if let Some(problem) = error.lasting_problem() {
            return self.reject(problem.clone());
        }
        self.shared.unreachable.send_replace(Some(error));
        RETRY_PAUSE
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
            let sent = Uptime::now();
            match self.link.renew(lease).await {
                Ok(true) => self.publish(lease, sent),
                Ok(false) => return,
                Err(error) => sleep(self.fail(error)).await,
            }
        }
    }

    async fn keep_listening(&self, lease: LeaseId) {
        loop {
            match self.link.news(lease, self.heard.load(Relaxed)).await {
                Ok(all) => all.into_iter().for_each(|(serial, news)| self.hear(serial, news)),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    fn hear(&self, serial: u64, news: News) {
        self.heard.store(serial, Relaxed);
        match news {
            News::Turn { ticket, result } => {
                let waiter = self.shared.tickets.lock().1.remove(&ticket);
                let turn = result.map(|grant| self.guard(grant, None, Uptime::default())).transpose();
                waiter.zip(turn).map(|(waiter, turn)| waiter.send(turn));
            }
            News::Revoked { token, reason } => {
                if !self.shared.revoke(token, Some(&reason)) {
                    self.overtaking.lock().push((token, reason));
                }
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
                let mut bytes = pending.first().map_or(0, |first| first.command.bytes());
                while pending.len() < limits::BATCH && bytes < 4 << 20 {
                    let Ok(next) = submissions.try_recv() else { break };
                    bytes += next.command.bytes();
                    pending.push(next);
                }
            }
            let commands = pending.iter().map(|submission| submission.command.clone()).collect();
            let request = Request::Batch(Batch { lease, number, heard: self.heard.load(Relaxed), commands });
            let first_sent = Uptime::now();
            let (revision, replies) = loop {
                match self.link.submit(&request).await {
                    Ok(Response::Replies { revision, replies }) => break (revision, replies),
                    Ok(Response::LeaseEnded) => return,
                    Ok(_) => sleep(RETRY_PAUSE).await,
                    Err(error) => sleep(self.fail(error)).await,
                }
            };
            for (submission, reply) in pending.drain(..).zip(replies) {
                self.deliver(submission, reply, revision, first_sent);
            }
            self.overtaking
                .lock()
                .drain(..)
                .for_each(|(token, reason)| _ = self.shared.revoke(token, Some(&reason)));
        }
    }

    fn deliver(
        &self,
        Submission { command, answer, .. }: Submission,
        reply: Reply,
        revision: u64,
        sent: Uptime,
    ) {
        if let Command::Finish { token, .. } | Command::Release(token) = command {
            self.shared.edit_holds(|holds| drop(holds.remove(&token)));
        }
        let result = match reply {
            Reply::Refused(refusal) => Err(refusal),
            Reply::Done => Ok(None),
            Reply::Granted(grant) => Ok(self.guard(grant, command.job(), sent)),
        };
        drop(answer.send(Answer { revision, result }));
    }

    /// `None` if the session is closing.
    fn guard(&self, grant: Grant, job: Option<JobId>, sent: Uptime) -> Option<Guard> {
        let session = Session { shared: self.shared.clone(), _alive: self.alive.upgrade()? };
        let revoked = session.hold(grant.token, job);
        Some(Guard::new(session, grant, sent, revoked))
    }

    /// Closing frees a program's locks at once. It would also record a node's runs as lost, so a node
    /// with a result still to report leaves its lease to the next start.
    pub(super) async fn close(&self) {
        let has_runs = self.shared.holds.lock().values().any(|hold| hold.job.is_some());
        let lease = self.shared.standing.send_replace(Standing::default()).lease;
        self.shared.tickets.lock().1.clear();
        let Some(lease) = lease.filter(|_| !has_runs) else { return };
        let closing = async {
            while self.link.submit(&Request::Close(lease)).await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
        };
        drop(tokio::time::timeout(Duration::from_secs(2), closing).await);
    }
}
