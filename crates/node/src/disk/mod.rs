//! A node's data directory.
//!
//! ```text
//! lock       held by the process that uses the directory; holds the node's name
//! store/     sled: the Raft log and vote, and who this node is
//! snapshot   the state at some log index
//! groups     the process groups of the runs that are going
//! output/    what runs printed
//! ```

pub mod kv;
pub mod sealed;

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use kv::{Batch, Kv, Table};
use onecron_client::codec;
use onecron_core::{NodeName, Problem};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The single values in the store.
#[derive(Debug, Clone, Copy)]
pub enum Meta {
    Identity = 1,
    Vote = 2,
    Committed = 3,
    Purged = 4,
    /// The hash that each of the node's cron files had when it was last compared with the cluster's.
    SeenFiles = 5,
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
}

pub struct Disk {
    pub path: PathBuf,
    pub kv: Kv,
    _lock: File,
}

impl Disk {
    /// Whether a node has run on a directory before.
    pub fn is_used(path: &Path) -> bool {
        path.join("store").exists()
    }

    pub fn open(path: &Path, name: &NodeName) -> Result<Self, Problem> {
        let problem = |message: String, hint: &str| Problem::new(message, hint).in_file(path.display());
        let unusable = |error: io::Error| {
            problem(
                format!("cannot use the data directory: {error}"),
                "give --data a directory that this user may write to",
            )
        };
        // It holds the jobs' variables and output.
        let private = |dir: &Path| fs::DirBuilder::new().recursive(true).mode(0o700).create(dir);
        private(path).map_err(unusable)?;
        let mut lock =
            File::options().read(true).append(true).create(true).open(path.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => unusable(error),
            TryLockError::WouldBlock => problem(
                "the data directory is in use by another onecron process".into(),
                "stop that process, or give each node its own --data",
            ),
        })?;
        let mut owner = String::new();
        lock.read_to_string(&mut owner).map_err(unusable)?;
        if owner.is_empty() {
            lock.write_all(name.as_bytes()).and_then(|()| lock.sync_all()).map_err(unusable)?;
        } else if owner != **name {
            let hint = format!("start it with --name {owner}, or give {name} its own --data");
            return Err(problem(format!("the data directory belongs to node {owner}, not {name}"), &hint));
        }
        ["store", "output"].iter().try_for_each(|dir| private(&path.join(dir))).map_err(unusable)?;
        let path = path.canonicalize().map_err(unusable)?;
        let kv = Kv::open(&path.join("store")).map_err(|error| failed(&path, error))?;
        if let Some(parent) = path.parent().and_then(|parent| File::open(parent).ok()) {
            parent.sync_all().map_err(unusable)?;
        }
        Ok(Self { path, kv, _lock: lock })
    }

    pub fn get<T: DeserializeOwned>(&self, meta: Meta) -> io::Result<Option<T>> {
        self.kv.get(Table::Meta, meta as u64)?.map(|bytes| codec::decode(&bytes)).transpose()
    }

    pub fn stage(&self, batch: &mut Batch, meta: Meta, value: &impl Serialize) -> io::Result<()> {
        let id = meta as u64;
        self.kv.remove(batch, Table::Meta, id..id + 1, usize::MAX)?;
        batch.put(Table::Meta, id, &codec::encode(value));
        Ok(())
    }

    /// Durable when it returns.
    pub fn set(&self, meta: Meta, value: &impl Serialize) -> io::Result<()> {
        let mut batch = Batch::default();
        self.stage(&mut batch, meta, value)?;
        self.kv.write(batch)?;
        self.kv.sync()
    }

    pub fn failed(&self, error: impl std::fmt::Display) -> Problem {
        failed(&self.path, error)
    }
}

fn failed(path: &Path, error: impl std::fmt::Display) -> Problem {
    Problem::new(
        format!("the store failed: {error}"),
        "check the disk's space and permissions; if the store is damaged and the other nodes are well, \
         move the directory away and start again: the node rejoins as a new member",
    )
    .in_file(path.display())
}
