//! How many connections a node takes, so that its store and its runs keep their descriptors.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use onecron_core::Problem;
use onecron_protocol::Error;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::access::Caller;

/// Connections in all, if the limit on open files allows them.
const CONNECTIONS: usize = 16_384;

/// Connections without a credential. Past this the oldest is closed, so that those who stall cannot
/// keep out those who do not.
const STRANGERS: usize = 1_024;

/// How long a connection may stay without showing a credential.
const STRANGER_TIME: Duration = Duration::from_secs(5);

/// Descriptors for the store, for calls to peers, and for alerts, mail and reading output.
const OWN_DESCRIPTORS: usize = 1_024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub connections: usize,
    strangers: usize,
    /// What is left beside these and the strangers is for peers and operators, who have the secret.
    token_holders: usize,
}

impl Limits {
    /// Each HTTP job that is running takes a descriptor.
    pub fn new(open_files: Option<u64>, max_running: u32) -> Self {
        let open_files = open_files.map_or(usize::MAX, |limit| limit as usize);
        let reserved = (OWN_DESCRIPTORS + max_running as usize).min(open_files / 2);

        let connections = (open_files - reserved).min(CONNECTIONS);
        let strangers = (connections / 4).min(STRANGERS);
        Self {
            connections,
            strangers,
            token_holders: connections - 2 * strangers,
        }
    }
}

#[derive(Default)]
struct Present {
    arrivals: u64,
    /// By their order of arrival, each with what pushes it out.
    strangers: BTreeMap<u64, CancellationToken>,
    token_holders: std::collections::BTreeSet<u64>,
}

#[derive(Clone)]
pub struct Strangers {
    limits: Limits,
    present: Arc<Mutex<Present>>,
}

/// A connection's place. Each starts as a stranger's.
pub struct Stranger {
    all: Strangers,
    number: u64,
    pushed_out: CancellationToken,
}

impl Strangers {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            present: Arc::default(),
        }
    }

    pub fn arrive(&self) -> Stranger {
        let mut present = self.present.lock();
        present.arrivals += 1;
        let (number, pushed_out) = (present.arrivals, CancellationToken::new());
        present.strangers.insert(number, pushed_out.clone());

        if present.strangers.len() > self.limits.strangers
            && let Some((_, oldest)) = present.strangers.pop_first()
        {
            oldest.cancel();
        }
        Stranger {
            all: self.clone(),
            number,
            pushed_out,
        }
    }
}

impl Stranger {
    /// It has shown a credential, and may stay if there is room for its kind.
    pub fn welcome(&self, caller: &Caller) -> Result<(), Error> {
        let mut present = self.all.present.lock();
        if !matches!(caller, Caller::Secret) && !present.token_holders.contains(&self.number) {
            if present.token_holders.len() >= self.all.limits.token_holders {
                let hint = "use another node, or raise this one's limit on open files";
                return Err(Error::Unavailable(Problem::new(
                    "the node has too many connections",
                    hint,
                )));
            }
            present.token_holders.insert(self.number);
        }
        present.strangers.remove(&self.number);
        Ok(())
    }

    /// Resolves when the connection must be closed.
    pub async fn unwelcome(&self) {
        drop(tokio::time::timeout(STRANGER_TIME, self.pushed_out.cancelled()).await);
        let is_stranger = self.all.present.lock().strangers.contains_key(&self.number);
        if !is_stranger && !self.pushed_out.is_cancelled() {
            std::future::pending().await
        }
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        let mut present = self.all.present.lock();
        present.strangers.remove(&self.number);
        present.token_holders.remove(&self.number);
    }
}
