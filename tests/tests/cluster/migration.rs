//! Three nodes of 0.1.0, ended under load with snapshots at different points, come up whole in this build.

use std::{fs, time::Duration};

use onecron_core::{State, model::*, request::*};
use onecron_node::backup;
use onecron_tests::*;
use rustix::process::Signal;
use serde_json::Value;

/// Unpacks a fixture of `make-cluster.sh`, and sets the clocks to a moment after its end.
fn unpack(name: &str) -> Cluster {
    let cluster = Setup {
        flags: "--inherit-env",
        wrapper: Some(|_| "./in-place".into()),
        ..Setup::default()
    };
    let cluster = cluster.prepare("");
    cluster.write_program(
        "in-place",
        "#!/bin/sh\nexec env -u ONECRON_JOBS PLACE=\"$PWD\" \"$@\"\n",
    );
    let archive = source(&format!("tests/fixtures/1/{name}.tar.gz"));
    Ran::of(cluster.program("tar").arg("xzf").arg(archive)).expect(0, "");

    let ended: i64 = cluster.read("ended").trim().parse().unwrap();
    (1..=3).for_each(|node| cluster.set_clock(node, ended + 2 - now() as i64));
    cluster
}

fn saved(cluster: &Cluster, listing: &str) -> Value {
    serde_json::from_str(&cluster.read(&format!("{listing}.json"))).unwrap()
}

fn contains_all(now: &Value, before: &Value, fields: &[&str]) -> bool {
    let same = |a: &Value, b: &Value| fields.iter().all(|field| a[field] == b[field]);
    let (now, before) = (now.as_array().unwrap(), before.as_array().unwrap());
    let settled = || {
        before
            .iter()
            .filter(|old| old["outcome"] != "running" && old["outcome"] != "skipped")
    };
    settled().count() > 0 && settled().all(|old| now.iter().any(|new| same(old, new)))
}

/// All that 0.1.0 showed just before its end is still there, and the jobs go on without repeating a firing.
fn assert_whole(cluster: &Cluster) {
    let written_before = cluster.marks().len();
    let jobs = [
        "name",
        "schedule",
        "command",
        "paused",
        "paused_by",
        "paused_until",
    ];
    assert!(contains_all(
        &cluster.json("jobs"),
        &saved(cluster, "jobs"),
        &jobs
    ));
    let runs = [
        "job",
        "scheduled",
        "node",
        "token",
        "attempt",
        "outcome",
        "exit_code",
        "started",
        "ended",
    ];
    assert!(contains_all(
        &cluster.json("runs --limit 100000"),
        &saved(cluster, "runs"),
        &runs
    ));
    let changes = &cluster.json("audit")["changes"];
    assert!(contains_all(
        changes,
        &saved(cluster, "audit")["changes"],
        &["at", "by", "job", "what"]
    ));
    cluster
        .cli("lock lock-b --min-interval 9y -- true")
        .expect(75, "minimum interval");

    wait("the jobs go on", || {
        cluster.marks().len() > written_before + 30
    });
    let ticks: Vec<_> = cluster
        .marks()
        .into_iter()
        .filter(|mark| mark.job != "retried")
        .collect();
    assert_each_once(&ticks);
    cluster.ok("audit");

    wait("the replicas are equal", || {
        let nodes = cluster.rows("nodes");
        nodes.len() == 3
            && nodes
                .iter()
                .all(|node| node["replica"].is_string() && node["replica"] == nodes[0]["replica"])
    });
}

fn assert_upgraded(cluster: &Cluster) {
    assert_whole(cluster);
    assert_eq!(cluster.run_with("retried", "succeeded")["attempt"], 2);
    assert!(contains_all(
        &cluster.json("token list"),
        &saved(cluster, "token"),
        &["id", "name", "scopes"]
    ));
    assert!(
        cluster
            .rows("token list")
            .iter()
            .all(|token| token["valid"] == true)
    );
    for name in ["a", "b", "c"] {
        cluster
            .api(1, cluster.read(&format!("token-{name}")).trim())
            .get("/v1/jobs")
            .data();
    }

    // 0.1.0 refuses a directory with this before it opens the store.
    assert_eq!(
        (
            cluster.read("data1/format"),
            cluster.json("status")["format"].clone()
        ),
        ("2".into(), 2.into())
    );
    assert!((1..=3).all(|node| !cluster.path(&format!("data{node}/damaged")).exists()));
}

#[test]
fn nodes_that_were_killed_come_up_whole() {
    let mut cluster = unpack("killed");
    cluster.start_all();
    assert_upgraded(&cluster);
}

#[test]
fn nodes_that_were_stopped_come_up_whole() {
    let mut cluster = unpack("stopped");
    cluster.start_all();
    assert_upgraded(&cluster);
}

#[test]
fn a_backup_comes_up_whole() {
    let mut cluster = unpack("stopped");
    (1..=3).for_each(|node| fs::remove_dir_all(cluster.path(&format!("data{node}"))).unwrap());

    cluster.ok("restore state1 --data data1");
    cluster.start_all();
    assert_whole(&cluster);
}

#[test]
fn kills_in_the_middle_of_the_upgrade_lose_nothing() {
    let mut cluster = unpack("killed");
    for millis in [5, 10, 20, 40, 80, 160, 320, 640] {
        (1..=3).for_each(|node| cluster.spawn(node, cluster.serve(node)));
        std::thread::sleep(Duration::from_millis(millis));
        (1..=3).for_each(|node| cluster.signal(cluster.pid(node), Signal::KILL));
        (1..=3).for_each(|node| _ = cluster.ended(node));
    }
    cluster.start_all();
    assert_upgraded(&cluster);
}

/// This fails when a rule changes for requests that 0.1.0 has written.
#[test]
fn the_old_log_leads_to_the_state_that_it_led_to_then() {
    let upgraded = |mut state: State| {
        let applicant = Applicant::Node {
            name: "new".parse().unwrap(),
            epoch: Epoch::default(),
            profile: Profile::default(),
            settings: state.settings().unwrap().clone(),
            format: 2,
            authorities: Vec::new(),
        };
        let open = Request::Open(Open::new(applicant, Duration::from_secs(10)));
        state.apply(state.last_stamp(), &open, &mut Vec::new());
        state
    };

    for name in ["killed", "stopped"] {
        let cluster = unpack(name);
        for node in 1..=3 {
            let then =
                backup::decode(&fs::read(cluster.path(&format!("state{node}"))).unwrap()).unwrap();
            let now = block_on(backup::read_directory(
                &cluster.path(&format!("data{node}")),
            ))
            .unwrap();
            assert!(upgraded(now) == upgraded(then), "{name}, n{node}");
            assert_eq!(
                cluster.read(&format!("data{node}/format")),
                "1",
                "reading it has upgraded it"
            );
        }
    }
}

#[test]
fn a_record_that_cannot_be_read_stops_the_node_and_is_not_taken_for_damage() {
    let cluster = unpack("stopped");
    let mut snapshot = fs::read(cluster.path("data1/snapshot")).unwrap();
    snapshot.truncate(snapshot.len() - 8);
    // The byte that names the layout of its first record.
    snapshot[4] = 200;
    snapshot.extend(xxhash_rust::xxh3::xxh3_64(&snapshot).to_be_bytes());
    fs::write(cluster.path("data1/snapshot"), &snapshot).unwrap();

    Ran::of(&mut cluster.serve(1)).expect(1, "this release cannot read a record");
    assert!(fs::read(cluster.path("data1/snapshot")).unwrap() == snapshot);
    assert!(!cluster.path("data1/damaged").exists() && cluster.read("data1/format") == "1");
}
