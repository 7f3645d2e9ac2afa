//! Changing a cluster while its jobs run, and stores that can no longer be trusted.

use std::fs;

use onecron_tests::*;

use crate::TICK;

#[test]
fn one_node_grows_to_five_and_shrinks_back_with_no_firing_missed() {
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start(TICK);
    cluster.prepare_to_grow();
    for joining in [[2, 3], [4, 5]] {
        cluster.up(joining);
        cluster.let_run("tick", 1);
    }

    assert!(
        cluster
            .rows("nodes")
            .iter()
            .all(|node| node["role"] != "worker")
    );

    // The leader is among the first to go.
    for node in [1, 5, 2, 4] {
        cluster.ok(&format!("nodes drain n{node}"));
        wait("it is removed", || {
            cluster.cli(&format!("nodes remove n{node}")).code == 0
        });
        cluster.kill(node);
        cluster.let_run("tick", 1);
    }

    assert_eq!(cluster.rows("nodes").len(), 1);
    cluster.cli("nodes remove n3").expect(1, "no majority");
    assert!(assert_each_once(&cluster.marks()).is_empty());
}

#[test]
fn a_node_whose_store_is_damaged_or_has_gone_back_rejoins_as_a_new_member() {
    let mut cluster = Cluster::start(TICK);
    let faults = [
        "dd if=/dev/urandom of=data1/store/journal bs=1 seek=40 count=16 conv=notrunc",
        "rm -r data2/store; cp -a old/store data2",
        // A machine that was rolled back whole has an anchor to match, so only the leader can tell.
        "rm -r data3; cp -a old data3",
    ];
    for (node, fault) in (1..).zip(faults) {
        let run = |cluster: &Cluster, script: &str| {
            drop(Ran::of(&mut cluster.shell(script)).expect(0, ""))
        };

        cluster.stop([node]);
        run(&cluster, &format!("rm -rf old; cp -a data{node} old"));
        cluster.up([node]);
        cluster.let_run("tick", 3);
        cluster.stop([node]);
        run(&cluster, fault);
        cluster.up([node]);
        cluster.logs(node, "rejoins as a new member");
        assert!(cluster.path(&format!("data{node}/damaged/store")).exists());
        cluster.says("status", "healthy");
    }
    assert!(assert_each_once(&cluster.marks()).is_empty());
}

#[test]
fn a_node_restarts_itself_although_an_upgrade_has_replaced_its_program() {
    let mut cluster = Cluster::start(TICK);
    let run =
        |cluster: &Cluster, script: &str| drop(Ran::of(&mut cluster.shell(script)).expect(0, ""));
    cluster.stop([3]);
    run(
        &cluster,
        &format!("cp -a data3 old; cp {} installed", binary().display()),
    );
    cluster.up([3]);
    cluster.let_run("tick", 3);
    cluster.stop([3]);
    run(&cluster, "rm -r data3; cp -a old data3");

    let usual = cluster.serve(3);
    let mut node = std::process::Command::new(cluster.path("installed"));
    node.args(usual.get_args()).current_dir(cluster.path(""));
    node.envs(
        usual
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    cluster.spawn(3, node);
    fs::remove_file(cluster.path("installed")).unwrap();

    cluster.logs(3, "rejoins as a new member");
    cluster.says("status", "healthy");
}

#[test]
fn a_lone_node_with_a_damaged_store_refuses_to_start_afresh() {
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start(TICK);
    cluster.marked("tick", 2);
    cluster.stop_all();
    for file in ["db", "journal"].map(|name| cluster.path("data1/store").join(name)) {
        let whole = fs::read(&file).unwrap();
        fs::write(&file, &whole[..100]).unwrap();
        sh(&format!(
            "cp -a {0}/data1 {0}/{1}",
            cluster.path("").display(),
            file.file_name().unwrap().display()
        ));
        fs::write(&file, whole).unwrap();
    }

    for damaged in ["db", "journal"] {
        Ran::of(cluster.serve(1).args(["--data", damaged]))
            .expect(1, "the store is damaged")
            .expect(1, "onecron restore");
    }
}

#[test]
fn rolling_restarts_rotate_the_secret_miss_no_firing_and_kill_no_run() {
    let mut cluster = Cluster::start(&format!(
        "{TICK}[slow overlap=allow]\n* * * * * * sleep 1.5"
    ));
    let (old, new) = (
        cluster.read("secret"),
        Ran::of(onecron().arg("secret")).stdout,
    );
    for secret in [format!("{old}\n{new}"), new] {
        cluster.write("secret", &secret);
        for node in 1..=3 {
            cluster.stop([node]);
            cluster.up([node]);
            cluster.let_run("tick", 1);
        }
    }

    assert!(assert_each_once(&cluster.marks()).is_empty());
    let runs = cluster.rows("runs slow --limit 1000");
    assert!(
        runs.iter()
            .all(|run| run["outcome"] == "succeeded" || run["outcome"] == "running"),
        "{runs:?}"
    );
    cluster.write("old", &old);
    cluster
        .cli("status --secret-file old")
        .expect(1, "the secret is not the one");
}

#[test]
fn a_newer_peer_settles_on_the_newest_protocol_that_both_have() {
    let cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start("");
    let Api {
        dialer, address, ..
    } = cluster.api(1, "");
    let stream = block_on(dialer.dial(&address, &[b"onecron/200", b"onecron/2"])).unwrap();
    assert_eq!(stream.get_ref().1.alpn_protocol().unwrap(), b"onecron/2");
    let error = block_on(dialer.dial(&address, &[b"onecron/200"])).unwrap_err();
    assert!(
        onecron_link::wire::explain(&address, &error)
            .to_string()
            .contains("no version of the protocol in common")
    );
}

#[test]
fn with_most_stores_damaged_status_says_so_and_names_restore() {
    let mut cluster = Cluster::start(TICK);
    cluster.marked("tick", 2);
    cluster.stop_all();
    for node in [1, 2] {
        fs::remove_dir_all(cluster.path(&format!("data{node}/store"))).unwrap();
    }
    (1..=3).for_each(|node| cluster.spawn(node, cluster.serve(node)));

    for node in [1, 3] {
        let status = format!("status --addr {}", cluster.address(node));
        cluster.says(&status, "damaged");
        let ran = cluster.cli(&status).expect(69, "onecron restore");
        assert!(!ran.stdout.contains("start it again"), "{ran:?}");
    }
}

#[test]
fn a_node_that_was_killed_while_it_opened_its_store_keeps_it() {
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start(&format!("[a]\n{NEVER} true"));
    cluster.ok("run a --wait");
    cluster.kill(1);
    cluster.write("data1/store/snap.00000000FFFFFFFF.generating", "");

    cluster.up([1]);
    cluster.run_with("a", "succeeded");
}
