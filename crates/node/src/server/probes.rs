//! `/healthz` and `/readyz`: all that answers without a credential.

use std::sync::Arc;

use axum::{Router, extract::State, http::StatusCode, routing::get};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use onecron_client::Uptime;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use crate::node::Node;

pub async fn serve(node: Arc<Node>, stream: TlsStream<TcpStream>) {
    let router = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .fallback(async || (StatusCode::UNAUTHORIZED, "this needs a credential\n"))
        .with_state(node);
    let mut http = http1::Builder::new();
    drop(
        http.keep_alive(false)
            .max_buf_size(16 << 10)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
            .await,
    );
}

/// Names the first stage that fails, and nothing that a stranger should not know.
async fn ready(State(node): State<Arc<Node>>) -> (StatusCode, String) {
    let standing = node.session.standing().borrow().clone();
    let caught_up = node
        .replica
        .state()
        .members()
        .get(&node.config.name)
        .is_some_and(|member| member.lease == standing.lease);
    let stages = [
        ("stopping", !node.runner.stopping.is_cancelled()),
        ("in no cluster", !node.consensus.roster().nodes.is_empty()),
        ("no majority", node.consensus.in_touch()),
        ("no cluster time", node.clock.agreed_now().is_some()),
        ("no lease", standing.safe_until > Uptime::now()),
        ("catching up", caught_up),
    ];
    match stages.iter().find(|(_, passed)| !passed) {
        Some((stage, _)) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {stage}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}
