//! Where a listener stands in the stream of events, and what it has missed since.
//!
//! A position is made of counters of the replicated state, so it means the same on every node.

use std::{fmt, str::FromStr};

use super::{RunView, View};
use crate::{
    Problem, State, limits,
    model::{JobId, Record, Token},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    /// The serial number of the last record that it was told of.
    record: u64,
    /// The last run whose start it was told of.
    run: Token,
}

/// What has happened to a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunEvent {
    Started,
    Ended,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.record, self.run)
    }
}

impl FromStr for Position {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let parse = || {
            let (record, run) = text.split_once('-')?;
            Some(Self {
                record: record.parse().ok()?,
                run: Token(run.parse().ok()?),
            })
        };
        parse().ok_or_else(|| {
            Problem::new(
                "this is not the id of an event",
                "pass the `id` of the last one that you had",
            )
        })
    }
}

impl Position {
    /// After all that a state shows.
    pub fn at_end_of(state: &State) -> Self {
        Self {
            record: state.history.last_serial(),
            run: state.last_token,
        }
    }

    /// Moves past a run's start. Returns false if it was already past it.
    pub fn pass_start(&mut self, token: Token) -> bool {
        let is_new = token > self.run;
        self.run = self.run.max(token);
        is_new
    }

    /// The same for a record. One that only lengthens a stretch of skipped firings has no number, and is always new.
    pub fn pass_record(&mut self, state: &State, job: JobId, record: &Record) -> bool {
        let Some(serial) = state.history.serial_of(job, record) else {
            return true;
        };
        let is_new = serial > self.record;
        self.record = self.record.max(serial);
        is_new
    }
}

impl View<'_> {
    /// The records since a position, and then the runs that have started and are still going, each with the position
    /// after it. `None` if history no longer has them all, or they are too many.
    pub fn events_since(
        &self,
        mut position: Position,
    ) -> Option<Vec<(Position, JobId, RunEvent, RunView)>> {
        let history = &self.state.history;
        let missed = history.last_serial().checked_sub(position.record)?;
        if missed > limits::EVENTS_REPLAYED {
            return None;
        }
        let records = history.added_after(position.record);
        if (records.len() as u64) < missed {
            return None;
        }

        let mut events = Vec::new();
        for (serial, job, record) in records {
            position.record = serial;
            events.extend(
                self.run(job, record)
                    .map(|run| (position, job, RunEvent::Ended, run)),
            );
        }
        for (token, run) in &self.state.runs {
            if position.pass_start(*token) {
                events.extend(
                    self.started(*token)
                        .map(|view| (position, run.task.job, RunEvent::Started, view)),
                );
            }
        }
        Some(events)
    }
}
