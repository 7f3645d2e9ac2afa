//! One wrong clock changes nothing.

use std::collections::BTreeSet;

use onecron_tests::*;

use crate::{TICK, many};

#[test]
fn one_wrong_clock_changes_nothing_even_on_the_leader() {
    let cluster = Setup::default()
        .alone()
        .start(&many(3, "", "* * * * * * {mark}"));
    for node in [cluster.follower(), cluster.leader()] {
        for (offset, words) in [(30, "30s ahead"), (-30, "30s behind"), (3600, "1h ahead")] {
            cluster.set_clock(node, offset);
            cluster.says("status", &format!("the clock of n{node} is {words}"));
            let reported = cluster.json("status")["nodes"][node - 1]["clock_offset_ms"]
                .as_i64()
                .unwrap();
            assert!((reported - offset * 1000).abs() < 100, "{reported}");
            cluster.let_run("j0", 3);
        }
        cluster.set_clock(node, 0);
    }

    cluster.says("status", "healthy");
    let marks = cluster.marks();
    assert_eq!(assert_each_once(&marks), BTreeSet::new());
    // Following a wrong clock would make a run 30 s early or late.
    assert!(
        marks.iter().all(|mark| (0.0..15.0).contains(&mark.late())),
        "{marks:#?}"
    );
    assert!(
        shares(&marks).values().all(|share| *share > 30.0),
        "a node with a wrong clock keeps working"
    );
}

#[test]
fn a_wrong_clock_at_the_start_or_beside_one_other_changes_nothing() {
    let mut cluster = Setup::default().prepare(TICK);
    cluster.set_clock(1, -30);
    let started = now() as i64;
    cluster.start_all();
    cluster.let_run("tick", 2);
    cluster.stop([3]);
    cluster.let_run("tick", 4);
    let marks = cluster.marks();
    assert_eq!(assert_each_once(&marks), BTreeSet::new());
    assert!(
        marks[0].scheduled >= started
            && marks.iter().all(|mark| (0.0..15.0).contains(&mark.late())),
        "{marks:#?}"
    );
}

#[test]
fn when_every_clock_was_ahead_the_fence_holds_until_it_is_reset() {
    let mut cluster = Setup::default().prepare(TICK);
    (1..=3).for_each(|node| cluster.set_clock(node, 3600));
    cluster.start_all();
    cluster.marked("tick", 2);
    (1..=3).for_each(|node| cluster.set_clock(node, 0));

    // Each node takes the step in its own round, and the reset is judged by the leader's time.
    for node in 1..=3 {
        cluster.says(
            &format!("status --addr {}", cluster.address(node)),
            "tick will not fire until",
        );
    }
    assert!(cluster.marks().iter().all(|mark| mark.late() < -3000.0));

    cluster.ok("locks reset tick");
    wait("it fires at the right time", || {
        cluster
            .marks()
            .last()
            .is_some_and(|mark| mark.late() >= 0.0)
    });
    cluster.cli("audit").expect(0, "tick: reset the fence");
}

#[test]
fn a_guess_at_the_time_blames_no_node_and_misses_no_firing() {
    let mut cluster = Cluster::start("");
    let at = now() as i64 + 15;
    cluster.set_jobs(&format!("[strict deadline=2s]\n{} {{mark}}", once_at(at)));
    cluster.stop_all();

    // The slow clock shows a time after the last entry, so nothing tells which of the two is wrong.
    for (node, offset) in [(1, 20), (2, 0), (3, 20)] {
        cluster.set_clock(node, offset);
    }
    cluster.up([1, 2]);
    let status = cluster.says("status", "cluster time is a guess");
    assert!(!status.contains("the clock of"), "{status}");

    cluster.up([3]);
    cluster.says("status", "the clock of n2 is 20s behind");
    assert_eq!(cluster.marked("strict", 1)[0].scheduled, at);
}
