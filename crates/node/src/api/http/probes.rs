//! `/healthz` and `/readyz`: all that answers without a credential.

use axum::{Extension, Router, http::StatusCode, routing::get};
use onecron_core::model::Handicap;
use onecron_link::Uptime;

use super::Visit;

pub(super) fn router() -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
}

/// Names the first stage that fails, and nothing that a stranger should not know.
async fn ready(Extension(Visit { node, .. }): Extension<Visit>) -> (StatusCode, String) {
    let standing = node.exec.session.standing().borrow().clone();
    let caught_up = node
        .cluster
        .replica
        .state()
        .members()
        .get(&node.config.name)
        .is_some_and(|member| member.lease == standing.lease);
    let handicap = node.exec.fitness.handicap();
    let stages = [
        ("stopping", !node.exec.runner.stopping.is_cancelled()),
        (handicap.map_or("", Handicap::word), handicap.is_none()),
        (
            "in no cluster",
            !node.cluster.consensus.roster().nodes.is_empty(),
        ),
        ("no majority", node.cluster.consensus.in_touch()),
        ("no cluster time", node.cluster.clock.agreed_now().is_some()),
        ("no lease", standing.safe_until > Uptime::now()),
        ("catching up", caught_up),
    ];
    match stages.iter().find(|(_, passed)| !passed) {
        Some((stage, _)) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("not ready: {stage}\n"),
        ),
        None => (StatusCode::OK, "ok\n".into()),
    }
}
