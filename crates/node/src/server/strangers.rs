//! Connections that have not shown a credential yet.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// Past this the oldest is closed, so that those who stall cannot keep out those who do not.
const STRANGERS: usize = 1_024;
pub const STRANGER_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Strangers(Arc<Mutex<(u64, BTreeMap<u64, CancellationToken>)>>);

pub struct Stranger {
    all: Strangers,
    number: u64,
    pushed_out: CancellationToken,
}

impl Strangers {
    pub fn arrive(&self) -> Stranger {
        let (pushed_out, (last, present)) = (CancellationToken::new(), &mut *self.0.lock());
        *last += 1;
        present.insert(*last, pushed_out.clone());
        if present.len() > STRANGERS {
            present.pop_first().inspect(|(_, oldest)| oldest.cancel());
        }
        Stranger { all: self.clone(), number: *last, pushed_out }
    }
}

impl Stranger {
    /// It has shown a credential, and may stay.
    pub fn welcome(&self) -> bool {
        self.all.0.lock().1.remove(&self.number).is_some()
    }

    /// Resolves when the connection must be closed.
    pub async fn unwelcome(&self) {
        let timed_out = tokio::time::timeout(STRANGER_TIME, self.pushed_out.cancelled()).await.is_err();
        if timed_out && !self.all.0.lock().1.contains_key(&self.number) && !self.pushed_out.is_cancelled() {
            std::future::pending().await
        }
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        self.welcome();
    }
}
