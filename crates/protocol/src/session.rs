//! One process's side of its lease: it opens one, renews it, and sends numbered batches of commands under it.
//!
//! A batch is sent again until it is answered, so every claim is resolved. The caller does the sending
//! and the waiting, and passes in the time, which is that of its monotonic clock.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use crate::{
    JobId, LeaseId, Reason, Token,
    lease::{
        Applicant, Batch, Command, Ending, Grant, LeaseRequest, News, Open, Refusal, Reply,
        Response, margin,
    },
    limits,
};

/// A batch takes no further command past this size.
const BATCH_BYTES: usize = 4 << 20;

/// A lease is renewed at a fifth of its term, and at least every two seconds.
pub fn renewal_pause(term: Duration) -> Duration {
    (term / 5).min(Duration::from_secs(2))
}

/// A run's result that has not reached the cluster.
pub type Unreported = (JobId, Token, Ending);

/// The one request that is in flight.
#[derive(Debug, Clone)]
pub struct InFlight {
    /// Tells its answer from a late one to an earlier request.
    pub id: u64,
    pub request: Arc<LeaseRequest>,
    first_sent: Duration,
}

/// A lock that the session holds now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Granted {
    pub token: Token,
    /// It is a job's, and was not taken by name.
    pub is_run: bool,
    /// Until when it is safe even without a lease. For a lock that was taken by name, that is already past.
    pub stop_by: Duration,
}

/// What the caller has to act on. `T` is what it attaches to a command in order to know its answer.
#[derive(Debug, PartialEq, Eq)]
pub enum Event<T> {
    Answered {
        tag: T,
        /// A replica at this revision shows the command's effect.
        revision: u64,
        result: Result<Option<Granted>, Refusal>,
    },
    /// A wait for a lock is over.
    Turn {
        ticket: u64,
        result: Result<Granted, Refusal>,
    },
    /// The holder of this lock should stop, or no longer holds it.
    Revoked(Token),
    /// The lease is gone, and with it every place in a lock's queue. The session opens another.
    LeaseEnded,
}

#[derive(Default)]
struct Hold {
    job: Option<JobId>,
    is_revoked: bool,
    /// Why the cluster asked for it back, if it said so.
    reason: Option<Reason>,
    /// Its release has been queued, with this result.
    ending: Option<Ending>,
}

pub struct Session<T> {
    applicant: Applicant,
    term: Duration,
    lease: Option<LeaseId>,
    /// When the last request was sent that the leader has counted a full term from.
    confirmed_at: Duration,

    queue: VecDeque<(T, Command)>,
    /// It outlives a lease: a batch that met the end of one is sent again under the next.
    batch: Vec<(T, Command)>,
    /// Under the present lease.
    batches_sent: u64,
    requests_made: u64,
    in_flight: Option<InFlight>,

    holds: BTreeMap<Token, Hold>,
    /// The serial number of the last news.
    heard: u64,
    /// Revocations that may have overtaken the reply with their grant.
    overtaking: Vec<(Token, Reason)>,
    events: Vec<Event<T>>,
}

impl<T> Session<T> {
    pub fn new(applicant: Applicant, term: Duration) -> Self {
        Self {
            applicant,
            term,
            lease: None,
            confirmed_at: Duration::ZERO,
            queue: VecDeque::new(),
            batch: Vec::new(),
            batches_sent: 0,
            requests_made: 0,
            in_flight: None,
            holds: BTreeMap::new(),
            heard: 0,
            overtaking: Vec::new(),
            events: Vec::new(),
        }
    }

    pub fn lease(&self) -> Option<LeaseId> {
        self.lease
    }

    /// Until then nobody else is granted its locks. The leader counts from later than this does.
    pub fn safe_until(&self) -> Duration {
        match self.lease {
            Some(_) => self.confirmed_at + self.term - margin(self.term),
            None => Duration::ZERO,
        }
    }

    pub fn renew_at(&self) -> Duration {
        self.confirmed_at + renewal_pause(self.term)
    }

    /// The news after this serial number is still to be fetched.
    pub fn heard(&self) -> u64 {
        self.heard
    }

    pub fn take_events(&mut self) -> Vec<Event<T>> {
        std::mem::take(&mut self.events)
    }

    pub fn submit(&mut self, tag: T, command: Command) {
        self.queue.push_back((tag, command));
    }

    /// Queues the release of a lock. It counts as held until that has been committed.
    pub fn end(&mut self, tag: T, token: Token, ending: Ending) {
        let command = match self.holds.get_mut(&token) {
            Some(Hold {
                job: Some(job),
                ending: noted,
                ..
            }) => {
                *noted = Some(ending.clone());
                Command::Finish {
                    job: *job,
                    token,
                    ending: Box::new(ending),
                }
            }
            _ => Command::Release(token),
        };
        self.submit(tag, command);
    }

    /// Forgets a run that has a lease of its own. Whoever does its work reports on it.
    pub fn let_go(&mut self, token: Token) {
        self.holds.remove(&token);
    }

    /// Takes over a result that an earlier process could not report.
    pub fn report_late(&mut self, tag: T, (job, token, ending): Unreported) {
        self.holds.insert(
            token,
            Hold {
                job: Some(job),
                ..Hold::default()
            },
        );
        self.end(tag, token, ending);
    }

    pub fn held(&self) -> impl ExactSizeIterator<Item = Token> {
        self.holds.keys().copied()
    }

    /// Whether a run's result is on its way.
    pub fn is_ending(&self, token: Token) -> bool {
        self.holds
            .get(&token)
            .is_some_and(|hold| hold.ending.is_some())
    }

    pub fn why_revoked(&self, token: Token) -> Option<&Reason> {
        self.holds.get(&token)?.reason.as_ref()
    }

    pub fn unreported(&self) -> Vec<Unreported> {
        self.holds
            .iter()
            .filter_map(|(token, hold)| Some((hold.job?, *token, hold.ending.clone()?)))
            .collect()
    }

    /// Gives the lease up, and returns the request that frees its locks at once. There is none while it
    /// has runs, which would be recorded as lost: those are left to the process's next start.
    pub fn close(&mut self) -> Option<LeaseRequest> {
        let has_runs = self.holds.values().any(|hold| hold.job.is_some());
        let lease = self.lease.take()?;
        self.events.push(Event::LeaseEnded);
        (!has_runs).then_some(LeaseRequest::Close(lease))
    }

    /// Returns the tags of the commands that have not been answered, and now never will be.
    pub fn abandon_commands(&mut self) -> Vec<T> {
        self.in_flight = None;
        self.batch
            .drain(..)
            .chain(self.queue.drain(..))
            .map(|(tag, _)| tag)
            .collect()
    }

    /// What to send, again and again until [`answered`](Self::answered) has taken its answer.
    pub fn request(&mut self, now: Duration) -> Option<InFlight> {
        if self.in_flight.is_none() {
            let request = match self.lease {
                Some(lease) => self.next_batch(lease)?,
                None => LeaseRequest::Open(Open {
                    held: self.held().collect(),
                    ..Open::new(self.applicant.clone(), self.term)
                }),
            };
            self.requests_made += 1;
            self.in_flight = Some(InFlight {
                id: self.requests_made,
                request: Arc::new(request),
                first_sent: now,
            });
        }
        self.in_flight.clone()
    }

    fn next_batch(&mut self, lease: LeaseId) -> Option<LeaseRequest> {
        if self.batch.is_empty() {
            let mut bytes = 0;
            while self.batch.len() < limits::BATCH && bytes < BATCH_BYTES {
                let Some(next) = self.queue.pop_front() else {
                    break;
                };
                bytes += next.1.bytes();
                self.batch.push(next);
            }
        }

        if self.batch.is_empty() {
            return None;
        }

        self.batches_sent += 1;
        let commands = self
            .batch
            .iter()
            .map(|(_, command)| command.clone())
            .collect();
        Some(LeaseRequest::Batch(Batch {
            lease,
            number: self.batches_sent,
            heard: self.heard,
            commands,
        }))
    }

    /// Returns whether the request is settled. If not, it is to be sent again after a pause.
    pub fn answered(&mut self, id: u64, response: Response) -> bool {
        let Some(first_sent) = self
            .in_flight
            .as_ref()
            .filter(|sent| sent.id == id)
            .map(|sent| sent.first_sent)
        else {
            return true;
        };

        match response {
            Response::Opened { lease, kept } => {
                // Before the new deadline counts, or it would cover runs that this lease does not hold.
                self.revoke_where(|token, _| kept.binary_search(&token).is_err());
                (self.lease, self.confirmed_at) = (Some(lease), first_sent);
            }
            Response::Replies { revision, replies } => {
                self.take_replies(revision, replies, first_sent)
            }
            // Asking for the next at once would be a loop without a pause, if that is refused too.
            Response::LeaseEnded if self.lease.is_none() => {
                self.lose_lease();
                return false;
            }
            Response::LeaseEnded => self.lose_lease(),
            _ => return false,
        }
        self.in_flight = None;
        true
    }

    fn take_replies(&mut self, revision: u64, replies: Vec<Reply>, first_sent: Duration) {
        let mut put_off = Vec::new();
        for ((tag, command), reply) in std::mem::take(&mut self.batch).into_iter().zip(replies) {
            let result = match reply {
                Reply::Refused(refusal) => Err(refusal),
                Reply::Done => Ok(None),
                Reply::Later => {
                    put_off.push((tag, command));
                    continue;
                }
                Reply::Granted(grant) => Ok(Some(self.hold(grant, command.job(), first_sent))),
            };
            if let Command::Finish { token, .. } | Command::Release(token) = command {
                self.holds.remove(&token);
            }
            self.events.push(Event::Answered {
                tag,
                revision,
                result,
            });
        }

        self.batch = put_off;

        for (token, reason) in std::mem::take(&mut self.overtaking) {
            self.revoke(token, Some(reason));
        }
    }

    /// The grant came later than `asked_at`, so counting from then is safe.
    fn hold(&mut self, grant: Grant, job: Option<JobId>, asked_at: Duration) -> Granted {
        self.holds.insert(
            grant.token,
            Hold {
                job,
                ..Hold::default()
            },
        );
        let stop_by = asked_at
            .saturating_add(grant.stop_by.since(grant.at))
            .saturating_sub(margin(self.term));
        Granted {
            token: grant.token,
            is_run: job.is_some(),
            stop_by,
        }
    }

    /// Takes the answer to a renewal that was sent at `sent`.
    pub fn renewed(&mut self, lease: LeaseId, sent: Duration, goes_on: bool) {
        if self.lease != Some(lease) {
            return;
        }
        if goes_on {
            self.confirmed_at = self.confirmed_at.max(sent);
        } else {
            self.lose_lease();
        }
    }

    fn lose_lease(&mut self) {
        (self.lease, self.in_flight, self.batches_sent) = (None, None, 0);
        if let Applicant::Node { epoch, .. } | Applicant::Program { epoch, .. } =
            &mut self.applicant
        {
            epoch.lease += 1;
        }

        // A run keeps its lock until its `stop_by`, and the next lease may take it over.
        self.revoke_where(|_, hold| hold.job.is_none());
        self.events.push(Event::LeaseEnded);
    }

    pub fn hear(&mut self, serial: u64, news: News) {
        if serial <= self.heard {
            return;
        }
        self.heard = serial;

        match news {
            News::Turn { ticket, result } => {
                let result = result.map(|grant| self.hold(grant, None, Duration::ZERO));
                self.events.push(Event::Turn { ticket, result });
            }
            News::Revoked { token, reason } if self.holds.contains_key(&token) => {
                self.revoke(token, Some(reason))
            }
            News::Revoked { token, reason } => self.overtaking.push((token, reason)),
        }
    }

    /// Tells the holder of a lock to stop. A node does this for what it sees in its own replica.
    pub fn revoke(&mut self, token: Token, reason: Option<Reason>) {
        let Some(hold) = self.holds.get_mut(&token) else {
            return;
        };
        hold.reason = hold.reason.take().or(reason);
        if !hold.is_revoked {
            hold.is_revoked = true;
            self.events.push(Event::Revoked(token));
        }
    }

    fn revoke_where(&mut self, is_lost: impl Fn(Token, &Hold) -> bool) {
        let lost: Vec<_> = self
            .holds
            .iter()
            .filter(|(token, hold)| is_lost(**token, hold))
            .map(|(token, _)| *token)
            .collect();
        for token in lost {
            self.revoke(token, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Time;

    const TERM: Duration = Duration::from_secs(10);

    fn opened_at(second: u64) -> Session<&'static str> {
        let mut session = Session::new(Applicant::Client { label: "c".into() }, TERM);
        let open = session.request(Duration::from_secs(second)).unwrap();
        assert!(session.answered(
            open.id,
            Response::Opened {
                lease: LeaseId(1),
                kept: Vec::new()
            }
        ));
        session
    }

    #[test]
    fn a_lease_counts_from_when_it_was_first_asked_for_and_a_late_renewal_takes_nothing_back() {
        let (mut session, at) = (opened_at(100), Duration::from_secs);
        assert_eq!(
            (session.safe_until(), session.renew_at()),
            (at(109), at(102))
        );

        session.renewed(LeaseId(1), at(104), true);
        session.renewed(LeaseId(1), at(102), true);
        session.renewed(LeaseId(7), at(108), false);
        assert_eq!(session.safe_until(), at(113));
    }

    #[test]
    fn a_revocation_that_overtakes_its_grant_is_not_lost() {
        let mut session = opened_at(0);
        session.submit(
            "mine",
            Command::Acquire {
                name: "x".into(),
                min_interval: None,
                ticket: None,
                slots: 1,
                label: None,
            },
        );
        let batch = session.request(Duration::ZERO).unwrap();

        session.hear(
            1,
            News::Revoked {
                token: Token(5),
                reason: Reason::Replaced,
            },
        );
        let grant = Grant {
            token: Token(5),
            at: Time::default(),
            stop_by: Time::default(),
        };

        session.answered(
            batch.id,
            Response::Replies {
                revision: 1,
                replies: vec![Reply::Granted(grant)],
            },
        );

        assert!(matches!(
            session.take_events()[..],
            [
                Event::Answered { tag: "mine", .. },
                Event::Revoked(Token(5))
            ]
        ));
        assert_eq!(session.why_revoked(Token(5)), Some(&Reason::Replaced));
    }
}
