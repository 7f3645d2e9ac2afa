//! What needs root or libfaketime. `just test-root` runs these.

mod containment;
mod cron;
mod disks;
mod exim;
mod names;
mod users;

use onecron_tests::*;

#[test]
#[ignore = "needs root"]
fn nodes_whose_names_have_only_ipv6_addresses_form_a_cluster() {
    let setup = Setup {
        wrapper: Some(|_| "unshare --mount ./with-names".into()),
        ..Setup::default()
    };
    let mut cluster = setup.prepare("[tick]\n* * * * * * {mark}");
    let first_port = fastrand::u16(20_000..30_000);
    let peers =
        Vec::from_iter((1..=3).map(|node| format!("n{node}=host{node}:{}", first_port + node)));
    cluster.write("hosts", "::1 host1 host2 host3\n");
    cluster.write_program("with-names", &format!("#!/bin/sh\nmount --bind hosts /etc/hosts\nexec env -u ONECRON_LISTEN ONECRON_PEERS={} \"$@\"\n", peers.join(",")));

    cluster.start_all();
    cluster.marked("tick", 1);
    cluster.ok(&format!("status --addr 127.0.0.1:{}", first_port + 1));
}

/// The other clock tests inject an offset. This one lies to the whole process.
#[test]
#[ignore = "needs libfaketime"]
fn a_node_under_libfaketime_keeps_to_the_clusters_time() {
    let library = sh("faketime -m -f +0 printenv LD_PRELOAD");
    let mut cluster = Setup::default().alone().prepare("");
    let mut skewed = cluster.serve(1);
    skewed.envs([
        ("LD_PRELOAD", library.trim()),
        ("FAKETIME", "+1h"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ]);
    cluster.spawn(1, skewed);
    cluster.up([2, 3]);
    cluster.says("status", "the clock of n1 is 1h ahead");
    cluster.set_jobs("[tick]\n* * * * * * {mark}");
    let marks = cluster.marked("tick", 7);
    assert!(assert_each_once(&marks).is_empty() && shares(&marks).len() == 3);
    // Following the wrong clock would make a run an hour early.
    assert!(
        marks.iter().all(|mark| (0.0..60.0).contains(&mark.late())),
        "{marks:#?}"
    );
}
