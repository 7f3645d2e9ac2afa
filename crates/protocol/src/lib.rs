//! What nodes and clients say to each other: names, times, commands, views and errors, and their encoding.
//!
//! Nothing here does I/O, reads a clock or draws a random number.

mod access;
pub mod codec;
mod error;
mod handicap;
pub mod http_status;
mod ids;
pub mod lease;
pub mod limits;
mod linger;
mod member;
mod name;
pub mod operation;
mod outcome;
mod problem;
pub mod session;
mod task;
mod team;
mod time;
pub mod view;

pub use access::{Fingerprint, Scope, TokenDigest};
pub use error::Error;
pub use handicap::Handicap;
pub use ids::{JobId, LeaseId, Token, WorkId};
pub use linger::Linger;
pub use member::{Epoch, Profile, Serves, Settings};
pub use name::{JobName, NodeName, check_name};
pub use outcome::{Outcome, Reason};
pub use problem::{Problem, excerpt, parse_duration};
pub use session::renewal_pause;
pub use task::{Input, Param, Part, Pick, PickRule, Task, Trigger, Wait};
pub use team::{PROGRAM_PREFIX, Team, TeamName, check_team_name, in_team, team_in};
pub use time::{Time, span};

/// The newest format that this release reads. It rises with each release that stores something new.
///
/// A cluster's own format is the lowest among its nodes, and nothing newer than that enters its log.
pub const FORMAT: u8 = 2;
