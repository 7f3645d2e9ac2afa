//! Webhooks and pings, against servers that the tests start.

use onecron_tests::*;
use serde_json::Value;

use crate::TICK;

/// The bodies that a server accepted about a job.
fn bodies(server: &HttpServer, job: &str) -> Vec<Value> {
    let accepted = server
        .requests()
        .into_iter()
        .filter(|request| request.status == 200 && request.method == "POST");
    accepted
        .map(|request| serde_json::from_str::<Value>(&request.body).unwrap())
        .filter(|body| body["job"] == job)
        .collect()
}

#[track_caller]
fn events_become(server: &HttpServer, job: &str, wanted: &[&str]) {
    let events = || {
        bodies(server, job)
            .iter()
            .map(|body| body["event"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    wait(&format!("{job} has the events {wanted:?}"), || {
        events().len() >= wanted.len()
    });
    assert_eq!(events(), wanted);
}

#[test]
fn trouble_and_recovery_are_told_once_for_the_cluster() {
    let server = HttpServer::start(|_| 200);
    let cluster = Cluster::start(&format!(
        "{TICK}# onecron defaults: notify={url}/hook
         [flaky retries=1 backoff=1ms ping={url}/ping]\n{NEVER} [ -e ok ] || exit 3
         [stuck timeout=100ms]\n{NEVER} sleep 600
         [slow]\n* * * * * * sleep 600
         [homeless tags=role=gpu]\n* * * * * * true
         [items each=false]\n{NEVER} echo a; echo b",
        url = server.url()
    ));
    cluster.cli("run flaky --wait").expect(3, "");
    cluster.write("ok", "");
    ["flaky --wait", "flaky --wait", "stuck", "items"]
        .iter()
        .for_each(|job| drop(cluster.ok(&format!("run {job}"))));
    cluster.let_run("tick", 4);

    events_become(&server, "flaky", &["failed", "recovered"]);
    events_become(&server, "stuck", &["timed-out"]);
    events_become(&server, "slow", &["skipped"]);
    events_become(&server, "homeless", &["no-node"]);
    events_become(&server, "items", &["failed"]);
    let text = |job| bodies(&server, job)[0]["text"].as_str().unwrap().to_owned();
    assert!(
        text("flaky").starts_with("onecron: flaky failed on n")
            && text("flaky").contains("exit code 3 in attempt 2")
    );
    assert!(
        text("homeless").contains("no node has the tag role=gpu")
            && text("items").contains("2 of 2 parts")
    );
    let requests = server.requests();
    assert!(
        (1..=2).contains(
            &requests
                .iter()
                .filter(|request| (&*request.method, &*request.path) == ("GET", "/ping"))
                .count()
        )
    );
    assert!(
        requests.iter().all(|request| request.method == "GET"
            || request.headers["content-type"] == "application/json")
    );
}

#[test]
fn unreachable_lost_and_missed_runs_are_told() {
    let server = HttpServer::start(|_| 200);
    let mut cluster = Cluster::start(&format!(
        "# onecron defaults: notify={}\n[long]\n{NEVER} sleep 600\n[daily missed=skip]\n@daily true",
        server.url()
    ));
    cluster.ok("run long");
    let node = Cluster::number(
        cluster.run_with("long", "running")["node"]
            .as_str()
            .unwrap(),
    );
    cluster.kill(node);
    events_become(&server, "long", &["unreachable"]);
    cluster.up([node]);
    events_become(&server, "long", &["unreachable", "lost"]);
    cluster.outage(3 * 86_400);
    events_become(&server, "daily", &["missed"]);
}

#[test]
fn an_alert_is_retried_until_it_arrives_even_by_a_new_leader() {
    let server = HttpServer::start(|earlier| [0, 503].get(earlier).copied().unwrap_or(200));
    let mut cluster = Cluster::start(&format!(
        "{TICK}[bad notify={}]\n{NEVER} false",
        server.url()
    ));
    cluster.ok("run bad");
    wait("the first attempt has failed", || {
        !server.requests().is_empty()
    });
    cluster.kill(cluster.leader());
    events_become(&server, "bad", &["failed"]);
    cluster.let_run("tick", 2);
    assert_eq!(server.requests().len(), 3);
}
