//! Large job sets, bursts and long logs. How fast they are is for `just bench`.

use onecron_tests::*;

use crate::{TICK, many, once_in};

#[test]
fn two_thousand_jobs_at_once_cause_no_crash_and_no_election() {
    let cluster = Setup::flags("--lease 10s").alone().start("");
    let term = cluster.term();
    cluster.set_jobs(&many(2_000, "", &format!("{} {{mark}}", once_in(4))));
    wait("all have run", || cluster.marks().len() >= 2_000);
    cluster.says("audit", "2000 succeeded");
    assert_eq!((cluster.marks().len(), cluster.term()), (2_000, term));
}

#[test]
fn a_hundred_thousand_jobs_are_applied_and_more_than_the_limit_is_refused() {
    let cluster = Setup::flags("--lease 10s").alone().start(TICK);
    let lines = |count| {
        (0..count)
            .map(|n| format!("{} {} 1 1 * /srv/bin/report --tenant {n}\n", n % 60, n % 24))
            .collect::<String>()
    };
    cluster.write("big", &lines(100_000));
    cluster.cli("apply big --as big").expect(0, "100000 added");
    assert_eq!(cluster.ok("jobs").lines().count(), 100_002);
    cluster.let_run("tick", 1);
    assert!(assert_each_once(&cluster.marks()).is_empty());

    cluster.write("bigger", &lines(100_000).replace("report", "other"));
    cluster.cli("apply bigger --as bigger").expect(1, "at most 200000 jobs");
    cluster.write("bigger", &lines(200_001));
    cluster.cli("check bigger").expect(1, "bigger:200001: too many jobs");
}

#[test]
fn the_log_is_purged_and_a_node_far_behind_catches_up_by_snapshot() {
    let mut cluster = Setup::default().alone().start(TICK);
    cluster.marked("tick", 1);
    let behind = cluster.follower();
    cluster.stop([behind]);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut callers = tokio::task::JoinSet::new();
        for (client, n) in (0..16).map(|n| (cluster.client(), n)) {
            callers.spawn(async move {
                for _ in 0..400 {
                    client.try_lock(&format!("lock{n}"), None).await.unwrap().unwrap().release().await;
                }
            });
        }
        callers.join_all().await;
    });
    wait("there is a snapshot", || cluster.path(&format!("data{}/snapshot", cluster.leader())).exists());
    cluster.up([behind]);
    assert!(cluster.path(&format!("data{behind}/snapshot")).exists());

    cluster.outage(0);
    cluster.let_run("tick", 3);
    assert!(assert_each_once(&cluster.marks()).is_empty());
    cluster.ok(&format!("audit --addr {}", cluster.address(behind)));
    assert!(
        (1..=3).all(|node| cluster
            .path(&format!("data{node}/store/blobs"))
            .read_dir()
            .unwrap()
            .next()
            .is_none())
    );
}
