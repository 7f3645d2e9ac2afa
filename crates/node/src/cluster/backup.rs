//! Backups: the whole replicated state in one checked file, and the way from one to a new cluster.
//!
//! ```text
//! "onecron backup\n"   the state, behind the byte that names its layout   XXH3-64 of all that, big-endian
//! ```

use std::{path::Path, sync::Arc};

use onecron_core::{FORMAT, Problem, State, stored};

use crate::cluster::{
    disk::{Dir, sealed},
    raft::Stored,
};

const MAGIC: &[u8] = b"onecron backup\n";

pub fn encode(state: &State) -> Vec<u8> {
    let mut bytes = [MAGIC, &stored::encode(state)].concat();
    bytes.extend(sealed::seal_of(&[&bytes]));
    bytes
}

pub fn decode(bytes: &[u8]) -> Result<State, Problem> {
    let damaged = |why: &str| {
        Problem::new(
            format!("the backup is damaged: {why}"),
            "use another backup",
        )
    };

    if !bytes.starts_with(MAGIC) {
        return Err(Problem::new(
            "this is not a onecron backup",
            "make one with `onecron backup FILE`",
        ));
    }

    let state = sealed::unseal(bytes)
        .and_then(|body| body.get(MAGIC.len()..))
        .ok_or_else(|| damaged("its checksum is wrong"))?;

    let hint = "restore it with the newer release that made it";
    let state: State =
        stored::decode(state).map_err(|error| Problem::new(error.to_string(), hint))?;
    if state.format() > FORMAT {
        let message = format!(
            "the backup has format {}, and this release reads up to {FORMAT}",
            state.format()
        );
        return Err(Problem::new(message, hint));
    }
    Ok(state)
}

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
