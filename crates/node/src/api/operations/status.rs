//! `onecron status`: the replicated state, and what each node says about itself.

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use onecron_core::{
    NodeName, Problem, State,
    limits::CLOCK_TOLERANCE,
    membership::{Card, Peer, Roster},
    model::{File, Handicap},
    span,
    view::{Containment, NodeView, Status},
};
use onecron_protocol::{Scope, operation::GetStatus};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{
    Asked, Handled,
    look::{best_state, look, work_on},
};
use crate::{
    api::Node,
    base::host,
    cluster::{
        digests::Digest,
        leader::{RESTORE_HINT, slowness},
        peers::{Internal, Lane},
    },
    exec::files,
};

/// A node that takes longer to answer counts as down.
const REPORT_TIME: Duration = Duration::from_millis(900);

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    clock_offset: Option<i64>,
    clock_is_guess: bool,
    load: u16,
    handicap: Option<Handicap>,
    containment: Option<Containment>,
    drift: Vec<String>,
    problems: Vec<Problem>,
    digests: Vec<Digest>,
    founds_alone: bool,
    /// Alerts and mail. These quote nothing of a cron file.
    #[serde(default)]
    undelivered: Vec<Problem>,
}

impl Report {
    pub fn of(node: &Node) -> Self {
        let (state, files) = (node.cluster.replica.state(), node.exec.files.lock());
        let drifts = |(name, hash): &(&String, &u64)| {
            state.file(name).map_or(File::ABSENT, File::hash) != **hash
        };
        let ignored = files
            .ignored
            .iter()
            .map(|file| Problem::new("the file is ignored", files::NAMING_RULE).in_file(file));
        let lacking = state
            .zones()
            .into_iter()
            .filter_map(|zone| onecron_schedule::Zone::named(&zone).err());
        Self {
            clock_offset: node.cluster.clock.offset(),
            clock_is_guess: node.cluster.clock.is_guess(),
            load: host::load(),
            handicap: node.exec.fitness.handicap(),
            containment: node.exec.warden.containment(),
            drift: files
                .hashes
                .iter()
                .filter(drifts)
                .take(100)
                .map(|(name, _)| name.clone())
                .collect(),
            problems: files
                .problems
                .iter()
                .cloned()
                .chain(lacking)
                .chain(ignored)
                .take(10)
                .collect(),
            digests: node.cluster.replica.digests.latest(),
            founds_alone: node.config.seeds.founds_alone(),
            undelivered: node
                .exec
                .undelivered
                .problems(&state)
                .into_iter()
                .take(10)
                .collect(),
        }
    }
}

pub async fn get_status(asked: Asked, _: GetStatus) -> Handled<Status> {
    if asked.caller.team().is_none() {
        return of_cluster(&asked.node, asked.caller.has(Scope::Admin)).await;
    }

    // The nodes and their troubles are no team's.
    let mut seen = look(&asked, |view| Ok(view.status())).await?;
    seen.data.healthy = seen.stale.is_none() && seen.data.problems.is_empty();
    Ok(seen)
}

pub async fn of_cluster(node: &Node, in_full: bool) -> Handled<Status> {
    let (reports, (state, stale)) = tokio::join!(gather(node, in_full), best_state(node));
    let is_stale = stale.is_some();
    let damage = if is_stale {
        damaged_voters(node, &reports).await
    } else {
        None
    };
    let stale = damage.clone().or(stale);
    let _turn = node.readers.acquire().await;
    work_on(node, &state, stale, |view| {
        let mut status = assemble(node, &state, view.status(), &reports, is_stale);
        if let Some(damage) = damage {
            // Starting them again would not help.
            status
                .problems
                .retain(|problem| !problem.message.ends_with(" is down"));
            status.problems.insert(0, damage.into());
        }
        Ok(status)
    })
}

/// The reports of the nodes that answer, by their ids. A problem may quote a cron file, so only `in_full` has them.
async fn gather(node: &Node, in_full: bool) -> BTreeMap<u64, Report> {
    let roster = node.cluster.consensus.roster();
    let others = roster
        .nodes
        .iter()
        .filter(|(id, _)| **id != node.cluster.id)
        .map(|(id, peer)| async move {
            Some((
                *id,
                node.cluster
                    .peers
                    .call(*id, peer, Lane::Control, REPORT_TIME, &Internal::Report)
                    .await
                    .ok()?,
            ))
        });
    let mut reports: BTreeMap<_, _> = join_all(others)
        .await
        .into_iter()
        .flatten()
        .chain([(node.cluster.id, Report::of(node))])
        .collect();
    for report in reports
        .values_mut()
        .filter(|report| !in_full && !report.problems.is_empty())
    {
        report.problems = vec![Problem::new(
            "its cron files have a problem",
            "`onecron status` with the admin scope shows it",
        )];
    }
    reports
}

/// A voter that has lost its store runs, and is silent all the same, since it is no longer that voter.
async fn damaged_voters(node: &Node, reports: &BTreeMap<u64, Report>) -> Option<Problem> {
    let (roster, peers) = (node.cluster.consensus.roster(), &node.cluster.peers);
    let silent = roster
        .other_voters(node.cluster.id)
        .filter(|(id, _)| !reports.contains_key(id));
    let ask = |(id, peer): (u64, &Peer)| {
        let (address, name) = (peers.address_of(id, peer), peer.name.clone());
        async move {
            let card = timeout(
                REPORT_TIME,
                peers.ask::<Card>(&address, REPORT_TIME, &Internal::Introduce),
            )
            .await
            .ok()?
            .ok()?;
            (*card.name == name && card.id != id).then_some(name)
        }
    };

    let mut names = Vec::from_iter(
        join_all(Vec::from_iter(silent.map(ask)))
            .await
            .into_iter()
            .flatten(),
    );
    names.sort();
    let is_hopeless = 2 * (roster.voters.len() - names.len()) <= roster.voters.len();
    (is_hopeless && !names.is_empty()).then(|| {
        Problem::new(
            format!(
                "no majority: the stores of {} are damaged or empty",
                names.join(" and ")
            ),
            RESTORE_HINT,
        )
    })
}

fn assemble(
    node: &Node,
    state: &State,
    mut status: Status,
    reports: &BTreeMap<u64, Report>,
    stale: bool,
) -> Status {
    let roster = node.cluster.consensus.roster();
    let leader = roster.leader.filter(|_| !stale);
    let mut members: Vec<_> = roster
        .nodes
        .iter()
        .filter_map(|(id, peer)| Some((peer.name.parse::<NodeName>().ok()?, *id, peer)))
        .collect();
    members.sort_by(|a, b| a.0.cmp(&b.0));
    let mut problems = Vec::new();
    for (name, id, peer) in members {
        let report = reports.get(&id);
        let mut view = onecron_core::view::node_view(
            name.clone(),
            state.members().get(&name),
            report.is_some(),
        );
        view.address = Some(node.cluster.peers.address_of(id, peer));
        if leader == Some(id) {
            (view.role, status.leader) = ("leader".into(), Some(name.clone()));
        } else if roster.voters.contains(&id) {
            view.role = "follower".into();
        }

        match report {
            Some(report) => problems.extend(describe(&mut view, report)),
            // Removing it would need the majority that is missing.
            None if stale && roster.voters.contains(&id) => {
                let hint =
                    "start it again, or if it is running, check the network between the nodes";
                problems.push(Problem::new(format!("{name} is down"), hint));
            }
            None if roster.voters.contains(&id) => {
                let hint = format!(
                    "start it again, or if it is gone for good, run `onecron nodes remove {name}`"
                );
                problems.push(Problem::new(format!("{name} is down"), hint));
            }
            None => {}
        }
        if roster.voters.len() > 1 && report.is_some_and(|report| report.founds_alone) {
            let message =
                format!("with a new disk, the flags of {name} would make it found another cluster");
            problems.push(Problem::new(
                message,
                "restart it with --peers that lists all voters, or with --join",
            ));
        }
        status.nodes.push(view);
    }

    problems.extend(divergence(&roster, reports));
    if reports.values().any(|report| report.clock_is_guess) {
        let message = "the voters' clocks disagree and no majority of them settles it, so cluster time is a guess";
        problems.push(Problem::new(
            message,
            "set the clocks right, or start the missing voter",
        ));
    }

    status
        .problems
        .splice(0..0, problems.into_iter().map(Into::into));
    status.notes.extend(slowness().map(Into::into));
    status.term = roster.term;
    status.healthy = !stale && status.problems.is_empty();
    status
}

/// Fills in what a node reports, and returns what is wrong with it.
fn describe(view: &mut NodeView, report: &Report) -> Vec<Problem> {
    let name = &view.name;
    let mut problems: Vec<_> = report
        .problems
        .iter()
        .chain(&report.undelivered)
        .map(|problem| Problem::new(format!("{name}: {problem}"), &problem.hint))
        .collect();
    if let Some(handicap) = report.handicap {
        problems.insert(
            0,
            Problem::new(
                format!("{name} takes no firings: it {handicap}"),
                handicap.hint(),
            ),
        );
        view.state = "unfit".into();
    }

    view.replica = report
        .digests
        .last()
        .map(|digest| format!("{}:{:016x}", digest.revision, digest.value));
    view.containment = report.containment;

    let offset = report.clock_offset.unwrap_or(0);
    let error = Duration::from_micros(offset.unsigned_abs());
    // On a guess, nobody knows whose clock is the wrong one.
    view.clock_ok = error <= CLOCK_TOLERANCE || report.clock_is_guess;
    if !view.clock_ok {
        // Rounded, so that a clock that is an hour off is not said to be 59m 59s off.
        let (error, side) = (
            Duration::from_millis((error.as_millis() as u64 + 50) / 100 * 100),
            if offset > 0 { "ahead" } else { "behind" },
        );
        problems.push(Problem::new(
            format!("the clock of {name} is {} {side}", span(error)),
            "it keeps to the cluster's time, but its jobs see the wrong one: check NTP there",
        ));
    }

    if !report.drift.is_empty() {
        problems.push(Problem::new(
            format!(
                "drift: {name}'s copy of {} differs from the cluster's, which is the one that runs",
                report.drift.join(", ")
            ),
            "`onecron apply FILE --dry-run` shows how they differ, and `onecron export FILE` prints the cluster's version",
        ));
    }

    view.clock_offset_ms = report
        .clock_offset
        .map(|offset| (offset + offset.signum() * 500) / 1_000);
    view.load = Some(f64::from(report.load) / 100.0);
    view.drift.clone_from(&report.drift);
    problems
}

/// Names two nodes whose replicas were not equal after the same requests, if there are any.
fn divergence(roster: &Roster, reports: &BTreeMap<u64, Report>) -> Option<Problem> {
    let digests: Vec<_> = (reports.iter())
        .filter_map(|(id, report)| Some((&roster.nodes.get(id)?.name, report.digests.iter())))
        .flat_map(|(name, digests)| digests.map(move |digest| (name, digest)))
        .collect();

    digests.iter().find_map(|(name, digest)| {
        let (other, _) = digests
            .iter()
            .find(|(_, other)| digest.contradicts(other))?;
        Some(Problem::new(
            format!(
                "the replicas of {name} and {other} differ at revision {}",
                digest.revision
            ),
            "this is a bug in onecron; `onecron backup` each node's state, and please report it",
        ))
    })
}
