//! Locks and in-process jobs for programs, on a onecron cluster.
//!
//! This crate has no Raft and no store. Nothing in it crosses the network in the clear, and it never
//! counts a lease from later than the moment it asked for it. It needs Linux, and either a tokio runtime or
//! the [`blocking`] client. Leases are renewed on a thread of its own.
//!
//! A lock, which is released when its guard is dropped:
//!
//! ```no_run
//! # async fn bill(_: u64) {}
//! # async fn example() -> Result<(), onecron_client::Error> {
//! let client = onecron_client::Client::from_env()?;
//! if let Some(guard) = client.try_lock("billing", None).await? {
//!     tokio::select! {
//!         () = bill(guard.token().0) => {}
//!         () = guard.lost() => eprintln!("stopped before anyone else can have the lock"),
//!     }
//!     guard.release().await;
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A job that exactly one of the program's processes runs at each firing:
//!
//! ```no_run
//! use onecron_client::{Client, Job};
//!
//! # async fn example() -> Result<(), onecron_client::Error> {
//! let report = Job::new("report", "0 10 14 * * ?", |run| async move {
//!     println!("the report for {}", run.scheduled);
//!     Ok(())
//! });
//! let running = Client::from_env()?.program("billing").job(report.options("retries=2")).start().await?;
//! // Serve requests, and at the end:
//! running.stop(std::time::Duration::from_secs(30)).await;
//! # Ok(())
//! # }
//! ```

#![warn(missing_debug_implementations)]

pub mod blocking;
mod client;
mod guard;
mod lock;
mod program;
mod tasks;
mod threads;

pub use client::Client;
pub use guard::Guard;
pub use lock::Holder;
pub use onecron_link::{AccessToken, Credential, Secret, session::LockRequest};
pub use onecron_protocol::{
    Error, JobName, Outcome, Problem, Time, Token, lease::NotGranted, operation::JobDefinition,
};
pub use program::{Hold, Job, JobError, Missed, OnLost, Overlap, Program, Run, Running, Trial};
pub use tasks::Task;
