//! Takes a run's output without ever waiting for the disk, so that a job is never blocked by its own output.

use std::{
    path::PathBuf,
    sync::{Arc, mpsc},
    time::Duration,
};

use onecron_core::limits;
use parking_lot::{Condvar, Mutex};

use super::{
    Room,
    file::{self, Pending},
};

/// Stands for what was not written.
const CUT_OFF: &[u8] = b"\n[the rest was not kept, because the node's disk is nearly full]\n";

#[derive(Default)]
struct Backlog {
    pending: Pending,
    is_complete: bool,
}

/// What the recorder and its thread share.
struct Shared {
    path: PathBuf,
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

pub struct Recorder {
    shared: Arc<Shared>,
    tail: Vec<u8>,
    /// Closes when the thread has ended. A run that prints nothing needs no thread.
    writer: Option<mpsc::Receiver<()>>,
}

/// The output of a run that is over.
#[derive(Default)]
pub struct Recording {
    pub printed: u64,
    /// The last bytes, which the cluster keeps if the run has failed.
    pub tail: Vec<u8>,
    writer: Option<mpsc::Receiver<()>>,
}

impl Recorder {
    pub fn new(path: PathBuf) -> Self {
        let shared = Shared {
            path,
            backlog: Mutex::default(),
            changed: Condvar::new(),
        };
        Self {
            shared: Arc::new(shared),
            tail: Vec::new(),
            writer: None,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        self.tail
            .extend_from_slice(&bytes[bytes.len().saturating_sub(limits::TAIL_BYTES)..]);
        self.tail
            .drain(..self.tail.len().saturating_sub(limits::TAIL_BYTES));

        self.shared.backlog.lock().pending.push(bytes);
        self.shared.changed.notify_one();

        if self.writer.is_none() {
            let (shared, (alive, writer)) = (self.shared.clone(), mpsc::channel());
            let write = move || {
                shared.write_until_complete();
                drop(alive);
            };
            // If the machine has no thread to spare, the next push tries again.
            self.writer = std::thread::Builder::new()
                .spawn(write)
                .ok()
                .map(|_| writer);
        }
    }

    pub fn finish(mut self) -> Recording {
        let printed = self.shared.backlog.lock().pending.printed;
        Recording {
            printed,
            tail: std::mem::take(&mut self.tail),
            writer: self.writer.take(),
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.shared.backlog.lock().is_complete = true;
        self.shared.changed.notify_one();
    }
}

impl Recording {
    /// How long a result waits for its output to reach a disk that may have stalled.
    pub const PATIENCE: Duration = Duration::from_secs(1);

    /// Returns whether the writing was over in time.
    pub fn wait(&self, longest: Duration) -> bool {
        let is_writing = |writer: &mpsc::Receiver<()>| {
            writer.recv_timeout(longest) == Err(mpsc::RecvTimeoutError::Timeout)
        };
        !self.writer.as_ref().is_some_and(is_writing)
    }
}

impl Shared {
    /// A full or failing disk costs the output, and not the run.
    fn write_until_complete(&self) {
        let directory = self.path.parent().unwrap_or(&self.path);
        let mut written = 0;

        while let Some(pending) = self.next_after(written) {
            if Room::of(directory).is_exhausted() {
                let mut note = Pending::after(written);
                note.push(CUT_OFF);
                drop(file::write(&self.path, written, &note));
                return;
            }
            if file::write(&self.path, written, &pending).is_err() {
                return;
            }
            written = pending.printed;
        }
    }

    /// Waits for more output. `None` if there will be no more.
    fn next_after(&self, written: u64) -> Option<Pending> {
        let mut backlog = self.backlog.lock();
        self.changed.wait_while(&mut backlog, |backlog| {
            backlog.pending.printed == written && !backlog.is_complete
        });

        let printed = backlog.pending.printed;
        (printed > written)
            .then(|| std::mem::replace(&mut backlog.pending, Pending::after(printed)))
    }
}
