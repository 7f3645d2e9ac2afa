//! What belongs to the process that made it.

use pyo3::{exceptions::PyRuntimeError, prelude::*};

/// The child of a fork has none of the threads behind the value, and may have its mutexes locked for good.
pub struct ThisProcess<T> {
    process: u32,
    value: Option<T>,
}

impl<T> ThisProcess<T> {
    pub fn new(value: T) -> Self {
        Self {
            process: std::process::id(),
            value: Some(value),
        }
    }

    /// `None` in the child of a fork.
    pub fn here(&self) -> Option<&T> {
        if self.process == std::process::id() {
            self.value.as_ref()
        } else {
            None
        }
    }

    pub fn get(&self) -> PyResult<&T> {
        self.here().ok_or_else(|| {
            PyRuntimeError::new_err("this belongs to the process that forked this one")
        })
    }
}

impl<T> Drop for ThisProcess<T> {
    fn drop(&mut self) {
        if self.here().is_none() {
            std::mem::forget(self.value.take());
        }
    }
}
