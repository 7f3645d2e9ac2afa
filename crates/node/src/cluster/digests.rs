//! Digests of this node's replica, by which `status` shows that all replicas are equal.

use std::{collections::VecDeque, time::Duration};

use onecron_core::{FORMAT, State, stored};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

/// A node that is starting passes many checkpoints, and only the last is worth a digest.
const SETTLE: Duration = Duration::from_secs(1);

/// Enough for replicas to have one in common.
const KEPT: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub revision: u64,
    /// Of the build that took it. A newer one encodes more fields.
    format: u8,
    pub value: u64,
}

impl Digest {
    pub fn contradicts(&self, other: &Self) -> bool {
        (self.revision, self.format) == (other.revision, other.format) && self.value != other.value
    }
}

#[derive(Default)]
pub struct Digests {
    checkpoint: Mutex<Option<State>>,
    offered: Notify,
    /// Oldest first.
    taken: Mutex<VecDeque<Digest>>,
}

impl Digests {
    pub fn offer(&self, state: &State) {
        *self.checkpoint.lock() = Some(state.clone());
        self.offered.notify_one();
    }

    pub fn latest(&self) -> Vec<Digest> {
        self.taken.lock().iter().copied().collect()
    }

    /// Takes digests in the background for as long as the node runs.
    pub async fn keep_taking(&self) {
        loop {
            self.offered.notified().await;
            tokio::time::sleep(SETTLE).await;
            let Some(state) = self.checkpoint.lock().take() else {
                continue;
            };

            let take = move || Digest {
                revision: state.revision(),
                format: FORMAT,
                value: stored::digest(&state),
            };
            let Ok(digest) = tokio::task::spawn_blocking(take).await else {
                continue;
            };
            let mut taken = self.taken.lock();
            taken.push_back(digest);
            if taken.len() > KEPT {
                taken.pop_front();
            }
        }
    }
}
