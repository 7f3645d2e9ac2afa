//! The node's one port: TLS, and behind it the framed protocol or the HTTP probes.

mod apply;
mod calls;
mod control;
mod probes;
mod queries;
mod status;

use std::{sync::Arc, time::Duration};

use onecron_client::{
    Error, codec,
    wire::{self, Frames, Hello},
};
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::node::Node;

/// Connections that have not shown a credential, and how long each may last.
const STRANGERS: usize = 1_024;
const STRANGER_TIME: Duration = Duration::from_secs(5);

const CONNECTIONS: usize = 16_384;

/// Peers and lease holders speak every few seconds. A connection that is silent for this long is dead or idle.
const SILENCE: Duration = Duration::from_secs(900);

pub async fn accept(node: &Arc<Node>, listener: TcpListener, tls: Arc<ServerConfig>) {
    let (tls, strangers) = (TlsAcceptor::from(tls), Arc::new(Semaphore::new(STRANGERS)));
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        match (accepted, strangers.clone().try_acquire_owned()) {
            (Ok((socket, _)), Ok(place)) if connections.len() < CONNECTIONS => {
                connections.spawn(converse(node.clone(), tls.clone(), socket, place));
            }
            (Ok(_), _) => {}
            (Err(error), _) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(node: Arc<Node>, tls: TlsAcceptor, socket: TcpStream, place: OwnedSemaphorePermit) {
    drop(socket.set_nodelay(true));
    let Ok(Ok(stream)) = timeout(STRANGER_TIME, tls.accept(socket)).await else { return };
    let session = stream.get_ref().1;
    // A certificate that is there has been checked against the cluster's authority.
    if session.peer_certificates().is_some() && session.alpn_protocol() == Some(wire::ALPN) {
        drop(place);
        serve_frames(node, stream).await;
    } else {
        drop(timeout(STRANGER_TIME, probes::serve(node, stream)).await);
    }
}

async fn serve_frames(node: Arc<Node>, stream: TlsStream<TcpStream>) {
    let (reader, writer) = tokio::io::split(stream);
    let (replies, queue) = mpsc::channel(wire::CALLS);
    let reading = async move {
        let mut frames = Frames::new(reader);
        let Ok(Some((number, hello))) = timeout(STRANGER_TIME, frames.next()).await else { return };
        let is_peer = match codec::decode(&hello) {
            Ok(Hello::Client) => Ok(false),
            Ok(Hello::Peer { cluster, to, to_name, from_address }) => {
                node.greet(cluster, to, &to_name, &from_address).map(|()| true)
            }
            Err(error) => Err(calls::unreadable(&error)),
        };
        drop(replies.send((number, codec::encode(&is_peer.clone().map(drop).map_err(Error::from)))).await);
        let Ok(is_peer) = is_peer else { return };

        let mut calls = JoinSet::new();
        while let Ok(Some((number, body))) = timeout(SILENCE, frames.next()).await {
            while calls.try_join_next().is_some() {}
            if calls.len() >= wire::CALLS {
                calls.join_next().await;
            }
            let (node, replies) = (node.clone(), replies.clone());
            calls.spawn(async move {
                drop(replies.send((number, calls::answer(&node, is_peer, body).await)).await)
            });
        }
        // A change of members must not be left half made because its caller has gone.
        calls.detach_all();
    };
    drop(tokio::join!(reading, wire::write_frames(writer, queue)));
}
