//! Backups, and the way back from one.

use std::{fs, os::unix::fs::PermissionsExt};

use onecron_tests::*;

use crate::TICK;

#[test]
fn a_restore_repeats_no_firing_and_issues_only_higher_tokens() {
    let mut cluster = Cluster::start(TICK);
    let token = cluster.token("read");
    cluster.marked("tick", 2);
    cluster.cli("backup saved").expect(0, "1 job");
    assert_eq!(
        cluster
            .path("saved")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    cluster.let_run("tick", 3);
    let after_backup = cluster.marks().last().unwrap().scheduled;
    cluster
        .cli("restore saved --data data1")
        .expect(1, "nothing is overwritten");

    (1..=3).for_each(|node| cluster.wipe(node));
    cluster.ok("restore saved --data data2");
    cluster.start_all();
    cluster.let_run("tick", 2);
    assert_each_once(&cluster.marks());
    cluster
        .cli(&format!("why tick {}", rfc3339(after_backup)))
        .expect(0, "between the backup and the restore");
    assert_eq!(cluster.json("audit")["ok"], true);
    assert_eq!(cluster.api(1, &token).get("/v1/jobs").status, 401);
    cluster.stop([2]);
    cluster.let_run("tick", 2);
}

#[test]
fn the_end_of_a_failed_runs_output_outlasts_its_nodes_disk() {
    let mut cluster = Cluster::start("[a]\n@manual echo 'the bank is closed'; exit 1");
    cluster.cli("run a --wait").expect(1, "the bank is closed");
    cluster.ok("backup saved");
    (1..=3).for_each(|node| cluster.wipe(node));
    cluster.ok("restore saved --data data1");
    cluster.start_all();

    cluster.cli("logs a").expect(0, "the bank is closed");
    let output = cluster
        .api(1, &cluster.token("read"))
        .get("/v1/jobs/a/output")
        .data();
    assert_eq!(output["text"], "the bank is closed\n");
}

#[test]
fn the_last_nodes_directory_is_the_way_back_from_a_lost_majority() {
    let mut cluster = Cluster::start(TICK);
    cluster.ok("pause --all --for 1ms");
    cluster.marked("tick", 2);
    cluster.cli("backup saved --data data3").expect(1, "in use");
    for node in [1, 2] {
        cluster.kill(node);
        fs::remove_dir_all(cluster.path(&format!("data{node}"))).unwrap();
    }

    // Two empty nodes must not found a cluster beside the survivor.
    [1, 2]
        .into_iter()
        .for_each(|node| cluster.spawn(node, cluster.serve(node)));
    [1, 2]
        .into_iter()
        .for_each(|node| cluster.logs(node, "waiting for the cluster"));
    cluster.cli("status").expect(69, "no majority");
    cluster.stop_all();
    assert_eq!(
        (1..=3)
            .map(|node| cluster
                .read(&format!("log{node}"))
                .matches("founding")
                .count())
            .sum::<usize>(),
        1
    );

    cluster.ok("backup saved --data data3");
    fs::rename(cluster.path("data3"), cluster.path("old")).unwrap();
    cluster.ok("restore saved --data data3");
    cluster.start_all();
    cluster.let_run("tick", 2);
    assert_each_once(&cluster.marks());
    assert!(cluster.ok("audit --json").contains("paused all jobs"));
}

#[test]
fn a_damaged_or_newer_backup_and_a_newer_store_are_refused() {
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start(TICK);
    cluster.ok("backup saved");
    let good = fs::read(cluster.path("saved")).unwrap();
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    let mut newer = good[..good.len() - 8].to_vec();
    newer["onecron backup\n".len()] = 200;
    newer.extend(xxhash_rust::xxh3::xxh3_64(&newer).to_be_bytes());
    for (bytes, words) in [
        (&flipped[..], "is damaged"),
        (&good[..good.len() - 1], "is damaged"),
        (b"", "not a onecron backup"),
        (&newer, "the newer release that made it"),
    ] {
        fs::write(cluster.path("bad"), bytes).unwrap();
        cluster.cli("restore bad --data new").expect(1, words);
        assert!(!cluster.path("new").exists());
    }

    cluster.stop_all();
    cluster.write("data1/format", "200");
    Ran::of(&mut cluster.serve(1)).expect(1, "has format 200");
}

#[test]
fn a_restore_on_a_machine_whose_clock_is_behind_repeats_no_firing() {
    let mut cluster = Cluster::start(TICK);
    cluster.ok("backup saved");
    cluster.let_run("tick", 4);
    (1..=3).for_each(|node| cluster.wipe(node));

    cluster.set_clock(2, -3_600);
    cluster.ok("restore saved --data data2");
    cluster.start_all();
    cluster.let_run("tick", 2);
    assert_each_once(&cluster.marks());
}
