//! A node: Raft, its store and transport, cluster time, the scheduler and what runs the jobs.
//!
//! Decisions are made in `onecron-core`; the tasks here carry them out. A node never starts a
//! process itself, except the warden, whose keepers start all others. To someone without a credential it
//! answers only a health probe, and on a shared dashboard's port the page on which to sign in.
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
pub use base::{
    config::{Config, SharedDashboard, TlsFiles},
    controls::Controls,
    host::{LocalHost, hostname},
    public_url::PublicUrl,
    runtime,
    smtp::Smtp,
    trusted,
};
pub use cluster::backup;
pub use embedded::Embedded;
pub use exec::{files, keeper, runner::advice::advise, warden};
pub use onecron_core::membership::Seeds;
