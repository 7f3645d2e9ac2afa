//! Mail that waits for another attempt. It is on the node's disk, and so outlasts a restart.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use onecron_core::stored;

use super::letter::Letter;
use crate::exec::output::Room;

/// Letters that may wait, and their bytes.
const LETTERS: usize = 10_000;
const BYTES: u64 = 128 << 20;

pub struct Spool(pub PathBuf);

impl Spool {
    /// Oldest first.
    pub fn list(&self) -> Vec<PathBuf> {
        let entries = self.0.read_dir().into_iter().flatten().flatten();
        let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
        paths.sort();
        paths
    }

    pub fn add(&self, letter: &Letter) -> io::Result<()> {
        let paths = self.list();
        let bytes: u64 = paths
            .iter()
            .filter_map(|path| Some(path.metadata().ok()?.len()))
            .sum();
        fs::create_dir_all(&self.0)?;
        if paths.len() >= LETTERS || bytes >= BYTES || Room::of(&self.0).is_exhausted() {
            return Err(io::Error::other("there is no room for more mail to wait"));
        }
        self.write(letter)
    }

    pub fn write(&self, letter: &Letter) -> io::Result<()> {
        let name = format!("{}-{:x}", letter.written.micros(), letter.id);
        let unfinished = self.0.with_extension(format!("{name}.new"));
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&unfinished)?;
        file.write_all(&stored::encode(letter))
            .and_then(|()| file.sync_data())
            .and_then(|()| fs::rename(&unfinished, self.0.join(name)))
            .inspect_err(|_| drop(fs::remove_file(&unfinished)))
    }

    pub fn read(path: &PathBuf) -> io::Result<Letter> {
        stored::decode(&fs::read(path)?)
    }
}
