//! A node's data directory.
//!
//! ```text
//! lock       held by the process that uses the directory; holds the node's name
//! format     the version of what is stored here
//! anchor     how far the store is known to have come
//! damaged/   a store that was found unfit, kept for inspection
//! store/     sled: the Raft log and vote, and who this node is; and the journal of its newest entries
//! snapshot   the state at some log index
//! keepers/   how to find the processes of the runs that are going
//! mail/      mail that waits for another attempt
//! output/    what runs printed
//! ```

mod anchor;
mod dir;
mod journal;
pub mod kv;
pub mod sealed;

use std::{io, ops::Deref, sync::Arc};

pub use anchor::Anchor;
pub use dir::Dir;
use kv::{Batch, Kv, Table};
use onecron_core::stored;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The single values in the store.
#[derive(Debug, Clone, Copy)]
pub enum Meta {
    Identity = 1,
    Vote = 2,
    Committed = 3,
    Purged = 4,
    // 0.1.0 used 5.
    /// Results that a stopping node could not report.
    Unreported = 6,
}

/// Lives in the same store as the vote, so a node that has lost its vote has lost its id too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub id: u64,
    /// Set once it belongs to one.
    pub cluster: Option<u64>,
    pub dry_run: bool,
    /// Processes started on this directory.
    pub starts: u64,
    /// It holds a backup, and has not started to run it yet.
    pub restored: bool,
}

impl Identity {
    pub fn new(dry_run: bool) -> Self {
        Self {
            id: fastrand::u64(..),
            cluster: None,
            dry_run,
            starts: 0,
            restored: false,
        }
    }
}

/// A data directory with its store open.
pub struct Disk {
    pub kv: Kv,
    dir: Arc<Dir>,
}

impl Deref for Disk {
    type Target = Dir;

    fn deref(&self) -> &Dir {
        &self.dir
    }
}

impl Disk {
    pub fn open(dir: Arc<Dir>) -> io::Result<Self> {
        let path = dir.path.join("store");
        dir::create_private(&path)?;
        // sled asserts much of what it reads.
        let opened = std::panic::catch_unwind(|| Kv::open(&path));
        let kv = opened.unwrap_or_else(|_| {
            Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "sled cannot read it",
            ))
        })?;
        Ok(Self { kv, dir })
    }

    pub fn get<T: DeserializeOwned>(&self, meta: Meta) -> io::Result<Option<T>> {
        self.kv
            .get(Table::Meta, meta as u64)?
            .map(|bytes| stored::decode(&bytes))
            .transpose()
    }

    pub fn stage(&self, batch: &mut Batch, meta: Meta, value: &impl Serialize) -> io::Result<()> {
        let id = meta as u64;
        self.kv.remove(batch, Table::Meta, id..id + 1, usize::MAX)?;
        batch.put(Table::Meta, id, &stored::encode(value));
        Ok(())
    }

    /// Durable when it returns.
    pub fn set(&self, meta: Meta, value: &impl Serialize) -> io::Result<()> {
        let mut batch = Batch::default();
        self.stage(&mut batch, meta, value)?;
        self.kv.write(batch)?;
        self.kv.sync()
    }
}
