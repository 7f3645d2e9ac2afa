//! A node: Raft, its store and transport, cluster time, the scheduler and what runs the jobs.
//!
//! Decisions are made in `onecron-core`; the tasks here carry them out. A node never starts a
//! process itself, except the warden, whose keepers start all others. It never answers anything but a health
//! probe to someone without a credential.
//!
//! A service becomes a node itself with [`Embedded`].
//!
//! The folders are layers, and each uses only those before it: `base`, `cluster`, `exec`, `api`. Only
//! `app` puts them together.

mod api;
mod app;
mod base;
mod cluster;
mod embedded;
mod exec;
mod shutdown;

pub use api::certificates::authorities;
pub use app::{Ended, serve};
pub use base::config::TlsFiles;
pub use base::{
    config::Config,
    controls::Controls,
    host::{LocalHost, hostname},
    runtime,
    smtp::Smtp,
    trusted,
};
pub use cluster::backup;
pub use embedded::Embedded;
pub use exec::{files, keeper, runner::advice::advise, warden};
pub use onecron_core::membership::Seeds;
