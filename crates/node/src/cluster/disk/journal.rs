//! A short journal in front of sled, for the writes that a claim waits for.
//!
//! sled hands each write to a pool of threads, waking all of them, and syncs twice. That is most of
//! a commit's time. A record here takes one write and one sync, in a file that never changes size.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use onecron_core::stored::journal::{HEADER, frame, records};
use rustix::fs::{Advice, fadvise};

/// Both keep the moment at which sled takes them over within a few milliseconds.
const BYTES: usize = 512 << 10;
const RECORDS: usize = 256;

pub struct Journal {
    file: File,
    seed: u64,
    end: usize,
    records: usize,
}

impl Journal {
    /// Also returns the records that were written under a seed. It takes no new one before a [`restart`](Self::restart).
    pub fn open(path: &Path, seed: u64) -> io::Result<(Self, Vec<Vec<u8>>)> {
        let mut file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path)?;

        // Blocks that exist already can be synced without the file system's own journal.
        let length = file.metadata()?.len();
        if length < BYTES as u64 {
            file.write_all_at(&vec![0; BYTES - length as usize], length)?;
            file.sync_all()?;
        }

        // Linux caches a file that is written or read in bulk in pieces of many pages, and each sync then has to go
        // through a whole piece. This way the file is cached page by page.
        let _ = fadvise(&file, 0, None, Advice::DontNeed);
        let _ = fadvise(&file, 0, None, Advice::Random);
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;

        let records = records(&bytes, seed).map(<[u8]>::to_vec);
        Ok((
            Self {
                file,
                seed,
                end: BYTES,
                records: 0,
            },
            records.collect(),
        ))
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.records < RECORDS && self.end + HEADER + bytes <= BYTES
    }

    /// Durable when it returns.
    pub fn append(&mut self, record: &[u8]) -> io::Result<()> {
        let bytes = frame(record, self.seed);
        self.file.write_all_at(&bytes, self.end as u64)?;
        (self.end, self.records) = (self.end + bytes.len(), self.records + 1);
        self.file.sync_data()
    }

    /// Only once the store has synced all records and the new seed.
    pub fn restart(&mut self, seed: u64) {
        (self.seed, self.end, self.records) = (seed, 0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_records_of_the_present_seed_are_found() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("journal");
        let found = |seed| Journal::open(&path, seed).unwrap().1;
        let mut journal = Journal::open(&path, 0).unwrap().0;
        journal.restart(1);
        [b"a", b"b", b"c"]
            .into_iter()
            .for_each(|record| journal.append(record).unwrap());
        assert_eq!(found(1), [b"a", b"b", b"c"]);
        journal.restart(2);
        [b"d", b"e"]
            .into_iter()
            .for_each(|record| journal.append(record).unwrap());
        assert_eq!(found(2), [b"d", b"e"]);
        journal
            .file
            .write_all_at(b"x", 2 * HEADER as u64 + 1)
            .unwrap();
        assert_eq!(found(2), [b"d"]);
    }
}
