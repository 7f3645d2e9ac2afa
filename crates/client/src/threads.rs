//! The library's own threads. Leases are renewed on one, so that a caller's runtime can block without losing a lock.

use std::sync::{Mutex, PoisonError};

use onecron_protocol::limits;
use tokio::runtime::{Builder, Handle};

use crate::{Error, Problem};

/// Runs none of the caller's code.
pub(crate) static LEASES: OwnRuntime = OwnRuntime::new("onecron-lease");

/// Stands in for the caller's runtime in the blocking client.
pub(crate) static JOBS: OwnRuntime = OwnRuntime::new("onecron-jobs");

/// Started on first use, and never stopped.
pub(crate) struct OwnRuntime {
    name: &'static str,
    /// With the id of its process, since the child of a fork has none of its threads.
    started: Mutex<Option<(u32, Handle)>>,
}

impl OwnRuntime {
    const fn new(name: &'static str) -> Self {
        Self {
            name,
            started: Mutex::new(None),
        }
    }

    pub(crate) fn handle(&self) -> Result<Handle, Error> {
        let mut started = self.started.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((process, handle)) = &*started
            && *process == std::process::id()
        {
            return Ok(handle.clone());
        }

        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .max_blocking_threads(limits::RUNNING as usize)
            .thread_name(self.name)
            .enable_all()
            .build()
            .map_err(|error| {
                Problem::new(
                    format!("cannot start a thread: {error}"),
                    "raise the limits on processes and open files",
                )
            })?;
        let handle = Box::leak(Box::new(runtime)).handle().clone();
        *started = Some((std::process::id(), handle.clone()));
        Ok(handle)
    }
}
