//! What a node keeps for a worker between its claims: its lease as a member, and its scheduler.
//!
//! Runs are granted only while a claim is open, and are handed over from the replica. So a worker may go to
//! another node at any time, and finds there the runs whose answer it did not get.

use std::{collections::HashMap, sync::Arc, time::Duration};

use onecron_core::State;
use onecron_link::{Uptime, session::Session};
use onecron_protocol::{
    Epoch, Error, LeaseId, NodeName, Profile, Serves, Token,
    lease::Applicant,
    operation::{Answered, CALL_TIME, Offer},
};
use onecron_schedule::CronFile;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    api::{
        Node,
        operations::{Asked, files::register, leases::OnBehalf},
    },
    exec::scheduler::Agent,
};

/// What a worker says of itself in each claim.
#[derive(Clone)]
pub struct Worker {
    pub name: NodeName,
    pub id: u64,
    pub file: Arc<CronFile>,
    pub profile: Profile,
    pub term: Duration,
}

/// The limit on a cluster's members bounds them.
#[derive(Default)]
pub struct Desks(Mutex<HashMap<NodeName, Arc<Desk>>>);

pub struct Desk {
    worker: Worker,
    /// The API token that the lease belongs to.
    owner: Option<u64>,
    session: Session,
    lease: LeaseId,
    agent: Agent,
    /// Held by the claim that is being served.
    turn: tokio::sync::Mutex<()>,
    /// Ends that claim's wait when the worker sends the next, since the connection may be dead.
    superseded: Mutex<CancellationToken>,
    granted: Notify,
    last_used: Mutex<Uptime>,
}

impl Desks {
    pub async fn desk_for(&self, asked: &Asked, worker: &Worker) -> Result<Arc<Desk>, Error> {
        let known = self.0.lock().get(&worker.name).cloned();
        if let Some(desk) = known
            && desk.is_for(asked, worker)
            && desk.has_lease(&asked.node.cluster.replica.state())
        {
            return Ok(desk);
        }

        let desk = Arc::new(Desk::open(asked, worker).await?);
        self.0.lock().insert(worker.name.clone(), desk.clone());
        tokio::spawn(clear_when_deserted(asked.node.clone(), desk.clone()));
        Ok(desk)
    }
}

/// Closing the session ends the worker's lease, and none of its runs.
async fn clear_when_deserted(node: Arc<Node>, desk: Arc<Desk>) {
    loop {
        sleep((desk.worker.term / 4).min(Duration::from_secs(1))).await;
        if desk.is_deserted(&node.cluster.replica.state()) {
            break;
        }
    }

    node.desks
        .0
        .lock()
        .retain(|_, other| !Arc::ptr_eq(other, &desk));
    desk.session.close().await;
}

impl Desk {
    async fn open(asked: &Asked, worker: &Worker) -> Result<Self, Error> {
        let cluster = &asked.node.cluster;
        // A later start takes the place of the worker's desk on another node.
        let earlier = cluster
            .current()
            .await?
            .members()
            .get(&worker.name)
            .map(|member| member.epoch.start);
        let applicant = Applicant::Program {
            name: worker.name.clone(),
            epoch: Epoch {
                store: worker.id,
                start: earlier.unwrap_or(0) + 1,
                lease: 0,
                process: fastrand::u64(..),
            },
            profile: worker.profile.clone(),
            serves: Arc::new(Serves {
                reports_over_http: true,
                ..worker.file.plan().serves()
            }),
        };

        let session = Session::start(OnBehalf::of(asked), worker.term, applicant, Vec::new());
        let opening = async {
            session.opened().await?;
            let lease = session.standing().borrow().lease.ok_or_else(moved)?;
            cluster
                .replica
                .when(|state| state.leases().contains_key(&lease))
                .await;
            Ok::<_, Error>(lease)
        };
        let lease = timeout(CALL_TIME, opening).await.map_err(|_| moved())??;
        register(asked, worker.file.clone()).await?;

        Ok(Self {
            worker: worker.clone(),
            owner: asked.caller.owner(),
            session,
            lease,
            agent: Agent::default(),
            turn: Default::default(),
            superseded: Mutex::default(),
            granted: Notify::new(),
            last_used: Mutex::new(Uptime::now()),
        })
    }

    fn is_for(&self, asked: &Asked, worker: &Worker) -> bool {
        let own = &self.worker;
        self.owner == asked.caller.owner()
            && own.file.hash == worker.file.hash
            && own.profile == worker.profile
            && own.term == worker.term
    }

    fn has_lease(&self, state: &State) -> bool {
        state.leases().contains_key(&self.lease)
    }

    /// A worker that is busy with a run may send no claim for a long time.
    fn is_deserted(&self, state: &State) -> bool {
        let is_waiting = self.turn.try_lock().is_err();
        let is_recent = self.last_used.lock().elapsed() < self.worker.term;
        let is_busy = || {
            state
                .runs_granted_after(&self.worker.name, Token(0))
                .any(|(_, run)| run.lease.is_some())
        };
        !self.has_lease(state) || !(is_waiting || is_recent || is_busy())
    }

    /// Returns a state in which the worker has runs after this one, or else the one at the end of the wait.
    pub async fn wait_for_runs(
        self: &Arc<Self>,
        node: &Arc<Node>,
        after: Token,
        wait: Duration,
    ) -> Result<Arc<State>, Error> {
        let (until, superseded) = (Instant::now() + wait, CancellationToken::new());
        std::mem::replace(&mut *self.superseded.lock(), superseded.clone()).cancel();
        let _turn = self.turn.lock().await;

        loop {
            *self.last_used.lock() = Uptime::now();
            // Two answers must never have the same run.
            if superseded.is_cancelled() {
                return Err(moved());
            }
            let state = node.cluster.replica.state();
            if state
                .runs_granted_after(&self.worker.name, after)
                .next()
                .is_some()
            {
                return Ok(state);
            }

            let offers = tokio::select! {
                biased;
                offers = self.agent.offers(&node.cluster, self.lease) => offers?.offers,
                () = self.granted.notified() => continue,
                () = superseded.cancelled() => continue,
                () = sleep_until(until) => return Ok(state),
            };
            // A task of its own, since the scheduler must get its answers although the worker hangs up.
            let claiming = tokio::spawn(self.clone().claim(node.clone(), offers));
            if timeout(CALL_TIME, claiming).await.is_err() {
                return Err(Error::Unavailable(node.cluster.why_no_majority()));
            }
        }
    }

    async fn claim(self: Arc<Self>, node: Arc<Node>, offers: Vec<Offer>) {
        let sent = Vec::from_iter(
            offers
                .into_iter()
                .map(|offer| (offer.key, self.session.send(offer.command))),
        );
        let mut answered = Vec::with_capacity(sent.len());
        for (key, answer) in sent {
            let Ok(answer) = answer.await else { return };
            answered.push(Answered {
                key,
                revision: answer.revision,
                refused: answer.result.is_err(),
            });
            if let Ok(Some(guard)) = answer.result {
                guard.let_go();
            }
        }

        let revision = answered.last().map_or(0, |answer| answer.revision);
        node.cluster
            .replica
            .when(|state| state.revision() >= revision)
            .await;
        self.agent.take_answers(answered);
        self.granted.notify_one();
    }
}

fn moved() -> Error {
    Error::Unavailable(onecron_protocol::Problem::new(
        "the worker's lease has ended, or another claim has taken this one's place",
        "send the claim again, and only one at a time",
    ))
}
