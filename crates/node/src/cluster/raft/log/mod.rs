//! The Raft log.
//!
//! Raft's own task never waits for the disk to append: entries go into memory, and a thread writes
//! and syncs all that are ready together before it lets Raft count them.

mod writer;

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
};

use onecron_core::stored;
use openraft::{
    LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
    type_config::alias::{EntryOf, LogIdOf, VoteOf},
};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Types;
use crate::cluster::disk::{Anchor, Disk, Identity, Meta, kv::Table};

type Entry = EntryOf<Types>;
type LogId = LogIdOf<Types>;

/// What one message to a follower carries, beyond its first entry.
const PAYLOAD_BYTES: usize = 4 << 20;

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
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the log has a hole",
            ));
        }

        let newest = newest
            .and_then(|index| disk.kv.get(Table::Log, index).transpose())
            .transpose()?;
        let last = newest
            .map(|bytes| unpack(&bytes))
            .transpose()?
            .map(|entry| entry.log_id)
            .or(purged);
        Ok(Self {
            last,
            purged,
            vote: disk.get(Meta::Vote)?,
            committed: disk.get(Meta::Committed)?,
        })
    }
}

/// Stands where an entry has its version, and says that the rest is compressed.
const PACKED: u8 = 0;

/// sled keeps what it has written in memory for long, and a job set shrinks to a fifth.
fn pack(entry: Vec<u8>) -> Vec<u8> {
    if entry.len() < 16 << 10 {
        entry
    } else {
        [&[PACKED], &*lz4_flex::block::compress_prepend_size(&entry)].concat()
    }
}

fn unpack(bytes: &[u8]) -> io::Result<Entry> {
    let Some(packed) = bytes.strip_prefix(&[PACKED]) else {
        return stored::decode(bytes);
    };
    let entry = lz4_flex::block::decompress_size_prepended(packed);
    stored::decode(&entry.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?)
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
    Change(Change),
    /// Only waits for what came before it.
    Nothing,
}

/// The rare writes, which do not go through the journal.
enum Change {
    Vote(VoteOf<Types>),
    TruncateFrom(u64),
    Purge(LogId),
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
    pub(super) fn open(
        disk: Arc<Disk>,
        Found {
            last,
            purged,
            vote,
            committed,
        }: Found,
    ) -> io::Result<Self> {
        let (reached, synced) = (
            last.map(|last| last.index),
            committed.map(|committed| committed.index),
        );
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
        let writer = writer::Writer {
            disk: disk.clone(),
            memory: memory.clone(),
            bytes: bytes.clone(),
            committed,
            purging: purged,
            newest: reached,
        };

        std::thread::Builder::new()
            .name("log writer".into())
            .spawn(move || writer.run(&queue))?;
        Ok(Self {
            disk,
            memory,
            writes,
            anchor,
            bytes,
        })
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
                && others
                    .as_ref()
                    .is_none_or(|others| *others == anchor.others)
        };

        if self
            .anchor
            .try_lock()
            .is_some_and(|anchor| is_current(&anchor))
        {
            return Ok(());
        }

        self.write_anchor(move |anchor, id| {
            if !anchor.is_condemned() {
                (anchor.id, anchor.vote, anchor.index) =
                    (id, vote.max(anchor.vote), index.max(anchor.index));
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
    pub async fn condemn(&self, rejoin_through: Option<String>) -> io::Result<()> {
        let condemn = |anchor: &mut Anchor, _| {
            anchor.condemn();
            anchor.others.extend(rejoin_through);
        };
        self.write_anchor(condemn).await
    }

    async fn write_anchor(
        &self,
        change: impl FnOnce(&mut Anchor, Option<u64>) + Send + 'static,
    ) -> io::Result<()> {
        let (disk, anchor) = (self.disk.clone(), self.anchor.clone());
        let write = move || {
            let mut anchor = anchor.lock();
            change(
                &mut anchor,
                disk.get::<Identity>(Meta::Identity)?
                    .map(|identity| identity.id),
            );
            anchor.write(&disk.path)
        };
        tokio::task::spawn_blocking(write).await?
    }

    /// Whether this much has been appended since it last returned true.
    pub fn has_grown_by(&self, bytes: usize) -> bool {
        self.bytes
            .try_update(Ordering::Relaxed, Ordering::Relaxed, |grown| {
                (grown >= bytes).then_some(0)
            })
            .is_ok()
    }

    /// Makes all that was handed over durable, and the commit index with it.
    pub async fn flush(&self) -> io::Result<()> {
        self.write_durably(Write::Nothing).await
    }

    fn write(&self, write: Write, durable: Durable) -> io::Result<()> {
        self.writes
            .send((write, durable))
            .map_err(|_| io::Error::other("the log writer has stopped"))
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
            let end = range
                .end
                .min(memory.last.map_or(0, |last| last.index + 1))
                .max(start);
            let in_memory = memory
                .entries
                .first_key_value()
                .map_or(end, |(first, _)| (*first).clamp(start, end));
            let mut total = 0;
            let within = |entry: &&Entry| {
                let before = total;
                total += super::size_of_entry(entry);
                before < bytes
            };

            let recent = memory
                .entries
                .range(in_memory..end)
                .map(|(_, entry)| entry)
                .take_while(within);
            (start..in_memory, recent.cloned().collect::<Vec<_>>())
        };

        if stored.is_empty() {
            return Ok(recent);
        }
        let disk = self.disk.clone();
        let read = move || {
            disk.kv
                .values(Table::Log, stored, bytes)?
                .iter()
                .map(|bytes| unpack(bytes))
                .collect()
        };

        let mut entries: Vec<Entry> =
            tokio::task::spawn_blocking::<_, io::Result<_>>(read).await??;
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
        self.read(
            edge(range.start_bound(), 0, 0)..edge(range.end_bound(), 1, u64::MAX),
            usize::MAX,
        )
        .await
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
        Ok(LogState {
            last_purged_log_id: memory.purged,
            last_log_id: memory.last,
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        // Sync first, or after a power cut this node could vote twice in one term.
        self.write_durably(Write::Change(Change::Vote(*vote)))
            .await?;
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
        memory.entries.extend(
            entries
                .iter()
                .map(|entry| (entry.log_id.index, entry.clone())),
        );
        self.write(
            Write::Append(entries),
            Box::new(|written| callback.io_completed(written)),
        )
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |last| last.index + 1);
        self.write_durably(Write::Change(Change::TruncateFrom(from)))
            .await?;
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
        memory.last = memory
            .last
            .filter(|last| last.index > up_to.index)
            .or(Some(up_to));
        memory.entries = memory.entries.split_off(&(up_to.index + 1));
        self.write(Write::Change(Change::Purge(up_to)), Box::new(drop))
    }
}
