//! A connection to a cluster, through whichever of its nodes answers.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use onecron_core::{
    Problem, Time,
    balance::{self, Candidate, Choice, RoundRobin, Track},
    model::LeaseId,
    request::{Applicant, Command, Refusal, Request, Response},
    view::Preview,
};
use parking_lot::Mutex;
use rustls::ClientConfig;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use crate::{
    Error, Guard, Secret, Trust, Uptime,
    api::{Call, Control, Done, Query, Renewal, Seen, Upload},
    session::{Link, Session},
    wire::{Connection, Hello},
};

/// How long a call may take. A node gives up on a majority well before that, and says why.
const CALL_TIME: Duration = Duration::from_secs(10);

/// The same, for a call that carries or returns a whole job set.
const BULK_TIME: Duration = Duration::from_secs(120);

/// How long one node has to accept a connection before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(150);

const LEASE: Duration = Duration::from_secs(10);

/// A client of one cluster. Its clones share a connection and a lease.
#[derive(Clone)]
pub struct Client {
    nodes: Arc<Nodes>,
    session: Arc<OnceLock<Session>>,
    /// Who changes are recorded as made by, and locks as held by.
    label: Arc<str>,
}

struct Nodes {
    addresses: Vec<String>,
    tls: Arc<ClientConfig>,
    current: tokio::sync::Mutex<Option<(usize, Arc<Connection>)>>,
    /// The turn, and how each address has fared.
    record: Mutex<(u64, Vec<Track>)>,
}

impl Client {
    /// Connects on first use. Any one node will do; more addresses let it go on when that one is down.
    pub fn new(addresses: impl IntoIterator<Item = String>, secret: &Secret) -> Result<Self, Error> {
        let addresses: Vec<_> = addresses.into_iter().collect();
        if addresses.is_empty() {
            return Err(Problem::new("no node's address was given", "give at least one, as host:port").into());
        }
        let record = Mutex::new((fastrand::u64(..1 << 32), Vec::new()));
        let nodes =
            Nodes { addresses, tls: Trust::new(secret)?.client()?, current: Default::default(), record };
        let label =
            format!("pid {}@{}", std::process::id(), rustix::system::uname().nodename().to_string_lossy());
        Ok(Self { nodes: Arc::new(nodes), session: Arc::default(), label: label.into() })
    }

    /// Sets the name under which the cluster records what this client does.
    pub fn labelled(self, label: &str) -> Self {
        Self { label: label.into(), ..self }
    }

    /// Takes a lock if it is free, and was last granted at least `min_interval` ago.
    ///
    /// Losing is `None`. An error means that no majority answered; a grant that comes later is released.
    pub async fn try_lock(&self, name: &str, min_interval: Option<Duration>) -> Result<Option<Guard>, Error> {
        let session = self.session.get_or_init(|| {
            let label = self.label.clone();
            Session::start(
                self.nodes.clone(),
                LEASE,
                move |_| Applicant::Client { label: label.clone() },
                Vec::new(),
            )
        });
        let mut standing = session.standing();
        let claim = async {
            let answer = session.send(Command::Acquire { name: name.into(), min_interval }).await.ok()?;
            Some(match answer.result {
                Ok(Some(guard)) => Ok(guard.confirmed().await.then_some(guard)),
                Err(Refusal::InvalidName) => Err(Problem::new(
                    format!("`{name}` is not a valid lock name"),
                    "use letters, digits and - _ . : / @ +",
                )
                .into()),
                Err(Refusal::Full) => Err(Problem::new("the lock map is full", "release some locks").into()),
                _ => Ok(None),
            })
        };
        let rejected =
            async { standing.wait_for(|standing| standing.rejected.is_some()).await.ok()?.rejected.clone() };
        tokio::select! {
            Some(problem) = rejected => Err(problem.into()),
            result = timeout(CALL_TIME, claim) => result.ok().flatten().unwrap_or_else(|| Err(Error::unavailable("no majority answered in time"))),
        }
    }

    /// `T` is the type that the query names.
    pub async fn query<T: DeserializeOwned>(&self, query: Query) -> Result<Seen<T>, Error> {
        let call = Call::Query(query);
        let mut seen: Seen<T> = self.call(&call).await?;
        // A node that is cut off must not speak for a cluster that is well.
        for _ in 1..self.nodes.addresses.len() {
            if seen.stale.is_none() || !self.nodes.try_another().await {
                break;
            }
            seen = self.call(&call).await.unwrap_or(seen);
        }
        Ok(seen)
    }

    pub async fn control(&self, control: Control) -> Result<Done, Error> {
        self.call(&Call::Control { id: fastrand::u64(..), by: self.label.clone(), control }).await
    }

    pub async fn apply(&self, upload: Upload) -> Result<Preview, Error> {
        self.call(&Call::Apply { id: fastrand::u64(..), by: self.label.clone(), upload }).await
    }

    pub async fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Error> {
        self.nodes.call(call, if matches!(call, Call::Apply { .. }) { BULK_TIME } else { CALL_TIME }).await
    }
}

impl Nodes {
    /// Every call can be repeated safely, so one that a node cannot serve goes to the next.
    async fn call<T: DeserializeOwned>(&self, call: &Call, time: Duration) -> Result<T, Error> {
        let mut tried = Vec::new();
        let mut failure = None;
        while tried.len() < self.addresses.len() {
            let (index, connection) = match self.connection(&tried).await {
                Ok(found) => found,
                Err(error) => return Err(failure.unwrap_or(error)),
            };
            let silent =
                |_| Err(Error::unavailable(format!("{} did not answer in time", self.addresses[index])));
            match timeout(time, connection.call(call)).await.unwrap_or_else(silent) {
                Err(error @ Error::Unavailable(_)) => failure = Some(error),
                result => return result,
            }
            self.note(index, false);
            self.current.lock().await.take_if(|(_, current)| Arc::ptr_eq(current, &connection));
            tried.push(index);
        }
        Err(failure.unwrap_or_else(|| Error::unavailable("no node answered")))
    }

    /// Moves to another node, if one can be reached.
    async fn try_another(&self) -> bool {
        let left = self.current.lock().await.take().map(|(index, _)| index);
        self.connection(left.as_slice()).await.is_ok()
    }

    async fn connection(&self, except: &[usize]) -> Result<(usize, Arc<Connection>), Error> {
        let mut current = self.current.lock().await;
        if let Some(open) =
            current.clone().filter(|(index, open)| !open.is_broken() && !except.contains(index))
        {
            return Ok(open);
        }
        let mut order = self.order().into_iter().filter(|index| !except.contains(index));
        let mut opening = FuturesUnordered::new();
        let mut failure = None;
        loop {
            opening.extend(order.next().map(|index| async move {
                (index, Connection::open(&self.addresses[index], self.tls.clone(), Hello::Client).await)
            }));
            match timeout(HEAD_START, opening.next()).await {
                Ok(Some((index, Ok(connection)))) => {
                    self.note(index, true);
                    return Ok(current.insert((index, Arc::new(connection))).clone());
                }
                Ok(Some((index, Err(error)))) => {
                    self.note(index, false);
                    // A wrong secret says more than a node that is down.
                    failure = failure.filter(|earlier| matches!(earlier, Error::Refused(_))).or(Some(error));
                }
                Ok(None) => return Err(failure.unwrap_or_else(|| Error::unavailable("no node answered"))),
                Err(_) => {}
            }
        }
    }

    /// The addresses' indexes, best first.
    fn order(&self) -> Vec<usize> {
        let (turn, tracks) = &mut *self.record.lock();
        *turn += 1;
        let candidates: Vec<_> =
            self.addresses.iter().map(|address| Candidate::new(address).tracked(tracks, now())).collect();
        let ranking = balance::rank(&RoundRobin, &Choice { turn: *turn, ..Choice::default() }, &candidates);
        ranking
            .order
            .iter()
            .filter_map(|chosen| self.addresses.iter().position(|address| address == chosen.name))
            .collect()
    }

    fn note(&self, index: usize, ok: bool) {
        let call = balance::Call { key: balance::key(&self.addresses[index]), ok, took: Duration::ZERO };
        balance::note_call(&mut self.record.lock().1, &call, false, now());
    }

    /// A lease has only seconds, so a node that has gone quiet is left quickly.
    async fn lease_call<T: DeserializeOwned>(&self, call: Call) -> Result<T, Error> {
        let result = self.call(&call, LEASE / 4).await;
        if result.is_err() {
            sleep(HEAD_START).await;
        }
        result
    }
}

fn now() -> Time {
    Time::from_micros(Uptime::now().micros())
}

impl Link for Arc<Nodes> {
    async fn submit(&self, request: &Request) -> Result<Response, Error> {
        self.lease_call(Call::Submit(request.clone())).await
    }

    async fn renew(&self, lease: LeaseId) -> Result<Renewal, Error> {
        self.lease_call(Call::Renew(lease)).await
    }
}
