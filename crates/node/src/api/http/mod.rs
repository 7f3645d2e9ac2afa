//! HTTP: the health probes, which are open, and behind a credential the API, the metrics and the dashboard.

mod dashboard;
mod events;
mod fault;
mod openapi;
mod probes;
mod routes;
mod shared;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
pub use shared::{EndedSessions, Session};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use crate::api::{
    Node,
    operations::{self, Table, locks, workers},
    strangers::Stranger,
};

const HEADER_BYTES: usize = 16 << 10;
/// For a request's head to arrive. It is also how long an idle connection is kept.
const HEADER_TIME: Duration = Duration::from_secs(10);

/// Built on first use, since many nodes are never asked.
#[derive(Default)]
pub struct Site {
    own: OnceLock<Router>,
    shared: OnceLock<Router>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Port {
    /// That of `--listen`.
    Own,
    /// That of `--ui-listen`.
    Dashboard,
}

/// What a request knows of its connection.
#[derive(Clone)]
struct Visit {
    node: Arc<Node>,
    port: Port,
    has_certificate: bool,
    from: String,
    stranger: Arc<Stranger>,
}

impl Site {
    pub async fn serve(
        &self,
        node: Arc<Node>,
        stream: TlsStream<TcpStream>,
        port: Port,
        stranger: Arc<Stranger>,
    ) {
        // A certificate that is there has been checked against the cluster's authority.
        let has_certificate = stream.get_ref().1.peer_certificates().is_some();
        let from = stream
            .get_ref()
            .0
            .peer_addr()
            .map(|address| address.ip().to_canonical().to_string())
            .unwrap_or_default();
        let visit = Visit {
            node,
            port,
            has_certificate,
            from,
            stranger,
        };

        let own = self.own.get_or_init(router);
        let routes = match port {
            Port::Own => own,
            Port::Dashboard => self.shared.get_or_init(|| shared::router(own.clone())),
        };
        let router = Router::new()
            .fallback_service(routes.clone())
            .layer(Extension(visit));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIME)
            .max_buf_size(HEADER_BYTES);
        drop(
            http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
                .await,
        );
    }
}

fn router() -> Router {
    let mut routes = routes::Routes::new();
    operations::add_all(&mut routes);
    // Not on the wire, where a client keeps its own session.
    routes.route(locks::acquire_lock);
    routes.route(locks::keep_lock);
    routes.route(locks::free_lock);
    routes.route(workers::claim_runs);
    events::add(&mut routes);
    dashboard::add(&mut routes);
    routes.finish().merge(probes::router())
}
