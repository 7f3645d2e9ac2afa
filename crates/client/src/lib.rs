//! Talking to a onecron cluster: the connection, the lease, and the guard that releases on drop.
//!
//! This crate has no Raft and no store. Nothing in it crosses the network in the clear, and it never
//! counts a lease from later than the moment it asked for it.
//!
//! ```no_run
//! use onecron_client::{Client, Secret};
//!
//! # async fn example() -> Result<(), onecron_client::Error> {
//! let secret = Secret::read("/etc/onecron/secret".as_ref())?;
//! let client = Client::new(["10.0.0.1:7700".into(), "10.0.0.2:7700".into()], &secret)?;
//! if let Some(guard) = client.try_lock("billing", None).await? {
//!     println!("fencing token {}", guard.token());
//!     guard.release().await;
//! }
//! # Ok(())
//! # }
//! ```

pub mod api;
mod client;
pub mod codec;
mod error;
mod guard;
pub mod session;
mod trust;
mod uptime;
pub mod wire;

pub use client::Client;
pub use error::Error;
pub use guard::Guard;
pub use trust::{Secret, Trust, provider};
pub use uptime::Uptime;
