//! The native part of the Python package: the Rust client, behind calls that Python waits for.
//!
//! No thread of ours ever calls Python or needs its interpreter lock, so a busy interpreter loses no lease. Nothing
//! that was made before a fork is used or dropped in the child.

mod client;
mod guard;
mod pending;
mod program;
mod this_process;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::{
        client::Client,
        guard::Guard,
        pending::Pending,
        program::{Program, Run},
    };
}
