//! What the holder of a run says about it over HTTP: a worker, or the service behind a job with `async=true`.

use std::sync::Arc;

use onecron_core::{State, limits, request::Request};
use onecron_protocol::{
    Error, Problem, Scope,
    operation::{AppendOutput, Beat, FinishRun, Heartbeat, RunId, Seen},
};

use super::{Asked, Handled, Table, output};
use crate::api::access::Caller;

pub fn add(table: &mut impl Table) {
    table.route(heartbeat);
    table.route(finish_run);
    table.call(append_output);
}

/// Also the answer for a run that is not the caller's.
fn ended() -> Error {
    Error::LeaseEnded(Problem::new(
        "the run has ended",
        "stop at once: its lock may be someone else's",
    ))
}

/// A state that shows the run, or else is current.
async fn state_for(asked: &Asked, id: RunId) -> Result<Arc<State>, Error> {
    let mut state = asked.node.cluster.replica.state();
    if !state.runs().contains_key(&id.token) {
        state = asked.node.cluster.current().await?;
    }

    let may_report = match &asked.caller {
        Caller::Run(own) => *own == id,
        caller => caller.has(Scope::Admin) || caller.owns_job(&state, id.job),
    };
    if !may_report || state.job(id.job).is_none() {
        return Err(ended());
    }
    Ok(state)
}

async fn heartbeat(asked: Asked, request: Heartbeat) -> Handled<Beat> {
    let id: RunId = request.run.parse().map_err(Error::NotFound)?;
    let cluster = &asked.node.cluster;
    let state = state_for(&asked, id).await?;
    let run = state.detached_run(id.job, id.token).ok_or_else(ended)?;
    let began = cluster.clock.now();
    let keeping = cluster.keep_run(id);
    let (kept, ()) = tokio::join!(
        keeping,
        output::append(&asked.node, &run.node, id, request.output.into())
    );
    let run = kept?.ok_or_else(ended)?;
    let now = cluster.clock.now();
    let stop = state.stop_wanted(&run, now);
    Ok(Seen::of(Beat {
        stop: stop.is_some(),
        reason: stop
            .and_then(|ending| ending.reason)
            .map(|reason| reason.to_string()),
        safe_for_ms: run.safe_until(began).since(now).as_millis() as u64,
    }))
}

async fn finish_run(asked: Asked, request: FinishRun) -> Handled<()> {
    let id: RunId = request.run.parse().map_err(Error::NotFound)?;
    let cluster = &asked.node.cluster;
    let state = state_for(&asked, id).await?;

    let mut ending = state.ending_of_report(
        id.token,
        request.outcome,
        request.error.as_deref(),
        cluster.clock.now(),
    );
    ending.keep_tail_of(&request.output);
    ending.items = request.items.into_iter().map(Into::into).collect();
    if !ending.items.is_empty()
        && state
            .live(id.job)
            .is_some_and(|(_, spec)| spec.options().each.is_none())
    {
        return Err(Problem::new(
            "the job has no `each=`, so it lists no items",
            "leave out `items`",
        )
        .into());
    }
    if !ending.has_bounded_items() {
        let hint = format!(
            "a firing has at most {} items of {} bytes",
            limits::ITEMS,
            limits::ITEM_BYTES
        );
        return Err(Problem::new("the items are too many or too long", hint).into());
    }

    // A repeat costs no write, so a run's credential is good for nothing once its result is in.
    if !state.awaits_result(id.job, id.token) {
        return Ok(Seen::of(()));
    }
    if let Some(run) = state.detached_run(id.job, id.token) {
        output::append(&asked.node, &run.node, id, request.output.into()).await;
    }
    cluster
        .submit(
            Request::Report {
                job: id.job,
                token: id.token,
                ending: ending.into(),
            }
            .into(),
        )
        .await?;
    Ok(Seen::of(()))
}

async fn append_output(asked: Asked, AppendOutput { run: id, bytes }: AppendOutput) -> Handled<()> {
    let state = state_for(&asked, id).await?;
    let run = state
        .runs()
        .get(&id.token)
        .filter(|run| run.task.job == id.job)
        .ok_or_else(ended)?;
    output::append(&asked.node, &run.node, id, bytes).await;
    Ok(Seen::of(()))
}
