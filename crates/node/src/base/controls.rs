//! How whoever runs a node steers it, and learns how far it has come.

use tokio::sync::{Notify, watch};

#[derive(Default)]
pub struct Controls {
    stops: watch::Sender<Stop>,
    pub(crate) reload: Notify,
    progress: watch::Sender<Progress>,
}

#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stop {
    #[default]
    NotAsked,
    WithGrace,
    AtOnce,
}

#[derive(Default, Clone)]
pub(crate) enum Progress {
    #[default]
    Starting,
    Listening,
    Ready {
        address: String,
    },
}

impl Controls {
    /// Winds the node down. A second call ends the grace period.
    pub fn stop(&self) {
        self.stops.send_modify(|stop| {
            *stop = if *stop == Stop::NotAsked {
                Stop::WithGrace
            } else {
                Stop::AtOnce
            };
        });
    }

    /// Has the cron files read again.
    pub fn reload(&self) {
        self.reload.notify_one();
    }

    /// Resolves when the node listens, with or without a majority.
    pub async fn listening(&self) {
        let mut progress = self.progress.subscribe();
        drop(
            progress
                .wait_for(|progress| !matches!(progress, Progress::Starting))
                .await,
        );
    }

    /// Resolves with the node's address when it has a lease.
    pub async fn ready(&self) -> String {
        let mut progress = self.progress.subscribe();
        loop {
            if let Progress::Ready { address } = &*progress.borrow_and_update() {
                return address.clone();
            }
            drop(progress.changed().await);
        }
    }

    pub(crate) fn report(&self, progress: Progress) {
        self.progress.send_replace(progress);
    }

    pub(crate) async fn asked_to(&self, stop: Stop) {
        drop(
            self.stops
                .subscribe()
                .wait_for(|asked| *asked >= stop)
                .await,
        );
    }
}
