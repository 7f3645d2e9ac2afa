//! One run's output on disk: all of its head, and its tail in a ring.
//!
//! The file starts with two counts of the bytes that the run has printed: what is being written, and
//! what has been. A reader checks the first after it has read, to learn what was overwritten meanwhile.

use std::{
    fs::File,
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use onecron_core::model::Token;

const HEADER: u64 = 16;
pub const HEAD: u64 = 1 << 20;
pub const TAIL: u64 = 1 << 20;

pub fn path(dir: &Path, token: Token) -> PathBuf {
    dir.join(token.to_string())
}

/// The size of the file of a run that printed this much.
pub fn size(printed: u64) -> u64 {
    HEADER + printed.min(HEAD + TAIL)
}

/// Where a byte of the output lies, and how many follow it there without a break.
fn place(offset: u64) -> (u64, u64) {
    let (within, end) = if offset < HEAD {
        (offset, HEAD)
    } else {
        (HEAD + (offset - HEAD) % TAIL, HEAD + TAIL)
    };
    (HEADER + within, end - within)
}

/// What has been printed and not yet written. It holds no more than the file could.
#[derive(Default)]
pub struct Pending {
    pub printed: u64,
    head: Vec<u8>,
    /// Ends at `printed`.
    tail: Vec<u8>,
}

impl Pending {
    pub fn after(printed: u64) -> Self {
        Self {
            printed,
            ..Self::default()
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) =
            bytes.split_at(bytes.len().min(HEAD.saturating_sub(self.printed) as usize));
        self.printed += bytes.len() as u64;
        self.head.extend_from_slice(head);

        if self.tail.len() as u64 > 2 * TAIL {
            let surplus = self.tail.len() - TAIL as usize;
            self.tail.drain(..surplus);
        }
        self.tail.extend_from_slice(tail);
    }
}

/// Adds to a file in which the first `from` bytes of the output have been written.
pub fn write(
    path: &Path,
    from: u64,
    Pending {
        printed,
        head,
        tail,
    }: &Pending,
) -> io::Result<()> {
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)?;
    file.write_all_at(&printed.to_le_bytes(), 0)?;
    let tail = &tail[tail.len().saturating_sub(TAIL as usize)..];
    for (mut offset, mut bytes) in [(from, &head[..]), (printed - tail.len() as u64, tail)] {
        while !bytes.is_empty() {
            let (position, room) = place(offset);
            let (piece, rest) = bytes.split_at(bytes.len().min(room as usize));
            file.write_all_at(piece, position)?;
            (offset, bytes) = (offset + piece.len() as u64, rest);
        }
    }
    file.write_all_at(&printed.to_le_bytes(), 8)
}

/// Adds to the end of a file, and returns how much had been printed before.
pub fn append(path: &Path, bytes: &[u8]) -> io::Result<u64> {
    let before = match File::open(path) {
        Ok(file) => count(&file, 8)?,
        Err(_) => 0,
    };
    let mut pending = Pending::after(before);
    pending.push(bytes);
    write(path, before, &pending).map(|()| before)
}

fn count(file: &File, position: u64) -> io::Result<u64> {
    let mut bytes = [0; 8];
    file.read_at(&mut bytes, position)
        .map(|_| u64::from_le_bytes(bytes))
}

/// A piece of output.
#[derive(Debug, Default)]
pub struct Piece {
    /// Bytes after the offset asked for that are no longer there.
    pub dropped: u64,
    pub bytes: Vec<u8>,
    /// Nothing has been written after it.
    pub is_last: bool,
}

/// Reads up to `most` bytes from an offset.
pub fn read(path: &Path, offset: u64, most: u64) -> io::Result<Piece> {
    let file = File::open(path)?;
    let count = |position| count(&file, position);

    let written = count(8)?;
    let asked = offset.min(written);
    let kept_from = |offset: u64, printed: u64| {
        if offset < HEAD {
            offset
        } else {
            offset.max(printed.saturating_sub(TAIL))
        }
    };

    let start = kept_from(asked, written);
    let (mut bytes, mut end) = (Vec::new(), start);
    // Up to a break that is a real gap in the output; the ring's wrap is none.
    while end < written.min(start + most) && kept_from(end, written) == end {
        let (position, room) = place(end);
        let length = room.min(written.min(start + most) - end);
        bytes.resize(bytes.len() + length as usize, 0);
        file.read_exact_at(&mut bytes[(end - start) as usize..], position)?;
        end += length;
    }

    let writing = count(0)?;
    if start < HEAD && kept_from(HEAD, writing) > HEAD {
        end = end.min(HEAD);
        bytes.truncate((end - start) as usize);
    }
    let intact = kept_from(start, writing).min(end);
    bytes.drain(..(intact - start) as usize);
    Ok(Piece {
        dropped: intact - asked,
        bytes,
        is_last: end >= written,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn head_and_tail_are_kept_and_the_gap_is_counted() {
        for total in [10, HEAD, HEAD + TAIL, HEAD + TAIL + 1, 7 * TAIL + 12_345] {
            let dir = tempfile::tempdir().unwrap();
            let all: Vec<u8> = (0..total).map(|n| (n % 251) as u8).collect();
            let mut recorder = crate::exec::output::Recorder::new(path(dir.path(), Token(1)));
            all.chunks(70_001).for_each(|chunk| recorder.push(chunk));
            let recording = recorder.finish();
            assert!(recording.wait(std::time::Duration::MAX));
            assert_eq!(recording.printed, total);
            assert_eq!(
                recording.tail,
                all[all.len().saturating_sub(onecron_core::limits::TAIL_BYTES)..]
            );

            let (file, mut offset, mut kept) = (path(dir.path(), Token(1)), 0, 0);
            while offset < total {
                let piece = read(&file, offset, 300_000).unwrap();
                offset += piece.dropped;
                assert!(piece.bytes == all[offset as usize..][..piece.bytes.len()]);
                offset += piece.bytes.len() as u64;
                kept += piece.bytes.len() as u64;
                assert_eq!(piece.is_last, offset == total);
            }
            assert_eq!(kept, total.min(HEAD + TAIL));
            assert_eq!(file.metadata().unwrap().len(), size(total));
        }
    }
}
