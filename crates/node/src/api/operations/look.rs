//! Looking at this node's replica, after checking with the leader that it is current.

use std::sync::Arc;

use onecron_core::{Problem, State, view::View};
use onecron_protocol::{Error, operation::Seen};

use super::Asked;
use crate::{api::Node, base::blocking};

pub async fn look<T>(
    asked: &Asked,
    at: impl FnOnce(&mut View) -> Result<T, Error>,
) -> Result<Seen<T>, Error> {
    let (state, stale) = best_state(&asked.node).await;
    let _turn = asked.node.readers.acquire().await;
    work_on(&asked.node, &asked.caller.sight(state), stale, |view| {
        if asked.caller.team().is_some() {
            view.address_a_team();
        }
        at(view)
    })
}

/// Without a majority the local replica is still shown: that is when it is needed most.
pub async fn best_state(node: &Node) -> (Arc<State>, Option<Problem>) {
    match node.cluster.current().await {
        Ok(state) => (state, None),
        Err(error) => (
            node.cluster.replica.state(),
            error.problems().first().cloned(),
        ),
    }
}

/// The caller has a turn among the node's readers.
pub fn work_on<T>(
    node: &Node,
    state: &State,
    stale: Option<Problem>,
    look: impl FnOnce(&mut View) -> Result<T, Error>,
) -> Result<Seen<T>, Error> {
    match (blocking(|| look(&mut node.view(state))), stale) {
        (Ok(data), stale) => Ok(Seen {
            stale,
            ..Seen::of(data)
        }),
        // A stale replica may simply not know the job yet.
        (Err(_), Some(stale)) => Err(Error::Unavailable(stale)),
        (Err(error), None) => Err(error),
    }
}
