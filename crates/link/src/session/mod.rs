//! A running session: the task and the handles around `onecron_protocol::session`, which makes the decisions.
//!
//! A grant that nobody is waiting for any more is dropped like any other guard, and so released.

mod acquire;
mod attempt;
mod guard;
mod worker;

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

pub use acquire::LockRequest;
pub use attempt::Attempt;
pub use guard::Guard;
use onecron_protocol::{
    Error, LeaseId, Linger, Reason, Token,
    lease::{Applicant, Command, Ending, LeaseRequest, News, Refusal, Response},
    session::{self as pure, Event, Granted, Unreported},
};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Uptime;

/// The way to the leader. Each call has a time limit; the session repeats those that fail.
pub trait Link: Send + Sync + 'static {
    fn submit(
        &self,
        request: &LeaseRequest,
    ) -> impl Future<Output = Result<Response, Error>> + Send;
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
    pub rejected: Option<Error>,
}

/// What became of a command.
pub struct Answer {
    /// A replica at this revision shows it.
    pub revision: u64,
    /// Only a claim that starts something has a guard.
    pub result: Result<Option<Guard>, Refusal>,
}

/// Who waits for a command's answer.
struct Sender {
    answer: oneshot::Sender<Answer>,
    /// A run's result is delivered even if nobody else is left to keep the session.
    _keeps: Option<Session>,
}

type Turn = Result<Guard, Refusal>;

struct Inner {
    /// Callers bound its queue: each waits for its answer, and a guard sends one release.
    machine: pure::Session<Sender>,
    linger: Linger,
    /// For each guard that is alive, what tells it to stop.
    revocations: BTreeMap<Token, CancellationToken>,
    last_ticket: u64,
    waiting_for_turn: BTreeMap<u64, oneshot::Sender<Turn>>,
}

/// What is handed over once the session is no longer locked. A guard that finds no taker locks it again.
enum Delivery {
    Answer(Sender, Answer),
    Turn(Option<oneshot::Sender<Turn>>, Turn),
}

struct Shared {
    inner: Mutex<Inner>,
    /// A new guard needs a session, but the worker must not keep its own alive.
    alive: Weak<DropGuard>,
    queued: Notify,
    standing: watch::Sender<Standing>,
    /// The last call that no node could serve.
    unreachable: watch::Sender<Option<Error>>,
    holds_nothing: watch::Sender<bool>,
    stop: CancellationToken,
    stopped: CancellationToken,
}

/// Cheap to clone. When the last clone and the last guard are gone, the lease is closed.
#[derive(Clone)]
pub struct Session {
    shared: Arc<Shared>,
    _alive: Arc<DropGuard>,
}

impl Session {
    pub fn start(
        link: impl Link,
        term: Duration,
        applicant: Applicant,
        unreported: Vec<Unreported>,
    ) -> Self {
        let stop = CancellationToken::new();
        let alive = Arc::new(stop.clone().drop_guard());
        let inner = Inner {
            machine: pure::Session::new(applicant, term),
            linger: Linger::default(),
            revocations: BTreeMap::new(),
            last_ticket: 0,
            waiting_for_turn: BTreeMap::new(),
        };

        let shared = Arc::new(Shared {
            inner: Mutex::new(inner),
            alive: Arc::downgrade(&alive),
            queued: Notify::new(),
            standing: watch::Sender::default(),
            unreachable: watch::Sender::default(),
            holds_nothing: watch::Sender::new(true),
            stop,
            stopped: CancellationToken::new(),
        });

        let session = Self {
            shared: shared.clone(),
            _alive: alive,
        };
        for result in unreported {
            let sender = Sender {
                answer: oneshot::channel().0,
                _keeps: Some(session.clone()),
            };
            shared.step(|machine| machine.report_late(sender, result));
        }
        tokio::spawn(worker::run(link, shared));
        session
    }

    /// Queues a command at once. The answer may take as long as an outage does.
    pub fn send(&self, command: Command) -> oneshot::Receiver<Answer> {
        self.queue(None, |inner, sender| {
            inner.linger.command_queued(Uptime::now().0);
            inner.machine.submit(sender, command);
        })
    }

    /// Queues a guard's release.
    fn end(&self, token: Token, ending: Ending, is_run: bool) -> oneshot::Receiver<Answer> {
        self.queue(is_run.then(|| self.clone()), |inner, sender| {
            if !is_run && ending.reason == Some(Reason::GuardDropped) {
                inner.linger.guard_dropped(Uptime::now().0);
            } else {
                inner.linger.command_queued(Uptime::now().0);
            }
            inner.revocations.remove(&token);
            inner.machine.end(sender, token, ending);
        })
    }

    fn queue(
        &self,
        keeps: Option<Self>,
        submit: impl FnOnce(&mut Inner, Sender),
    ) -> oneshot::Receiver<Answer> {
        let (answer, receiver) = oneshot::channel();
        // Nothing would answer it, and it would keep the session from being freed.
        let is_over = self.shared.stop.is_cancelled();
        let sender = if is_over {
            Sender {
                answer: oneshot::channel().0,
                _keeps: None,
            }
        } else {
            Sender {
                answer,
                _keeps: keeps,
            }
        };

        submit(&mut self.shared.inner.lock(), sender);
        self.shared.queued.notify_one();
        receiver
    }

    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.shared.standing.subscribe()
    }

    /// Tells a guard that it should stop, or no longer holds.
    pub fn revoke(&self, token: Token, reason: Option<Reason>) {
        self.shared.step(|machine| machine.revoke(token, reason));
    }

    /// Whether a run's result is on its way.
    pub fn is_ending(&self, token: Token) -> bool {
        self.shared.inner.lock().machine.is_ending(token)
    }

    /// The tokens whose guards are alive, or whose releases are on their way.
    pub fn held(&self) -> Vec<Token> {
        self.shared.inner.lock().machine.held().collect()
    }

    /// Resolves when the cluster refuses this session, or with `impatient` when a first lease cannot be had.
    pub fn failure(&self, impatient: bool) -> impl Future<Output = Error> + use<> {
        let (mut standing, mut unreachable) =
            (self.standing(), self.shared.unreachable.subscribe());
        let impatient = impatient && standing.borrow().lease.is_none();
        async move {
            let rejected = async {
                standing
                    .wait_for(|standing| standing.rejected.is_some())
                    .await
                    .ok()?
                    .rejected
                    .clone()
            };

            tokio::select! {
                Some(error) = rejected => error,
                Ok(()) = unreachable.changed(), if impatient => {
                    unreachable.borrow().clone().unwrap_or_else(|| Error::unavailable("no node answered"))
                }
                else => Error::unavailable("the client has been closed"),
            }
        }
    }

    /// Waits for the first lease, and gives up at the first call that no majority answers.
    pub async fn opened(&self) -> Result<(), Error> {
        let mut standing = self.standing();
        tokio::select! {
            biased;
            _ = standing.wait_for(|standing| standing.lease.is_some()) => Ok(()),
            error = self.failure(true) => Err(error),
        }
    }

    /// Waits until every guard's release has been committed.
    pub async fn settled(&self) {
        drop(
            self.shared
                .holds_nothing
                .subscribe()
                .wait_for(|nothing| *nothing)
                .await,
        );
    }

    /// Closes the lease, and returns the results that did not get through.
    pub async fn close(&self) -> Vec<Unreported> {
        self.shared.stop.cancel();
        self.shared.stopped.cancelled().await;
        self.shared.inner.lock().machine.unreported()
    }
}

impl Shared {
    /// Changes the state machine, and carries out what follows from that.
    fn step<T>(self: &Arc<Self>, change: impl FnOnce(&mut pure::Session<Sender>) -> T) -> T {
        let mut inner = self.inner.lock();
        let result = change(&mut inner.machine);
        let events = inner.machine.take_events();
        let deliveries: Vec<_> = events
            .into_iter()
            .filter_map(|event| self.follow(&mut inner, event))
            .collect();

        // After the revocations, or a new lease's deadline would cover runs that it does not hold.
        self.publish(&inner.machine);
        drop(inner);

        for delivery in deliveries {
            match delivery {
                Delivery::Answer(sender, answer) => drop(sender.answer.send(answer)),
                Delivery::Turn(waiter, turn) => drop(waiter.map(|waiter| waiter.send(turn))),
            }
        }
        result
    }

    fn follow(self: &Arc<Self>, inner: &mut Inner, event: Event<Sender>) -> Option<Delivery> {
        match event {
            Event::Answered {
                tag,
                revision,
                result,
            } => {
                let result = result.map(|granted| self.guard(inner, granted?));
                return Some(Delivery::Answer(tag, Answer { revision, result }));
            }
            Event::Turn { ticket, result } => {
                let turn = result
                    .map(|granted| self.guard(inner, granted))
                    .transpose()?;
                return Some(Delivery::Turn(inner.waiting_for_turn.remove(&ticket), turn));
            }
            Event::Revoked(token) => inner.revocations.get(&token)?.cancel(),
            Event::LeaseEnded => inner.waiting_for_turn.clear(),
        }
        None
    }

    /// `None` if the session is closing.
    fn guard(self: &Arc<Self>, inner: &mut Inner, granted: Granted) -> Option<Guard> {
        let session = Session {
            shared: self.clone(),
            _alive: self.alive.upgrade()?,
        };
        let revoked = inner.revocations.entry(granted.token).or_default().clone();
        Some(Guard::new(session, granted, revoked))
    }

    fn publish(&self, machine: &pure::Session<Sender>) {
        let (lease, safe_until) = (machine.lease(), Uptime(machine.safe_until()));
        let has_changed = {
            let known = self.standing.borrow();
            (known.lease, known.safe_until) != (lease, safe_until)
        };

        if has_changed {
            self.standing.send_replace(Standing {
                lease,
                safe_until,
                rejected: None,
            });
        }

        let holds_nothing = machine.held().len() == 0;
        if *self.holds_nothing.borrow() != holds_nothing {
            self.holds_nothing.send_replace(holds_nothing);
        }
    }
}
