//! What a command prints, as its keeper reads it from the pipes.

use std::{
    io::{PipeReader, Read},
    time::Duration,
};

use bytes::Bytes;
use nix::sys::signal::{self, SigHandler, Signal};
use onecron_core::limits;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Place;
use crate::exec::output::{Recorder, Recording, Stream};

/// Says for each descriptor whether it can be read. A signal ends the wait early.
pub(super) fn wait_for(descriptors: &mut [PollFd], longest: Option<Duration>) -> Vec<bool> {
    let longest = longest.and_then(|longest| Timespec::try_from(longest).ok());
    let _ = poll(descriptors, longest.as_ref());
    descriptors
        .iter()
        .map(|descriptor| !descriptor.revents().is_empty())
        .collect()
}

struct Pipe {
    reader: PipeReader,
    has_items: bool,
    /// For this stream alone.
    recorder: Option<Recorder>,
}

#[derive(Default)]
pub(super) struct Streams {
    /// Those that are still open.
    pipes: Vec<Pipe>,
    /// `None` once the run is over.
    recorder: Option<Recorder>,
    items: Vec<u8>,
    /// Those of the pipes that have ended.
    recordings: Vec<Recording>,
}

impl Streams {
    pub(super) fn new(
        output: Option<PipeReader>,
        apart: Option<PipeReader>,
        place: Option<&Place>,
    ) -> Self {
        let Some(Place {
            output: Some(file),
            lists_items,
            keeps_streams,
            ..
        }) = place
        else {
            return Self::default();
        };
        let pipe = |reader, stream: Stream| Pipe {
            reader,
            has_items: *lists_items && stream == Stream::Stdout,
            recorder: keeps_streams.then(|| Recorder::new(stream.beside(file))),
        };

        let (stderr, stdout) = (
            output.map(|reader| pipe(reader, Stream::Stderr)),
            apart.map(|reader| pipe(reader, Stream::Stdout)),
        );
        Self {
            pipes: stderr.into_iter().chain(stdout).collect(),
            recorder: Some(Recorder::new(file.clone())),
            ..Self::default()
        }
    }

    pub(super) fn to_poll(&self) -> Vec<PollFd<'_>> {
        self.pipes
            .iter()
            .map(|pipe| PollFd::new(&pipe.reader, PollFlags::IN))
            .collect()
    }

    /// Reads from the pipes that are ready, and closes those that have ended.
    pub(super) fn take(&mut self, ready: &[bool]) {
        for index in (0..ready.len()).rev() {
            if ready[index] && self.read(index) == 0 {
                let recorder = self.pipes.remove(index).recorder;
                self.recordings.extend(recorder.map(Recorder::finish));
            }
        }
    }

    /// Takes what a pipe holds now, and returns how much that was.
    fn read(&mut self, index: usize) -> usize {
        let pipe = &mut self.pipes[index];
        let waiting = rustix::io::ioctl_fionread(&pipe.reader).unwrap_or(0) as usize;
        let mut bytes = vec![0; waiting];
        if pipe.reader.read_exact(&mut bytes).is_err() {
            return 0;
        }

        if let Some(recorder) = &mut self.recorder {
            recorder.push(&bytes);
            if let Some(own) = &mut pipe.recorder {
                own.push(&bytes);
            }
            if pipe.has_items {
                let room = limits::ITEMS_BYTES + 1 - self.items.len();
                self.items
                    .extend_from_slice(&bytes[..bytes.len().min(room)]);
            }
        }
        bytes.len()
    }

    /// Returns the output and the items. What the command wrote last is still in the pipes, and what
    /// comes after that is not the run's.
    pub(super) fn finish(&mut self) -> (Recording, Bytes) {
        for index in 0..self.pipes.len() {
            self.read(index);
        }
        let open = self
            .pipes
            .iter_mut()
            .filter_map(|pipe| pipe.recorder.take())
            .map(Recorder::finish);
        for of_stream in open.chain(self.recordings.drain(..)) {
            of_stream.wait(Recording::PATIENCE);
        }

        let recording = self
            .recorder
            .take()
            .map(Recorder::finish)
            .unwrap_or_default();
        (recording, std::mem::take(&mut self.items).into())
    }

    /// Reads on until the pipes are closed. A child in the background would otherwise die of SIGPIPE.
    pub(super) fn drain(mut self) {
        // SAFETY: ignoring a signal runs no code of ours. With this one, children leave no zombies.
        let _ = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigIgn) };

        while !self.pipes.is_empty() {
            let ready = wait_for(&mut self.to_poll(), None);
            self.take(&ready);
        }
    }
}
