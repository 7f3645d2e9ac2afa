//! What can be asked of a node. Each operation is declared once, with its request, its reply and the
//! scopes of which a caller needs one. The wire, HTTP, OpenAPI and the check of rights all come from that.
//!
//! A job is given by its exact name.

mod changes;
mod leases;
mod period;
mod reads;
mod resources;
mod tasks;
mod workers;

use std::time::Duration;

use bytes::Bytes;
pub use changes::*;
pub use leases::*;
pub use period::Period;
pub use reads::*;
pub use resources::*;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use tasks::*;
pub use workers::*;

use crate::{Error, Problem, Scope, codec};

pub const READ: &[Scope] = &[Scope::Read];
pub const LOCK: &[Scope] = &[Scope::Lock];
pub const ADMIN: &[Scope] = &[Scope::Admin];
pub const OPERATE: &[Scope] = &[Scope::Operate];
pub const APPLY: &[Scope] = &[Scope::Apply];
/// `read` is enough for a dry run.
pub const APPLY_OR_TRY: &[Scope] = &[Scope::Apply, Scope::Read];
/// `lock` is enough for the jobs of the token's own programs.
pub const OPERATE_OR_OWN: &[Scope] = &[Scope::Operate, Scope::Lock];
pub const APPLY_OR_OWN: &[Scope] = &[Scope::Apply, Scope::Lock];
pub const READ_OR_OWN: &[Scope] = &[Scope::Read, Scope::Apply, Scope::Lock];
pub const ANY: &[Scope] = &[Scope::Read, Scope::Lock, Scope::Operate, Scope::Apply];

/// The HTTP header with the name under which a change is recorded. It is the caller's own word.
pub const BY_HEADER: &str = "onecron-by";

/// How long a call may take. A node gives up on a majority well before that, and says why.
pub const CALL_TIME: Duration = Duration::from_secs(10);

/// The same, for a call that carries or returns a whole job set.
const BULK_TIME: Duration = Duration::from_secs(120);

/// How long a node holds a call that waits for something to happen.
pub const POLL: Duration = Duration::from_secs(2);

/// A request. Each is safe to repeat under the same [`Call::id`].
pub trait Operation: Serialize + DeserializeOwned + Send + Sync + 'static {
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    /// Its name on the wire and in OpenAPI, which never changes.
    const NAME: &'static str;
    const SCOPES: &'static [Scope];
    const TIME: Duration = CALL_TIME;
}

/// An operation that HTTP offers.
pub trait Routed: Operation {
    /// A method and a path. A `{variable}` in the path is the request's field of that name.
    const ROUTE: &'static str;
}

/// Declares operations that only onecron's own client and CLI use.
macro_rules! calls {
    ($($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)? }
        -> $reply:ty, needs $scopes:ident $(, takes $time:ident)?;)*) => {$(
        #[derive(Debug, Clone, Serialize, Deserialize)]
        $(#[$meta])*
        #[serde(deny_unknown_fields)]
        pub struct $name { $($(#[$field_meta])* pub $field: $type),* }

        impl super::Operation for $name {
            type Reply = $reply;
            const NAME: &'static str = stringify!($name);
            const SCOPES: &'static [crate::Scope] = super::$scopes;
            $(const TIME: std::time::Duration = super::$time;)?
        }
    )*};
}

/// Declares operations that have a route too. Their comments become the text of the OpenAPI document.
macro_rules! routes {
    ($($(#[$meta:meta])* $route:literal $name:ident $fields:tt -> $reply:ty, needs $scopes:ident $(, takes $time:ident)?;)*) => {$(
        super::calls! {
            #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
            $(#[$meta])*
            $name $fields -> $reply, needs $scopes $(, takes $time)?;
        }

        impl super::Routed for $name {
            const ROUTE: &'static str = $route;
        }
    )*};
}

use {calls, routes};

/// An operation on the wire.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    pub operation: String,
    /// Repeating a change with the same id does not repeat its effect.
    pub id: u64,
    /// Who the caller says it is.
    pub by: String,
    pub request: Bytes,
}

impl Call {
    pub fn of<O: Operation>(request: &O) -> Self {
        Self {
            operation: O::NAME.into(),
            id: 0,
            by: String::new(),
            request: codec::encode(request).into(),
        }
    }
}

/// A node's answer to any operation.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Seen<T> {
    pub data: T,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
    /// Why the node could not confirm with a majority that its replica is current.
    pub stale: Option<Problem>,
    /// Where a lease would be served without a detour.
    pub leader: Option<String>,
    /// What the caller should know before it relies on the data.
    #[serde(default)]
    pub warning: Option<Problem>,
    /// Over HTTP, the `ETag`.
    #[serde(default)]
    pub version: Option<String>,
}

impl<T> Seen<T> {
    pub fn of(data: T) -> Self {
        Self {
            data,
            next: None,
            stale: None,
            leader: None,
            warning: None,
            version: None,
        }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Seen<U> {
        Seen {
            data: change(self.data),
            next: self.next,
            stale: self.stale,
            leader: self.leader,
            warning: self.warning,
            version: self.version,
        }
    }

    /// The data, if a majority has confirmed it.
    pub fn confirmed(self) -> Result<T, Error> {
        match self.stale {
            Some(why) => Err(Error::Unavailable(why)),
            None => Ok(self.data),
        }
    }
}
