//! `/v1/events`: what happens, as server-sent events.

use std::{convert::Infallible, time::Duration};

use axum::response::sse::{self, Sse};
use futures_util::{StreamExt, stream};
use onecron_core::{Event, State, model::File, view::View};
use onecron_protocol::operation::{Operation, WatchEvents};
use onecron_schedule::digest;
use tokio::time::{Instant, timeout_at};

use super::routes::{Route, Routes};
use crate::{api::operations::Asked, base::heavy, cluster::replica::Feed};

/// A comment is sent after this long without an event, so that a dead connection is noticed. The
/// caller's token is checked at least as often.
const QUIET: Duration = Duration::from_secs(10);

pub(super) fn add(routes: &mut Routes) {
    routes.describe::<WatchEvents>("text/event-stream");
    routes.add(
        Route::of::<WatchEvents>(),
        |asked: Asked, WatchEvents {}| async move {
            let feed = asked.node.cluster.replica.feed();
            let files = files_seen(&asked, &asked.node.cluster.replica.state());
            let batches = stream::unfold(
                (asked, feed, files),
                |(asked, mut feed, mut files)| async move {
                    let batch = next(&asked, &mut feed, &mut files).await;
                    asked.caller.check(&asked.node, WatchEvents::SCOPES).ok()?;
                    Some((stream::iter(batch), (asked, feed, files)))
                },
            );

            let events = stream::iter([comment()]).chain(batches.flatten());
            Ok(Sse::new(events.map(Ok::<_, Infallible>)))
        },
    );
}

fn comment() -> sse::Event {
    sse::Event::default().comment("")
}

/// For a team, a digest of its files, so that it is told only of their changes.
fn files_seen(asked: &Asked, state: &State) -> Option<u64> {
    let team = asked.caller.team()?;
    Some(digest(Vec::from_iter(state.files_of(team).map(File::hash))))
}

fn is_for_team(team: &str, state: &State, event: &Event) -> bool {
    let job = match event {
        Event::Started(token) => state.runs().get(token).map(|run| run.task.job),
        Event::Recorded(job, _) => Some(*job),
        _ => return *event == Event::Reset,
    };
    job.and_then(|id| state.job(id))
        .is_some_and(|job| job.team.as_deref() == Some(team))
}

async fn next(asked: &Asked, feed: &mut Feed, files: &mut Option<u64>) -> Vec<sse::Event> {
    let node = &asked.node;
    let until = Instant::now() + QUIET;
    while timeout_at(until, feed.changed()).await.is_ok() {
        let (updates, state) = (feed.drain(), node.cluster.replica.state());
        let view = View::new(&state, node.cluster.clock.now());

        let events = || updates.iter().flat_map(|events| events.iter());
        let files_before = *files;
        if events().any(|event| *event == Event::Files) {
            *files = files_seen(asked, &state);
        }
        let may_see = |event: &&Event| match asked.caller.team() {
            Some(_) if **event == Event::Files => *files != files_before,
            Some(team) => is_for_team(team, &state, event),
            None => true,
        };

        let batch: Vec<_> = heavy(events().count() * 64, || {
            events()
                .filter(may_see)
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
