//! The one place that knows sled, and what makes it survive a power cut.
//!
//! sled 0.34's `flush` calls only `sync_file_range`, which does not reach the disk's cache, and it
//! puts large pages into blob files that it never syncs. So every write here is followed by a real
//! `fdatasync`, and values are cut into chunks so small that no page becomes a blob.

use std::{
    fs::File,
    io,
    ops::Range,
    path::Path,
    time::{Duration, Instant},
};

use bytes::Bytes;
use onecron_core::{pace::Lately, stored};
use parking_lot::Mutex;

use super::journal::Journal;

/// Of the seed of the journal's checksums. No table has it.
const SEED_KEY: [u8; 1] = [0];

/// A page becomes a blob at a quarter of a segment. Fixed when the store is created.
const SEGMENT_BYTES: usize = 4 << 20;

/// A leaf holds about 16 keys, so this keeps a page at a sixteenth of a segment.
const CHUNK_BYTES: usize = 16 << 10;

/// The most that encoding adds to a list (its layout and length), and to each value in it (its table,
/// number and length).
const LIST_OVERHEAD: usize = 1 + 9;
const PUT_OVERHEAD: usize = 1 + 9 + 9;

/// Tables of values by number.
#[derive(Debug, Clone, Copy)]
pub enum Table {
    Log = 1,
    Meta = 2,
}

pub struct Kv {
    db: sled::Db,
    file: File,
    /// With what it holds, and sled does not yet.
    journal: Mutex<(Journal, Batch)>,
    syncs: Mutex<Lately>,
}

/// A table's number, a value's number in it, and the value.
type Put = (u8, u64, Bytes);

/// Changes that are recovered all or none.
#[derive(Default)]
pub struct Batch(sled::Batch);

fn key(table: u8, id: u64, chunk: u32) -> [u8; 13] {
    let mut key = [table; 13];
    key[1..9].copy_from_slice(&id.to_be_bytes());
    key[9..].copy_from_slice(&chunk.to_be_bytes());
    key
}

fn id_of(key: &[u8]) -> u64 {
    key.get(1..9)
        .and_then(|id| id.try_into().ok())
        .map_or(0, u64::from_be_bytes)
}

impl Batch {
    /// An old value with more chunks must have been removed first.
    pub fn put(&mut self, table: Table, id: u64, value: &[u8]) {
        self.put_chunks(table as u8, id, value);
    }

    fn put_all(&mut self, puts: &[Put]) {
        puts.iter()
            .for_each(|(table, id, value)| self.put_chunks(*table, *id, value));
    }

    fn put_chunks(&mut self, table: u8, id: u64, value: &[u8]) {
        for (chunk, number) in value.chunks(CHUNK_BYTES).zip(0..) {
            self.0.insert(&key(table, id, number), chunk);
        }
    }
}

/// sled writes a snapshot each time that it opens. If it is killed meanwhile, it takes the unfinished file for
/// the newest snapshot, and the store for corrupt. The one before is still there, and with the log holds all.
fn remove_unfinished_snapshots(dir: &Path) -> io::Result<()> {
    for entry in dir.read_dir()? {
        let path = entry?.path();
        if path
            .extension()
            .is_some_and(|extension| extension == "generating")
        {
            std::fs::remove_file(path)?;
        }
    }
    Ok(())
}

impl Kv {
    pub fn open(dir: &Path) -> io::Result<Self> {
        remove_unfinished_snapshots(dir)?;
        let config = sled::Config::new()
            .path(dir)
            .segment_size(SEGMENT_BYTES)
            .mode(sled::Mode::LowSpace);
        // The default cache is a gigabyte, and the default flusher writes while the node is idle.
        let db = config.cache_capacity(2 << 20).flush_every_ms(None).open()?;
        let seed = db.get(SEED_KEY)?.map_or(0, |seed| {
            seed.first_chunk().copied().map_or(0, u64::from_be_bytes)
        });

        let ((journal, records), mut recovered) =
            (Journal::open(&dir.join("journal"), seed)?, Batch::default());
        for record in records {
            recovered.put_all(&stored::decode::<Vec<Put>>(&record)?);
        }
        let kv = Self {
            db,
            file: File::open(dir.join("db"))?,
            journal: Mutex::new((journal, recovered)),
            syncs: Mutex::default(),
        };

        kv.settle()?;
        // sled syncs neither its settings nor the names of its files.
        for path in [&dir.join("conf"), dir, dir.parent().unwrap_or(dir)] {
            File::open(path)?.sync_all()?;
        }
        Ok(kv)
    }

    /// The values in a range, in order, until they add up to `bytes`.
    pub fn values(&self, table: Table, ids: Range<u64>, bytes: usize) -> io::Result<Vec<Vec<u8>>> {
        let (mut values, mut last, mut total) = (Vec::<Vec<u8>>::new(), None, 0);
        for item in self.chunks(table, ids) {
            let (key, chunk) = item?;
            if last == Some(id_of(&key))
                && let Some(value) = values.last_mut()
            {
                value.extend_from_slice(&chunk);
            } else if total >= bytes {
                break;
            } else {
                values.push(chunk.to_vec());
            }
            (last, total) = (Some(id_of(&key)), total + chunk.len());
        }
        Ok(values)
    }

    pub fn get(&self, table: Table, id: u64) -> io::Result<Option<Vec<u8>>> {
        Ok(self.values(table, id..id + 1, usize::MAX)?.pop())
    }

    /// Whether there is a value for each number in a range.
    pub fn has_all(&self, table: Table, ids: Range<u64>) -> io::Result<bool> {
        let mut next = ids.start;
        for key in self.chunks(table, ids.clone()).keys() {
            next += u64::from(id_of(&key?) == next);
        }
        Ok(next >= ids.end)
    }

    pub fn last_id(&self, table: Table) -> io::Result<Option<u64>> {
        Ok(self
            .chunks(table, 0..u64::MAX)
            .next_back()
            .transpose()?
            .map(|(key, _)| id_of(&key)))
    }

    /// Adds the removal of a range to a batch, up to `most` chunks. Returns whether that was all of it.
    pub fn remove(
        &self,
        batch: &mut Batch,
        table: Table,
        ids: Range<u64>,
        most: usize,
    ) -> io::Result<bool> {
        let mut keys = self.chunks(table, ids).keys();
        for key in keys.by_ref().take(most) {
            batch.0.remove(key?);
        }
        Ok(keys.next().is_none())
    }

    fn chunks(&self, table: Table, ids: Range<u64>) -> sled::Iter {
        self.db
            .range(key(table as u8, ids.start, 0)..key(table as u8, ids.end.max(ids.start), 0))
    }

    /// Visible at once, and durable after the next [`sync`](Self::sync).
    pub fn write(&self, batch: Batch) -> io::Result<()> {
        Ok(self.db.apply_batch(batch.0)?)
    }

    /// Writes new values, which are durable when it returns. Returns whether they, and all that were
    /// appended before, can be read: otherwise that takes until a later call or [`settle`](Self::settle).
    pub fn append(&self, values: Vec<(Table, u64, Vec<u8>)>) -> io::Result<bool> {
        let puts = Vec::from_iter(
            values
                .into_iter()
                .map(|(table, id, value)| (table as u8, id, value.into())),
        );
        let mut locked = self.journal.lock();
        let (journal, held) = &mut *locked;
        held.put_all(&puts);

        let most_bytes = LIST_OVERHEAD
            + puts
                .iter()
                .map(|(.., value): &Put| PUT_OVERHEAD + value.len())
                .sum::<usize>();
        if journal.has_room(most_bytes) {
            return self
                .timed(|| journal.append(&stored::encode(&puts)))
                .map(|()| false);
        }
        drop(locked);
        self.settle().map(|()| true)
    }

    /// Moves what the journal holds into sled.
    pub fn settle(&self) -> io::Result<()> {
        let ((journal, held), seed) = (&mut *self.journal.lock(), fastrand::u64(1..));
        held.0.insert(&SEED_KEY, &seed.to_be_bytes());
        self.write(std::mem::take(held))?;
        self.sync().map(|()| journal.restart(seed))
    }

    pub fn sync(&self) -> io::Result<()> {
        self.db.flush()?;
        self.timed(|| self.file.sync_data())
    }

    /// How long a sync has lately taken.
    pub fn sync_time(&self) -> Duration {
        self.syncs.lock().least()
    }

    fn timed(&self, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let started = Instant::now();
        sync()?;
        self.syncs.lock().add(started.elapsed());
        Ok(())
    }
}
