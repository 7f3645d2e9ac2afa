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

    cluster.write("big", &idle_jobs(100_000));
    cluster.cli("apply big --as big").expect(0, "100000 added");
    assert_eq!(cluster.ok("jobs").lines().count(), 100_002);
    cluster.let_run("tick", 1);
    assert!(assert_each_once(&cluster.marks()).is_empty());

    cluster.write("bigger", &idle_jobs(100_000).replace("report", "other"));
    cluster
        .cli("apply bigger --as bigger")
        .expect(1, "at most 200000 jobs");
    cluster.write("bigger", &idle_jobs(200_001));
    cluster
        .cli("check bigger")
        .expect(1, "bigger:200001: too many jobs");
}

#[test]
fn the_log_is_purged_and_a_node_far_behind_catches_up_by_snapshot() {
    let mut cluster = Setup::flags("--lease 10s").alone().start(TICK);
    cluster.marked("tick", 1);
    let behind = cluster.follower();
    cluster.stop([behind]);
    cluster.write("big", &idle_jobs(100_000));
    cluster.ok("apply big --as big");
    let (term, client) = (cluster.term(), cluster.client());
    block_on(async {
        for _ in 0..5_600 {
            client
                .try_lock("x", None)
                .await
                .unwrap()
                .unwrap()
                .release()
                .await;
        }
    });

    wait("there is a snapshot", || {
        cluster
            .path(&format!("data{}/snapshot", cluster.leader()))
            .exists()
    });
    cluster.up([behind]);
    assert_eq!(cluster.term(), term);
    assert!(cluster.path(&format!("data{behind}/snapshot")).exists());

    cluster.outage(0);
    cluster.let_run("tick", 3);
    assert!(assert_each_once(&cluster.marks()).is_empty());
    cluster.ok(&format!("audit --addr {}", cluster.address(behind)));
    assert!((1..=3).all(|node| {
        cluster
            .path(&format!("data{node}/store/blobs"))
            .read_dir()
            .unwrap()
            .next()
            .is_none()
    }));
}

#[test]
fn a_million_short_lived_lock_names_leave_memory_level_and_tokens_rising() {
    let cluster = Setup {
        voters: Some(1),
        ..Setup::flags("--lease 10s").alone()
    }
    .start("");
    let (client, mut last, mut resident) = (cluster.client(), 0, Vec::new());
    for round in 0..10 {
        let tokens = block_on(futures_util::future::join_all((0..2_000).map(|caller| {
            let client = client.clone();
            spawn(async move {
                let mut tokens = Vec::new();
                for n in 0..50 {
                    let guard = client
                        .try_lock(&format!("order-{round}-{caller}-{n}"), None)
                        .await;
                    tokens.push(guard.unwrap().unwrap().token().0);
                }
                tokens
            })
        })))
        .concat();
        assert!(tokens.iter().all(|token| *token > last));
        last = tokens.into_iter().max().unwrap();
        resident.push(memory(cluster.pid(1), "VmRSS"));
    }

    wait("no name is remembered", || cluster.rows("locks").is_empty());
    // A name that was kept would cost over 100 bytes, and so 50 MiB in the second half.
    assert!(
        last == 1_000_000 && resident[9] < resident[4] + 25,
        "{resident:?}"
    );
}

#[test]
fn a_large_file_that_is_no_cron_file_is_refused_at_its_hundredth_error() {
    let cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start("");
    cluster.write("jobs.cron", &"no\n".repeat(10_000_000));

    let refusal = cluster
        .cli("apply jobs.cron --dry-run")
        .expect(1, "the rest was not read");
    assert_eq!(refusal.stderr.matches("error: ").count(), 101);
    cluster.write("etc1/jobs.cron", &cluster.read("jobs.cron"));
    cluster.says("status", "jobs.cron:1:");
    assert!(memory(cluster.pid(1), "VmHWM") < 400);
}
