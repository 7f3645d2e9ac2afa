//! Networks that are slow, or only partly there.

use std::time::Duration;

use onecron_tests::*;

use crate::TICK;

#[test]
fn any_connected_majority_makes_progress() {
    let mut cluster = Setup {
        voters: Some(5),
        ..Setup::default()
    }
    .relayed()
    .start(TICK);
    let leader = cluster.leader();
    let others = Vec::from_iter((1..=5).filter(|node| *node != leader));

    // The leader still reaches one node, whose vote the other two need.
    cluster.kill(others[0]);
    cluster.cut_between(leader, others[1]);
    cluster.cut_between(leader, others[2]);
    cluster.let_run("tick", 4);
    assert_each_once(&cluster.marks());
}

#[test]
fn a_cluster_forms_and_fails_over_across_a_round_trip_of_half_a_second() {
    let setup = Setup {
        delay: Duration::from_millis(250),
        ..Setup::flags("--lease 10s")
    };
    let mut cluster = setup.relayed().prepare("[slow]\n@every 4s {mark}");
    cluster.start_all();
    cluster.marked("slow", 1);
    cluster.says("status", "round trips or syncs are slow");

    cluster.kill(cluster.leader());
    cluster.let_run("slow", 2);
    assert_each_once(&cluster.marks());
}
