//! `onecron status`

use onecron_core::{
    Problem, Time, span,
    view::{JobTrouble, NodeView, ProgramView, StateCount, Status},
};
use onecron_protocol::operation::GetStatus;

use crate::{connect::Target, failure::CliResult, print};

pub async fn run(target: &Target) -> CliResult {
    let seen = target.ask(GetStatus {}).await?;
    print::answer(&seen, target.json, |status| {
        print::lines(summary(status, seen.stale.as_ref()))?;
        for problem in &status.problems {
            print::lines([
                String::new(),
                format!("problem: {}", problem.message),
                format!("hint: {}", problem.hint),
            ])?;
        }
        for count in status
            .states
            .iter()
            .filter(|count| count.state.needs_attention())
        {
            print::lines(jobs_in_state(status, count))?;
        }
        members(status)?;
        for note in &status.notes {
            print::lines([
                String::new(),
                format!("note: {}", note.message),
                format!("hint: {}", note.hint),
            ])?;
        }
        Ok(())
    })
}

fn summary(status: &Status, stale: Option<&Problem>) -> [String; 4] {
    let troubled = status
        .states
        .iter()
        .filter(|count| count.state.needs_attention() && count.jobs > 0);
    let troubled = Vec::from_iter(troubled.map(|count| format!("{} {}", count.jobs, count.state)));
    let jobs = if stale.is_some() {
        format!("none of the {} can start without a majority", status.jobs)
    } else if troubled.is_empty() {
        format!("{} in all, and none needs attention", status.jobs)
    } else {
        format!("{} ({} in all)", troubled.join(", "), status.jobs)
    };

    let mut cluster = match stale {
        Some(why) => why.message.clone(),
        None if status.healthy => "healthy".into(),
        None => format!(
            "working, with {}",
            print::count(status.problems.len(), "problem")
        ),
    };
    if status.dry_run {
        cluster += " (dry run: nothing is executed)";
    }

    [
        format!("jobs     {jobs}"),
        format!("cluster  {cluster}"),
        format!(
            "runs     {} running, {} waiting to start",
            status.running, status.waiting
        ),
        format!(
            "time     {} (schedules are in {})",
            print::time(status.time),
            print::or_dash(status.timezone.as_ref())
        ),
    ]
}

fn jobs_in_state(status: &Status, StateCount { state, jobs }: &StateCount) -> Vec<String> {
    let mut lines = Vec::new();
    let mut unlisted = *jobs;
    for trouble in status
        .attention
        .iter()
        .filter(|trouble| trouble.state == *state)
    {
        lines.push(String::new());
        lines.extend(trouble_lines(trouble, Some(status.time)));
        unlisted -= trouble.jobs;
    }
    if unlisted > 0 {
        lines.push(String::new());
        lines.push(format!(
            "{state}: {unlisted} more, which `onecron jobs --state {state}` lists"
        ));
    }
    lines
}

/// Without the present time, it says when and not how long ago.
pub fn trouble_lines(trouble: &JobTrouble, now: Option<Time>) -> Vec<String> {
    let mut heading = format!("{}: {}", trouble.state, trouble.job);
    if trouble.jobs > 1 {
        heading += &format!(" and {} more", trouble.jobs - 1);
    }
    match (trouble.since, now) {
        (Some(since), Some(now)) => heading += &format!(" ({} ago)", span(now.since(since))),
        (Some(since), None) => heading += &format!(" ({})", print::time(since)),
        (None, _) => {}
    }

    let mut lines = vec![heading, format!("  {}", trouble.cause)];
    lines.extend(trouble.last_line.iter().map(|line| format!("  | {line}")));
    lines.extend(
        trouble
            .diff_command
            .iter()
            .map(|diff| format!("  Its file has changed since it last succeeded: {diff}")),
    );
    lines.push(format!("  next: {}", trouble.command));
    lines
}

/// A team is shown no nodes.
fn members(status: &Status) -> CliResult {
    if !status.nodes.is_empty() {
        let heading = [
            "NODE",
            "ROLE",
            "STATE",
            "ADDRESS",
            "RUNS GOING",
            "CLOCK OFF BY",
            "STOPS RUNS BY",
        ];
        print::lines([""])?;
        print::table(heading, status.nodes.iter().map(node_row))?;
    }
    if !status.programs.is_empty() {
        print::lines([""])?;
        print::table(
            ["PROGRAM", "STATE", "RUNS GOING"],
            status.programs.iter().map(program_row),
        )?;
    }
    Ok(())
}

fn node_row(node: &NodeView) -> [String; 7] {
    [
        node.name.to_string(),
        node.role.clone(),
        node.state.clone(),
        print::or_dash(node.address.as_ref()),
        format!("{} of {}", node.running, node.max_running),
        print::or_dash(node.clock_offset_ms.map(|offset| format!("{offset:+}ms"))),
        print::or_dash(node.containment),
    ]
}

fn program_row(process: &ProgramView) -> [String; 3] {
    let state = if process.up { "active" } else { "unreachable" };
    [
        process.name.to_string(),
        state.into(),
        format!("{} of {}", process.running, process.max_running),
    ]
}
