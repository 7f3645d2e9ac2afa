//! Making the views that people and scripts read from the state.

mod audit;
mod chains;
mod events;
mod find;
mod health;
mod jobs;
mod locks;
mod moment;
mod pauses;
mod preview;
mod revisions;
mod runs;
mod show;
mod status;
mod why;

pub use events::{Position, RunEvent};
pub use find::{LockTarget, Search};
pub use health::JobHealth;
pub use moment::{Edge, date_in, in_zone, parse_moment};
pub use onecron_protocol::view::*;
pub use runs::{Cursor, Which};
pub use status::node_view;

use crate::{Calendars, State, Time};

/// For how long `status` mentions something that has happened.
const NEWS: std::time::Duration = std::time::Duration::from_secs(86_400);

/// A state, looked at at some moment.
pub struct View<'a> {
    state: &'a State,
    now: Time,
    calendars: Calendars,
}

impl<'a> View<'a> {
    pub fn new(state: &'a State, now: Time) -> Self {
        Self {
            state,
            now,
            calendars: Calendars::default(),
        }
    }

    pub fn state(&self) -> &'a State {
        self.state
    }
}
