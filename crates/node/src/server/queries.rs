//! Answers queries from this node's replica, after checking with the leader that it is current.

use onecron_client::{
    Error,
    api::{Firing, FoundRun, Query, Seen},
};
use onecron_core::{Problem, State, Time, view::View};
use serde::Serialize;
use tokio::task::block_in_place;

use super::{calls::reply, status};
use crate::node::Node;

pub(super) async fn answer(node: &Node, query: Query) -> Vec<u8> {
    let reports = async {
        if matches!(query, Query::Status) { status::gather(node).await } else { Default::default() }
    };
    let (current, reports) = tokio::join!(node.current(), reports);
    // Without a majority the local replica is still shown: that is when it is needed most.
    let (state, stale) = match current {
        Ok(state) => (state, None),
        Err(error) => (node.replica.state(), error.problems().first().cloned()),
    };
    let asked = Asked { state: &state, now: node.clock.now(), stale };
    block_in_place(|| match query {
        Query::Status => asked
            .with(|view| Ok(status::assemble(node, &state, view.status(), &reports, asked.stale.is_some()))),
        Query::Jobs => asked.with(|view| Ok(view.jobs())),
        Query::Locks { name } => asked.with(|view| view.locks(name.as_deref())),
        Query::Runs { job, limit } => {
            asked.with(|view| Ok(view.runs(job.map(|job| state.find_job(&job)).transpose()?, limit as usize)))
        }
        Query::Firing { job, scheduled } => asked.with(|view| {
            let (runs, open) = view.firing(state.find_job(&job)?, scheduled);
            Ok(Firing { runs, open })
        }),
        Query::Run { job, token } => asked.with(|view| {
            let id = state.find_job(&job)?;
            let found = view
                .find_run(id, token)
                .and_then(|record| Some(FoundRun { run: view.run(id, &record)?, tail: record.tail.clone() }));
            Ok(found)
        }),
        Query::Why { job, time } => asked.with(|view| view.why(state.find_job(&job)?, time.as_deref())),
        Query::Audit { since } => asked.with(|view| Ok(view.audit(since))),
        Query::Export { file } => asked.with(|view| view.export(file.as_deref())),
        Query::Backfill { job, from, to, force } => asked.with(|view| {
            let id = state.find_job(&job)?;
            Ok(state.backfillable(id, &view.firings(id, &from, &to)?, force))
        }),
    })
}

struct Asked<'a> {
    state: &'a State,
    now: Time,
    stale: Option<Problem>,
}

impl Asked<'_> {
    fn with<T: Serialize>(&self, look: impl FnOnce(&mut View) -> Result<T, Problem>) -> Vec<u8> {
        reply(match (look(&mut View::new(self.state, self.now)), self.stale.clone()) {
            (Ok(data), stale) => Ok(Seen { data, stale }),
            // A stale replica may simply not know the job yet.
            (Err(_), Some(stale)) => Err(Error::Unavailable(stale)),
            (Err(problem), None) => Err(problem.into()),
        })
    }
}
