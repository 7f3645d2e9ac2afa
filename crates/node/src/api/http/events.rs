//! `/v1/events`: what happens, as server-sent events.

use std::{convert::Infallible, time::Duration};

use axum::response::sse::{self, Sse};
use futures_util::{StreamExt, stream};
use onecron_core::{Event, view::View};
use onecron_protocol::operation::{Operation, Routed, WatchEvents};
use tokio::time::{Instant, timeout_at};

use super::routes::Routes;
use crate::{
    api::{Node, operations::Asked},
    base::heavy,
    cluster::replica::Feed,
};

/// A comment is sent after this long without an event, so that a dead connection is noticed. The
/// caller's token is checked at least as often.
const QUIET: Duration = Duration::from_secs(10);

pub(super) fn add(routes: &mut Routes) {
    routes.describe::<WatchEvents>("text/event-stream");
    routes.add(
        WatchEvents::ROUTE,
        WatchEvents::SCOPES,
        |asked: Asked, WatchEvents {}| async move {
            let feed = asked.node.cluster.replica.feed();
            let batches = stream::unfold((asked, feed), |(asked, mut feed)| async move {
                let batch = next(&asked.node, &mut feed).await;
                asked.caller.check(&asked.node, WatchEvents::SCOPES).ok()?;
                Some((stream::iter(batch), (asked, feed)))
            });

            let events = stream::iter([comment()]).chain(batches.flatten());
            Ok(Sse::new(events.map(Ok::<_, Infallible>)))
        },
    );
}

fn comment() -> sse::Event {
    sse::Event::default().comment("")
}

async fn next(node: &Node, feed: &mut Feed) -> Vec<sse::Event> {
    let until = Instant::now() + QUIET;
    while timeout_at(until, feed.changed()).await.is_ok() {
        let (updates, state) = (feed.drain(), node.cluster.replica.state());
        let view = View::new(&state, node.cluster.clock.now());

        let events = || updates.iter().flat_map(|events| events.iter());
        let batch: Vec<_> = heavy(events().count() * 64, || {
            events()
                .filter_map(|event| describe(&view, event))
                .collect()
        });
        if !batch.is_empty() {
            return batch;
        }
    }
    vec![comment()]
}

fn describe(view: &View, event: &Event) -> Option<sse::Event> {
    let (name, run) = match event {
        // A run that has already ended is only told of as that.
        Event::Started(token) => ("started", Some(view.started(*token)?)),
        Event::Recorded(job, record) => ("ended", Some(view.run(*job, record)?)),
        Event::Files => ("jobs", None),
        Event::Members => ("nodes", None),
        Event::Reset => ("reset", None),
        _ => return None,
    };
    sse::Event::default().event(name).json_data(run).ok()
}
