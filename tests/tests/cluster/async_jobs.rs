//! HTTP jobs whose work outlasts their request.

use onecron_tests::*;

/// Calls back as the service that had a request would, through any node.
fn report(cluster: &Cluster, node: usize, request: &HttpRequest, call: &str, body: &str) -> Answer {
    let (_, run) = request.headers["onecron-report-url"]
        .rsplit_once('/')
        .unwrap();
    cluster
        .api(node, &request.headers["onecron-report-token"])
        .send(&format!("POST /v1/runs/{run}/{call}"), body)
}

fn request(server: &HttpServer, index: usize) -> HttpRequest {
    until("the service is called", || {
        server.requests().get(index).cloned()
    })
}

#[test]
fn a_202_keeps_the_run_and_its_lock_until_the_service_reports_even_if_the_node_dies() {
    let server = HttpServer::start(|_| 202);
    let mut cluster = Cluster::start(&format!(
        "[long type=http async=true]\n* * * * * * POST {}",
        server.url()
    ));
    let first = request(&server, 0);
    let node = Cluster::number(&first.headers["onecron-node"]);
    cluster.run_with("long", "skipped");
    cluster.kill(node);
    cluster.says("status", &format!("n{node} is down"));

    let other = node % 3 + 1;
    report(&cluster, other, &first, "heartbeat", "{}").data();
    cluster.up([node]);
    assert_eq!(server.requests().len(), 1);
    report(
        &cluster,
        other,
        &first,
        "finish",
        r#"{"outcome": "failed", "error": "no cheese", "output": "at row 7"}"#,
    )
    .data();

    let run = cluster.run_with("long", "failed");
    assert_eq!(run["reason"], "no cheese");
    assert_eq!(
        cluster.ok(&format!("logs long --run {}", run["token"])),
        "at row 7"
    );
    request(&server, 1);
}

#[test]
fn a_service_that_falls_silent_has_lost_its_run_and_its_credential_is_good_for_nothing_else() {
    let server = HttpServer::start(|earlier| if earlier < 2 { 504 } else { 200 });
    let cluster = Cluster::start(&format!(
        "[long type=http async=true heartbeat=2s retries=3 backoff=1ms]\n{NEVER} POST {}",
        server.url()
    ));
    cluster
        .cli("run long --wait")
        .expect(1, "its heartbeats have stopped");
    let first = request(&server, 0);
    report(&cluster, 1, &first, "heartbeat", "{}").refused(410, "the run has ended");
    assert_eq!(server.requests().len(), 1);

    cluster.ok("run long");
    let mut stolen = request(&server, 1);
    let credential = &first.headers["onecron-report-token"];
    let own = stolen
        .headers
        .insert("onecron-report-token".into(), credential.clone())
        .unwrap();
    report(&cluster, 1, &stolen, "heartbeat", "{}").refused(403, "only for reporting on its run");
    cluster
        .api(1, credential)
        .get("/v1/jobs")
        .refused(403, "only for reporting on its run");

    let forged = format!(
        "{}.{}",
        own.rsplit_once('.').unwrap().0,
        credential.rsplit_once('.').unwrap().1
    );
    stolen.headers.insert("onecron-report-token".into(), forged);
    report(&cluster, 1, &stolen, "heartbeat", "{}").refused(401, "not valid");

    // A service that is done at once may say so in its answer.
    wait("the lock is free", || {
        cluster.json("locks long")[0]["state"] == "free"
    });
    cluster.ok("run long --wait");
}

#[test]
fn no_retry_overlaps_a_request_that_a_proxy_has_given_up_on() {
    let [open_ended, bounded] = [504, 502]
        .map(|status| HttpServer::start(move |earlier| if earlier == 0 { status } else { 200 }));
    let cluster = Cluster::start(&format!(
        "# onecron defaults: type=http retries=2 backoff=1ms\n[open]\n{NEVER} POST {}\n[bounded timeout=3s]\n{NEVER} POST {}",
        open_ended.url(),
        bounded.url()
    ));

    cluster
        .cli("run open --wait")
        .expect(1, "the outcome is unknown");
    let asked = now();
    cluster.ok("run bounded --wait");
    assert!(bounded.requests()[1].at > asked + 2.9);
    assert_eq!(open_ended.requests().len(), 1);
}
