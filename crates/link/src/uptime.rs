//! The clock that leases are counted on.

use std::{
    ops::{Add, Sub},
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Time since the machine booted. Unlike `Instant` it runs on while the machine is suspended, as the
/// leader's count of the lease does, and it means the same in every process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uptime(pub Duration);

impl Uptime {
    pub const NEVER: Self = Self(Duration::MAX);

    pub fn now() -> Self {
        let time = clock_gettime(ClockId::Boottime);
        Self(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    pub fn micros(self) -> i64 {
        self.0.as_micros() as i64
    }

    pub fn elapsed(self) -> Duration {
        Self::now().0.saturating_sub(self.0)
    }

    /// Zero once it has passed.
    pub fn remaining(self) -> Duration {
        self.0.saturating_sub(Self::now().0)
    }

    /// Sleeps until this moment. Timers stop during a suspend, so the clock is read again every second.
    pub async fn reached(self) {
        while let Some(left) = self.0.checked_sub(Self::now().0) {
            tokio::time::sleep(left.min(Duration::from_secs(1))).await;
        }
    }
}

impl Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

impl Sub<Duration> for Uptime {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration))
    }
}
