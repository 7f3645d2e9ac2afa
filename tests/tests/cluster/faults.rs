//! Never twice, never silent and never together, while nodes die, freeze and are cut off.

use std::{collections::BTreeSet, time::Instant};

use onecron_tests::*;
use rustix::process::Signal;

use crate::{TICK, many};

/// Asserts that nothing ran twice, and that every firing that left no mark is on record as lost on a node that died.
#[track_caller]
fn assert_accounted_for(cluster: &Cluster, died: &[usize]) {
    let runs = cluster.rows("runs --limit 100000");
    let lost = runs.iter().filter(|run| {
        run["outcome"] == "lost" && died.contains(&Cluster::number(run["node"].as_str().unwrap()))
    });
    let lost: BTreeSet<_> = lost
        .map(|run| {
            (
                run["job"].as_str().unwrap().to_owned(),
                seconds(run["scheduled"].as_str().unwrap()),
            )
        })
        .collect();
    let marks: Vec<_> = cluster
        .marks()
        .into_iter()
        .filter(|mark| mark.note.is_empty())
        .collect();
    assert_eq!(&assert_each_once(&marks) - &lost, BTreeSet::new());
    cluster
        .cli("audit")
        .expect(0, "every firing has a recorded outcome");
}

#[test]
fn twenty_jobs_run_once_each_and_evenly() {
    let mut cluster = Setup::default()
        .alone()
        .start(&many(20, "", "* * * * * * {mark}"));
    cluster.marked("j0", 12);
    cluster.ok("pause --all");
    cluster.says("status", "0 running");
    let status = cluster.json("status");
    cluster.stop_all();

    let marks = cluster.marks();
    assert_eq!(assert_each_once(&marks), BTreeSet::new());
    let shares = shares(&marks);
    assert!(
        shares.len() == 3 && shares.values().all(|share| (30.0..=37.0).contains(share)),
        "{shares:?}"
    );
    let claims: u64 = status["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["claims"].as_u64().unwrap())
        .sum();
    assert!(
        claims <= marks.len() as u64 + 20,
        "{claims} claims for {} firings",
        marks.len()
    );
}

#[test]
fn killed_nodes_and_a_full_restart_repeat_nothing() {
    let mut cluster = Cluster::start(&many(6, "", "* * * * * * {mark}; sleep 0.4"));
    let mut died = Vec::new();
    for pick in [Cluster::leader, Cluster::follower] {
        let node = pick(&cluster);
        cluster.let_run("j0", 2);
        cluster.kill(node);
        died.push(node);
        (0..6).for_each(|job| cluster.let_run(&format!("j{job}"), 1));
        cluster.up([node]);
    }

    cluster.outage(0);
    (0..6).for_each(|job| cluster.let_run(&format!("j{job}"), 2));
    assert_accounted_for(&cluster, &died);
    assert!(
        cluster
            .rows("runs --limit 1000")
            .iter()
            .any(|run| run["outcome"] == "lost")
    );
}

#[test]
fn every_firing_has_a_run_or_a_reason_after_many_elections() {
    let mut cluster = Cluster::start(TICK);
    for _ in 0..8 {
        let leader = cluster.leader();
        cluster.kill(leader);
        cluster.leader();
        cluster.up([leader]);
    }
    cluster.let_run("tick", 2);
    assert_accounted_for(&cluster, &[1, 2, 3]);
}

#[test]
fn restarting_every_node_just_after_a_run_starts_nothing() {
    let mut cluster = Cluster::start("");
    cluster.set_jobs(&format!("{TICK}[once]\n{} {{mark}}", crate::once_in(5)));
    cluster.marked("once", 1);
    (1..=3).for_each(|node| cluster.kill(node));
    cluster.start_all();
    cluster.let_run("tick", 2);
    assert_eq!(cluster.marks_of("once").len(), 1);
}

const LONG: &str = "sleep 600 & {mark} $$ $!; wait";

/// Starts the job `long`, and returns its node and its two processes.
fn start_long(cluster: &Cluster) -> (usize, Vec<String>) {
    let before = cluster.marks_of("long").len();
    cluster.ok("run long");
    let mark = cluster.marked("long", before + 1).pop().unwrap();
    (
        Cluster::number(&mark.node),
        mark.note.split(' ').map(str::to_owned).collect(),
    )
}

#[test]
fn no_child_outlives_its_node_its_warden_or_both() {
    let mut cluster = Cluster::start(&format!("[long]\n{NEVER} {LONG}"));
    let (node, processes) = start_long(&cluster);
    cluster.kill(node);
    wait("the warden kills the group", || {
        !processes.iter().any(is_alive)
    });

    cluster.run_with("long", "unreachable");
    cluster.up([node]);
    assert_eq!(
        cluster.run_with("long", "lost")["reason"],
        "its node restarted"
    );

    let (node, processes) = start_long(&cluster);
    cluster.signal(cluster.warden(node), Signal::KILL);
    cluster.says("runs long", "warden died");
    assert!(!processes.iter().any(is_alive));

    let (node, processes) = start_long(&cluster);
    cluster.kill_with_warden_and_keepers(node);
    assert!(processes.iter().all(is_alive));
    cluster.up([node]);
    assert!(!processes.iter().any(is_alive));
}

#[test]
fn a_new_leader_keeps_the_overlap_ban() {
    let mut cluster = Cluster::start("");
    let (leader, other) = (cluster.leader(), cluster.follower());
    cluster.set_jobs(&format!(
        "[slow placement=prefer:n{other}]\n* * * * * * {{mark}} start; sleep 6; {{mark}} end"
    ));
    cluster.marked("slow", 1);
    cluster.kill(leader);
    let marks = cluster.marked("slow", 3);
    assert_eq!(
        marks[..3]
            .iter()
            .map(|mark| &*mark.note)
            .collect::<Vec<_>>(),
        ["start", "end", "start"]
    );
    assert_eq!(
        cluster.run_with("slow", "succeeded")["token"],
        marks[0].token
    );
}

/// The job writes all the time, so two runs at once would show as interleaved tokens.
fn assert_replacement_never_overlaps(cluster: &Cluster, isolate: impl Fn(usize)) {
    let first = cluster.marked("busy", 1).remove(0);
    isolate(Cluster::number(&first.node));
    wait("another node runs it", || {
        cluster
            .marks()
            .iter()
            .filter(|mark| mark.node != first.node)
            .count()
            > 10
    });
    assert!(cluster.marks().is_sorted_by_key(|mark| mark.token));
    assert!(!is_alive(&first.note));
    assert_eq!(cluster.run_with("busy", "lost")["token"], first.token);
}

const BUSY: &str = "[busy]\n* * * * * * while :; do {mark} $$; sleep 0.05; done";

#[test]
fn a_cut_off_node_stops_its_run_before_the_next_starts() {
    let cluster = Setup::default().relayed().start(BUSY);
    assert_replacement_never_overlaps(&cluster, |node| cluster.cut(node, true));
}

#[test]
fn a_frozen_node_has_its_run_stopped_before_the_next_starts() {
    let cluster = Cluster::start(BUSY);
    assert_replacement_never_overlaps(&cluster, |node| {
        cluster.signal(cluster.pid(node), Signal::STOP)
    });
}

#[test]
fn a_long_run_outlives_a_partition_and_its_real_result_counts() {
    let job = format!("[long]\n{NEVER} {{mark}}; until [ -e go ]; do sleep 0.1; done; exit 7");
    let cluster = Setup::default().relayed().start(&job);
    let (node, _) = start_long(&cluster);
    cluster.cut(node, true);
    cluster.run_with("long", "unreachable");
    cluster.cli("run long").expect(75, "holds its lock");
    cluster.cli("why long").expect(0, "keeps the lock until");
    cluster.cut(node, false);
    cluster.run_with("long", "running");
    cluster.write("go", "");
    assert_eq!(cluster.run_with("long", "failed")["exit_code"], 7);
    assert_eq!(cluster.rows("runs long").len(), 1);
}

#[test]
fn an_operator_can_vouch_that_a_machine_is_dead() {
    let mut cluster = Cluster::start(&format!("[long]\n{NEVER} {LONG}"));
    let (node, _) = start_long(&cluster);
    cluster.kill(node);
    cluster.run_with("long", "unreachable");
    cluster.cli("locks release long").expect(1, "--force");
    cluster.ok("locks release --force long");
    assert!(cluster.rows("locks long")[0]["holder"].is_null());
    assert_ne!(start_long(&cluster).0, node);
}

#[test]
fn without_a_majority_nothing_runs_and_the_cli_says_why() {
    let mut cluster = Cluster::start(TICK);
    for survivor in [Cluster::leader, Cluster::follower] {
        let survivor = survivor(&cluster);
        let others: Vec<_> = (1..=3).filter(|node| *node != survivor).collect();
        cluster.let_run("tick", 1);
        others.iter().for_each(|node| cluster.kill(*node));
        let down_since = now();

        let asked = Instant::now();
        cluster
            .cli("status")
            .expect(69, "no majority")
            .expect(69, "(stale")
            .expect(
                69,
                &format!("cannot reach n{} or n{}", others[0], others[1]),
            );
        assert!(asked.elapsed().as_secs() < 8);
        let locks = cluster.cli("locks --json").expect(69, "stale").json();
        assert_eq!(
            (&locks[0]["name"], &locks[0]["stale"]),
            (&"tick".into(), &true.into())
        );
        cluster.cli("pause tick").expect(69, "no majority");
        assert!(
            cluster
                .marks()
                .iter()
                .all(|mark| (mark.scheduled as f64) < down_since)
        );

        cluster.up(others);
        cluster.let_run("tick", 1);
        cluster
            .cli(&format!("why tick {}", rfc3339(down_since as i64 + 3)))
            .expect(0, "had no majority from");
    }
    assert_accounted_for(&cluster, &[1, 2, 3]);
}

#[test]
fn sigterm_hands_over_takes_no_new_work_and_lets_runs_finish() {
    let mut cluster = Cluster::start("");
    let leader = cluster.leader();
    cluster.set_jobs(&format!(
        "{TICK}[long placement=prefer:n{leader}]\n{NEVER} {{mark}}; until [ -e go ]; do sleep 0.1; done"
    ));
    start_long(&cluster);
    cluster.signal(cluster.pid(leader), Signal::TERM);
    cluster.says("nodes", "stopping");
    let stopping_since = now();
    wait("another node leads", || cluster.leader() != leader);

    // Longer than the lease, which it must go on renewing.
    cluster.let_run("tick", 5);
    cluster.write("go", "");
    assert_eq!(cluster.ended(leader), Some(0));

    assert_eq!(cluster.rows("runs long")[0]["outcome"], "succeeded");
    let ticks = cluster.marks_of("tick");
    assert_eq!(assert_each_once(&ticks), BTreeSet::new());
    assert!(
        ticks
            .iter()
            .all(|mark| (mark.scheduled as f64) < stopping_since
                || mark.node != format!("n{leader}"))
    );
}

#[test]
fn a_run_that_outlasts_the_grace_period_is_stopped_and_recorded() {
    let mut cluster = Setup::flags("--grace 500ms").start(&format!("[long]\n{NEVER} {LONG}"));
    let (node, processes) = start_long(&cluster);
    cluster.stop([node]);
    assert!(!processes.iter().any(is_alive));
    assert!(
        cluster.run_with("long", "killed")["reason"]
            .as_str()
            .unwrap()
            .contains("grace period")
    );
}

#[test]
fn a_result_that_found_no_majority_is_reported_after_the_restart() {
    let mut cluster = Cluster::start(&format!(
        "[long]\n{NEVER} {{mark}}; until [ -e go ]; do sleep 0.1; done"
    ));
    let (node, _) = start_long(&cluster);
    (1..=3)
        .filter(|other| *other != node)
        .for_each(|other| cluster.kill(other));
    cluster.write("go", "");
    cluster.stop([node]);
    cluster.start_all();
    cluster.run_with("long", "succeeded");
}
