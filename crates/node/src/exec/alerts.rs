//! Delivers the replicated alerts. Only the leader does, so each is sent once for the cluster, or
//! twice if a leader dies just after sending it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use onecron_core::{
    model::{Alert, AlertKind, Part},
    request::Request,
};
use onecron_link::Uptime;
use reqwest::{StatusCode, header::CONTENT_TYPE};
use serde_json::json;
use tokio::time::sleep;

use crate::exec::{Executor, web};

const CALL_TIME: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// An alert that could not be delivered for this long is dropped.
const GIVE_UP: Duration = Duration::from_secs(86_400);

/// URLs that are called at once.
const CALLS: usize = 64;

/// A URL whose last call failed.
struct Failing {
    pause: Duration,
    until: Uptime,
}

/// Each URL gets its alerts in order, and one that is down holds up no other.
pub async fn deliver(exec: &Executor) {
    let mut calls = FuturesUnordered::new();
    let (mut busy, mut failing) = (BTreeSet::new(), BTreeMap::<String, Failing>::new());
    // Sent, and still in the state until that is committed.
    let mut sent = BTreeSet::new();
    loop {
        let alerts = exec.cluster.replica.state().alerts().clone();
        sent.retain(|id| alerts.contains_key(id));
        if alerts.is_empty() {
            failing.clear();
        }

        if exec.cluster.consensus.leading().is_some() {
            let now = exec.cluster.clock.now();
            for (id, alert) in alerts
                .iter()
                .filter(|(id, alert)| !sent.contains(*id) && alert.due() <= now)
            {
                let paused = failing
                    .get(&alert.url)
                    .is_some_and(|failing| Uptime::now() < failing.until);
                if paused || calls.len() >= CALLS || !busy.insert(alert.url.clone()) {
                    continue;
                }
                // One ping says as much as a backlog of them.
                let same = |other: &Alert| {
                    alert.kind == AlertKind::Ping
                        && (other.kind, &other.url) == (alert.kind, &alert.url)
                };
                let ids: Vec<_> = alerts
                    .iter()
                    .filter(|(other_id, other)| *other_id == id || same(other))
                    .map(|(id, _)| *id)
                    .collect();
                let alert = alert.clone();
                calls.push(async move { (send(exec, &alert).await, alert.url, ids) });
            }
            if !sent.is_empty() {
                drop(
                    exec.cluster
                        .submit(Request::Delivered(sent.iter().copied().collect()).into())
                        .await,
                );
            }
        }

        let idle = alerts.is_empty();
        drop(alerts);
        let (settled, url, ids) = tokio::select! {
            Some(call) = calls.next() => call,
            _ = exec.cluster.replica.when(|state| !state.alerts().is_empty()), if idle => continue,
            () = sleep(Duration::from_millis(100)), if !idle => continue,
        };
        busy.remove(&url);
        let failed_before = failing.remove(&url);
        if settled {
            sent.extend(ids);
        } else {
            let pause = failed_before.map_or(Duration::from_secs(1), |failing| {
                (failing.pause * 2).min(LONGEST_PAUSE)
            });
            failing.insert(
                url,
                Failing {
                    pause,
                    until: Uptime::now() + pause,
                },
            );
        }
    }
}

/// Returns whether the alert needs no further attempt.
async fn send(exec: &Executor, alert: &Alert) -> bool {
    let call = async {
        let url = alert.url.parse().map_err(|_| "it is no URL".to_owned())?;
        let client = exec
            .web
            .own_route()
            .client_for(&url, 0)
            .await
            .map_err(|why| why.error)?;
        let request = match alert.kind {
            AlertKind::Ping => client.get(&alert.url),
            _ => client
                .post(&alert.url)
                .header(CONTENT_TYPE, "application/json")
                .body(body(alert).to_string()),
        };

        request
            .timeout(CALL_TIME)
            .send()
            .await
            .map(|response| response.status())
            .map_err(web::describe)
    };

    let (error, may_pass) = match call.await {
        Ok(status) if status.is_success() => return true,
        Ok(status) => {
            let passing = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
            (
                status.to_string(),
                status.is_server_error() || passing.contains(&status),
            )
        }
        Err(error) => (error, true),
    };

    let again = may_pass && exec.cluster.clock.now().since(alert.raised) < GIVE_UP;
    tracing::warn!(job = %alert.job, alert = ?alert.kind, error, again, "cannot deliver an alert");
    !again
}

/// Slack shows `text` and ignores the rest.
fn body(
    Alert {
        kind, job, record, ..
    }: &Alert,
) -> serde_json::Value {
    let what = match kind {
        AlertKind::Failed => "failed",
        AlertKind::TimedOut => "timed out",
        AlertKind::Unreachable => "is unreachable",
        AlertKind::Lost => "was lost",
        AlertKind::Missed => "was missed",
        AlertKind::Skipped => "was skipped",
        AlertKind::Removed => "was removed",
        AlertKind::EditNotTaken => "is unchanged",
        AlertKind::HistoryLost => "and other jobs may have run twice",
        AlertKind::NoNode => "cannot start",
        AlertKind::Recovered | AlertKind::Ping => "has recovered",
    };

    let reason = record.reason.as_ref().map(ToString::to_string);
    let details = [
        record.node.as_ref().map(|node| format!(" on {node}")),
        record
            .exit_code
            .filter(|code| *code != 0)
            .map(|code| format!(" with exit code {code}")),
        (record.attempt > 1).then(|| format!(" in attempt {}", record.attempt)),
        (!matches!(record.part, Part::Whole | Part::Node(_)))
            .then(|| format!(" ({})", record.part)),
        reason.as_ref().map(|reason| format!(": {reason}")),
    ];
    let through = (record.through != record.scheduled).then_some(record.through);
    let firings = through.map_or(format!("Firing {}", record.scheduled), |last| {
        format!("Firings {} through {last}", record.scheduled)
    });

    let mut text = format!(
        "onecron: {job} {what}{}.",
        String::from_iter(details.into_iter().flatten())
    );
    if kind.is_about_a_firing() {
        text += &format!(" {firings}.");
    }
    json!({
        // These three would make a link or a mention of a job's own text.
        "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        "event": kind,
        "job": job,
        "scheduled": record.scheduled,
        "through": through,
        "node": record.node,
        "token": record.token,
        "attempt": record.attempt,
        "exit_code": record.exit_code,
        "reason": reason,
    })
}
