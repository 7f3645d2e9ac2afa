//! The state as people and scripts read it. Field names here are those of `--json`.

mod audit;
mod find;
mod health;
mod jobs;
mod locks;
mod moment;
mod preview;
mod runs;
mod status;
mod why;

pub use audit::{Audit, Finding};
pub use find::{LockTarget, Search};
pub use health::JobHealth;
pub use jobs::{JobView, Recent};
pub use locks::LockView;
pub use moment::{Edge, parse_moment};
pub use preview::{JobChange, Preview};
pub use runs::{Cursor, Progress, RunView};
pub use status::{Containment, NodeView, Notice, ProgramView, Status};
pub use why::Why;

use crate::{Calendars, State, Time};

/// A state, looked at at some moment.
pub struct View<'a> {
    state: &'a State,
    now: Time,
    calendars: Calendars,
}

impl<'a> View<'a> {
    pub fn new(state: &'a State, now: Time) -> Self {
        Self { state, now, calendars: Calendars::default() }
    }

    pub fn state(&self) -> &'a State {
        self.state
    }
}
