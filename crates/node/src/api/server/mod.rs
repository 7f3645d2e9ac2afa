//! The node's ports: TLS, and behind it the framed protocol or HTTP.

mod calls;
mod peers;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use onecron_core::{limits, model::Scope};
use onecron_link::{
    Uptime,
    wire::{self, Frames, Hello},
};
use onecron_protocol::{Error, Problem, codec};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use rustls::ServerConfig;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::{JoinSet, coop::unconstrained},
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::{
    api::{
        Node,
        access::{Caller, TRIAL_BYTES},
        certificates,
        http::{self, Port},
        strangers::{Limits, Stranger, Strangers},
    },
    exec::scheduler::Agent,
};

/// Peers and lease holders speak every few seconds. A connection that is silent for this long is dead or idle.
const SILENCE: Duration = Duration::from_secs(900);
/// The largest greeting, and the largest frame from a team or a program: a run's items and a batch.
const SMALL_FRAME: usize = 16 << 10;
const PROGRAM_FRAME: usize = 2 * limits::ITEMS_BYTES;

/// The first byte of a TLS connection.
const HANDSHAKE: u8 = 22;

/// For whoever types a shared dashboard's address without `https://`.
const USE_TLS: &[u8] = b"HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\nOpen this address with https:// in front.\n";

pub struct Listeners {
    pub own: TcpListener,
    pub dashboard: Option<TcpListener>,
}

impl Listeners {
    async fn accept(&self) -> (Port, std::io::Result<(TcpStream, std::net::SocketAddr)>) {
        let Some(dashboard) = &self.dashboard else {
            return (Port::Own, self.own.accept().await);
        };
        tokio::select! {
            accepted = self.own.accept() => (Port::Own, accepted),
            accepted = dashboard.accept() => (Port::Dashboard, accepted),
        }
    }
}

/// Both ports share one limit on connections.
pub async fn accept(node: &Arc<Node>, listeners: Listeners, tls: Arc<ServerConfig>) {
    let tls_for_browsers = TlsAcceptor::from(certificates::for_browsers(&tls));
    let limits = Limits::new(
        getrlimit(Resource::Nofile).current,
        node.config.profile.max_running,
    );
    let (tls, strangers, site) = (
        TlsAcceptor::from(tls),
        Strangers::new(limits),
        Arc::<http::Site>::default(),
    );
    let mut connections = JoinSet::new();
    loop {
        // While the node is full, callers wait in the kernel's queue, where they take no descriptor.
        let (port, accepted) = tokio::select! {
            accepted = listeners.accept(), if connections.len() < limits.connections => accepted,
            Some(_) = connections.join_next() => continue,
        };

        match accepted {
            Ok((socket, _)) => {
                let tls = if port == Port::Own {
                    &tls
                } else {
                    &tls_for_browsers
                };
                let (node, tls, site, stranger) = (
                    node.clone(),
                    tls.clone(),
                    site.clone(),
                    Arc::new(strangers.arrive()),
                );
                connections.spawn(async move {
                    tokio::select! {
                        biased;
                        () = converse(node, tls, &site, port, socket, stranger.clone()) => {}
                        () = stranger.unwelcome() => {}
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(
    node: Arc<Node>,
    tls: TlsAcceptor,
    site: &http::Site,
    port: Port,
    mut socket: TcpStream,
    stranger: Arc<Stranger>,
) {
    let mut first = [0];
    if port == Port::Dashboard && socket.peek(&mut first).await.is_ok() && first != [HANDSHAKE] {
        drop((socket.write_all(USE_TLS).await, socket.shutdown().await));
        // To close with the request unread would reset the connection, and the browser would not show the answer.
        return drop(tokio::io::copy(&mut socket, &mut tokio::io::sink()).await);
    }

    drop(socket.set_nodelay(true));
    let from = socket.peer_addr();
    let stream = match tls.accept(socket).await {
        Ok(stream) => stream,
        Err(error) => return warn_of_other_release(&error, from.ok()),
    };

    let session = stream.get_ref().1;
    // A certificate that is there has been checked against the cluster's authority.
    let has_certificate = session.peer_certificates().is_some();
    let protocol = session.alpn_protocol().unwrap_or_default();
    match wire::CLIENT_PROTOCOLS
        .iter()
        .chain(wire::PEER_PROTOCOLS)
        .find(|ours| **ours == protocol)
    {
        Some(protocol) => serve_frames(node, stream, protocol, has_certificate, &stranger).await,
        None => Box::pin(site.serve(node, stream, port, stranger)).await,
    }
}

/// Anyone can cause this, so it is logged at most once a minute.
fn warn_of_other_release(error: &std::io::Error, from: Option<std::net::SocketAddr>) {
    static QUIET_UNTIL: Mutex<Option<Uptime>> = Mutex::new(None);

    let cause = error.get_ref().and_then(|inner| inner.downcast_ref());
    let mut quiet_until = QUIET_UNTIL.lock();
    if cause == Some(&rustls::Error::NoApplicationProtocol) && *quiet_until < Some(Uptime::now()) {
        *quiet_until = Some(Uptime::now() + Duration::from_secs(60));
        let from = from.map(|address| address.ip().to_canonical().to_string());
        let hint = "upgrade the older of the two";
        tracing::warn!(
            from,
            hint,
            "refused a caller that has no version of the protocol in common with this node"
        );
    }
}

/// Who is at the other end of a connection.
#[derive(Clone)]
enum Party {
    Client(Caller, Arc<Agent>),
    Node { is_member: bool },
}

impl Party {
    async fn greet(
        node: &Node,
        protocol: &[u8],
        has_certificate: bool,
        hello: Bytes,
    ) -> Result<Self, Error> {
        let hello: Hello = calls::decode(hello)?;
        let token = if let Hello::Client { token } = &hello {
            token.as_deref()
        } else {
            None
        };

        let caller = Caller::identify(node, has_certificate, token).await?;
        if !hello.protocols().contains(&protocol) {
            return Err(Problem::new(
                "the greeting is not that of the protocol",
                "use a onecron client",
            )
            .into());
        }

        match hello {
            Hello::Client { .. } => Ok(Self::Client(caller, Arc::default())),
            Hello::Newcomer => Ok(Self::Node { is_member: false }),
            Hello::Peer {
                cluster,
                to,
                to_name,
                from_address,
            } => {
                node.cluster.greet(cluster, to, &to_name, &from_address)?;
                Ok(Self::Node { is_member: true })
            }
        }
    }

    fn caller(&self) -> &Caller {
        match self {
            Self::Client(caller, _) => caller,
            Self::Node { .. } => &Caller::Secret,
        }
    }

    fn answer(self, node: Arc<Node>, body: Bytes) -> BoxFuture<'static, Vec<u8>> {
        match self {
            Self::Client(caller, agent) => calls::answer(node, caller, agent, body).boxed(),
            Self::Node { is_member } => {
                async move { peers::answer(&node, is_member, body).await }.boxed()
            }
        }
    }
}

async fn serve_frames(
    node: Arc<Node>,
    stream: TlsStream<TcpStream>,
    protocol: &[u8],
    has_certificate: bool,
    stranger: &Stranger,
) {
    let (reader, writer) = tokio::io::split(stream);
    let (replies, queue) = mpsc::channel(wire::CALLS);
    let reading = async move {
        let mut frames = Frames::new(reader);
        frames.limit(SMALL_FRAME);
        let Some((number, hello)) = frames.next().await else {
            return;
        };

        let party = Party::greet(&node, protocol, has_certificate, hello).await;
        let party = party.and_then(|party| stranger.welcome(party.caller()).map(|()| party));
        drop(
            replies
                .send((number, codec::encode(&party.as_ref().map(drop))))
                .await,
        );
        let Ok(party) = party else { return };
        frames.limit(match party.caller() {
            caller if caller.has(Scope::Apply) && caller.team().is_none() => wire::FRAME_BYTES,
            caller if caller.has(Scope::Lock) || caller.has(Scope::Apply) => PROGRAM_FRAME,
            _ => TRIAL_BYTES,
        });

        let mut calls = JoinSet::new();
        while let Ok(Some((number, body))) = timeout(SILENCE, frames.next()).await {
            while calls.try_join_next().is_some() {}
            if calls.len() >= wire::CALLS {
                calls.join_next().await;
            }
            let (mut answer, replies) = (party.clone().answer(node.clone(), body), replies.clone());
            // Tasks start in any order, and a leader's entries must reach Raft in the order in which they came.
            if matches!(party, Party::Node { .. })
                && let Some(reply) = unconstrained(&mut answer).now_or_never()
            {
                drop(replies.send((number, reply)).await);
                continue;
            }
            calls.spawn(async move { drop(replies.send((number, answer.await)).await) });
        }
        // A change of members must not be left half made because its caller has gone.
        calls.detach_all();
    };
    drop(tokio::join!(reading, wire::write_frames(writer, queue)));
}
