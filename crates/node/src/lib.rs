//! A node: Raft, its store and transport, cluster time, the scheduler and what runs the jobs.
//!
//! Decisions are made in `onecron-core`; the tasks here carry them out. A node never starts a
//! process itself, except the warden, whose keepers start all others. It never answers anything but a health
//! probe to someone without a credential.
//!
//! A service becomes a node itself with [`Embedded`].

mod alerts;
pub mod backup;
mod clock;
mod config;
mod digests;
mod disk;
mod embedded;
pub mod files;
mod fitness;
mod host;
mod http;
pub mod keeper;
mod leader;
mod membership;
mod metrics;
mod node;
mod output;
mod peers;
mod raft;
mod replica;
mod runner;
mod scheduler;
mod server;
mod shutdown;
pub mod trusted;
pub mod warden;
mod web;

pub use config::Config;
pub use embedded::Embedded;
pub use host::{LocalHost, hostname};
pub use node::{Ended, serve};
pub use onecron_core::membership::Seeds;
pub use runner::mail::Smtp;
pub use shutdown::Controls;

/// Does work that is proportional to `bytes`. If it may take long, the thread's other tasks move
/// elsewhere first: a heartbeat that waited behind a large job set would cause an election.
fn heavy<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > 256 << 10 { blocking(work) } else { work() }
}

/// The same, for work that may always take long. Outside a node it is simply done.
fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match tokio::runtime::Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(tokio::runtime::RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
