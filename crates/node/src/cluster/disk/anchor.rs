//! What shows that a store has lost something.
//!
//! sled takes a damaged record for a torn tail, and opens with less than it had. A node that went on
//! from there could vote twice, or help to elect a leader that lacks acknowledged entries. So a small
//! file beside the store says how far the store is known to have come.

use std::{io, path::Path};

use onecron_core::stored;
use serde::{Deserialize, Serialize};

use super::sealed;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    /// Of the store that it describes. `None` once that store is known to be unfit.
    pub id: Option<u64>,
    /// The term and the node of the vote.
    pub vote: (u64, u64),
    /// A committed index that the store has synced.
    pub index: Option<u64>,
    /// Where the other voters were. A node whose store is gone has nothing else to find them by.
    pub others: Vec<String>,
}

impl Anchor {
    /// An index that no store reaches. Every release takes a store with this anchor for one that has lost its end.
    const CONDEMNED: Option<u64> = Some(u64::MAX);

    /// Makes the next start set the store aside.
    pub fn condemn(&mut self) {
        self.index = Self::CONDEMNED;
    }

    pub fn is_condemned(&self) -> bool {
        self.index == Self::CONDEMNED
    }

    /// A damaged anchor says nothing, and is written anew.
    pub fn read(dir: &Path) -> io::Result<Option<Self>> {
        match sealed::read(&dir.join("anchor"))
            .and_then(|bytes| bytes.map(|bytes| stored::decode(&bytes)).transpose())
        {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(None),
            read => read,
        }
    }

    pub fn write(&self, dir: &Path) -> io::Result<()> {
        sealed::write(&dir.join("anchor"), &[&stored::encode(self)])
    }
}
