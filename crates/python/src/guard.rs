//! A lock that is held.

use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::runtime::Handle;

use crate::{pending::Pending, this_process::ThisProcess};

#[pyclass(frozen)]
pub struct Guard {
    #[pyo3(get)]
    token: u64,
    held: ThisProcess<(Mutex<Option<onecron_client::Guard>>, Handle)>,
}

impl Guard {
    pub fn new(guard: onecron_client::Guard) -> Self {
        Self {
            token: guard.token().0,
            held: ThisProcess::new((Mutex::new(Some(guard)), Handle::current())),
        }
    }
}

#[pymethods]
impl Guard {
    fn is_lost(&self) -> bool {
        self.held
            .here()
            .is_none_or(|(guard, _)| guard.lock().as_ref().is_none_or(|guard| guard.is_lost()))
    }

    /// `None` if there is nothing to release, as in the child of a fork.
    fn release(&self, limit: Duration) -> PyResult<Option<Pending>> {
        let Some((guard, runtime)) = self.held.here() else {
            return Ok(None);
        };
        let guard = guard.lock().take();
        guard
            .map(|guard| Pending::start(runtime, guard.release_within(limit)))
            .transpose()
    }
}
