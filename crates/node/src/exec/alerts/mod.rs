//! Delivers the replicated alerts. Only the leader does, so each is sent once for the cluster, or
//! twice if a leader dies just after sending it.

pub mod payload;
pub mod stored_url;
pub mod webhook;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use onecron_core::{
    State,
    model::{Alert, AlertKind},
    request::Request,
};
use onecron_link::Uptime;
use tokio::time::sleep;
use webhook::Unanswered;

use crate::exec::{
    Executor,
    undelivered::{Channel, Failure, GIVE_UP, LONGEST_PAUSE},
};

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
        let is_leading = exec.cluster.consensus.leading().is_some();
        if alerts.is_empty() || !is_leading {
            failing.clear();
            exec.undelivered.forget_attempts(Channel::JobAlert);
        }

        if is_leading {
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
        let (again, url, ids) = tokio::select! {
            Some(call) = calls.next() => call,
            _ = exec.cluster.replica.when(|state| !state.alerts().is_empty()), if idle => continue,
            () = sleep(Duration::from_millis(100)), if !idle => continue,
        };
        busy.remove(&url);
        let failed_before = failing.remove(&url);
        let Again::NotBefore(asked_wait) = again else {
            sent.extend(ids);
            continue;
        };

        let pause = failed_before.map_or(Duration::from_secs(1), |failing| {
            (failing.pause * 2).min(LONGEST_PAUSE)
        });
        failing.insert(
            url,
            Failing {
                pause,
                until: Uptime::now() + pause.max(asked_wait),
            },
        );
    }
}

/// Whether an alert needs a further attempt.
enum Again {
    No,
    NotBefore(Duration),
}

async fn send(exec: &Executor, alert: &Alert) -> Again {
    let body = (alert.kind != AlertKind::Ping)
        .then(|| payload::of_job(alert, exec.config.public_url.as_ref()));
    let attempt = async {
        let url = stored_url::resolve(exec, alert)
            .await
            .map_err(Unanswered::new)?;
        webhook::call(exec, &url, body.as_ref()).await
    };
    let Err(unanswered) = attempt.await else {
        exec.undelivered.arrived(Channel::JobAlert, &alert.url);
        return Again::No;
    };

    let state = exec.cluster.replica.state();
    if has_other_urls_now(&state, alert) {
        tracing::warn!(job = %alert.job, "an alert for a URL that the job no longer has was dropped");
        return Again::No;
    }

    let is_dropped = !unanswered.may_pass
        || exec
            .cluster
            .clock
            .now()
            .since(alert.raised.max(alert.due()))
            > GIVE_UP;
    let what = format!(
        "{} of {}",
        if body.is_some() { "an alert" } else { "a ping" },
        alert.job
    );
    let failure = Failure {
        problem: unanswered.problem(&what, &alert.url, is_dropped),
        job: Some(alert.job.clone()),
        is_dropped,
    };
    exec.undelivered
        .failed(Channel::JobAlert, &alert.url, failure, &state);

    if is_dropped {
        Again::No
    } else {
        Again::NotBefore(unanswered.retry_after.unwrap_or_default())
    }
}

fn has_other_urls_now(state: &State, alert: &Alert) -> bool {
    let Some((_, spec)) = state
        .find_job(&alert.job)
        .ok()
        .and_then(|id| state.live(id))
    else {
        return false;
    };
    ![spec.notify_urls(), spec.ping_urls()]
        .concat()
        .contains(&alert.url)
}
