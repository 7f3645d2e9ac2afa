//! How much of the data disk output may take. It gives way before the store runs out of space.

use std::path::Path;

/// What is left free for the store: enough for its largest snapshot, twice.
const RESERVE: u64 = 256 << 20;

/// With less than this free, no output is written and the node takes no firings.
const FLOOR: u64 = 32 << 20;

/// The newest output is kept even within the reserve, so that it can still be mailed and looked at.
const NEWEST: u64 = 8 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Room {
    free: u64,
    size: u64,
}

impl Room {
    /// A file system that does not tell its size counts as having room.
    pub fn of(directory: &Path) -> Self {
        match rustix::fs::statvfs(directory) {
            Ok(disk) if disk.f_blocks > 0 => Self {
                free: disk.f_bavail * disk.f_frsize,
                size: disk.f_blocks * disk.f_frsize,
            },
            _ => Self {
                free: u64::MAX,
                size: u64::MAX,
            },
        }
    }

    pub fn is_exhausted(self) -> bool {
        self.free < FLOOR.min(self.size / 4)
    }

    /// How many bytes of output may be kept, when `stored` are on the disk now.
    pub fn for_output(self, stored: u64) -> u64 {
        let beside_reserve = stored
            .saturating_add(self.free)
            .saturating_sub(RESERVE.min(self.size / 2));
        if self.is_exhausted() {
            beside_reserve
        } else {
            beside_reserve.max(NEWEST)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_leaves_a_reserve_and_keeps_its_newest_until_the_disk_is_nearly_full() {
        let kept = |size: u64, free: u64, stored: u64| {
            Room {
                size: size << 20,
                free: free << 20,
            }
            .for_output(stored << 20)
                >> 20
        };
        assert_eq!(kept(10_000, 1_000, 500), 1_244);
        assert_eq!(kept(200, 40, 150), 90);
        assert_eq!(kept(10_000, 100, 20), 8);
        assert_eq!(kept(10_000, 10, 20), 0);
    }
}
