//! What a node and its warden say to each other. A frame's call number is the run's token.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use bytes::Bytes;
use onecron_client::Uptime;
use serde::{Deserialize, Serialize};

/// The first frame.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub data: PathBuf,
    pub open_files: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The lease holds until then.
    Lease(Uptime),
    Start(Box<Launch>),
    Stop,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub shell: String,
    pub command: String,
    pub stdin: Option<String>,
    pub env: Vec<(OsString, OsString)>,
    pub directory: PathBuf,
    /// User, group and further groups.
    pub ids: Option<(u32, u32, Vec<u32>)>,
    pub timeout: Option<Duration>,
    /// The lease as it stood when the run was sent.
    pub lease: Uptime,
    /// The run may outlast the lease until then.
    pub stop_by: Uptime,
    /// Its standard output lists items, and is returned.
    pub lists_items: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Exit {
    pub status: Status,
    /// Why the warden stopped it, if it did.
    pub stopped: Option<Cause>,
    pub started: Uptime,
    pub ended: Uptime,
    /// Bytes that it printed.
    pub printed: u64,
    /// Its standard output, cut off just past the limit for items.
    pub listing: Bytes,
}

impl Exit {
    pub fn new(status: Status) -> Self {
        let now = Uptime::now();
        Self { status, stopped: None, started: now, ended: now, printed: 0, listing: Bytes::new() }
    }
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Code(i32),
    Signal(i32),
    CannotStart(String),
    /// Nothing was started: the lease had run out, or there is no warden just now.
    NotYet,
    WardenDied,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Asked,
    Timeout,
    LeaseEnded,
}
