//! Data directories that have gone back in time, as when a machine's snapshot is restored.

use onecron_tests::*;

use crate::TICK;

fn save(cluster: &Cluster, node: usize) {
    Ran::of(&mut cluster.shell(&format!("cp -a data{node} saved{node}"))).expect(0, "");
}

fn roll_back(cluster: &Cluster, node: usize) {
    Ran::of(&mut cluster.shell(&format!("rm -r data{node}; mv saved{node} data{node}")))
        .expect(0, "");
}

#[test]
fn a_directory_from_an_earlier_start_is_found_out_by_any_leader() {
    for restarts in [1, 2] {
        let mut cluster = Setup::flags("--lease 6s")
            .start(&format!("{TICK}[own placement=prefer:n3]\n{NEVER} true"));
        cluster.stop([3]);
        save(&cluster, 3);
        for _ in 0..restarts {
            cluster.up([3]);
            cluster.let_run("tick", 1);
            cluster.kill(3);
        }

        // A leader that is new remembers nothing that n3 has acknowledged.
        roll_back(&cluster, 3);
        cluster.stop_all();
        cluster.start_all();
        cluster.logs(3, "rejoins as a new member");
        cluster.assert_takes_work_again(3, "own");
        assert_each_once(&cluster.marks());
    }
}

#[test]
fn when_most_stores_go_back_the_intact_node_says_what_was_lost_and_nothing_doubles_after_that() {
    let hook = HttpServer::start(|_| 200);
    let mut cluster = Cluster::start(&format!(
        "[tick notify={}]\n* * * * * * {{mark}}",
        hook.url()
    ));
    cluster.stop_all();
    (1..=2).for_each(|node| save(&cluster, node));
    cluster.start_all();
    cluster.let_run("tick", 4);
    cluster.stop_all();
    let highest_token = cluster.marks().last().unwrap().token;

    (1..=2).for_each(|node| roll_back(&cluster, node));
    cluster.up([1, 2]);
    cluster.let_run("tick", 1);
    cluster.spawn(3, cluster.serve(3));
    cluster.says("status", "the cluster has lost what n3 saw");
    cluster
        .cli("audit")
        .expect(1, "Firings of that time may have run twice");
    wait("it is alerted", || {
        hook.requests()
            .iter()
            .any(|request| request.body.contains("history-lost"))
    });

    // The node that knew more now takes part again, and no election brings its history back.
    cluster.logs(3, "rejoins as a new member");
    wait("n3 is back", || {
        cluster
            .rows("nodes")
            .iter()
            .filter(|node| node["state"] == "active")
            .count()
            == 3
    });
    let known = cluster.marks().len();
    for node in [1, 2] {
        cluster.kill(node);
        cluster.let_run("tick", 1);
        cluster.up([node]);
    }
    let later = &cluster.marks()[known - 1..];
    assert_each_once(later);
    assert!(later.last().unwrap().token > highest_token);
}
