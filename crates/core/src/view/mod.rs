//! Making the views that people and scripts read from the state.

mod attention;
mod audit;
mod chains;
mod days;
mod events;
mod failures;
mod find;
mod health;
mod jobs;
mod listing;
mod locks;
mod moment;
mod obstacle;
mod pauses;
mod preview;
mod revisions;
mod runs;
mod show;
mod status;
mod upcoming;
mod why;

pub use attention::{command_for, details_of};
pub use days::Dates;
pub use events::{Position, RunEvent};
pub use find::{LockTarget, Search};
pub use health::JobHealth;
pub use listing::{JobCursor, JobFilter};
pub use moment::{Edge, date_in, in_zone, parse_moment};
pub use onecron_protocol::view::*;
pub use runs::{Cursor, RunFilter, Which};
pub use status::node_view;

use crate::{Calendars, KnownFirings, State, Time};

/// For how long `status` mentions something that has happened.
const NEWS: std::time::Duration = std::time::Duration::from_secs(86_400);

/// A state, looked at at some moment.
pub struct View<'a> {
    state: &'a State,
    now: Time,
    calendars: Calendars,
    known: Option<&'a KnownFirings>,
    is_for_a_team: bool,
}

impl<'a> View<'a> {
    pub fn new(state: &'a State, now: Time) -> Self {
        Self {
            state,
            now,
            calendars: Calendars::default(),
            known: None,
            is_for_a_team: false,
        }
    }

    /// The view gives the same answers, and sooner.
    pub fn remembering(self, known: &'a KnownFirings) -> Self {
        Self {
            known: Some(known),
            ..self
        }
    }

    /// Its reader has a team's token, and must not be advised to do what only an operator can.
    pub fn address_a_team(&mut self) {
        self.is_for_a_team = true;
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn state(&self) -> &'a State {
        self.state
    }
}
