//! The Raft log.
//!
//! Raft's own task never waits for the disk to append: entries go into memory, and a thread writes
//! and syncs all that are ready together before it lets Raft count them.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    io,
    ops::{Bound, Range, RangeBounds},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    time::Duration,
};

use onecron_client::codec;
use openraft::{
    LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
    type_config::alias::{EntryOf, LogIdOf, VoteOf},
};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Types;
use crate::disk::{
    Anchor, Disk, Identity, Meta,
    kv::{Batch, Table},
};

type Entry = EntryOf<Types>;
type LogId = LogIdOf<Types>;

/// Written entries that stay in memory, for followers and the state machine.
const RECENT: u64 = 64;

/// What one message to a follower carries, beyond its first entry.
const PAYLOAD_BYTES: usize = 4 << 20;

/// Purged chunks that are deleted in one go, so that a purge never holds up an append for long.
const PURGE_STEP: usize = 256;
const PURGE_PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Memory {
    /// All entries that cannot be read from the store yet, and the last few that can.
    entries: BTreeMap<u64, Entry>,
    last: Option<LogId>,
    purged: Option<LogId>,
    committed: Option<LogId>,
    vote: Option<VoteOf<Types>>,
    /// The highest index that the log has had since it was opened.
    reached: Option<u64>,
    /// The newest commit index that has been synced.
    synced: Option<u64>,
}

/// What the store holds at the start.
pub(super) struct Found {
    pub(super) last: Option<LogId>,
    pub(super) purged: Option<LogId>,
    pub(super) vote: Option<VoteOf<Types>>,
    committed: Option<LogId>,
}

impl Found {
    pub(super) fn read(disk: &Disk) -> io::Result<Self> {
        let purged: Option<LogId> = disk.get(Meta::Purged)?;
        let first = purged.map_or(0, |purged| purged.index + 1);
        let newest = disk.kv.last_id(Table::Log)?.filter(|index| first <= *index);
        if !disk.kv.has_all(Table::Log, first..newest.unwrap_or(0))? {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the log has a hole"));
        }
        let newest = newest.and_then(|index| disk.kv.get(Table::Log, index).transpose()).transpose()?;
        let last = newest
            .map(|bytes| codec::decode::<Entry>(&bytes))
            .transpose()?
            .map(|entry| entry.log_id)
            .or(purged);
        Ok(Self { last, purged, vote: disk.get(Meta::Vote)?, committed: disk.get(Meta::Committed)? })
    }
}

/// A vote's place in the order of votes.
pub(super) fn rank(vote: VoteOf<Types>) -> (u64, u64) {
    (vote.leader_id.term, vote.leader_id.node_id)
}

impl Memory {
    fn first_index(&self) -> u64 {
        self.purged.map_or(0, |purged| purged.index + 1)
    }
}

enum Write {
    Append(Vec<Entry>),
    Vote(VoteOf<Types>),
    TruncateFrom(u64),
    Purge(LogId),
    Nothing,
}

type Durable = Box<dyn FnOnce(io::Result<()>) + Send>;

#[derive(Clone)]
pub struct Log {
    disk: Arc<Disk>,
    memory: Arc<Mutex<Memory>>,
    /// Raft bounds it: it has only so many writes outstanding.
    writes: mpsc::Sender<(Write, Durable)>,
    /// As last written.
    anchor: Arc<Mutex<Anchor>>,
    /// Appended since the count was last taken.
    bytes: Arc<AtomicUsize>,
}

impl Log {
    pub(super) fn open(disk: Arc<Disk>, Found { last, purged, vote, committed }: Found) -> io::Result<Self> {
        let (reached, synced) = (last.map(|last| last.index), committed.map(|committed| committed.index));
        let memory = Arc::new(Mutex::new(Memory {
            entries: BTreeMap::new(),
            last,
            purged,
            committed,
            vote,
            reached,
            synced,
        }));
        let anchor = Arc::new(Mutex::new(Anchor::read(&disk.path)?.unwrap_or_default()));
        let (writes, queue) = mpsc::channel();
        let bytes = Arc::<AtomicUsize>::default();
        let writer = Writer {
            disk: disk.clone(),
            memory: memory.clone(),
            bytes: bytes.clone(),
            committed,
            purging: purged,
            newest: reached,
        };
        std::thread::Builder::new().name("log writer".into()).spawn(move || writer.run(&queue))?;
        Ok(Self { disk, memory, writes, anchor, bytes })
    }

    /// Brings the anchor up to what has been synced, and to the other voters' addresses if they are given.
    pub async fn update_anchor(&self, others: Option<Vec<String>>) -> io::Result<()> {
        let (vote, index) = {
            let memory = self.memory.lock();
            (memory.vote.map(rank), memory.synced)
        };
        let Some(vote) = vote else { return Ok(()) };
        let is_current = |anchor: &Anchor| {
            (anchor.vote, anchor.index) == (vote, index)
                && others.as_ref().is_none_or(|others| *others == anchor.others)
        };
        if self.anchor.try_lock().is_some_and(|anchor| is_current(&anchor)) {
            return Ok(());
        }
        self.write_anchor(move |anchor, id| {
            if anchor.index != Some(u64::MAX) {
                (anchor.id, anchor.vote, anchor.index) = (id, vote.max(anchor.vote), index.max(anchor.index));
                anchor.others = others.unwrap_or(std::mem::take(&mut anchor.others));
            }
        })
        .await
    }

    /// Whether the log lacks an entry that this node once acknowledged.
    pub fn is_short_of(&self, index: Option<u64>) -> bool {
        self.memory.lock().reached < index
    }

    /// Makes the next start set this store aside.
    pub async fn condemn(&self) -> io::Result<()> {
        self.write_anchor(|anchor, _| anchor.index = Some(u64::MAX)).await
    }

    async fn write_anchor(
        &self,
        change: impl FnOnce(&mut Anchor, Option<u64>) + Send + 'static,
    ) -> io::Result<()> {
        let (disk, anchor) = (self.disk.clone(), self.anchor.clone());
        let write = move || {
            let mut anchor = anchor.lock();
            change(&mut anchor, disk.get::<Identity>(Meta::Identity)?.map(|identity| identity.id));
            anchor.write(&disk.path)
        };
        tokio::task::spawn_blocking(write).await?
    }

    /// Whether this much has been appended since it last returned true.
    pub fn has_grown_by(&self, bytes: usize) -> bool {
        self.bytes
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |grown| (grown >= bytes).then_some(0))
            .is_ok()
    }

    /// Makes all that was handed over durable, and the commit index with it.
    pub async fn flush(&self) -> io::Result<()> {
        self.write_durably(Write::Nothing).await
    }

    fn write(&self, write: Write, durable: Durable) -> io::Result<()> {
        self.writes.send((write, durable)).map_err(|_| io::Error::other("the log writer has stopped"))
    }

    async fn write_durably(&self, write: Write) -> io::Result<()> {
        let (done, result) = oneshot::channel();
        self.write(write, Box::new(|written| drop(done.send(written))))?;
        result.await.map_err(io::Error::other)?
    }

    async fn read(&self, range: Range<u64>, bytes: usize) -> io::Result<Vec<Entry>> {
        let (stored, recent) = {
            let memory = self.memory.lock();
            let start = range.start.max(memory.first_index());
            let end = range.end.min(memory.last.map_or(0, |last| last.index + 1)).max(start);
            let in_memory =
                memory.entries.first_key_value().map_or(end, |(first, _)| (*first).clamp(start, end));
            let mut total = 0;
            let within = |entry: &&Entry| {
                let before = total;
                total += super::size_of_entry(entry);
                before < bytes
            };
            let recent = memory.entries.range(in_memory..end).map(|(_, entry)| entry).take_while(within);
            (start..in_memory, recent.cloned().collect::<Vec<_>>())
        };
        if stored.is_empty() {
            return Ok(recent);
        }
        let disk = self.disk.clone();
        let read = move || {
            disk.kv.values(Table::Log, stored, bytes)?.iter().map(|bytes| codec::decode(bytes)).collect()
        };
        let mut entries: Vec<Entry> = tokio::task::spawn_blocking::<_, io::Result<_>>(read).await??;
        if bytes == usize::MAX {
            entries.extend(recent);
        }
        Ok(entries)
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let edge = |bound: Bound<&u64>, included, open| match bound {
            Bound::Included(index) => index.saturating_add(included),
            Bound::Excluded(index) => index.saturating_add(1 - included),
            Bound::Unbounded => open,
        };
        self.read(edge(range.start_bound(), 0, 0)..edge(range.end_bound(), 1, u64::MAX), usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, PAYLOAD_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.memory.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let memory = self.memory.lock();
        Ok(LogState { last_purged_log_id: memory.purged, last_log_id: memory.last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        // Sync first, or after a power cut this node could vote twice in one term.
        self.write_durably(Write::Vote(*vote)).await?;
        self.memory.lock().vote = Some(*vote);
        self.update_anchor(None).await
    }

    /// Goes to disk with the next write. An older value only means that a restart replays less by itself.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.memory.lock().committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.memory.lock().committed)
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        callback: IOFlushed<Types>,
    ) -> io::Result<()> {
        let entries: Vec<_> = entries.into_iter().collect();
        let mut memory = self.memory.lock();
        memory.last = entries.last().map(|entry| entry.log_id).or(memory.last);
        memory.reached = memory.reached.max(memory.last.map(|last| last.index));
        memory.entries.extend(entries.iter().map(|entry| (entry.log_id.index, entry.clone())));
        self.write(Write::Append(entries), Box::new(|written| callback.io_completed(written)))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |last| last.index + 1);
        self.write_durably(Write::TruncateFrom(from)).await?;
        let mut memory = self.memory.lock();
        memory.entries.split_off(&from);
        if memory.last.is_some_and(|newest| newest.index >= from) {
            memory.last = last.max(memory.purged);
        }
        Ok(())
    }

    async fn purge(&mut self, up_to: LogId) -> io::Result<()> {
        let mut memory = self.memory.lock();
        memory.purged = Some(up_to);
        memory.reached = memory.reached.max(Some(up_to.index));
        memory.last = memory.last.filter(|last| last.index > up_to.index).or(Some(up_to));
        memory.entries = memory.entries.split_off(&(up_to.index + 1));
        self.write(Write::Purge(up_to), Box::new(drop))
    }
}

struct Writer {
    disk: Arc<Disk>,
    memory: Arc<Mutex<Memory>>,
    bytes: Arc<AtomicUsize>,
    /// As last written.
    committed: Option<LogId>,
    /// Entries up to here are purged, and some are still to be deleted.
    purging: Option<LogId>,
    /// The index of the last entry that was written.
    newest: Option<u64>,
}

impl Writer {
    fn run(mut self, queue: &mpsc::Receiver<(Write, Durable)>) {
        // After an error sled cannot be trusted until it is opened again, so every later write fails too.
        let mut failure: Option<String> = None;
        let mut purged_at = std::time::Instant::now();
        loop {
            let patience =
                if self.purging.is_some() && failure.is_none() { PURGE_PAUSE } else { Duration::MAX };
            let first = match queue.recv_timeout(patience) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let (writes, waiting): (Vec<_>, Vec<_>) = first.into_iter().chain(queue.try_iter()).unzip();
            if !writes.is_empty() {
                failure = failure.or_else(|| self.commit(writes).err().map(|error| error.to_string()));
            }
            waiting.into_iter().for_each(|durable| {
                durable(failure.clone().map_or(Ok(()), |error| Err(io::Error::other(error))))
            });
            if purged_at.elapsed() >= PURGE_PAUSE {
                failure = failure.or_else(|| self.delete_some_purged().err().map(|error| error.to_string()));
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
                        let bytes = codec::encode(&entry);
                        self.bytes.fetch_add(bytes.len(), Ordering::Relaxed);
                        values.push((Table::Log, entry.log_id.index, bytes));
                        self.newest = Some(entry.log_id.index);
                    }
                }
                Write::Nothing => {}
                rare => {
                    self.append(std::mem::take(&mut values))?;
                    self.change(rare)?;
                }
            }
        }
        self.append(values)
    }

    fn append(&mut self, mut values: Vec<(Table, u64, Vec<u8>)>) -> io::Result<()> {
        // The others may have committed entries that this node has yet to write.
        let committed = self.memory.lock().committed.filter(|committed| Some(committed.index) <= self.newest);
        if let Some(index) = committed.filter(|_| committed != self.committed) {
            values.push((Table::Meta, Meta::Committed as u64, codec::encode(&index)));
            self.committed = committed;
        }
        let readable = !values.is_empty() && self.disk.kv.append(values)?;
        let mut memory = self.memory.lock();
        memory.synced = self.committed.map(|committed| committed.index);
        if let Some(newest) = self.newest.filter(|_| readable) {
            // A few large entries must not stay for long, so their size counts too.
            let mut bytes = 0;
            let recent =
                memory.entries.range(..=newest).rev().take(RECENT as usize).take_while(|(_, entry)| {
                    bytes += super::size_of_entry(entry);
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
    fn change(&mut self, write: Write) -> io::Result<()> {
        let (kv, mut batch) = (&self.disk.kv, Batch::default());
        match write {
            Write::Vote(vote) => self.disk.stage(&mut batch, Meta::Vote, &vote)?,
            Write::TruncateFrom(index) => {
                kv.settle()?;
                kv.remove(&mut batch, Table::Log, index..u64::MAX, usize::MAX)?;
                self.newest = self.newest.min(index.checked_sub(1));
            }
            Write::Purge(up_to) => {
                kv.settle()?;
                self.disk.stage(&mut batch, Meta::Purged, &up_to)?;
                self.purging = Some(up_to);
            }
            Write::Append(_) | Write::Nothing => {}
        }
        kv.write(batch)?;
        kv.sync()
    }

    fn delete_some_purged(&mut self) -> io::Result<()> {
        let Some(up_to) = self.purging else { return Ok(()) };
        let mut batch = Batch::default();
        if self.disk.kv.remove(&mut batch, Table::Log, 0..up_to.index + 1, PURGE_STEP)? {
            self.purging = None;
        }
        self.disk.kv.write(batch)?;
        self.disk.kv.sync()
    }
}
