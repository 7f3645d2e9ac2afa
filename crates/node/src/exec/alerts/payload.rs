//! What a `notify` URL is sent. docs/alerts.md describes it.

use onecron_core::{
    Time,
    model::{Alert, AlertKind, Reason},
    view::{command_for, details_of, in_zone},
};
use onecron_schedule::Zone;
use serde_json::{Value, json};

use crate::base::public_url::PublicUrl;

/// Of a run's output. A chat message has room for little more.
const OUTPUT_LINES: usize = 10;
const OUTPUT_BYTES: usize = 1_000;

pub fn of_job(alert: &Alert, dashboard: Option<&PublicUrl>) -> Value {
    let Alert {
        kind, job, record, ..
    } = alert;
    let zone = alert
        .zone
        .as_deref()
        .and_then(|name| Zone::named(name).ok())
        .unwrap_or(Zone::utc());
    let local = |at: Time| in_zone(at, &zone);
    let through = (record.through != record.scheduled).then_some(record.through);
    let (output, command) = (record.tail.as_deref().map(end_of), command(alert));

    let mut text = format!(
        "onecron: {job} {}{}.",
        what_happened(alert),
        details_of(record)
    );
    if kind.is_about_a_firing() {
        text += &match through {
            Some(last) => format!(
                " Firings {} through {} ({}).",
                local(record.scheduled),
                local(last),
                zone.name()
            ),
            None => format!(" Firing {} ({}).", local(record.scheduled), zone.name()),
        };
    }
    if let Some((count @ 2.., since)) = alert.troubles {
        text += &format!(
            " It has been in trouble {count} times since {}.",
            local(since)
        );
    }
    if let Some(output) = output {
        // Its own backticks would end the block.
        text += &format!("\n```\n{}\n```", output.replace('`', "'"));
    }
    let url = dashboard.map(|dashboard| page_of(alert, dashboard));
    text += &what_to_do(&command, url.as_deref());

    json!({
        "text": as_slack_text(&text),
        "event": kind,
        "job": job,
        "outcome": (kind.is_about_a_firing() && record.reason != Some(Reason::NotStarted)).then_some(record.outcome),
        "scheduled": record.scheduled,
        "scheduled_local": local(record.scheduled),
        "timezone": zone.name(),
        "through": through,
        "node": record.node,
        "token": record.token,
        "attempt": record.attempt,
        "exit_code": record.exit_code,
        "reason": record.reason.as_ref().map(ToString::to_string),
        "output": output,
        "command": command,
        "url": url,
        "count": alert.troubles.map(|(count, _)| count),
        "since": alert.troubles.map(|(_, since)| since),
    })
}

/// The last line of an alert's text.
pub fn what_to_do(command: &str, url: Option<&str>) -> String {
    match url {
        Some(url) => format!("\nRun `{command}`, or open {url}"),
        None => format!("\nRun `{command}`"),
    }
}

fn page_of(
    Alert {
        kind, job, record, ..
    }: &Alert,
    dashboard: &PublicUrl,
) -> String {
    match (kind, record.token) {
        (AlertKind::Removed, _) => dashboard.of_changes(),
        (AlertKind::EditNotTaken | AlertKind::HistoryLost, _) => dashboard.of_overview(),
        (_, Some(token)) => dashboard.of_run(job, token),
        (_, None) => dashboard.of_firing(job, record.scheduled),
    }
}

/// These three would make a link or a mention of a job's own text.
pub fn as_slack_text(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

fn what_happened(alert: &Alert) -> String {
    let words = match alert.kind {
        AlertKind::Digest => {
            return format!(
                "is still in trouble, and last {}",
                alert.record.outcome.in_words()
            );
        }
        AlertKind::Late if alert.record.reason == Some(Reason::NotStarted) => {
            "has not succeeded by its expect-by"
        }
        AlertKind::Late => {
            return format!(
                "has not succeeded by its expect-by, and {}",
                alert.record.outcome.in_words()
            );
        }
        AlertKind::Slow => "has been running for longer than its warn-after",
        AlertKind::Failed => "failed",
        AlertKind::TimedOut => "timed out",
        AlertKind::Unreachable => "is unreachable",
        AlertKind::Lost => "was lost",
        AlertKind::Missed => "was missed",
        AlertKind::Skipped => "was skipped",
        AlertKind::Removed => "was removed",
        AlertKind::EditNotTaken => "is unchanged",
        AlertKind::HistoryLost => "and other jobs may have run twice",
        AlertKind::NoNode => "cannot start",
        AlertKind::Recovered | AlertKind::Ping => "has recovered",
    };
    words.into()
}

/// The command that explains or repairs it. A name has no character that a shell would act on.
fn command(
    Alert {
        kind, job, record, ..
    }: &Alert,
) -> String {
    match (kind, record.token) {
        (AlertKind::Removed, _) => "onecron history".into(),
        (AlertKind::EditNotTaken | AlertKind::NoNode, _) => "onecron status".into(),
        (AlertKind::HistoryLost, _) => "onecron audit".into(),
        (AlertKind::Recovered | AlertKind::Digest, _) => format!("onecron runs {job}"),
        // A firing that is only late may still start, so it must not be backfilled.
        (AlertKind::Late, None) => format!("onecron why {job} {}", record.scheduled),
        _ => command_for(job, record),
    }
}

fn end_of(output: &str) -> &str {
    let output = output.trim_end();
    let last_lines = output
        .rmatch_indices('\n')
        .nth(OUTPUT_LINES - 1)
        .map_or(0, |(newline, _)| newline + 1);
    let last_bytes = output.ceil_char_boundary(output.len().saturating_sub(OUTPUT_BYTES));
    &output[last_lines.max(last_bytes)..]
}
