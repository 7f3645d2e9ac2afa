//! Backups, and the way from one to a new cluster.

use std::{path::Path, sync::Arc};

pub use onecron_core::stored::backup::{decode, encode};
use onecron_core::{Problem, State};

use crate::cluster::{disk::Dir, raft::Stored};

/// The state in a stopped node's directory.
pub async fn read_directory(path: &Path) -> Result<State, Problem> {
    let empty = || {
        Problem::new(
            "no cluster's state is stored here",
            "give a node's --data directory",
        )
        .in_file(path.display())
    };

    if !Dir::is_used(path) {
        return Err(empty());
    }
    let dir = Arc::new(Dir::lock(path, None)?);
    let unreadable = |error| {
        Problem::new(
            format!("cannot read the store: {error}"),
            "use another node's directory",
        )
        .in_file(path.display())
    };

    let state = Stored::open(dir)
        .map_err(unreadable)?
        .final_state()
        .await
        .map_err(unreadable)?;
    Some(state)
        .filter(|state| state.revision() > 0)
        .ok_or_else(empty)
}

/// Makes an unused directory the first node of a new cluster. Empty nodes then join it.
pub fn restore(mut state: State, path: &Path, by: &str) -> Result<(), Problem> {
    if Dir::is_used(path) {
        let hint = "move it away or give an empty one; nothing is overwritten";
        return Err(
            Problem::new("a node has already used this directory", hint).in_file(path.display())
        );
    }
    state.restore(by);
    let dir = Arc::new(Dir::lock(path, None)?);
    Stored::open(dir.clone())
        .and_then(|stored| stored.seed(&state))
        .map_err(|error| dir.failed(error))
}
