//! What runs printed. It stays on the node that ran them, within a cap.

mod file;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

pub use file::{Piece, Recorder};
use onecron_core::{limits, model::Token};
use parking_lot::Mutex;
use tokio::{sync::Notify, task::spawn_blocking};

/// Disk for output on one node. A file counts as whole blocks, so this is also at most 262,144 files.
const NODE_BYTES: u64 = 1 << 30;
const BLOCK: u64 = 4 << 10;

/// What one read returns.
const PIECE_BYTES: u64 = 512 << 10;

/// A file's run, its size, and when it was last written.
type Stored = (Token, u64, SystemTime);

/// Files by job, oldest first. Those found at start-up are all under one key.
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

    /// The files that must go. The job with the most output gives way, so a noisy one cannot push out the rest.
    fn surplus(&mut self, cap: u64, older_than: SystemTime) -> Vec<Token> {
        let mut gone = Vec::new();
        for job in self.jobs.keys().copied().collect::<Vec<_>>() {
            while self
                .jobs
                .get(&job)
                .and_then(|(_, files)| files.front())
                .is_some_and(|oldest| oldest.2 < older_than)
            {
                gone.extend(self.take_oldest(job));
            }
        }
        while let Some(&(_, job)) = self.by_size.last().filter(|_| self.bytes > cap) {
            gone.extend(self.take_oldest(job));
        }
        gone
    }
}

pub struct Outputs {
    dir: PathBuf,
    inventory: Mutex<Inventory>,
    full: Notify,
    /// Files from before this are counted by `tidy`, and later ones as their runs end.
    started: SystemTime,
}

impl Outputs {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, inventory: Mutex::default(), full: Notify::new(), started: SystemTime::now() }
    }

    pub fn recorder(&self, token: Token) -> Recorder {
        Recorder::new(&self.dir, token)
    }

    /// Counts the file of a run that has ended.
    pub fn add(&self, job: u64, token: Token, printed: u64) {
        let mut inventory = self.inventory.lock();
        inventory.add(job, token, file::size(printed), SystemTime::now());
        if inventory.bytes > NODE_BYTES {
            self.full.notify_one();
        }
    }

    /// `None` if the run printed nothing, or its output is no longer kept.
    pub async fn read(&self, token: Token, offset: u64) -> Option<Piece> {
        let path = file::path(&self.dir, token);
        spawn_blocking(move || file::read(&path, Some(offset), PIECE_BYTES).ok()).await.ok()?
    }

    pub async fn tail(&self, token: Token) -> Option<String> {
        let path = file::path(&self.dir, token);
        let piece =
            spawn_blocking(move || file::read(&path, None, limits::TAIL_BYTES as u64).ok()).await.ok()??;
        Some(String::from_utf8_lossy(&piece.bytes).into_owned())
    }

    /// Deletes what is too old or too much, for as long as the node runs.
    pub async fn tidy(&self) {
        let (dir, started) = (self.dir.clone(), self.started);
        for (token, size, written) in
            spawn_blocking(move || list(&dir)).await.ok().and_then(Result::ok).unwrap_or_default()
        {
            if written < started {
                self.inventory.lock().add(0, token, size, written);
            }
        }
        loop {
            let older_than =
                SystemTime::now().checked_sub(limits::HISTORY_AGE).unwrap_or(SystemTime::UNIX_EPOCH);
            // A little below the cap, so that this is not woken by every run.
            let (dir, gone) =
                (self.dir.clone(), self.inventory.lock().surplus(NODE_BYTES - NODE_BYTES / 64, older_than));
            drop(
                spawn_blocking(move || {
                    gone.iter().for_each(|token| drop(std::fs::remove_file(file::path(&dir, *token))))
                })
                .await,
            );
            drop(tokio::time::timeout(Duration::from_secs(3_600), self.full.notified()).await);
        }
    }
}

fn list(dir: &Path) -> io::Result<Vec<Stored>> {
    let describe = |entry: std::fs::DirEntry| {
        let (token, metadata) = (entry.file_name().to_str()?.parse().ok()?, entry.metadata().ok()?);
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
        let (mut inventory, day) =
            (Inventory::default(), |n: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(n * 86_400));
        inventory.add(1, Token(1), 10, day(1));
        inventory.add(1, Token(2), 10, day(5));
        (3..10).for_each(|token| inventory.add(2, Token(token), 2 * BLOCK, day(6)));
        assert_eq!(inventory.surplus(9 * BLOCK, day(2)), [1, 3, 4, 5].map(Token));
        assert_eq!(inventory.bytes, 9 * BLOCK);
    }
}
