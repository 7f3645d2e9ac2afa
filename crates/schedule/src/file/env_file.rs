//! The file that a job's `env-file` names.

use super::{decode, line::assignment};
use crate::{Problem, limits};

/// Reads `NAME=value` lines as a cron file has them, with an optional `export` in front.
///
/// A problem never quotes the line, which may hold a password.
pub fn parse_env_file(bytes: &[u8]) -> Result<Vec<(String, String)>, Problem> {
    if bytes.len() > limits::ENV_BYTES {
        return Err(Problem::new(
            "the file is too large",
            format!("it may take {} KiB", limits::ENV_BYTES >> 10),
        ));
    }

    let text = decode(bytes)?;
    let lines = text
        .lines()
        .map(str::trim)
        .zip(1..)
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    lines
        .map(|(line, number)| {
            let line = line
                .strip_prefix("export")
                .filter(|rest| rest.starts_with(char::is_whitespace))
                .unwrap_or(line);
            let is_text = !line.contains(['\0', '\u{fffd}']);
            let found = if is_text {
                assignment(line).and_then(Result::ok)
            } else {
                None
            };
            let bad = || {
                Problem::new(
                    "the line is not NAME=value",
                    "close any quote, and take out any NUL byte",
                )
                .at(number)
            };
            found
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .ok_or_else(bad)
        })
        .collect()
}
