//! Which node a client talks to: any that answers for queries, and the leader for its lease.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use onecron_protocol::{
    Error, LeaseId, Problem,
    lease::{LeaseRequest, News, Response},
    operation::{Call, GetNews, Operation, POLL, Renew, Seen, Submit},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use crate::{
    Uptime,
    session::Link,
    trust::Dialer,
    wire::{Connection, time_for},
};

/// How long one node has to accept a connection before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(150);
/// Forwarded calls after which a connection to the leader pays off. One lock and its release take fewer.
const FORWARDED: u32 = 4;
/// The pause between attempts to reach a leader, whose address may be of no use from here.
const REDIAL: Duration = Duration::from_secs(2);

/// `host:port`, or a host alone for the usual port.
pub fn parse_address(text: &str) -> Result<String, Problem> {
    let text = text
        .trim()
        .trim_start_matches("https://")
        .trim_end_matches('/');
    let (host, port) = text
        .rsplit_once(':')
        .filter(|_| !text.ends_with(']'))
        .unwrap_or((text, "7700"));
    let bracketed = host.starts_with('[') && host.ends_with(']');
    let is_host = bracketed
        || (!host.is_empty()
            && host
                .chars()
                .all(|c| c.is_alphanumeric() || "-._".contains(c)));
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
    /// The addresses' indexes, in the order in which they are tried. One that fails goes to the end.
    order: Mutex<Vec<usize>>,
}

impl Nodes {
    pub(crate) fn new(addresses: Vec<String>, dialer: Dialer) -> Self {
        let mut order = Vec::from_iter(0..addresses.len());
        fastrand::shuffle(&mut order);
        Self {
            addresses,
            dialer,
            current: Default::default(),
            leader: Mutex::default(),
            order: Mutex::new(order),
        }
    }

    /// Every call can be repeated safely, so one that a node cannot serve goes to the next.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        call: &Call,
        time: Duration,
    ) -> Result<T, Error> {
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

            self.try_last(index);
            self.current
                .lock()
                .await
                .take_if(|(_, current)| Arc::ptr_eq(current, &connection));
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
        match current
            .clone()
            .filter(|(index, open)| !open.is_broken() && !except.contains(index))
        {
            Some(open) => Ok(open),
            None => Ok(current.insert(self.connect(except).await?).clone()),
        }
    }

    /// A new connection, to the first node that takes one.
    pub(crate) async fn connect(
        &self,
        except: &[usize],
    ) -> Result<(usize, Arc<Connection>), Error> {
        let mut order = self
            .order
            .lock()
            .clone()
            .into_iter()
            .filter(|index| !except.contains(index));
        let mut opening = FuturesUnordered::new();
        let mut failure: Option<Error> = None;
        loop {
            let open = |index: usize| async move {
                (
                    index,
                    Connection::as_client(&self.addresses[index], &self.dialer).await,
                )
            };

            opening.extend(order.next().map(open));
            match timeout(HEAD_START, opening.next()).await {
                Ok(Some((index, Ok(connection)))) => {
                    return Ok((index, Arc::new(connection)));
                }
                Ok(Some((index, Err(error)))) => {
                    self.try_last(index);
                    // A wrong secret says more than a node that is down.
                    failure = failure
                        .filter(|earlier| earlier.lasting_problem().is_some())
                        .or(Some(error));
                }
                Ok(None) => {
                    return Err(failure.unwrap_or_else(|| Error::unavailable("no node answered")));
                }
                Err(_) => {}
            }
        }
    }

    fn try_last(&self, index: usize) {
        self.order.lock().sort_by_key(|other| *other == index);
    }

    /// Calls the leader directly if there is a connection to it, and else through any node.
    async fn call_leader<O: Operation>(
        self: &Arc<Self>,
        request: O,
        time: Duration,
    ) -> Result<O::Reply, Error> {
        let call = Call::of(&request);
        let mut answer = Err(Error::unavailable("no node answered"));
        let direct = self.leader.lock().connection.clone();
        if let Some(connection) = &direct {
            answer = connection.call_within(time, &call).await;
        }

        if matches!(answer, Err(Error::Unavailable(_))) {
            let is_it = |current: &mut Arc<Connection>| {
                direct
                    .as_ref()
                    .is_some_and(|failed| Arc::ptr_eq(current, failed))
            };
            self.leader.lock().connection.take_if(is_it);
            answer = self.call(&call, time).await;
        }

        if answer.is_err() {
            sleep(HEAD_START).await;
        }
        let Seen { data, leader, .. } = answer?;
        if let Some(address) = leader {
            self.follow(address);
        }
        Ok(data)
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

/// How a client's session reaches the leader.
pub(crate) struct ClientLink {
    nodes: Arc<Nodes>,
    /// A lease has only seconds, so a node that has gone quiet is left quickly.
    patience: Duration,
}

impl ClientLink {
    pub(crate) fn new(nodes: Arc<Nodes>, term: Duration) -> Self {
        Self {
            nodes,
            patience: (term / 4).clamp(Duration::from_millis(750), Duration::from_millis(2_500)),
        }
    }
}

impl Link for ClientLink {
    async fn submit(&self, request: &LeaseRequest) -> Result<Response, Error> {
        let time = self.patience + time_for(request.bytes());
        self.nodes
            .call_leader(
                Submit {
                    request: request.clone(),
                },
                time,
            )
            .await
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool, Error> {
        self.nodes.call_leader(Renew { lease }, self.patience).await
    }

    async fn news(&self, lease: LeaseId, after: u64) -> Result<Vec<(u64, News)>, Error> {
        self.nodes
            .call_leader(GetNews { lease, after }, self.patience + POLL)
            .await
    }
}
