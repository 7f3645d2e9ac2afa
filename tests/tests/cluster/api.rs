//! The HTTP API.

use std::collections::BTreeSet;

use onecron_tests::*;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{TICK, many};

#[test]
fn jobs_are_applied_paged_run_and_explained() {
    let cluster = Cluster::start("");
    let api = cluster.api(cluster.follower(), &cluster.token("admin"));
    let apply = |text: &str| {
        api.send(
            "POST /v1/apply",
            &json!({ "name": "more", "new": true, "text": text }).to_string(),
        )
    };
    apply("0 25 * * * true").refused(400, "more:1: hour 25");
    apply(&cluster.cron_text(&many(25, "", &format!("{NEVER} echo héllo")))).data();

    let pages = |path: &str| {
        let (mut rows, mut after) = (Vec::new(), String::new());
        loop {
            let page = api.get(&format!("{path}?limit=7{after}")).json();
            rows.extend(
                page["data"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(ToString::to_string),
            );
            let Some(next) = page["next"].as_str() else {
                return (rows.len(), BTreeSet::from_iter(rows).len());
            };
            after = format!("&after={next}");
        }
    };
    assert_eq!([pages("/v1/jobs"), pages("/v1/locks")], [(25, 25); 2]);

    let mut events =
        BufReader::new(block_on(api.open(api.head("GET /v1/events", 0).as_bytes()))).lines();
    let mut hear = |words: &str| {
        block_on(async { while !events.next_line().await.unwrap().unwrap().contains(words) {} })
    };

    hear("text/event-stream");
    (0..25).for_each(|n| drop(api.send(&format!("POST /v1/jobs/j{n}/run"), "").data()));
    (0..25).for_each(|_| hear("event: ended"));
    assert_eq!(pages("/v1/runs"), (25, 25));
    assert_eq!(api.get("/v1/jobs/j3/output").data()["text"], "héllo\n");
    assert_eq!(api.get("/v1/audit?since=1h").data()["ok"], true);
    api.get("/v1/jobs/absent/why")
        .refused(404, "no job is named");
    assert_eq!(
        api.send("POST /v1/jobs/j3/pause", r#"{"for":"1h"}"#).data()["count"],
        1
    );
}

#[test]
fn a_lock_is_taken_renewed_waited_for_and_lost() {
    let cluster = Cluster::start("");
    let token = cluster.token("lock");
    let [one, two] = [1, 2].map(|node| cluster.api(node, &token));
    let first = one
        .send("POST /v1/locks/x/acquire", r#"{"lease":"2s"}"#)
        .data();
    let (renew, fence) = (
        format!("POST /v1/leases/{}/renew", first["lease"]),
        format!("/v1/locks/x/fence?token={}", first["token"]),
    );
    two.send("POST /v1/locks/x/acquire", "")
        .refused(409, "is held");
    assert_eq!(
        (
            &two.send(&renew, "").data()["token"],
            two.get(&fence).data()
        ),
        (&first["token"], json!(true))
    );
    cluster
        .api(1, &cluster.token("admin"))
        .send(&renew, "")
        .refused(403, "another credential");

    // One who hangs up leaves the queue.
    let body = r#"{"wait":"1m","lease":"1h"}"#;
    let waiter =
        block_on(two.open((two.head("POST /v1/locks/x/acquire", body.len()) + body).as_bytes()));
    wait("it waits", || one.get("/v1/locks/x").data()["waiting"] == 1);
    drop(waiter);

    let second = two
        .send("POST /v1/locks/x/acquire", r#"{"wait":"30s"}"#)
        .data();
    assert!(second["token"].as_u64() > first["token"].as_u64());
    one.send(&renew, "").refused(410, "the lease has ended");
    assert_eq!(one.get(&fence).data(), false);
    one.send(&format!("DELETE /v1/leases/{}", second["lease"]), "")
        .data();
    assert!(cluster.rows("locks").is_empty());
}

#[test]
fn malformed_oversized_and_slow_requests_are_refused_and_delay_no_firing() {
    let cluster = Setup::default().alone().start(TICK);
    let api = cluster.api(cluster.leader(), &cluster.token("lock"));
    let acquire = "POST /v1/locks/x/acquire";
    let stalled: Vec<_> = (0..300)
        .map(|_| std::net::TcpStream::connect(&api.address).unwrap())
        .collect();
    api.send(acquire, "{").refused(400, "not valid");
    api.send(acquire, r#"{"leese":"1s"}"#)
        .refused(400, "unknown field");
    api.send(acquire, r#"{"lease":"5"}"#)
        .refused(400, "a number and a unit");
    api.send(acquire, &"[".repeat(60_000))
        .refused(400, "not valid");
    api.send("POST /v1/locks/x/acquire?wait=1s", "")
        .refused(400, "JSON body");
    api.send(&format!("POST /v1/locks/{}/acquire", "x".repeat(200)), "")
        .refused(400, "name");
    api.get("/v1/locks?limit=0").refused(400, "1 to 10000");
    api.get("/v1/absent").refused(404, "there is no");
    api.send("PUT /v1/locks", "").refused(405, "there is no");
    api.raw(api.head(acquire, 1 << 40).as_bytes())
        .refused(413, "at most");
    assert_eq!(api.raw(b"\0\xff nonsense\r\n\r\n").status, 400);
    assert!(matches!(
        api.raw(format!("GET / HTTP/1.1\r\nx: {}", "y".repeat(17 << 10)).as_bytes())
            .status,
        0 | 431
    ));
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(api.raw(b"GET /healthz HT").status, 0));
        api.raw(api.head(acquire, 10).as_bytes())
            .refused(408, "in time");
    });

    assert!(
        stalled
            .into_iter()
            .all(|mut socket| matches!(std::io::Read::read(&mut socket, &mut [0]), Ok(0)))
    );
    let marks = cluster.marks();
    // A node that waited for one of these callers would be held up for at least five seconds.
    assert!(
        assert_each_once(&marks).is_empty() && marks.iter().all(|mark| mark.late() < 4.0),
        "{marks:?}"
    );
}

#[test]
fn metrics_count_each_run_once_and_name_the_jobs_in_trouble() {
    let cluster = Cluster::start("[good]\n@yearly true\n[bad]\n@yearly false");
    cluster.ok("run good --wait");
    cluster.cli("run bad --wait").expect(1, "");
    let token = cluster.token("read");
    let pages = || {
        (1..=3)
            .map(|node| cluster.api(node, &token).get("/metrics").body)
            .collect::<String>()
    };

    for (line, nodes) in [
        ("onecron_runs_total{outcome=\"succeeded\"} 1\n", 1),
        ("onecron_runs_total{outcome=\"failed\"} 1\n", 1),
        ("onecron_job_failing{name=\"bad\"} 1", 3),
        (
            "onecron_job_last_success_timestamp_seconds{name=\"good\"}",
            3,
        ),
        ("onecron_is_leader 1", 1),
    ] {
        wait(line, || pages().matches(line).count() == nodes);
    }
}

#[test]
fn an_idempotency_key_stands_for_one_request_and_one_grant() {
    let cluster = Cluster::start(&format!("[a]\n{NEVER} true"));
    let token = cluster.token("admin");
    let send = |node, route: &str, body: &str| {
        let api = cluster.api(node, &token);
        let head =
            api.head(route, body.len())
                .replacen("\r\n", "\r\nidempotency-key: \"k\"\r\n", 1);
        api.raw((head + body).as_bytes())
    };

    send(1, "POST /v1/jobs/a/pause", r#"{"for":"1h"}"#).data();
    cluster.ok("resume a");
    send(2, "POST /v1/jobs/a/pause", r#"{ "for": "1h" }"#).data();
    send(3, "POST /v1/jobs/a/pause", r#"{"for":"2h"}"#).refused(422, "key-reused");
    assert_eq!(cluster.rows("jobs")[0]["paused"], false);

    let acquire = |node| send(node, "POST /v1/locks/x/acquire", r#"{"lease":"1m"}"#).data();
    let (first, again) = (acquire(1), acquire(2));
    assert_eq!(
        (&first["token"], &first["lease"]),
        (&again["token"], &again["lease"])
    );
    send(3, "POST /v1/locks/x/acquire", r#"{"lease":"2m"}"#).refused(422, "key-reused");

    send(1, &format!("DELETE /v1/leases/{}", first["lease"]), "").data();
    assert!(acquire(3)["token"].as_u64() > first["token"].as_u64());
}

#[test]
fn counters_start_at_zero() {
    let cluster = Cluster::start("");
    let metrics = cluster.api(1, &cluster.token("read")).get("/metrics").body;
    for series in [
        r#"runs_total{outcome="lost"}"#,
        r#"refusals_total{reason="full"}"#,
        r#"delivery_failures_total{kind="mail"}"#,
    ] {
        assert!(
            metrics.contains(&format!("onecron_{series} 0\n")),
            "{series} in {metrics}"
        );
    }
}
