//! A node: Raft, its store and transport, cluster time, the scheduler and what runs the jobs.
//!
//! Decisions are made in `onecron-core`; the tasks here carry them out. A node never starts a
//! process itself, except the warden that starts all jobs. It never answers anything but a health
//! probe to someone without the cluster secret.

mod alerts;
mod clock;
mod config;
mod disk;
pub mod files;
mod host;
mod leader;
mod membership;
mod node;
mod output;
mod peers;
mod raft;
mod replica;
mod runner;
mod scheduler;
mod server;
mod shutdown;
pub mod warden;
mod web;

use std::time::Duration;

pub use config::{Config, Seeds};
pub use host::{LocalHost, hostname};
pub use node::serve;
pub use runner::mail::Smtp;

/// Does work that is proportional to `bytes`. If it may take long, the thread's other tasks move
/// elsewhere first: a heartbeat that waited behind a large job set would cause an election.
fn heavy<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > 256 << 10 { tokio::task::block_in_place(work) } else { work() }
}

/// Extra time to allow for moving and storing this much, at a pessimistic 2 MB a second.
fn time_for(bytes: usize) -> Duration {
    Duration::from_micros(bytes as u64 / 2)
}
