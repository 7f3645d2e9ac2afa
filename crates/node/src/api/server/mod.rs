//! The node's one port: TLS, and behind it the framed protocol or HTTP.

pub mod access;
pub mod apply;
pub mod calls;
pub mod control;
pub mod leases;
pub mod queries;
mod status;
mod strangers;

use std::{sync::Arc, time::Duration};

use calls::Line;
use onecron_core::{limits, model::Scope};
use onecron_link::wire::{self, Frames, Hello};
use onecron_protocol::{Error, codec};
use rustix::process::{Resource, getrlimit};
use rustls::ServerConfig;
use strangers::{Limits, Strangers};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::api::{Node, http};
pub use access::Caller;
pub use strangers::Stranger;

/// Peers and lease holders speak every few seconds. A connection that is silent for this long is dead or idle.
const SILENCE: Duration = Duration::from_secs(900);
/// The largest frame from someone who cannot change anything, and from a program: a run's items and a batch.
const SMALL_FRAME: usize = 16 << 10;
const PROGRAM_FRAME: usize = 2 * limits::ITEMS_BYTES;

pub async fn accept(node: &Arc<Node>, listener: TcpListener, tls: Arc<ServerConfig>) {
    let limits = Limits::new(getrlimit(Resource::Nofile).current, node.config.profile.max_running);
    let (tls, strangers, site) =
        (TlsAcceptor::from(tls), Strangers::new(limits), Arc::<http::Site>::default());
    let mut connections = JoinSet::new();
    loop {
        // While the node is full, callers wait in the kernel's queue, where they take no descriptor.
        let accepted = tokio::select! {
            accepted = listener.accept(), if connections.len() < limits.connections => accepted,
            Some(_) = connections.join_next() => continue,
        };
        match accepted {
            Ok((socket, _)) => {
                let (node, tls, site, stranger) =
                    (node.clone(), tls.clone(), site.clone(), Arc::new(strangers.arrive()));
                connections.spawn(async move {
                    tokio::select! {
                        biased;
                        () = converse(node, tls, &site, socket, stranger.clone()) => {}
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
    socket: TcpStream,
    stranger: Arc<Stranger>,
) {
    drop(socket.set_nodelay(true));
    let Ok(stream) = tls.accept(socket).await else { return };
    let session = stream.get_ref().1;
    // A certificate that is there has been checked against the cluster's authority.
    let has_certificate = session.peer_certificates().is_some();
    if session.alpn_protocol().is_some_and(|protocol| wire::PROTOCOLS.contains(&protocol)) {
        serve_frames(node, stream, has_certificate, &stranger).await;
    } else {
        Box::pin(site.serve(node, stream, has_certificate, stranger)).await;
    }
}

async fn greet(node: &Node, has_certificate: bool, hello: &[u8]) -> Result<Line, Error> {
    let hello = codec::decode(hello).map_err(|error| calls::unreadable(&error))?;
    let token = if let Hello::Client { token } = &hello { token.as_deref() } else { None };
    let caller = Caller::identify(node, has_certificate, token).await?;
    if let Hello::Peer { cluster, to, to_name, from_address } = &hello {
        node.cluster.greet(*cluster, *to, to_name, from_address)?;
    }
    Ok(Line { caller, is_peer: matches!(hello, Hello::Peer { .. }), agent: Default::default() })
}

async fn serve_frames(
    node: Arc<Node>,
    stream: TlsStream<TcpStream>,
    has_certificate: bool,
    stranger: &Stranger,
) {
    let (reader, writer) = tokio::io::split(stream);
    let (replies, queue) = mpsc::channel(wire::CALLS);
    let reading = async move {
        let mut frames = Frames::new(reader);
        frames.limit(SMALL_FRAME);
        let Some((number, hello)) = frames.next().await else { return };
        let line = greet(&node, has_certificate, &hello).await;
        let line = line.and_then(|line| stranger.welcome(&line.caller).map(|()| line));
        drop(replies.send((number, codec::encode(&line.as_ref().map(drop)))).await);
        let Ok(line) = line.map(Arc::new) else { return };
        frames.limit(match &line.caller {
            caller if caller.has(Scope::Admin) => wire::FRAME_BYTES,
            caller if caller.has(Scope::Lock) => PROGRAM_FRAME,
            _ => SMALL_FRAME,
        });

        let mut calls = JoinSet::new();
        while let Ok(Some((number, body))) = timeout(SILENCE, frames.next()).await {
            while calls.try_join_next().is_some() {}
            if calls.len() >= wire::CALLS {
                calls.join_next().await;
            }
            let (node, line, replies) = (node.clone(), line.clone(), replies.clone());
            calls.spawn(async move {
                drop(replies.send((number, calls::answer(&node, &line, body).await)).await)
            });
        }
        // A change of members must not be left half made because its caller has gone.
        calls.detach_all();
    };
    drop(tokio::join!(reading, wire::write_frames(writer, queue)));
}
