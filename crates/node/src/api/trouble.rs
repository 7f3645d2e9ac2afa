//! Tells the `--notify` URLs of what is wrong with the cluster.
//!
//! The leader does. Without one each node does, since that is when it matters most. So none of it is replicated.

use std::time::Duration;

use futures_util::future::join_all;
use onecron_core::{
    trouble::{Tidings, Watch},
    view::Notice,
};
use onecron_link::Uptime;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Node, operations::status};
use crate::exec::{
    alerts::{
        payload::{as_slack_text, what_to_do},
        webhook,
    },
    undelivered::{Channel, Failure},
};

const PAUSE: Duration = Duration::from_secs(5);

const OWN_ALERT: &str = "an alert on the cluster";

/// Problems that the text lists.
const LISTED: usize = 10;

pub async fn watch(node: &Node) {
    let mut targets = Vec::from_iter(
        node.config
            .notify
            .iter()
            .map(|url| (url.as_str(), Watch::default(), Uptime::now())),
    );
    while !targets.is_empty() {
        sleep(PAUSE).await;
        let consensus = &node.cluster.consensus;
        let has_been_a_cluster = node.cluster.replica.state().revision() > 0;
        let speaks = has_been_a_cluster && (consensus.leading().is_some() || !consensus.in_touch());
        if !speaks && !targets.iter().any(|(_, watch, _)| watch.owes_recovery()) {
            targets
                .iter_mut()
                .for_each(|(_, watch, _)| watch.look_away());
            node.exec.undelivered.forget_attempts(Channel::ClusterAlert);
            continue;
        }

        let mut problems = problems(node).await;
        // A URL that can be told is not told that it could not be.
        problems.retain(|notice| !notice.message.contains(OWN_ALERT));
        if problems.is_empty() && !targets.iter().any(|(_, watch, _)| watch.owes_recovery()) {
            node.exec.undelivered.forget_attempts(Channel::ClusterAlert);
        }
        join_all(
            targets.iter_mut().map(|(url, watch, not_before)| {
                tell(node, url, watch, not_before, &problems, speaks)
            }),
        )
        .await;
    }
}

/// As a token that may only read would see them.
async fn problems(node: &Node) -> Vec<Notice> {
    match status::of_cluster(node, false).await {
        Ok(seen) => {
            let no_majority = seen
                .stale
                .map(Notice::from)
                .filter(|notice| !seen.data.problems.contains(notice));
            no_majority.into_iter().chain(seen.data.problems).collect()
        }
        Err(error) => vec![error.problem().into()],
    }
}

async fn tell(
    node: &Node,
    url: &str,
    watch: &mut Watch,
    not_before: &mut Uptime,
    problems: &[Notice],
    speaks: bool,
) {
    let messages = Vec::from_iter(problems.iter().map(|notice| &*notice.message));
    let Some(tidings) = watch
        .look(&messages, speaks, Uptime::now().0)
        .filter(|_| Uptime::now() >= *not_before)
    else {
        return;
    };

    let undelivered = &node.exec.undelivered;
    match webhook::call(&node.exec, url, Some(&payload(node, tidings, problems))).await {
        Ok(()) => undelivered.arrived(Channel::ClusterAlert, url),
        Err(unanswered) => {
            // It is tried for as long as there is something to tell, whatever the answer was.
            let problem = unanswered.problem(OWN_ALERT, url, false);
            let failure = Failure {
                problem,
                job: None,
                is_dropped: false,
            };
            undelivered.failed(
                Channel::ClusterAlert,
                url,
                failure,
                &node.cluster.replica.state(),
            );
            *not_before = Uptime::now() + unanswered.retry_after.unwrap_or_default();
            return;
        }
    }
    watch.told(Uptime::now().0);
}

fn payload(node: &Node, tidings: Tidings, problems: &[Notice]) -> Value {
    let (event, state) = match tidings {
        Tidings::Trouble => ("cluster-trouble", "is in trouble"),
        Tidings::Digest => ("cluster-digest", "is still in trouble"),
        Tidings::Recovered => ("cluster-recovered", "has recovered"),
    };

    let mut text = format!(
        "onecron: {} reports that the cluster {state}.",
        node.config.name
    );
    for Notice { message, hint } in problems.iter().take(LISTED) {
        text += &format!("\n- {message} ({hint})");
    }
    let url = node
        .config
        .public_url
        .as_ref()
        .map(|dashboard| dashboard.of_overview());
    text += &what_to_do("onecron status", url.as_deref());
    json!({
        "text": as_slack_text(&text),
        "event": event,
        "node": node.config.name,
        "time": node.cluster.clock.now(),
        "problems": problems,
        "command": "onecron status",
        "url": url,
    })
}
