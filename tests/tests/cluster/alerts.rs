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

#[test]
fn each_url_gets_one_alert_that_says_what_to_do_and_then_a_digest() {
    let servers = [(); 2].map(|()| HttpServer::start(|_| 200));
    let mut cluster = Cluster::start(&format!(
        "[bad timezone=Asia/Tokyo missed=latest notify={},{}]\n* * * * * * [ -e ok ] || {{ seq 20; echo '<!here>'; false; }}",
        servers[0].url(),
        servers[1].url()
    ));
    wait("it has failed often", || {
        cluster.ok("runs bad").matches("failed").count() >= 4
    });
    servers
        .iter()
        .for_each(|server| events_become(server, "bad", &["failed"]));

    let alert = &bodies(&servers[1], "bad")[0];
    let text = |field: &str| alert[field].as_str().unwrap();
    assert!(
        text("scheduled_local").ends_with("+09:00")
            && text("text").contains(text("scheduled_local"))
    );
    assert!(text("output").starts_with("12\n") && text("text").contains("20\n&lt;!here&gt;"));
    assert!(
        cluster
            .ok(text("command").strip_prefix("onecron ").unwrap())
            .starts_with("1\n2\n")
    );

    cluster.stop_all();
    cluster.write("ok", "");
    // The digest falls due while the job has not yet run again.
    (1..=3).for_each(|node| cluster.set_flags(node, "--max-running 0"));
    cluster.outage(301);
    let of_kind = |event: &str| {
        bodies(&servers[0], "bad")
            .into_iter()
            .find(|body| body["event"] == event)
    };
    assert!(until("the digest is there", || of_kind("digest"))["count"].as_u64() >= Some(4));

    cluster.stop([1]);
    cluster.set_flags(1, "");
    cluster.up([1]);
    until("the recovery is told", || of_kind("recovered"));
}

#[test]
fn a_webhook_is_waited_for_and_followed_and_one_that_fails_is_shown() {
    let busy = HttpServer::with_header(
        "retry-after: 4",
        |earlier| if earlier == 0 { 429 } else { 200 },
    );
    let moved = HttpServer::with_header(
        "location: /new",
        |earlier| if earlier == 0 { 301 } else { 200 },
    );
    let gone = HttpServer::with_header("location: http://localhost:1/", |_| 301);
    let broken = HttpServer::start(|_| 500);
    let urls = [&busy, &moved, &gone, &broken]
        .map(|server| server.url() + "/key")
        .join(",");
    let cluster = Cluster::start(&format!("[bad notify={urls}]\n{NEVER} false"));
    cluster.ok("run bad");

    events_become(&busy, "bad", &["failed"]);
    events_become(&moved, "bad", &["failed"]);
    assert!(busy.requests()[1].at - busy.requests()[0].at > 3.9);
    assert_eq!(moved.requests()[1].path, "/new");

    cluster.says(
        "status",
        &format!(
            "an alert of bad was dropped: {}: it answered 301",
            gone.url()
        ),
    );
    let status = cluster.says(
        "status",
        &format!("has not arrived: {}: it answered 500", broken.url()),
    );
    assert!(!status.contains("/key"));
    let metrics = cluster
        .api(cluster.leader(), &cluster.token("read"))
        .get("/metrics")
        .body;
    assert!(metrics.contains("onecron_undeliverable 2"), "{metrics}");

    cluster.set_jobs(&format!("[bad notify={}]\n{NEVER} false", busy.url()));
    cluster.says("status", "healthy");
}

#[test]
fn the_clusters_own_trouble_has_a_target_even_without_a_majority() {
    let (server, broken) = (HttpServer::start(|_| 200), HttpServer::start(|_| 404));
    let mut cluster =
        Setup::default().prepare(&format!("[bad notify={}]\n{NEVER} false", broken.url()));
    (1..=3).for_each(|node| cluster.set_flags(node, &format!("--notify {}", server.url())));
    cluster.start_all();
    let is_told = |words: &str| {
        wait(words, || {
            server
                .requests()
                .iter()
                .any(|request| request.body.contains(words))
        })
    };

    let (leader, follower) = (cluster.leader(), cluster.follower());
    cluster.kill(follower);
    is_told(&format!("n{follower} is down"));
    cluster.up([follower]);
    is_told("cluster-recovered");
    assert_eq!(server.requests().len(), 2);

    cluster.ok("run bad");
    cluster.set_clock(follower, 30);
    cluster.write_jobs(follower, "no cron file");
    for words in [
        "an alert of bad was dropped",
        "s ahead",
        "its cron files have a problem",
    ] {
        is_told(words);
    }

    (1..=3)
        .filter(|node| *node != leader)
        .for_each(|node| cluster.kill(node));
    is_told("no majority");
}
