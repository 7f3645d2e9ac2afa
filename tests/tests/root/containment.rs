//! The stops of the cluster suite, as root: with `su` too, and in both kinds of containment.

use std::fs;

use onecron_tests::*;

macro_rules! in_both_containments {
    ($($scenario:ident),*) => {$(
        mod $scenario {
            use super::*;

            #[test]
            #[ignore = "needs root and cgroup v2"]
            fn with_a_cgroup() {
                Escapes::start(Trial::CgroupAsRoot).$scenario();
            }

            #[test]
            #[ignore = "needs root"]
            fn with_a_session() {
                Escapes::start(Trial::SessionAsRoot).$scenario();
            }
        }
    )*};
}

in_both_containments!(
    stop_jobs_on_request,
    stop_jobs_of_failing_nodes,
    stop_jobs_whose_keepers_die,
    stop_commands_under_locks
);

#[test]
#[ignore = "needs root and cgroup v2"]
fn no_cgroup_is_left_behind_and_a_daemon_is_moved_out_of_its_runs() {
    let report = "grep ^0:: /proc/self/cgroup";
    let jobs = format!(
        "[daemon]\n{NEVER} {report}; while [ -e secret ]; do sleep 0.1; done & echo $! > daemon\n\
         [killed timeout=200ms]\n{NEVER} {report}; sleep 60\n[plain]\n{NEVER} {report}"
    );
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start(&jobs);
    let mut reports = ["daemon", "killed", "plain"]
        .map(|job| cluster.cli(&format!("run {job} --wait")).stdout)
        .to_vec();
    reports.push(cluster.ok(&format!("lock x -- {report}")));
    cluster.stop_all();

    let own = onecron_node::keeper::own_cgroup().unwrap();
    for report in reports {
        let cgroup = own.join(report.trim().rsplit('/').next().unwrap());
        assert!(report.contains("/onecron-"), "{report}");
        wait("the cgroup is gone", || !cgroup.exists());
    }
    assert!(is_alive(cluster.read("daemon").trim()));
}

#[test]
#[ignore = "needs root"]
fn a_node_that_cannot_start_processes_hands_its_firings_back_and_recovers() {
    // Root is not bound by the limit, so the node gets a user id that nothing else has.
    const AS_USER: &str = "setpriv --reuid=61234 --regid=61234 --clear-groups";
    let mut cluster = Setup::each(&["--data open/data"]).prepare("");
    cluster.open_to_all("open");
    fs::copy(binary(), cluster.path("onecron")).unwrap();
    cluster.write_program(
        "as-user",
        &format!("#!/bin/sh\nshift\nexec {AS_USER} ./onecron \"$@\"\n"),
    );
    cluster.spawn(
        1,
        through(cluster.path("as-user").to_str().unwrap(), cluster.serve(1)),
    );
    cluster.up([2, 3]);
    cluster.set_jobs(&format!("[probe placement=prefer:n1]\n{NEVER} true"));
    cluster.assert_takes_work_again(1, "probe");

    let limit = |cluster: &Cluster, processes: u32| {
        let warden = cluster.warden(1);
        for pid in children_of(warden)
            .into_iter()
            .chain([warden, cluster.pid(1)])
        {
            sh(&format!(
                "{AS_USER} prlimit --pid {pid} --nproc={processes}: || [ ! -e /proc/{pid} ]"
            ));
        }
    };

    limit(&cluster, 1);
    cluster.ok("run probe --wait");
    assert_ne!(cluster.rows("runs probe")[0]["node"], "n1");
    cluster.assert_unfit(1, "cannot start processes", "no processes");

    limit(&cluster, 1_000);
    cluster.assert_takes_work_again(1, "probe");
}
