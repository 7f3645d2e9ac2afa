//! Who is in the cluster.

use onecron_tests::*;
use rustix::process::Signal;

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
fn one_node_grows_only_once_its_flags_would_not_found_again() {
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start(TICK);
    Ran::of(&mut cluster.serve(2)).expect(1, "first restart n1 with --peers");
    cluster.prepare_to_grow();
    cluster.up([2, 3]);

    // With the others out of reach, a founder with a new disk waits.
    cluster.wipe(1);
    [2, 3]
        .into_iter()
        .for_each(|node| cluster.signal(cluster.pid(node), Signal::STOP));
    cluster.spawn(1, cluster.serve(1));
    cluster.logs(1, "waiting for the cluster");
    [2, 3]
        .into_iter()
        .for_each(|node| cluster.signal(cluster.pid(node), Signal::CONT));
    cluster.says("status", "healthy");
    cluster.let_run("tick", 2);
    assert!(assert_each_once(&cluster.marks()).is_empty());

    cluster.stop([3]);
    cluster.cli("nodes remove n2").expect(1, "");
    cluster.ok("nodes remove n3");
    cluster.says("status", "healthy");
}

#[test]
fn a_removed_node_stays_out_until_it_is_given_an_empty_directory() {
    let mut cluster = Cluster::start("");
    cluster.ok("nodes remove n3");
    assert_eq!(cluster.ended(3), Some(1));
    Ran::of(&mut cluster.serve(3))
        .expect(1, "n3 has been removed")
        .expect(1, "an empty --data");
    assert_eq!(cluster.rows("nodes").len(), 2);

    std::fs::remove_dir_all(cluster.path("data3")).unwrap();
    cluster.up([3]);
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

#[test]
fn a_node_that_founded_alone_gives_way_to_the_older_cluster_that_calls_it() {
    let mut cluster = Cluster::start(TICK);
    let start_alone = |cluster: &mut Cluster| {
        let mut alone = cluster.serve(1);
        alone.env_remove("ONECRON_PEERS");
        cluster.spawn(1, alone);
    };
    cluster.stop([1]);
    start_alone(&mut cluster);
    cluster.says(
        "status",
        "the flags of n1 would make it found another cluster",
    );

    cluster.wipe(1);
    [2, 3]
        .into_iter()
        .for_each(|node| cluster.signal(cluster.pid(node), Signal::STOP));
    let before = cluster.read("log1").matches("founding a cluster").count();
    start_alone(&mut cluster);
    wait("it has founded again", || {
        cluster.read("log1").matches("founding a cluster").count() > before
    });

    [2, 3]
        .into_iter()
        .for_each(|node| cluster.signal(cluster.pid(node), Signal::CONT));
    cluster.logs(1, "is a member of an older one");
    wait("it is back", || {
        let nodes = cluster.cli(&format!("nodes --json --addr {}", cluster.address(1)));
        nodes.code == 0 && nodes.stdout.matches("\"active\"").count() == 3
    });
    let known = cluster.marks().len();
    cluster.let_run("tick", 3);
    assert_each_once(&cluster.marks()[known..]);
}
