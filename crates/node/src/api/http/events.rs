//! `/v1/events`: what happens, as server-sent events.

use std::{convert::Infallible, time::Duration};

use axum::body::Body;
use onecron_core::{Event, view::View};

use super::routes::{Asked, READ, Routes};
use crate::{base::heavy, cluster::replica::Feed};

/// A comment is sent after this long without an event, so that a dead connection is noticed.
const QUIET: Duration = Duration::from_secs(10);

pub(super) fn add(routes: &mut Routes) {
    let summary = "Server-sent events: `started` and `ended` with a run, `jobs` and `nodes` when those change, \
                   and `reset` when events were lost";
    routes.raw("GET /v1/events", READ, summary, "text/event-stream", |asked| async move {
        let feed = asked.node.cluster.replica.feed();
        let texts =
            futures_util::stream::unfold((asked, feed, true), |(asked, mut feed, first)| async move {
                let text = if first { String::new() } else { next(&asked, &mut feed).await };
                asked.caller.check(&asked.node, READ).ok()?;
                Some((
                    Ok::<_, Infallible>(if text.is_empty() { ":\n\n".into() } else { text }),
                    (asked, feed, false),
                ))
            });
        Ok(Body::from_stream(texts))
    });
}

async fn next(Asked { node, .. }: &Asked, feed: &mut Feed) -> String {
    let mut text = String::new();
    let until = tokio::time::Instant::now() + QUIET;
    while text.is_empty() && tokio::time::timeout_at(until, feed.changed()).await.is_ok() {
        let (updates, state) = (feed.drain(), node.cluster.replica.state());
        let view = View::new(&state, node.cluster.clock.now());
        let describe = |event: &Event| {
            let (name, run) = match event {
                // A run that has already ended is only told of as that.
                Event::Started(token) => ("started", Some(view.started(*token)?)),
                Event::Recorded(job, record) => ("ended", Some(view.run(*job, record)?)),
                Event::Files => ("jobs", None),
                Event::Members => ("nodes", None),
                Event::Reset => ("reset", None),
                _ => return None,
            };
            Some(format!("event: {name}\ndata: {}\n\n", serde_json::to_string(&run).ok()?))
        };
        let bytes = updates.iter().map(|events| events.len() * 64).sum();
        text =
            heavy(bytes, || updates.iter().flat_map(|events| events.iter()).filter_map(describe).collect());
    }
    text
}
