//! `just test-upgrade`: a cluster under load is taken, one node at a time, to a later release.

use std::{process::Stdio, time::Duration};

use onecron_tests::*;

const BUSY_JOBS: usize = 30;

/// Starts a node as `onecron-next` once the file `upgraded-NODE` exists.
const CHOOSE_RELEASE: &str = r#"#!/bin/sh
program=$1
shift
if [ -e "upgraded-$ONECRON_NAME" ]; then program=$program-next; fi
exec "$program" "$@"
"#;

fn upgrade(cluster: &mut Cluster, node: usize) {
    cluster.stop([node]);
    cluster.write(&format!("upgraded-n{node}"), "");
    cluster.up([node]);
    cluster.let_run("j0", 2);
}

#[test]
#[ignore = "needs the program that tests/upgrade/build-next.sh builds"]
fn a_rolling_upgrade_misses_no_firing_and_an_older_client_keeps_working() {
    let jobs: String = (0..BUSY_JOBS)
        .map(|n| format!("[j{n}]\n* * * * * * {{mark}}\n"))
        .collect();
    let setup = Setup {
        wrapper: Some(|_| "./choose-release".into()),
        ..Setup::default()
    };
    let mut cluster = setup.prepare(&jobs);
    cluster.write_program("choose-release", CHOOSE_RELEASE);
    cluster.start_all();
    let format = cluster.json("status")["format"].as_u64().unwrap();
    let token = cluster.token("admin");

    // The library and the command line stay those of this release throughout.
    let client = cluster.client();
    let lock = || block_on(client.lock("held", Duration::from_secs(10), None)).unwrap();
    let guard = lock().expect("nobody else asks for it");
    let taker = "while :; do onecron lock busy --wait 10s -- true || echo $? >> refused; done";
    let taker = Background::of(cluster.shell(taker).stderr(Stdio::null()));

    // The new option waits until every node can read it.
    let with_note = format!("{jobs}[noted note=hello]\n* * * * * * true\n");
    let apply = serde_json::json!({ "name": "jobs.cron", "text": cluster.cron_text(&with_note) })
        .to_string();
    upgrade(&mut cluster, 1);
    let early = cluster.api(1, &token).send("POST /v1/apply", &apply);
    assert!(early.body.contains("upgrade n2, n3 first"), "{early:?}");
    upgrade(&mut cluster, 2);
    assert_eq!(cluster.json("status")["format"], format);

    upgrade(&mut cluster, 3);
    assert_eq!(cluster.json("status")["format"], format + 1);
    cluster.api(2, &token).send("POST /v1/apply", &apply).data();
    cluster.run_with("noted", "succeeded");
    let note = cluster.api(3, &token).get("/v1/jobs/noted/note").data();
    assert!(note[0] == "hello" && note[1].as_u64() > Some(0), "{note}");

    drop(taker);
    assert_eq!(cluster.read("refused"), "");
    cluster.ok(&format!("fence held {}", guard.token()));
    block_on(guard.release());
    assert!(lock().is_some());
    assert!(assert_each_once(&cluster.marks()).is_empty());
    cluster.ok("audit");
    wait("the replicas are equal", || {
        let nodes = cluster.rows("nodes");
        nodes
            .iter()
            .all(|node| node["replica"].is_string() && node["replica"] == nodes[0]["replica"])
    });

    // There is no way back.
    cluster.stop([1]);
    std::fs::remove_file(cluster.path("upgraded-n1")).unwrap();
    Ran::of(&mut cluster.serve(1)).expect(1, "run the newer release that wrote it");
}
