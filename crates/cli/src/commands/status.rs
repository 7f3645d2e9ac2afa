//! `onecron status`

use onecron_core::view::NodeView;
use onecron_protocol::operation::GetStatus;

use crate::{connect::Target, failure::CliResult, print};

pub async fn run(target: &Target) -> CliResult {
    let seen = target.ask(GetStatus {}).await?;
    print::answer(&seen, target.json, |status| {
        let health = match &seen.stale {
            Some(why) => why.message.clone(),
            None if status.healthy => "healthy".into(),
            None => format!(
                "running, with {}",
                print::count(status.problems.len(), "problem")
            ),
        };

        let dry = if status.dry_run {
            " (dry run: nothing is executed)"
        } else {
            ""
        };
        // A team is shown no nodes.
        let has_nodes = !status.nodes.is_empty();
        print::lines([format!("cluster  {health}{dry}")])?;
        if has_nodes {
            print::lines([format!(
                "leader   {}",
                print::or_dash(status.leader.as_ref())
            )])?;
        }
        print::lines([
            format!(
                "time     {} (jobs run in {})",
                print::time(status.time),
                print::or_dash(status.timezone.as_ref())
            ),
            format!(
                "jobs     {} ({} paused), {} running, {} waiting",
                status.jobs, status.paused, status.running, status.waiting
            ),
        ])?;
        if has_nodes {
            print::lines([""])?;
            print::table(
                [
                    "NODE",
                    "ROLE",
                    "STATE",
                    "ADDRESS",
                    "CONTAINMENT",
                    "CLOCK",
                    "RUNNING",
                    "CLAIMS",
                    "EARLY",
                    "LATE",
                ],
                status.nodes.iter().map(row),
            )?;
        }
        if !status.programs.is_empty() {
            print::lines([""])?;
            print::table(
                ["PROGRAM", "STATE", "RUNNING"],
                status.programs.iter().map(|process| {
                    let state = if process.up { "active" } else { "unreachable" };
                    [
                        process.name.to_string(),
                        state.into(),
                        format!("{}/{}", process.running, process.max_running),
                    ]
                }),
            )?;
        }

        let problems = status.problems.iter().map(|notice| ("problem", notice));
        let notes = status.notes.iter().map(|notice| ("note", notice));
        let mut lines = Vec::new();
        for (kind, notice) in problems.chain(notes) {
            lines.extend([
                format!("{kind}: {}", notice.message),
                format!("hint: {}", notice.hint),
            ]);
        }
        if !lines.is_empty() {
            lines.insert(0, String::new());
        }
        print::lines(lines)
    })
}

fn row(node: &NodeView) -> [String; 10] {
    [
        node.name.to_string(),
        node.role.clone(),
        node.state.clone(),
        print::or_dash(node.address.as_ref()),
        print::or_dash(node.containment),
        print::or_dash(node.clock_offset_ms.map(|offset| format!("{offset:+}ms"))),
        node.running.to_string(),
        node.claims.to_string(),
        node.early_claims.to_string(),
        node.late_claims.to_string(),
    ]
}
