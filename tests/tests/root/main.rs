//! What needs root or libfaketime. `just test-root` runs these.

mod containment;
mod disks;
mod users;

use onecron_tests::*;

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
