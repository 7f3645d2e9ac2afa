//! A call that is under way. Python waits for its pipe, in a thread or in an event loop, and then takes its result.

use std::{
    io::{PipeReader, Write},
    os::fd::{AsRawFd, RawFd},
    sync::Arc,
};

use onecron_client::Error;
use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, exceptions::PyRuntimeError, prelude::*};
use tokio::{runtime::Handle, task::AbortHandle};

use crate::this_process::ThisProcess;

mod raised {
    pyo3::import_exception!(onecron.errors, Error);
    pyo3::import_exception!(onecron.errors, Forbidden);
    pyo3::import_exception!(onecron.errors, NotFound);
    pyo3::import_exception!(onecron.errors, Refused);
    pyo3::import_exception!(onecron.errors, Unavailable);
}

pub fn words_of(error: &Error) -> String {
    match error.problem().hint.as_str() {
        "" => error.to_string(),
        hint => format!("{error}; {hint}"),
    }
}

pub fn exception(error: Error) -> PyErr {
    let words = words_of(&error);
    match error {
        Error::Unavailable(_) => raised::Unavailable::new_err(words),
        Error::Unauthenticated(_) | Error::Forbidden(_) => raised::Forbidden::new_err(words),
        Error::NotFound(_) => raised::NotFound::new_err(words),
        Error::Refused(_) => raised::Refused::new_err(words),
        _ => raised::Error::new_err(words),
    }
}

/// Makes the result a Python value, once Python asks for it.
type Answer = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

#[pyclass(frozen, generic)]
pub struct Pending(ThisProcess<Call>);

struct Call {
    ready: PipeReader,
    answer: Arc<Mutex<Option<Answer>>>,
    task: AbortHandle,
}

impl Pending {
    pub fn start<T>(
        runtime: &Handle,
        call: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> PyResult<Self>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let (ready, mut tell) = std::io::pipe()?;
        let answer = Arc::<Mutex<Option<Answer>>>::default();
        let place = answer.clone();
        let task = runtime.spawn(async move {
            let result = call.await;
            *place.lock() = Some(Box::new(|py| result.map_err(exception)?.into_py_any(py)));
            // Closing would not do, since the child of a fork may have this end too.
            drop(tell.write(&[1]));
        });
        Ok(Self(ThisProcess::new(Call {
            ready,
            answer,
            task: task.abort_handle(),
        })))
    }
}

#[pymethods]
impl Pending {
    fn fileno(&self) -> PyResult<RawFd> {
        Ok(self.0.get()?.ready.as_raw_fd())
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let answer = self.0.get()?.answer.lock().take();
        answer.ok_or_else(|| PyRuntimeError::new_err("the call has no result"))?(py)
    }

    /// A lock that was granted meanwhile is released.
    fn cancel(&self) {
        if let Some(call) = self.0.here() {
            call.task.abort();
            call.answer.lock().take();
        }
    }
}
