//! `type=http`.

use std::{
    io::{Read, Write},
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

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
    assert_eq!(first.headers["content-type"], "application/json");
    assert!(first.headers["idempotency-key"].starts_with("\"call@20"));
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
            .expect(1, "no upstream took the request")
            .stderr
            .contains("secret-path")
    );
}

#[test]
fn a_key_is_repeated_only_while_its_outcome_is_unknown() {
    let server = HttpServer::start(|earlier| {
        [500, 0, 503, 504, 500, 429]
            .get(earlier)
            .copied()
            .unwrap_or(200)
    });
    let cluster = Cluster::start(&format!(
        "[call type=http retries=9 backoff=1ms timeout=4s]\n{NEVER} POST {}",
        server.url()
    ));
    cluster.ok("run call --wait");

    let keys = Vec::from_iter(
        server
            .requests()
            .iter()
            .map(|request| request.headers["idempotency-key"].clone()),
    );
    let first_use = |key| keys.iter().position(|other| other == key).unwrap();
    assert_eq!(
        Vec::from_iter(keys.iter().map(first_use)),
        [0, 1, 1, 1, 1, 5, 6]
    );
}

#[test]
fn an_answer_says_whether_where_and_when_to_try_again() {
    let busy = HttpServer::with_header(
        "retry-after: 3",
        |earlier| if earlier == 0 { 429 } else { 200 },
    );
    let [wrong, away, spare] = [400, 503, 200].map(|status| HttpServer::start(move |_| status));
    let cluster = Cluster::start(&format!(
        "# onecron defaults: type=http retries=2 backoff=1ms
        [busy]\n{NEVER} POST {}\n[wrong]\n{NEVER} POST {}\n[moves retries=0]\n{NEVER} POST {},{}",
        busy.url(),
        wrong.url(),
        away.url(),
        spare.url()
    ));

    cluster.cli("run wrong --wait").expect(1, "answered 400");
    cluster.ok("run busy --wait");
    (0..2).for_each(|_| drop(cluster.ok("run moves --wait")));
    let waited = busy.requests()[1].at - busy.requests()[0].at;
    assert!(waited > 2.9, "{waited}");
    assert_eq!(
        (
            wrong.requests().len(),
            away.requests().len(),
            spare.requests().len()
        ),
        (1, 1, 2)
    );
}

#[test]
fn only_a_jobs_own_proxy_counts() {
    let [of_node, of_job, upstream] =
        [502, 200, 200].map(|status| HttpServer::start(move |_| status));
    let url = upstream.url();
    let mut cluster = Setup::default().prepare(&format!(
        "# onecron defaults: type=http\n[direct]\n{NEVER} GET {url}\nhttp_proxy={}\n[proxied]\n{NEVER} GET {url}/x
        no_proxy=127.0.0.1\n[excepted]\n{NEVER} GET {url}",
        of_job.url()
    ));
    for node in 1..=3 {
        let mut serve = cluster.serve(node);
        serve.env("http_proxy", of_node.url());
        cluster.spawn(node, serve);
    }
    cluster.says("jobs", "proxied");

    for job in ["direct", "proxied", "excepted"] {
        cluster.ok(&format!("run {job} --wait"));
    }
    assert_eq!(
        [&of_node, &of_job, &upstream].map(|server| server.requests().len()),
        [0, 1, 2]
    );
    assert_eq!(of_job.requests()[0].path, format!("{url}/x"));
}

#[test]
fn a_200_over_tls_is_success_however_the_connection_ends() {
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(onecron_link::trust::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![own.cert.der().clone()],
            own.signing_key.serialize_der().try_into().unwrap(),
        );
    let (tls, listener) = (
        Arc::new(tls.unwrap()),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let (port, posts) = (
        listener.local_addr().unwrap().port(),
        Arc::new(AtomicUsize::new(0)),
    );

    let counted = posts.clone();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream = rustls::StreamOwned::new(
                rustls::ServerConnection::new(tls.clone()).unwrap(),
                socket,
            );
            if stream.read(&mut [0; 4_096]).is_ok() {
                counted.fetch_add(1, SeqCst);
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\ndone\n").unwrap();
            }
        }
    });

    let call = format!("{NEVER} POST https://localhost:{port}");
    let cluster = Setup { wrapper: Some(|_| "env SSL_CERT_FILE=ca.pem".into()), ..Setup::default() }.start(&format!(
        "[stranger type=http]\n{call}\nSSL_CERT_FILE={{dir}}/ca.pem\n[call type=http retries=2 backoff=1ms]\n{call}"
    ));
    cluster.write("ca.pem", &own.cert.pem());
    cluster.cli("run stranger --wait").expect(1, "certificate");
    assert_eq!(cluster.ok("run call --wait"), "done\n");
    assert_eq!(posts.load(SeqCst), 1);
}
