//! What the state is made of.

mod access;
mod alert;
mod book;
mod booking;
pub mod episode;
mod file;
mod history;
mod job;
mod lock;
mod member;
mod run;

pub use access::ApiToken;
pub use alert::{Alert, AlertKind};
pub use book::{Book, Usage, Waiting};
pub use booking::Booking;
pub use episode::Episode;
pub use file::{Definition, File, NodeCopy, Owner, Revision, Standing};
pub use history::{History, Record};
pub use job::{Arrival, Busy, Era, Expected, Frozen, Job, Lateness, Pause, Spread};
pub use lock::{NamedLock, Waiter};
pub use member::{Holder, Lease, Member};
pub use onecron_protocol::{
    Epoch, Handicap, Input, JobId, LeaseId, Outcome, Part, Pick, PickRule, Profile, Reason, Scope,
    Serves, Settings, Task, Team, TeamName, Token, TokenDigest, Trigger, Wait, WorkId, lease::News,
    view::Outage,
};
pub(crate) use run::splits;
pub use run::{Run, Work};

use serde::Deserialize;

/// Reads one of imbl's collections. They would reserve as much as a damaged length says, and so abort the process.
pub(crate) fn collected<'de, D, C>(deserializer: D) -> Result<C, D::Error>
where
    D: serde::Deserializer<'de>,
    C: IntoIterator<Item: Deserialize<'de>> + FromIterator<C::Item>,
{
    Vec::<C::Item>::deserialize(deserializer).map(C::from_iter)
}
