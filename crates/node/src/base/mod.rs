//! What every part of a node may use: its settings, and the machine that it runs on.

pub mod config;
pub mod controls;
mod environment;
pub mod host;
pub mod public_url;
pub mod run_credential;
pub mod signed;
pub mod smtp;
mod threads;
pub mod trusted;

pub use threads::{blocking, heavy, runtime};
