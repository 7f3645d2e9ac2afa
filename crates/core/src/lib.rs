//! The replicated state of a cluster, and every decision that is made from it.
//!
//! Nothing here does I/O, reads a clock, draws a random number or iterates in hash order. Time is an
//! argument. [`State::apply`] never evaluates a time zone, so nodes with different zone data still
//! reach the same state.
//!
//! The types in [`model`] and [`request`] are stored, so they change only as `onecron_protocol::codec`
//! allows. The state holds no sentences and uses no Unicode tables, since those differ between builds.

pub mod balance;
mod chain;
pub mod clock;
pub mod deadlines;
pub mod files;
pub mod fitness;
mod known_firings;
pub mod membership;
pub mod model;
pub mod pace;
mod placement;
pub mod request;
pub mod scheduler;
mod state;
pub mod stored;
mod timeline;
pub mod trouble;
pub mod view;

pub use known_firings::KnownFirings;
pub use onecron_protocol::{FORMAT, JobName, NodeName, Problem, Time, limits, span};
pub use state::{Event, Lineage, State};
pub use timeline::Calendars;
