//! Tables for people, JSON for scripts, and messages.

use std::{
    fmt::Display,
    io::{self, BufWriter, IsTerminal, Write},
    sync::LazyLock,
    time::Duration,
};

use onecron_core::Time;
use onecron_protocol::{Error, operation::Seen};
use onecron_schedule::{Zone, raw_byte};
use serde::Serialize;
use tabwriter::TabWriter;

use crate::failure::CliResult;

const RED: &str = "\x1b[31m";
const GREEN: &str = "\x1b[32m";
const YELLOW: &str = "\x1b[33m";
const PLAIN: &str = "\x1b[0m";

/// Text with every character escaped that a terminal would act on, or that would reorder a line.
pub fn safe(text: impl Display) -> String {
    let acts = |c: char| {
        c.is_control()
            || raw_byte(c).is_some()
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let text = text.to_string();
    // Most text is plain ASCII, which is much quicker to go through as bytes.
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return text;
    }
    let escaped = |c: char| match c {
        '\t' => " ".to_owned(),
        c if let Some(byte) = raw_byte(c) => byte.escape_ascii().to_string(),
        c if acts(c) => c.escape_default().to_string(),
        c => c.to_string(),
    };
    text.chars().map(escaped).collect()
}

/// A message, on standard error.
pub fn note(text: impl Display) {
    drop(writeln!(io::stderr(), "{}", safe(text)));
}

pub fn problem(level: &str, message: &str, hint: &str) {
    let colour = if level == "error" { RED } else { YELLOW };
    // These streams drop the colours unless they lead to a terminal.
    drop(writeln!(
        anstream::stderr(),
        "{colour}{level}{PLAIN}: {}",
        safe(message)
    ));
    if !hint.is_empty() {
        note(format_args!("hint: {hint}"));
    }
}

pub fn lines(lines: impl IntoIterator<Item = impl Display>) -> CliResult {
    let mut out = BufWriter::new(io::stdout().lock());
    lines
        .into_iter()
        .try_for_each(|line| writeln!(out, "{}", safe(line)))?;
    Ok(out.flush()?)
}

pub fn json(value: &impl Serialize) -> CliResult {
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, value).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> CliResult {
    let in_colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    let cell = |text: String| match text.as_str() {
        "succeeded" | "active" | "ok" if in_colour => format!("{GREEN}{text}{PLAIN}"),
        "skipped" | "paused" | "draining" | "drained" | "stopping" if in_colour => {
            format!("{YELLOW}{text}{PLAIN}")
        }
        "failing" | "blocked" | "overdue" | "failed" | "timed-out" | "killed" | "unreachable"
        | "lost" | "missed" | "down"
            if in_colour =>
        {
            format!("{RED}{text}{PLAIN}")
        }
        _ => safe(text),
    };

    // A line keeps its tabs until it is aligned. One with fewer would end the columns, and those below would move.
    let mut aligned = TabWriter::new(Vec::new()).padding(2).ansi(in_colour);
    for row in [heading.map(str::to_owned)].into_iter().chain(rows) {
        writeln!(aligned, "{}", row.map(cell).join("\t"))?;
    }
    let aligned = aligned
        .into_inner()
        .map_err(|error| io::Error::other(error.to_string()))?;

    let mut out = BufWriter::new(io::stdout().lock());
    for line in String::from_utf8_lossy(&aligned).lines() {
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(out.flush()?)
}

/// On a terminal, shows what is being waited for once that has taken a second.
pub async fn progress<T>(what: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    for seconds in 0_u32.. {
        let done = tokio::time::timeout(Duration::from_secs(1), &mut work).await;
        let line = if done.is_ok() {
            String::new()
        } else {
            format!("{}… {}s", safe(what), seconds + 1)
        };
        if (seconds > 0 || done.is_err()) && io::stderr().is_terminal() {
            drop(write!(io::stderr(), "\r\x1b[K{line}"));
        }
        if let Ok(result) = done {
            return result;
        }
    }
    work.await
}

/// Prints a query's answer. One that no majority has confirmed is marked, and the command then fails.
pub fn answer<T: Serialize>(
    seen: &Seen<T>,
    as_json: bool,
    for_people: impl FnOnce(&T) -> CliResult,
) -> CliResult {
    match (&seen.stale, as_json) {
        (None, true) => return json(&seen.data),
        (None, false) => return for_people(&seen.data),
        (Some(_), true) => {
            let mut value = serde_json::to_value(&seen.data).map_err(io::Error::from)?;
            let objects = match &mut value {
                serde_json::Value::Array(rows) => rows.iter_mut().collect(),
                single => vec![single],
            };
            objects
                .into_iter()
                .filter_map(|object| object.as_object_mut())
                .for_each(|object| drop(object.insert("stale".into(), true.into())));
            json(&value)?;
        }
        (Some(_), false) => {
            lines(["(stale: this is one node's last view, which no majority has confirmed)"])?;
            for_people(&seen.data)?;
        }
    }
    fresh(seen)
}

/// Fails if an answer was stale.
pub fn fresh<T>(seen: &Seen<T>) -> CliResult {
    let Some(mut why) = seen.stale.clone() else {
        return Ok(());
    };
    why.message += "; the answer is stale";
    Err(Error::Unavailable(why).into())
}

/// In this machine's zone, or in UTC if that has no name.
pub fn time(at: Time) -> String {
    static ZONE: LazyLock<Zone> = LazyLock::new(|| Zone::local().unwrap_or(Zone::utc()));
    onecron_core::view::in_zone(at, &ZONE)
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

/// `1 job`, `2 jobs`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn shortened(text: &str, most: usize) -> String {
    text.char_indices()
        .nth(most)
        .map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}
