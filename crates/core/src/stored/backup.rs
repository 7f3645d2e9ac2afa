//! A backup file: the whole replicated state, checked.
//!
//! ```text
//! "onecron backup\n"   the state, behind the byte that names its layout   XXH3-64 of all that, big-endian
//! ```

use super::seal;
use crate::{FORMAT, Problem, State, stored};

const MAGIC: &[u8] = b"onecron backup\n";

pub fn encode(state: &State) -> Vec<u8> {
    let mut bytes = [MAGIC, &stored::encode(state)].concat();
    bytes.extend(seal::seal_of(&[&bytes]));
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

    let state = seal::unseal(bytes)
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
