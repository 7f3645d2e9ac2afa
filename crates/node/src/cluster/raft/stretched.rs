//! The clock that Raft runs on, which can be slowed.
//!
//! openraft's timeouts are fixed when it starts, and a round trip or a vote that takes longer than they allow
//! stops all progress. Slowing its clock stretches them all alike. No promise rests on this clock.
//!
//! openraft asks for the time through a type, so the nodes in one process share a pace.

use std::{
    ops::{Add, AddAssign, Sub, SubAssign},
    sync::LazyLock,
    time::{Duration, Instant},
};

use openraft::{AsyncRuntime, OptionalSend, TokioRuntime};
use parking_lot::RwLock;

struct Clock {
    factor: u32,
    /// When the factor was set, in real time and on this clock.
    since: (Instant, Instant),
}

static CLOCK: LazyLock<RwLock<Clock>> = LazyLock::new(|| {
    RwLock::new(Clock {
        factor: 1,
        since: (Instant::now(), Instant::now()),
    })
});

impl Clock {
    fn at(&self, real: Instant) -> Instant {
        self.since.1 + (real - self.since.0) / self.factor
    }
}

pub fn factor() -> u32 {
    CLOCK.read().factor
}

pub fn set_factor(factor: u32) {
    let mut clock = CLOCK.write();
    let real = Instant::now();
    *clock = Clock {
        factor,
        since: (real, clock.at(real)),
    };
}

fn in_real_time(duration: Duration) -> Duration {
    duration.saturating_mul(factor())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StretchedInstant(Instant);

impl openraft::Instant for StretchedInstant {
    fn now() -> Self {
        let clock = CLOCK.read();
        Self(clock.at(Instant::now()))
    }

    fn checked_add(&self, duration: Duration) -> Option<Self> {
        self.0.checked_add(duration).map(Self)
    }

    fn checked_sub(&self, duration: Duration) -> Option<Self> {
        self.0.checked_sub(duration).map(Self)
    }
}

impl Add<Duration> for StretchedInstant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration)
    }
}

impl AddAssign<Duration> for StretchedInstant {
    fn add_assign(&mut self, duration: Duration) {
        self.0 += duration;
    }
}

impl Sub<Duration> for StretchedInstant {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0 - duration)
    }
}

impl SubAssign<Duration> for StretchedInstant {
    fn sub_assign(&mut self, duration: Duration) {
        self.0 -= duration;
    }
}

impl Sub for StretchedInstant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0 - earlier.0
    }
}

/// tokio, on that clock.
#[derive(Debug)]
pub struct StretchedRuntime(TokioRuntime);

impl AsyncRuntime for StretchedRuntime {
    type Instant = StretchedInstant;

    type JoinError = tokio::task::JoinError;
    type JoinHandle<T: OptionalSend + 'static> = tokio::task::JoinHandle<T>;
    type Sleep = tokio::time::Sleep;
    type TimeoutError = tokio::time::error::Elapsed;
    type Timeout<R, T: Future<Output = R> + OptionalSend> = tokio::time::Timeout<T>;
    type ThreadLocalRng = <TokioRuntime as AsyncRuntime>::ThreadLocalRng;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: OptionalSend + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn sleep(duration: Duration) -> Self::Sleep {
        tokio::time::sleep(in_real_time(duration))
    }

    fn sleep_until(deadline: StretchedInstant) -> Self::Sleep {
        Self::sleep(deadline - <StretchedInstant as openraft::Instant>::now())
    }

    fn timeout<R, F: Future<Output = R> + OptionalSend>(
        duration: Duration,
        future: F,
    ) -> Self::Timeout<R, F> {
        tokio::time::timeout(in_real_time(duration), future)
    }

    fn timeout_at<R, F: Future<Output = R> + OptionalSend>(
        deadline: StretchedInstant,
        future: F,
    ) -> Self::Timeout<R, F> {
        Self::timeout(
            deadline - <StretchedInstant as openraft::Instant>::now(),
            future,
        )
    }

    fn spawn<T>(future: T) -> Self::JoinHandle<T::Output>
    where
        T: Future + OptionalSend + 'static,
        T::Output: OptionalSend + 'static,
    {
        TokioRuntime::spawn(future)
    }

    fn is_panic(error: &Self::JoinError) -> bool {
        error.is_panic()
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        TokioRuntime::thread_rng()
    }

    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }
}
