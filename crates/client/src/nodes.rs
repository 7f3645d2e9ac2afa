//! Which node a client talks to: any that answers for queries, and the leader for its lease.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use onecron_core::{
    Problem, Time,
    balance::{self, Candidate, Choice, RoundRobin, Track},
    model::{LeaseId, News},
    request::Response,
};
use onecron_link::{session::Link, trust::Dialer, wire::Connection};
use onecron_protocol::lease::LeaseRequest;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use crate::{
    Error, Uptime,
    api::{Call, POLL, Routed},
};

/// How long one node has to accept a connection before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(150);
/// Forwarded calls after which a connection to the leader pays off. One lock and its release take fewer.
const FORWARDED: u32 = 4;
/// The pause between attempts to reach a leader, whose address may be of no use from here.
const REDIAL: Duration = Duration::from_secs(2);

/// `host:port`, or a host alone for the usual port.
pub fn parse_address(text: &str) -> Result<String, Problem> {
    let text = text.trim().trim_start_matches("https://").trim_end_matches('/');
    let (host, port) = text.rsplit_once(':').filter(|_| !text.ends_with(']')).unwrap_or((text, "7700"));
    let bracketed = host.starts_with('[') && host.ends_with(']');
    let is_host =
        bracketed || (!host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c)));
    match port.parse::<u16>() {
        Ok(port) if is_host => Ok(format!("{host}:{port}")),
        _ => Err(Problem::new(
            format!("`{text}` is not an address"),
            "write host:port, as in 10.0.0.1:7700 or [::1]:7700",
        )),
    }
}

#[derive(Default)]
struct Leader {
    connection: Option<Arc<Connection>>,
    forwarded: u32,
    /// The address that was last dialled, and when.
    dialled: (String, Uptime),
}

pub(crate) struct Nodes {
    pub(crate) addresses: Vec<String>,
    pub(crate) dialer: Dialer,
    current: tokio::sync::Mutex<Option<(usize, Arc<Connection>)>>,
    leader: Mutex<Leader>,
    /// The turn, and how each address has fared.
    record: Mutex<(u64, Vec<Track>)>,
}

impl Nodes {
    pub(crate) fn new(addresses: Vec<String>, dialer: Dialer) -> Self {
        let record = Mutex::new((fastrand::u64(..1 << 32), Vec::new()));
        Self { addresses, dialer, current: Default::default(), leader: Mutex::default(), record }
    }

    /// Every call can be repeated safely, so one that a node cannot serve goes to the next.
    pub(crate) async fn call<T: DeserializeOwned>(&self, call: &Call, time: Duration) -> Result<T, Error> {
        let mut tried = Vec::new();
        let mut failure = None;
        while tried.len() < self.addresses.len() {
            let (index, connection) = match self.connection(&tried).await {
                Ok(found) => found,
                Err(error) => return Err(failure.unwrap_or(error)),
            };
            match connection.call_within(time, call).await {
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
    pub(crate) async fn try_another(&self) -> bool {
        let left = self.current.lock().await.take().map(|(index, _)| index);
        self.connection(left.as_slice()).await.is_ok()
    }

    async fn connection(&self, except: &[usize]) -> Result<(usize, Arc<Connection>), Error> {
        let mut current = self.current.lock().await;
        match current.clone().filter(|(index, open)| !open.is_broken() && !except.contains(index)) {
            Some(open) => Ok(open),
            None => Ok(current.insert(self.connect(except).await?).clone()),
        }
    }

    /// A new connection, to the next node in turn that takes one.
    pub(crate) async fn connect(&self, except: &[usize]) -> Result<(usize, Arc<Connection>), Error> {
        let mut order = self.order().into_iter().filter(|index| !except.contains(index));
        let mut opening = FuturesUnordered::new();
        let mut failure: Option<Error> = None;
        loop {
            let open = |index: usize| async move {
                (index, Connection::as_client(&self.addresses[index], &self.dialer).await)
            };
            opening.extend(order.next().map(open));
            match timeout(HEAD_START, opening.next()).await {
                Ok(Some((index, Ok(connection)))) => {
                    self.note(index, true);
                    return Ok((index, Arc::new(connection)));
                }
                Ok(Some((index, Err(error)))) => {
                    self.note(index, false);
                    // A wrong secret says more than a node that is down.
                    failure = failure.filter(|earlier| earlier.lasting_problem().is_some()).or(Some(error));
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

    /// Calls the leader directly if there is a connection to it, and else through any node.
    async fn call_leader<T: DeserializeOwned>(
        self: &Arc<Self>,
        call: Call,
        time: Duration,
    ) -> Result<T, Error> {
        let mut answer = Err(Error::unavailable("no node answered"));
        let direct = self.leader.lock().connection.clone();
        if let Some(connection) = &direct {
            answer = connection.call_within(time, &call).await;
        }
        if matches!(answer, Err(Error::Unavailable(_))) {
            let is_it = |current: &mut Arc<Connection>| {
                direct.as_ref().is_some_and(|failed| Arc::ptr_eq(current, failed))
            };
            self.leader.lock().connection.take_if(is_it);
            answer = self.call(&call, time).await;
        }
        if answer.is_err() {
            sleep(HEAD_START).await;
        }
        let Routed { reply, leader } = answer?;
        if let Some(address) = leader {
            self.follow(address);
        }
        Ok(reply)
    }

    fn follow(self: &Arc<Self>, address: String) {
        let mut leader = self.leader.lock();
        leader.forwarded += 1;
        if leader.forwarded < FORWARDED
            || (leader.dialled.0 == address && leader.dialled.1.elapsed() < REDIAL)
        {
            return;
        }
        (leader.forwarded, leader.dialled) = (0, (address.clone(), Uptime::now()));
        let nodes = self.clone();
        tokio::spawn(async move {
            if let Ok(connection) = Connection::as_client(&address, &nodes.dialer).await {
                nodes.leader.lock().connection = Some(connection.into());
            }
        });
    }
}

fn now() -> Time {
    Time::from_micros(Uptime::now().micros())
}

/// How a client's session reaches the leader.
pub(crate) struct ClientLink {
    nodes: Arc<Nodes>,
    /// A lease has only seconds, so a node that has gone quiet is left quickly.
    patience: Duration,
}

impl ClientLink {
    pub(crate) fn new(nodes: Arc<Nodes>, term: Duration) -> Self {
        Self { nodes, patience: (term / 4).clamp(Duration::from_millis(750), Duration::from_millis(2_500)) }
    }
}

impl Link for ClientLink {
    async fn submit(&self, request: &LeaseRequest) -> Result<Response, Error> {
        self.nodes
            .call_leader(
                Call::Submit(request.clone().into()),
                self.patience + onecron_link::wire::time_for(request.bytes()),
            )
            .await
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool, Error> {
        self.nodes.call_leader(Call::Renew(lease), self.patience).await
    }

    async fn news(&self, lease: LeaseId, after: u64) -> Result<Vec<(u64, News)>, Error> {
        self.nodes.call_leader(Call::News { lease, after }, self.patience + POLL).await
    }
}
