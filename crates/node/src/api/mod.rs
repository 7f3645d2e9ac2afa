//! What a node answers: clients and peers on the framed protocol, and HTTP.

mod access;
pub mod certificates;
mod http;
mod metrics;
mod operations;
mod server;
mod strangers;
pub mod trouble;

use std::{collections::BTreeMap, sync::Arc};

use metrics::Metrics;
use onecron_core::{Problem, State, view::View};
use onecron_protocol::{Fingerprint, Time, TokenDigest};
pub use server::{Listeners, accept};
use tokio::sync::Semaphore;

use crate::{base::config::Config, cluster::Cluster, exec::Executor};

/// The node, as those who call it see it.
pub struct Node {
    cluster: Arc<Cluster>,
    exec: Arc<Executor>,
    config: Arc<Config>,
    /// An API token counts only if it was made under one of these.
    authorities: Vec<Fingerprint>,
    metrics: Metrics,
    ended_sessions: http::EndedSessions,
    desks: operations::workers::Desks,
    /// When this node last asked the cluster to note that an API token is in use.
    noted_uses: parking_lot::Mutex<BTreeMap<TokenDigest, Time>>,
    /// Queries that are worked on at once, so that they never take all the cores from the firings.
    readers: Semaphore,
    /// When the next program may change its jobs through this node.
    next_registration: tokio::sync::Mutex<tokio::time::Instant>,
}

impl Node {
    pub fn new(exec: Arc<Executor>) -> Result<Self, Problem> {
        Ok(Self {
            cluster: exec.cluster.clone(),
            config: exec.config.clone(),
            authorities: exec.config.secret.fingerprints()?,
            metrics: Metrics::default(),
            ended_sessions: Default::default(),
            desks: Default::default(),
            noted_uses: Default::default(),
            readers: Semaphore::new(2),
            next_registration: tokio::time::Instant::now().into(),
            exec,
        })
    }

    fn view<'a>(&'a self, state: &'a State) -> View<'a> {
        View::new(state, self.cluster.clock.now()).remembering(&self.cluster.replica.known_firings)
    }

    pub async fn count_runs(&self) {
        self.metrics.follow(self).await;
    }
}
