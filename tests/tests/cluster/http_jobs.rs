//! `type=http`.

use onecron_tests::*;

/// A loopback address of the cluster's own, on which nothing listens.
fn closed(cluster: &Cluster) -> String {
    format!("http://{}", cluster.address(200))
}

#[test]
fn a_request_carries_its_headers_body_token_and_idempotency_key() {
    let server = HttpServer::start(|earlier| if earlier == 0 { 500 } else { 200 });
    let options = r#"type=http retries=1 backoff=1ms env-file={dir}/keys header="Authorization: Bearer ${KEY}" body='{"n":1}'"#;
    let cluster = Cluster::start(&format!(
        "[call {options}]\n{NEVER} POST {}/run?q=a%20b",
        server.url()
    ));
    cluster.write("keys", "KEY=k1");
    assert_eq!(cluster.ok("run call --wait"), "reply\nreply\n");

    let [first, second] = &server.requests()[..] else {
        panic!()
    };
    assert_eq!(
        [
            &first.method,
            &first.path,
            &first.body,
            &first.headers["authorization"]
        ],
        ["POST", "/run?q=a%20b", r#"{"n":1}"#, "Bearer k1"]
    );
    assert_eq!(
        first.headers["idempotency-key"],
        second.headers["idempotency-key"]
    );
    assert_eq!(
        second.headers["onecron-fence"],
        cluster.run_with("call", "succeeded")["token"].to_string()
    );
    assert!(
        cluster.run_with("call", "failed")["reason"]
            .as_str()
            .unwrap()
            .contains("answered 500")
    );
}

#[test]
fn upstreams_take_turns_and_a_failed_connection_moves_on() {
    let servers = [(); 2].map(|()| HttpServer::start(|_| 200));
    let cluster = Cluster::start("");
    cluster.set_jobs(&format!(
        "[call type=http]\n{NEVER} GET {},{},{}",
        closed(&cluster),
        servers[0].url(),
        servers[1].url()
    ));
    (0..12).for_each(|_| drop(cluster.ok("run call --wait")));
    let counts = servers.each_ref().map(|server| server.requests().len());
    assert!(
        counts[0] + counts[1] == 12 && counts[0].abs_diff(counts[1]) <= 2,
        "{counts:?}"
    );
}

#[test]
fn a_request_that_may_have_arrived_is_not_repeated_and_its_upstream_is_sidelined() {
    let (rude, good) = (HttpServer::start(|_| 0), HttpServer::start(|_| 200));
    let cluster = Cluster::start(&format!(
        "[call type=http]\n{NEVER} POST {},{}",
        rude.url(),
        good.url()
    ));
    let failures = (0..12)
        .filter(|_| cluster.cli("run call --wait").code != 0)
        .count();
    assert_eq!(
        (failures, rude.requests().len(), good.requests().len()),
        (3, 3, 9)
    );
}

#[test]
fn a_silent_upstream_meets_the_timeout_and_a_dead_one_is_named() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = Cluster::start("");
    cluster.set_jobs(&format!(
        "[silent type=http timeout=300ms]\n{NEVER} GET http://{}\n[dead type=http]\n{NEVER} GET {}/secret-path",
        silent.local_addr().unwrap(),
        closed(&cluster)
    ));
    cluster.cli("run silent --wait").expect(1, "timed-out");
    assert!(
        !cluster
            .cli("run dead --wait")
            .expect(1, "no upstream took a connection")
            .stderr
            .contains("secret-path")
    );
}
