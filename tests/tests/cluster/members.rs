//! Who is in the cluster.

use onecron_tests::*;

use crate::TICK;

#[test]
fn nodes_start_in_any_order_and_wait_for_all_founders() {
    let mut cluster = Setup::default().prepare(TICK);
    [3, 1]
        .into_iter()
        .for_each(|node| cluster.spawn(node, cluster.serve(node)));
    wait("they say what they wait for", || {
        cluster
            .read("log1")
            .contains(&format!("cannot reach {}", cluster.address(2)))
    });
    cluster.cli("status").expect(69, "is in no cluster yet");
    cluster.up([2]);
    cluster.says("status", "healthy");
    cluster.marked("tick", 1);
}

#[test]
fn a_wiped_node_comes_back_as_a_new_member_by_itself() {
    let mut cluster = Cluster::start(TICK);
    for node in [1, 2] {
        cluster.let_run("tick", 1);
        cluster.wipe(node);
        cluster.up([node]);
    }
    cluster.stop([3]);
    cluster.let_run("tick", 2);
    assert!(assert_each_once(&cluster.marks()).is_empty());
    assert_eq!(cluster.rows("nodes").len(), 3);
}

#[test]
fn one_node_grows_to_three_and_its_wiped_founder_does_not_found_again() {
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .prepare(TICK);
    let start_founder = |cluster: &mut Cluster| {
        let mut alone = cluster.serve(1);
        alone.env_remove("ONECRON_PEERS");
        cluster.spawn(1, alone);
    };

    start_founder(&mut cluster);
    cluster.marked("tick", 1);
    cluster.up([2, 3]);
    cluster.wipe(1);
    start_founder(&mut cluster);
    cluster.says(&format!("status --addr {}", cluster.address(2)), "healthy");
    cluster.let_run("tick", 3);
    assert!(assert_each_once(&cluster.marks()).is_empty());

    cluster.stop([3]);
    cluster.cli("nodes remove n2").expect(1, "");
    cluster.ok("nodes remove n3");
    cluster.says("status", "healthy");
}

#[test]
fn all_three_addresses_may_change() {
    let mut cluster = Cluster::start(TICK);
    cluster.stop_all();
    cluster.move_network();
    cluster.start_all();
    cluster.let_run("tick", 1);
}

#[test]
fn a_node_of_another_cluster_or_with_a_taken_name_is_refused() {
    let mut cluster = Cluster::start(TICK);
    let mut alone = cluster.serve(4);
    alone.env_remove("ONECRON_JOIN");
    cluster.spawn(4, alone);
    wait("it has founded its own", || {
        cluster.read("log4").contains("ready")
    });
    cluster.stop([4]);
    Ran::of(&mut cluster.serve(4)).expect(1, "belongs to another cluster");
    Ran::of(cluster.serve(5).args(["--name", "n2"]))
        .expect(1, "a node named n2 is already running");
    assert_eq!(cluster.rows("nodes").len(), 3);
}
