//! TLS, frames and connections: how nodes and clients reach each other.
//!
//! Nothing here crosses the network in the clear, and nothing here knows the state machine or a cron file.

mod credential;
mod nodes;
mod remote;
pub mod session;
pub mod trust;
mod uptime;
pub mod wire;

pub use credential::{AccessToken, Credential, Secret};
pub use nodes::parse_address;
pub use remote::Remote;
pub use uptime::Uptime;
