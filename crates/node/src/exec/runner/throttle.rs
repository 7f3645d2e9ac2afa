//! How fast the commands of a burst are started.
//!
//! New commands compete with the node for the processors. If all were started at once, the node could
//! wait for its turn for seconds, and neither send nor hear a heartbeat.

use std::{convert::Infallible, time::Duration};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep},
};

use crate::{base::host, cluster::Cluster};

/// Launches that go ahead at once. Each keeps its place until the node's thread is seen to be on time.
const PLACES_PER_CORE: usize = 3;

/// The thread is on time if a pause of one tick takes less than `ON_TIME`.
const TICK: Duration = Duration::from_millis(1);
const ON_TIME: Duration = Duration::from_millis(5);

/// Other programs may be what keeps the machine busy, and commands must start all the same.
const LONGEST_HOLD: Duration = Duration::from_millis(50);

pub(super) struct Throttle(Semaphore);

pub(super) struct Place<'a> {
    throttle: &'a Throttle,
    permit: Option<SemaphorePermit<'a>>,
}

impl Throttle {
    pub(super) fn new() -> Self {
        Self(Semaphore::new(PLACES_PER_CORE * host::cores()))
    }

    pub(super) async fn admit(&self) -> Place<'_> {
        Place {
            throttle: self,
            permit: self.0.acquire().await.ok(),
        }
    }
}

impl Place<'_> {
    /// Never resolves. Dropping it, as when the command ends, also frees the place.
    pub(super) async fn free_in_time(self, cluster: &Cluster) -> Infallible {
        let began = Instant::now();
        while began.elapsed() < LONGEST_HOLD {
            let before = Instant::now();
            sleep(TICK).await;
            if before.elapsed() < ON_TIME {
                break;
            }
            if self.throttle.0.available_permits() == 0 {
                cluster.consensus.be_patient();
            }
        }

        drop(self.permit);
        std::future::pending().await
    }
}
