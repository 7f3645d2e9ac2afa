//! The thread that makes the log durable.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    time::Duration,
};

use onecron_core::stored;
use parking_lot::Mutex;

use super::{Change, Durable, LogId, Memory, PAYLOAD_BYTES, Write, pack};
use crate::cluster::{
    disk::{
        Disk, Meta,
        kv::{Batch, Table},
    },
    raft::size_of_entry,
};

/// Written entries that stay in memory, for followers and the state machine.
const RECENT: u64 = 64;

/// Purged chunks that are deleted in one go, so that a purge never holds up an append for long.
const PURGE_STEP: usize = 256;
const PURGE_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Writer {
    pub(super) disk: Arc<Disk>,
    pub(super) memory: Arc<Mutex<Memory>>,
    pub(super) bytes: Arc<AtomicUsize>,
    /// As last written.
    pub(super) committed: Option<LogId>,
    /// Entries up to here are purged, and some are still to be deleted.
    pub(super) purging: Option<LogId>,
    /// The index of the last entry that was written.
    pub(super) newest: Option<u64>,
}

impl Writer {
    pub(super) fn run(mut self, queue: &mpsc::Receiver<(Write, Durable)>) {
        // After an error sled cannot be trusted until it is opened again, so every later write fails too.
        let mut failure: Option<String> = None;
        let mut purged_at = std::time::Instant::now();
        loop {
            let patience = if self.purging.is_some() && failure.is_none() {
                PURGE_PAUSE
            } else {
                Duration::MAX
            };

            let first = match queue.recv_timeout(patience) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let (writes, waiting): (Vec<_>, Vec<_>) =
                first.into_iter().chain(queue.try_iter()).unzip();
            if !writes.is_empty() {
                failure =
                    failure.or_else(|| self.commit(writes).err().map(|error| error.to_string()));
            }

            waiting.into_iter().for_each(|durable| {
                durable(
                    failure
                        .clone()
                        .map_or(Ok(()), |error| Err(io::Error::other(error))),
                )
            });
            if purged_at.elapsed() >= PURGE_PAUSE {
                failure = failure.or_else(|| {
                    self.delete_some_purged()
                        .err()
                        .map(|error| error.to_string())
                });
                purged_at = std::time::Instant::now();
            }
        }
    }

    fn commit(&mut self, writes: Vec<Write>) -> io::Result<()> {
        let mut values = Vec::new();
        for write in writes {
            match write {
                Write::Append(entries) => {
                    for entry in entries {
                        let bytes = stored::encode(&entry);
                        self.bytes.fetch_add(bytes.len(), Ordering::Relaxed);
                        values.push((Table::Log, entry.log_id.index, pack(bytes)));
                        self.newest = Some(entry.log_id.index);
                    }
                }
                Write::Nothing => {}
                Write::Change(change) => {
                    self.append(std::mem::take(&mut values))?;
                    self.change(change)?;
                }
            }
        }
        self.append(values)
    }

    fn append(&mut self, mut values: Vec<(Table, u64, Vec<u8>)>) -> io::Result<()> {
        // The others may have committed entries that this node has yet to write.
        let committed = self
            .memory
            .lock()
            .committed
            .filter(|committed| Some(committed.index) <= self.newest);
        if committed != self.committed
            && let Some(index) = committed
        {
            values.push((Table::Meta, Meta::Committed as u64, stored::encode(&index)));
            self.committed = committed;
        }

        let readable = !values.is_empty() && self.disk.kv.append(values)?;
        let mut memory = self.memory.lock();
        memory.synced = self.committed.map(|committed| committed.index);
        if readable && let Some(newest) = self.newest {
            // A few large entries must not stay for long, so their size counts too.
            let mut bytes = 0;
            let recent = memory
                .entries
                .range(..=newest)
                .rev()
                .take(RECENT as usize)
                .take_while(|(_, entry)| {
                    bytes += size_of_entry(entry);
                    bytes < 2 * PAYLOAD_BYTES
                });
            let first = recent.last().map_or(newest + 1, |(index, _)| *index);
            let kept = memory.entries.split_off(&first);
            let old = std::mem::replace(&mut memory.entries, kept);
            drop((memory, old));
        }
        Ok(())
    }

    /// All that is not an append goes to sled itself, behind what the journal holds.
    fn change(&mut self, change: Change) -> io::Result<()> {
        let (kv, mut batch) = (&self.disk.kv, Batch::default());
        match change {
            Change::Vote(vote) => self.disk.stage(&mut batch, Meta::Vote, &vote)?,
            Change::TruncateFrom(index) => {
                kv.settle()?;
                kv.remove(&mut batch, Table::Log, index..u64::MAX, usize::MAX)?;
                self.newest = self.newest.min(index.checked_sub(1));
            }
            Change::Purge(up_to) => {
                kv.settle()?;
                self.disk.stage(&mut batch, Meta::Purged, &up_to)?;
                self.purging = Some(up_to);
            }
        }
        kv.write(batch)?;
        kv.sync()
    }

    fn delete_some_purged(&mut self) -> io::Result<()> {
        let Some(up_to) = self.purging else {
            return Ok(());
        };
        let mut batch = Batch::default();
        if self
            .disk
            .kv
            .remove(&mut batch, Table::Log, 0..up_to.index + 1, PURGE_STEP)?
        {
            self.purging = None;
        }
        self.disk.kv.write(batch)?;
        self.disk.kv.sync()
    }
}
