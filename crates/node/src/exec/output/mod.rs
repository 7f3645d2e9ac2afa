//! What runs printed. It stays on the node that ran them, within a cap.

mod file;
mod recorder;
mod room;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
pub use file::Piece;
use onecron_core::{limits, model::Token};
use onecron_protocol::operation::RunId;
use parking_lot::Mutex;
pub use recorder::{Recorder, Recording};
pub use room::Room;
use tokio::task::spawn_blocking;

/// How often the disk is looked at. Output that comes faster stops being written before the disk is full.
const TIDY_PAUSE: Duration = Duration::from_millis(500);

/// How often old files are looked for, which means looking at every job.
const AGE_PAUSE: Duration = Duration::from_secs(3_600);

/// A file counts as whole blocks, so a cap on bytes also bounds the number of files.
const BLOCK: u64 = 4 << 10;

/// What one read returns.
const PIECE_BYTES: u64 = 512 << 10;

/// A file's run, its size, and when it was last written.
type Stored = (Token, u64, SystemTime);

/// Stands for the job of the files that are found at start-up.
const UNKNOWN_JOB: u64 = 0;

/// Files by job, oldest first.
#[derive(Default)]
struct Inventory {
    jobs: BTreeMap<u64, (u64, VecDeque<Stored>)>,
    by_size: BTreeSet<(u64, u64)>,
    bytes: u64,
}

impl Inventory {
    fn add(&mut self, job: u64, token: Token, size: u64, written: SystemTime) {
        let size = size.next_multiple_of(BLOCK);
        let (bytes, files) = self.jobs.entry(job).or_default();
        self.by_size.remove(&(*bytes, job));
        files.push_back((token, size, written));
        *bytes += size;
        self.by_size.insert((*bytes, job));
        self.bytes += size;
    }

    fn take_oldest(&mut self, job: u64) -> Option<Token> {
        let (bytes, files) = self.jobs.get_mut(&job)?;
        let (token, size, _) = files.pop_front()?;
        self.by_size.remove(&(*bytes, job));
        *bytes -= size;
        self.bytes -= size;
        if files.is_empty() {
            self.jobs.remove(&job);
        } else {
            self.by_size.insert((*bytes, job));
        }
        Some(token)
    }

    fn take_older_than(&mut self, limit: SystemTime) -> Vec<Token> {
        let mut gone = Vec::new();
        for job in self.jobs.keys().copied().collect::<Vec<_>>() {
            let old = self.jobs[&job]
                .1
                .iter()
                .take_while(|(.., written)| *written < limit)
                .count();
            gone.extend((0..old).filter_map(|_| self.take_oldest(job)));
        }
        gone
    }

    /// The job with the most output loses its oldest first, so a noisy one cannot push out the rest.
    fn take_surplus(&mut self, cap: u64) -> Vec<Token> {
        let mut gone = Vec::new();
        while self.bytes > cap
            && let Some(&(_, job)) = self.by_size.last()
        {
            gone.extend(self.take_oldest(job));
        }
        gone
    }
}

/// With `--log-output`, each has a file of its own until it has been logged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }

    pub fn beside(self, output: &Path) -> PathBuf {
        output.with_extension(self.name())
    }
}

/// `None` if there is no such file.
pub async fn read_piece(path: PathBuf, offset: u64) -> Option<Piece> {
    spawn_blocking(move || file::read(&path, offset, PIECE_BYTES).ok())
        .await
        .ok()?
}

pub struct Outputs {
    dir: PathBuf,
    cap: u64,
    inventory: Mutex<Inventory>,
    /// Held while output from elsewhere is written, since two pieces may be for one file.
    appending: Arc<tokio::sync::Mutex<()>>,
}

impl Outputs {
    /// Counts the files that are there, and makes room for the store if the disk is short of it.
    pub fn open(dir: PathBuf, cap: u64) -> io::Result<Self> {
        let mut inventory = Inventory::default();
        for (token, size, written) in list(&dir)? {
            inventory.add(UNKNOWN_JOB, token, size, written);
        }

        let outputs = Self {
            dir,
            cap,
            inventory: Mutex::new(inventory),
            appending: Arc::default(),
        };
        outputs.remove_surplus();
        Ok(outputs)
    }

    pub fn path(&self, token: Token) -> PathBuf {
        file::path(&self.dir, token)
    }

    /// Counts the file of a run that has ended.
    pub fn add(&self, job: u64, token: Token, printed: u64) {
        self.inventory
            .lock()
            .add(job, token, file::size(printed), SystemTime::now());
    }

    /// Adds what a run has printed in a program or a service. A disk that is full or stalls costs that output.
    pub async fn append(self: &Arc<Self>, run: RunId, bytes: Bytes) {
        let outputs = self.clone();
        let writing = async {
            let turn = self.appending.clone().lock_owned().await;
            spawn_blocking(move || drop((outputs.append_now(run, &bytes), turn))).await
        };
        drop(tokio::time::timeout(Recording::PATIENCE, writing).await);
    }

    fn append_now(&self, run: RunId, bytes: &[u8]) -> io::Result<()> {
        if Room::of(&self.dir).is_exhausted() {
            return Ok(());
        }
        let before = file::append(&self.path(run.token), bytes)?;

        let blocks = |printed| {
            if printed == 0 {
                0
            } else {
                file::size(printed).next_multiple_of(BLOCK)
            }
        };
        let grown = blocks(before + bytes.len() as u64) - blocks(before);
        if grown > 0 {
            self.inventory
                .lock()
                .add(run.job.0, run.token, grown, SystemTime::now());
        }
        Ok(())
    }

    /// `None` if the run printed nothing, or its output is no longer kept.
    pub async fn read(&self, token: Token, offset: u64) -> Option<Piece> {
        read_piece(self.path(token), offset).await
    }

    /// Deletes what is too old or too much, for as long as the node runs.
    pub async fn tidy(self: &Arc<Self>) {
        let mut aged_at: Option<Instant> = None;
        loop {
            tokio::time::sleep(TIDY_PAUSE).await;
            if self.inventory.lock().bytes == 0 {
                continue;
            }
            let is_time_to_age = aged_at.is_none_or(|at| at.elapsed() > AGE_PAUSE);
            if is_time_to_age {
                aged_at = Some(Instant::now());
            }

            let outputs = self.clone();
            let tidy = move || {
                if is_time_to_age {
                    outputs.remove_old();
                }
                outputs.remove_surplus();
            };
            drop(spawn_blocking(tidy).await);
        }
    }

    fn remove_old(&self) {
        let limit = SystemTime::now()
            .checked_sub(limits::HISTORY_AGE)
            .unwrap_or(SystemTime::UNIX_EPOCH);
        let old = self.inventory.lock().take_older_than(limit);
        self.remove(&old);
    }

    fn remove_surplus(&self) {
        let room = Room::of(&self.dir);
        let surplus = {
            let mut inventory = self.inventory.lock();
            let cap = self.cap.min(room.for_output(inventory.bytes));
            inventory.take_surplus(cap)
        };
        self.remove(&surplus);
    }

    /// The inventory must not be locked meanwhile, since the disk may stall.
    fn remove(&self, tokens: &[Token]) {
        for token in tokens {
            drop(std::fs::remove_file(self.path(*token)));
        }
    }
}

fn list(dir: &Path) -> io::Result<Vec<Stored>> {
    let describe = |entry: std::fs::DirEntry| {
        // The file of a stream that a process was still logging when it died.
        if entry.path().extension().is_some() {
            drop(std::fs::remove_file(entry.path()));
        }
        let (token, metadata) = (
            entry.file_name().to_str()?.parse().ok()?,
            entry.metadata().ok()?,
        );
        Some((Token(token), metadata.len(), metadata.modified().ok()?))
    };
    let mut files: Vec<_> = dir.read_dir()?.flatten().filter_map(describe).collect();
    files.sort_unstable();
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_output_goes_and_then_that_of_the_noisiest_job() {
        let (mut inventory, day) = (Inventory::default(), |n: u64| {
            SystemTime::UNIX_EPOCH + Duration::from_secs(n * 86_400)
        });
        inventory.add(1, Token(1), 10, day(1));
        inventory.add(1, Token(2), 10, day(5));
        (3..10).for_each(|token| inventory.add(2, Token(token), 2 * BLOCK, day(6)));
        assert_eq!(inventory.take_older_than(day(2)), [Token(1)]);
        assert_eq!(inventory.take_surplus(9 * BLOCK), [3, 4, 5].map(Token));
        assert_eq!(inventory.bytes, 9 * BLOCK);
    }
}
