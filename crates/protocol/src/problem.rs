//! What is wrong with some input, and how to cure it.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::limits;

/// A fault in something a user wrote.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Problem {
    /// The line of the file, counted from 1, if the fault has one.
    pub line: Option<u32>,
    pub message: String,
    pub hint: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.message)
    }
}

impl std::error::Error for Problem {}

impl Problem {
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            line: None,
            message: message.into(),
            hint: hint.into(),
        }
    }

    pub fn at(self, line: u32) -> Self {
        Self {
            line: Some(line),
            ..self
        }
    }

    /// Puts the place in front of the message, as `file:line: message`.
    pub fn in_file(self, file: impl std::fmt::Display) -> Self {
        let message = match self.line {
            Some(line) => format!("{file}:{line}: {}", self.message),
            None => format!("{file}: {}", self.message),
        };
        Self { message, ..self }
    }
}

/// Reads a duration such as `90s` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, Problem> {
    // humantime reads `5M` as five months, which is never what someone who typed it meant.
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if duration <= limits::DURATION => Ok(duration),
        Ok(_) => Err(Problem::new(
            format!("`{text}` is too long"),
            "a duration is at most ten years",
        )),
        Err(_) => Err(Problem::new(
            format!("`{text}` is not a duration"),
            "write a number and a unit, such as 500ms, 90s, 15m, 1h30m or 2d",
        )),
    }
}

/// The start of `text`, short enough to quote in a message. It stops at a URL, which may hold a password.
pub fn excerpt(text: &str) -> String {
    let too_long = text.char_indices().nth(40).map(|(index, _)| index);
    let url = text.find("://").map(|index| index + "://".len());

    match too_long.into_iter().chain(url).min() {
        Some(end) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
