//! The replicated state of a cluster, and every decision that is made from it.
//!
//! Nothing here does I/O, reads a clock, draws a random number or iterates in hash order. Time is an
//! argument. [`State::apply`] never evaluates a time zone, so nodes with different zone data still
//! reach the same state.
//!
//! The types in [`model`] and [`request`] are stored and sent without field names. Add enum variants
//! at the end; any other change needs a new format version.

pub mod balance;
pub mod clock;
pub mod deadlines;
pub mod fitness;
pub mod model;
mod placement;
pub mod request;
pub mod scheduler;
mod state;
mod timeline;
pub mod view;

pub use onecron_protocol::{JobName, NodeName, Problem, Time, limits, span};
pub use state::{Event, State};
pub use timeline::Calendars;

/// The newest format of the store, snapshots, backups and messages that this release reads and writes.
pub const FORMAT: u8 = 1;
