//! Why a node that is alive cannot start a run.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handicap {
    StalledDisk,
    FullDisk,
    StuckWarden,
    NoDescriptors,
    NoProcesses,
}

impl Handicap {
    /// What `/readyz` calls it.
    pub fn word(self) -> &'static str {
        match self {
            Self::StalledDisk => "stalled disk",
            Self::FullDisk => "full disk",
            Self::StuckWarden => "stuck warden",
            Self::NoDescriptors => "no descriptors",
            Self::NoProcesses => "no processes",
        }
    }

    pub fn hint(self) -> &'static str {
        match self {
            Self::StalledDisk => {
                "check the disk that holds its --data; it takes firings again when that answers"
            }
            Self::FullDisk => {
                "make room on the disk that holds its --data; it takes firings again by itself"
            }
            Self::StuckWarden => {
                "the node starts another warden within ten seconds; its log says more"
            }
            Self::NoDescriptors => {
                "raise its limit on open files, with `ulimit -n` or LimitNOFILE="
            }
            Self::NoProcesses => {
                "raise its limit on processes, with `ulimit -u` or TasksMax=, or free memory"
            }
        }
    }
}

/// Completes "the node …".
impl fmt::Display for Handicap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::StalledDisk => "has a data disk that has stalled",
            Self::FullDisk => "has a data disk that is nearly full",
            Self::StuckWarden => "has a warden that does not answer",
            Self::NoDescriptors => "is out of file descriptors",
            Self::NoProcesses => "cannot start processes",
        })
    }
}
