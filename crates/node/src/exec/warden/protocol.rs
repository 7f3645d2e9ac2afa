//! What a node and its warden say to each other. A frame's call number ties a launch to its end.

use std::path::PathBuf;

use onecron_core::{model::Handicap, view::Containment};
use onecron_link::Uptime;
use serde::{Deserialize, Serialize};

use crate::exec::keeper::{Exit, Launch};

/// The first frame.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// The directory in which the keepers are on record.
    pub records: PathBuf,
    /// The limit on open files that jobs get.
    pub open_files: Option<u64>,
    pub use_cgroups: bool,
}

#[derive(Serialize, Deserialize)]
pub enum WardenOrder {
    /// The lease holds until then.
    Lease(Uptime),
    Start(Box<Launch>),
    Stop,
    /// Answered with [`WardenReport::Awake`].
    Ping,
    /// Answered with [`WardenReport::Probed`].
    Probe,
}

#[derive(Serialize, Deserialize)]
pub enum WardenReport {
    Ended(Exit),
    Awake,
    Probed {
        handicap: Option<Handicap>,
        containment: Option<Containment>,
    },
    /// A keeper has died, and all that it had is gone. The warden never touches the disk, so the node
    /// removes this record.
    StaleRecord(PathBuf),
}
