//! What the state is made of.

mod access;
mod alert;
mod handicap;
mod history;
mod job;
mod lock;
mod member;
mod outcome;
mod run;

pub use access::{ApiToken, Scope, TokenDigest};
pub use alert::{Alert, AlertKind};
pub use handicap::Handicap;
pub use history::{History, Record};
pub use job::{Busy, Era, File, Job, Pause, Spread};
pub use lock::{NamedLock, News, Waiter};
pub use member::{Epoch, Holder, Lease, Member, Profile, Serves, Settings};
pub use outcome::{Outcome, Reason};
pub use run::{Part, Pick, PickRule, Run, Task, Trigger, Work};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{JobName, Time};

/// Reads one of imbl's collections. They would reserve as much as a damaged length says, and so abort the process.
pub(crate) fn collected<'de, D, C>(deserializer: D) -> Result<C, D::Error>
where
    D: serde::Deserializer<'de>,
    C: IntoIterator<Item: Deserialize<'de>> + FromIterator<C::Item>,
{
    Vec::<C::Item>::deserialize(deserializer).map(C::from_iter)
}

macro_rules! id {
    ($(#[$doc:meta] $name:ident),*) => {$(
        #[$doc]
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub struct $name(pub u64);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

id! {
    /// A fencing token. Each grant's is above all earlier ones, whatever the lock.
    Token,
    /// A job, through all edits of its line.
    JobId,
    /// A row of the work table. Older rows have lower ids.
    WorkId,
    /// A lease.
    LeaseId
}

/// Something that an operator, or a node's cron file, changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub at: Time,
    pub by: String,

    pub job: Option<JobName>,
    pub what: String,
}

/// A time in which the cluster had no majority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Outage {
    /// The last moment at which it is known to have had one.
    pub from: Time,
    pub to: Time,
}
