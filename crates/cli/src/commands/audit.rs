//! `onecron audit`

use std::time::Duration;

use onecron_core::{
    span,
    view::{Audit, Finding, LossView},
};
use onecron_protocol::operation::{GetAudit, Period};
use onecron_schedule::parse_duration;

use crate::{
    connect::{Target, explained},
    failure::{CliResult, Failure},
    print,
};

/// Lines of each section. `--json` has the rest.
const SHOWN: usize = 20;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 1 if a firing ran twice or has no recorded outcome, or if history was lost."
)]
pub struct Args {
    /// How far back to look
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = explained(parse_duration))]
    since: Duration,
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    let seen = target
        .ask(GetAudit {
            since: Some(Period(args.since)),
        })
        .await?;
    print::answer(&seen, target.json, |audit| print::lines(report(audit)))?;
    if seen.data.ok {
        Ok(())
    } else {
        Err(Failure::code(1))
    }
}

fn report(audit: &Audit) -> Vec<String> {
    let records: Vec<_> = audit
        .records
        .iter()
        .map(|(outcome, count)| format!("{count} {outcome}"))
        .collect();
    let mut lines = vec![
        format!(
            "Checked {} from {} to {}.",
            print::count(audit.jobs, "job"),
            print::time(audit.since),
            print::time(audit.until)
        ),
        format!(
            "On record: {}.",
            if records.is_empty() {
                "nothing".into()
            } else {
                records.join(", ")
            }
        ),
        verdict(audit),
    ];
    if !audit.unchecked.is_empty() {
        lines.insert(
            0,
            "Part of this period cannot be checked: see \"Not checked\" below.".into(),
        );
    }

    for loss in &audit.losses {
        lines.insert(0, lost(loss));
    }

    let mut section = |title: &str, entries: Vec<String>| {
        lines.extend(
            entries
                .first()
                .map(|_| [String::new(), format!("{title}:")])
                .into_iter()
                .flatten(),
        );
        lines.extend(entries.iter().take(SHOWN).map(|entry| format!("  {entry}")));
        lines.extend(
            (entries.len() > SHOWN)
                .then(|| format!("  and {} more, which --json lists", entries.len() - SHOWN)),
        );
    };

    let findings = |findings: &[Finding]| findings.iter().map(finding).collect();
    section("Ran twice", findings(&audit.doubles));
    section("No outcome is on record", findings(&audit.gaps));
    section("Missed or lost, with a reason", findings(&audit.explained));
    section("Not checked", findings(&audit.unchecked));
    let outages = audit.outages.iter().rev();
    section(
        "No majority",
        outages
            .map(|gap| {
                format!(
                    "{} to {} ({})",
                    print::time(gap.from),
                    print::time(gap.to),
                    span(gap.to.since(gap.from))
                )
            })
            .collect(),
    );
    let changes = audit.changes.iter().rev().map(|change| {
        let job = change
            .job
            .as_ref()
            .map(|job| format!("{job}: "))
            .unwrap_or_default();
        format!(
            "{}  {job}{}, by {}",
            print::time(change.at),
            change.what,
            change.by
        )
    });
    section("Changes, newest first", changes.collect());
    lines
}

fn lost(loss: &LossView) -> String {
    let cause = if loss.restored {
        "the cluster was restored from a backup"
    } else {
        "most nodes' stores went back in time. Firings of that time may have run twice"
    };
    format!(
        "Nothing is known from {} to {}, because {cause}.",
        print::time(loss.from),
        print::time(loss.to)
    )
}

fn verdict(audit: &Audit) -> String {
    if !audit.doubles.is_empty() || !audit.gaps.is_empty() {
        let (doubles, gaps) = (
            print::count(audit.doubles.len(), "double"),
            print::count(audit.gaps.len(), "gap"),
        );
        format!("Found {doubles} and {gaps}.")
    } else if audit.unchecked.is_empty() && audit.losses.is_empty() {
        "No firing ran twice, and every firing has a recorded outcome.".into()
    } else {
        "In the part that could be checked, there is no double and no gap.".into()
    }
}

fn finding(
    Finding {
        job,
        from,
        through,
        detail,
    }: &Finding,
) -> String {
    let last = if through == from {
        String::new()
    } else {
        format!(" through {}", print::time(*through))
    };
    format!("{job} at {}{last}: {detail}", print::time(*from))
}
