//! Answers queries from this node's replica, after checking with the leader that it is current.

use std::sync::Arc;

use bytes::Bytes;
use onecron_client::api::{Firing, FoundRun, Query, Seen};
use onecron_core::{
    Problem, State,
    model::{JobId, Scope, Token},
    view::{Search, Status, View},
};
use onecron_protocol::Error;

use super::{Caller, status};
use crate::{api::Node, base::blocking, cluster::backup};

pub(super) async fn answer(node: &Node, caller: &Caller, query: Query) -> Vec<u8> {
    match query {
        Query::Status => reply(status(node, caller).await),
        Query::Jobs => reply(look(node, |view| Ok(view.jobs())).await),
        Query::Locks { name } => {
            reply(look(node, |view| view.locks(name.as_deref()).map_err(Error::NotFound)).await)
        }
        Query::Runs { job: name, limit } => reply(
            look(node, |view| Ok(view.runs(name.map(|name| job(view, &name)).transpose()?, limit as usize)))
                .await,
        ),
        Query::Firing { job: name, scheduled } => {
            let firing = |view: &mut View| {
                let (runs, open) = view.firing(job(view, &name)?, scheduled);
                Ok(Firing { runs, open })
            };
            reply(look(node, firing).await)
        }
        Query::Run { job, token } => reply(find_run(node, &job, token).await),
        Query::Why { job: name, time } => {
            reply(look(node, |view| Ok(view.why(job(view, &name)?, time.as_deref())?)).await)
        }
        Query::Audit { since } => reply(look(node, |view| Ok(view.audit(since))).await),
        Query::Export { file } => {
            reply(look(node, |view| view.export(file.as_deref()).map_err(Error::NotFound)).await)
        }
        Query::Backfill { job: name, from, to, force } => {
            let firings = |view: &mut View| {
                let id = job(view, &name)?;
                Ok(view.state().backfillable(id, &view.firings(id, &from, &to)?, force))
            };
            reply(look(node, firings).await)
        }
        Query::Fence { name, token } => {
            reply(node.cluster.current().await.map(|state| fresh(state.is_held_by(&name, token))))
        }
        Query::Search { text } => {
            let search = if caller.has(Scope::Read) { Search::NamesAndCommands } else { Search::Names };
            reply(look(node, |view| view.state().search_job(&text, search).map_err(Error::NotFound)).await)
        }
        Query::Tokens => reply(look(node, |view| Ok(view.state().api_tokens(&node.authorities))).await),
        Query::Authority => reply(node.config.secret.authorities().map(fresh).map_err(Error::from)),
        Query::Backup => reply(look(node, |view| Ok(Bytes::from(backup::encode(view.state())))).await),
    }
}

/// It may hold every job.
fn reply(result: Result<impl serde::Serialize, Error>) -> Vec<u8> {
    blocking(|| super::calls::reply(result))
}

fn fresh<T>(data: T) -> Seen<T> {
    Seen { data, stale: None }
}

pub fn job(view: &View, text: &str) -> Result<JobId, Error> {
    view.state().find_job(text).map_err(Error::NotFound)
}

pub async fn status(node: &Node, caller: &Caller) -> Result<Seen<Status>, Error> {
    let (reports, (state, stale)) =
        tokio::join!(status::gather(node, caller.has(Scope::Admin)), best_state(node));
    let is_stale = stale.is_some();
    work_on(node, &state, stale, |view| Ok(status::assemble(node, &state, view.status(), &reports, is_stale)))
        .await
}

pub async fn find_run(
    node: &Node,
    name: &str,
    token: Option<Token>,
) -> Result<Seen<Option<FoundRun>>, Error> {
    let find = |view: &mut View| {
        let id = job(view, name)?;
        Ok(view
            .find_run(id, token)
            .and_then(|record| Some(FoundRun { run: view.run(id, &record)?, tail: record.tail.clone() })))
    };
    look(node, find).await
}

pub async fn look<T>(node: &Node, at: impl FnOnce(&mut View) -> Result<T, Error>) -> Result<Seen<T>, Error> {
    let (state, stale) = best_state(node).await;
    work_on(node, &state, stale, at).await
}

/// Without a majority the local replica is still shown: that is when it is needed most.
async fn best_state(node: &Node) -> (Arc<State>, Option<Problem>) {
    match node.cluster.current().await {
        Ok(state) => (state, None),
        Err(error) => (node.cluster.replica.state(), error.problems().first().cloned()),
    }
}

async fn work_on<T>(
    node: &Node,
    state: &State,
    stale: Option<Problem>,
    look: impl FnOnce(&mut View) -> Result<T, Error>,
) -> Result<Seen<T>, Error> {
    let _turn = node.readers.acquire().await;
    match (blocking(|| look(&mut View::new(state, node.cluster.clock.now()))), stale) {
        (Ok(data), stale) => Ok(Seen { data, stale }),
        // A stale replica may simply not know the job yet.
        (Err(_), Some(stale)) => Err(Error::Unavailable(stale)),
        (Err(error), None) => Err(error),
    }
}
