//! HTTP: the health probes, which are open, and behind a credential the API, the metrics and the dashboard.

mod dashboard;
mod events;
mod fault;
mod openapi;
mod probes;
mod routes;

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
pub struct Site(OnceLock<Router>);

/// What a request knows of its connection.
#[derive(Clone)]
struct Visit {
    node: Arc<Node>,
    has_certificate: bool,
    from: String,
    stranger: Arc<Stranger>,
}

impl Site {
    pub async fn serve(
        &self,
        node: Arc<Node>,
        stream: TlsStream<TcpStream>,
        has_certificate: bool,
        stranger: Arc<Stranger>,
    ) {
        let from = stream
            .get_ref()
            .0
            .peer_addr()
            .map(|address| address.ip().to_canonical().to_string())
            .unwrap_or_default();
        let visit = Visit {
            node,
            has_certificate,
            from,
            stranger,
        };

        let router = Router::new()
            .fallback_service(self.0.get_or_init(router).clone())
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
