//! What a keeper and its owner say to each other.

use std::{
    ffi::OsString,
    io::{self, Read},
    os::unix::net::UnixStream,
    path::PathBuf,
};

use bytes::Bytes;
use onecron_core::model::Handicap;
use onecron_link::{
    Uptime,
    wire::{self, Frames},
};
use onecron_protocol::codec;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tokio::net::unix::OwnedReadHalf;

use super::Remains;
use crate::base::host::{self, Ids};

#[derive(Serialize, Deserialize)]
pub enum KeeperOrder {
    Start(Box<Launch>),
    /// The lease now holds until then.
    Lease(Uptime),
    /// TERM to all of the command, and KILL to what is left a little later.
    Stop,
    /// However the command ends, stop what it has put in the background.
    LeaveNothing,
}

#[derive(Serialize, Deserialize)]
pub enum KeeperReport {
    Ready(Remains),
    /// From here on the keeper waits for nothing that could keep it from stopping the command.
    Started,
    /// The command's first process was suspended by this signal.
    Suspended(i32),
    Ended {
        exit: Exit,
        /// The keeper takes another order. Otherwise it ends.
        is_idle: bool,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub task: Task,
    /// Whose rights it gets, if not the keeper's.
    pub user: Option<Ids>,
    pub timeout_at: Uptime,
    /// It starts only before this time. Renewals move it on.
    pub lease: Uptime,
    /// Once started, it may outlast the lease until then.
    pub stop_by: Uptime,
}

impl Launch {
    /// When all of it must be dead, unless the lease is renewed.
    pub fn deadline(&self) -> Uptime {
        self.lease.max(self.stop_by)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    Run(Program),
    /// Returns the start of a file. A keeper does this because it can be killed if the read hangs.
    Read {
        path: PathBuf,
        bytes: u64,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub path: OsString,
    pub arguments: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    /// `None` leaves it the keeper's directory, streams and other variables.
    pub place: Option<Place>,
}

/// A job's directory and streams.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    /// It starts in the first of these that its user can enter.
    pub directories: Vec<PathBuf>,
    pub input: Bytes,
    /// The file for what it prints.
    pub output: Option<PathBuf>,
    /// Its standard output lists items, and is returned.
    pub lists_items: bool,
    /// Its standard output and error are also kept apart, each in a file beside `output`.
    pub keeps_streams: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Exit {
    pub status: Status,
    /// Why it was stopped, if it was.
    pub stopped: Option<Cause>,
    pub started: Uptime,
    pub ended: Uptime,
    /// How many bytes it printed.
    pub printed: u64,
    /// The last of them.
    pub tail: Bytes,
    /// The file that was read, or the items, cut off just past their limit.
    pub returned: Bytes,
}

impl Exit {
    pub fn new(status: Status) -> Self {
        let now = Uptime::now();
        Self {
            status,
            stopped: None,
            started: now,
            ended: now,
            printed: 0,
            tail: Bytes::new(),
            returned: Bytes::new(),
        }
    }
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Code(i32),
    Signal(i32),
    /// Nothing was started, and the fault lies with the task.
    CannotStart {
        error: String,
        is_missing: bool,
    },
    /// Nothing was started, and the fault lies with this machine.
    Unable(Handicap),
    /// Nothing was started, because the lease had run out.
    NoLease,
    /// The process that watched over it died. All of it has been killed since.
    KeeperDied,
    WardenDied,
}

impl From<io::Error> for Status {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            _ if host::lacks_descriptors(&error) => Self::Unable(Handicap::NoDescriptors),
            Some(Errno::AGAIN | Errno::NOMEM) => Self::Unable(Handicap::NoProcesses),
            _ => Self::CannotStart {
                error: error.to_string(),
                is_missing: error.kind() == io::ErrorKind::NotFound,
            },
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Asked,
    Timeout,
    LeaseEnded,
}

pub(super) fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::put_frame(&mut bytes, 0, &codec::encode(message));
    bytes
}

pub(super) async fn receive(reports: &mut Frames<OwnedReadHalf>) -> Option<KeeperReport> {
    let (_, body) = reports.next().await?;
    codec::decode(&body).ok()
}

/// Blocks until a whole order has come. An error means that the owner is gone.
pub(super) fn read_order(mut owner: &UnixStream) -> io::Result<KeeperOrder> {
    let mut length = [0; 4];
    owner.read_exact(&mut length)?;

    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    owner.read_exact(&mut frame)?;
    codec::decode(&frame[size_of::<u64>()..])
}
