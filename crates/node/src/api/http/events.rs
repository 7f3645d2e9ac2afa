//! `/v1/events`: what happens, as server-sent events.

use std::{convert::Infallible, time::Duration};

use axum::response::sse::{self, Sse};
use futures_util::{StreamExt, stream};
use onecron_core::{
    Event, State, Time,
    model::File,
    view::{Position, RunEvent, RunView, View},
};
use onecron_protocol::{
    Error, JobId, Problem, excerpt,
    operation::{Operation, WatchEvents},
};
use onecron_schedule::digest;
use tokio::time::{Instant, timeout_at};

use super::routes::{Route, Routes};
use crate::{
    api::operations::Asked,
    base::{blocking, heavy},
    cluster::replica::Feed,
};

/// A comment is sent after this long without an event, so that a dead connection is noticed. The
/// caller's token is checked at least as often.
const QUIET: Duration = Duration::from_secs(10);

/// Those that can be asked for. Every listener gets `reset`.
const KINDS: [&str; 4] = ["started", "ended", "jobs", "nodes"];

pub(super) fn add(routes: &mut Routes) {
    routes.describe::<WatchEvents>("text/event-stream");
    routes.add(Route::of::<WatchEvents>(), |asked, filter| async move {
        let (listener, first) = Listener::start(asked, filter).await?;
        let batches = stream::unfold(listener, |mut listener| async move {
            let batch = listener.next().await;
            let Asked {
                node,
                caller,
                session,
                ..
            } = &listener.asked;
            if session.is_some_and(|session| !session.is_open(node)) {
                return None;
            }
            caller.check(node, WatchEvents::SCOPES).ok()?;
            Some((stream::iter(batch), listener))
        });
        let events = stream::iter(first).chain(batches.flatten());
        Ok(Sse::new(events.map(Ok::<_, Infallible>)))
    });
}

struct Listener {
    asked: Asked,
    filter: WatchEvents,
    feed: Feed,
    position: Position,
    /// For a team, a digest of its files, so that it is told only of their changes.
    files: Option<u64>,
    /// Up to when it has been told of pauses.
    pauses_seen: Time,
    /// Whether the node was in touch with a leader. No event says that it has lost its majority.
    in_touch: bool,
}

fn files_seen(asked: &Asked, state: &State) -> Option<u64> {
    let team = asked.caller.team()?;
    Some(digest(Vec::from_iter(state.files_of(team).map(File::hash))))
}

fn comment() -> sse::Event {
    sse::Event::default().comment("")
}

impl Listener {
    /// Also returns what it is sent at once.
    async fn start(
        asked: Asked,
        mut filter: WatchEvents,
    ) -> Result<(Self, Vec<sse::Event>), Error> {
        if let Some(unknown) = filter
            .events
            .iter()
            .flat_map(|list| list.split(','))
            .find(|kind| !KINDS.contains(kind))
        {
            return Err(Problem::new(
                format!("there are no events `{}`", excerpt(unknown)),
                format!("use {}", KINDS.join(",")),
            )
            .into());
        }
        filter.job = filter.job.map(|name| asked.caller.whole_name(&name));
        let resumed: Option<Position> = filter
            .last_event_id
            .as_deref()
            .or(filter.after.as_deref())
            .map(str::parse)
            .transpose()?;

        let cluster = &asked.node.cluster;
        let feed = cluster.replica.feed();
        // The position may be from a node that is ahead of this one.
        let state = if resumed.is_some() {
            cluster.current().await?
        } else {
            cluster.replica.state()
        };
        let listener = Self {
            position: Position::at_end_of(&state),
            files: files_seen(&asked, &state),
            pauses_seen: state.last_stamp(),
            in_touch: cluster.consensus.in_touch(),
            asked,
            filter,
            feed,
        };

        let mut first = Vec::new();
        if let Some(resumed) = resumed {
            let _turn = listener.asked.node.readers.acquire().await;
            first = blocking(|| listener.missed_since(resumed, &state));
        }
        // An id without data is no event, and lets a client resume although it has had none.
        first.push(comment().id(listener.position.to_string()));
        Ok((listener, first))
    }

    fn missed_since(&self, resumed: Position, state: &State) -> Vec<sse::Event> {
        let view = View::new(state, self.asked.node.cluster.clock.now());
        let Some(missed) = view.events_since(resumed) else {
            return self.notice("reset").into_iter().collect();
        };
        let of_runs = missed
            .into_iter()
            .filter_map(|(position, job, kind, run)| self.of_run(state, position, job, kind, &run));
        // Nothing says whether they have changed meanwhile.
        of_runs
            .chain(self.notice("jobs"))
            .chain(self.notice("nodes"))
            .collect()
    }

    async fn next(&mut self) -> Vec<sse::Event> {
        let until = Instant::now() + QUIET;
        while timeout_at(until, self.feed.changed()).await.is_ok() {
            let cluster = &self.asked.node.cluster;
            let (updates, state) = (self.feed.drain(), cluster.replica.state());
            let view = View::new(&state, cluster.clock.now());

            let events = || updates.iter().flat_map(|events| events.iter());
            let mut batch: Vec<_> = heavy(events().count() * 64, || {
                events()
                    .filter_map(|event| self.describe(&view, event))
                    .collect()
            });
            let seen = std::mem::replace(&mut self.pauses_seen, state.last_stamp());
            if state.has_pause_changed(seen, self.asked.caller.team()) {
                batch.extend(self.notice("jobs"));
            }
            if !batch.is_empty() {
                return batch;
            }
        }

        let mut batch = vec![comment().id(self.position.to_string())];
        let in_touch = self.asked.node.cluster.consensus.in_touch();
        if in_touch != self.in_touch {
            self.in_touch = in_touch;
            batch.extend(self.notice("nodes"));
        }
        batch
    }

    fn describe(&mut self, view: &View, event: &Event) -> Option<sse::Event> {
        let state = view.state();
        match event {
            // A run that has already ended is only told of as that.
            Event::Started(token) if self.position.pass_start(*token) => {
                let job = state.runs().get(token)?.task.job;
                self.of_run(
                    state,
                    self.position,
                    job,
                    RunEvent::Started,
                    &view.started(*token)?,
                )
            }
            Event::Recorded(job, record) if self.position.pass_record(state, *job, record) => self
                .of_run(
                    state,
                    self.position,
                    *job,
                    RunEvent::Ended,
                    &view.run(*job, record)?,
                ),
            Event::Files | Event::Defined(_) => {
                let before = std::mem::replace(&mut self.files, files_seen(&self.asked, state));
                if before.is_some() && before == self.files {
                    return None;
                }
                self.notice("jobs")
            }
            Event::Members => self.notice("nodes"),
            Event::Reset => self.notice("reset"),
            _ => None,
        }
    }

    fn wants(&self, kind: &str) -> bool {
        let list = self.filter.events.as_deref();
        kind == "reset" || list.is_none_or(|list| list.split(',').any(|wanted| wanted == kind))
    }

    /// An event that has no data.
    fn notice(&self, kind: &str) -> Option<sse::Event> {
        if !self.wants(kind) || (kind == "nodes" && self.asked.caller.team().is_some()) {
            return None;
        }
        Some(
            sse::Event::default()
                .event(kind)
                .id(self.position.to_string())
                .data("null"),
        )
    }

    fn of_run(
        &self,
        state: &State,
        position: Position,
        job: JobId,
        kind: RunEvent,
        run: &RunView,
    ) -> Option<sse::Event> {
        let kind = match kind {
            RunEvent::Started => "started",
            RunEvent::Ended => "ended",
        };
        let team = state.job(job)?.team.as_deref();
        let may_see = self.asked.caller.team().is_none_or(|own| team == Some(own));
        let is_of_job =
            self.filter
                .job
                .as_deref()
                .is_none_or(|wanted| match wanted.strip_suffix('*') {
                    Some(start) => run.job.starts_with(start),
                    None => *run.job == *wanted,
                });
        let has_outcome = !self.filter.trouble || run.outcome.is_trouble();
        if !(may_see && is_of_job && has_outcome && self.wants(kind)) {
            return None;
        }
        sse::Event::default()
            .event(kind)
            .id(position.to_string())
            .json_data(run)
            .ok()
    }
}
