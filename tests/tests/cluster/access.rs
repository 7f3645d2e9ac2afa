//! Closed by default, and bad settings are refused with their cure.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::Arc,
};

use onecron_client::{Secret, Trust, api, codec, wire};
use onecron_tests::*;

use crate::TICK;

#[test]
fn a_wrong_secret_or_none_is_refused() {
    let mut cluster = Cluster::start(TICK);
    cluster.write("other", &Ran::of(onecron().arg("secret")).stdout);
    cluster.cli("jobs --secret-file other").expect(1, "the secret is not the one");
    Ran::of(cluster.command("jobs").env_remove("ONECRON_SECRET_FILE")).expect(1, "--secret-file");
    Ran::of(cluster.serve(4).env_remove("ONECRON_SECRET_FILE")).expect(2, "there is no default");

    cluster.set_flags(4, "--secret-file other");
    cluster.spawn(4, cluster.serve(4));
    wait("the stranger says why it waits", || cluster.read("log4").contains("the secret is not the one"));
    assert_eq!(cluster.rows("nodes").len(), 3);

    let saved_on_windows = format!("\u{feff}{} \r\n", cluster.read("secret"));
    cluster.write("windows", &saved_on_windows);
    cluster.cli("jobs --secret-file windows").expect(0, "tick");
}

/// Sends bytes over TLS with no certificate, and returns all that comes back.
fn as_stranger(cluster: &Cluster, protocol: &[u8], request: &[u8]) -> String {
    // The stranger in this test knows the cluster's authority, only to have something to check the server against.
    let member = Trust::new(&Secret::read(&cluster.path("secret")).unwrap()).unwrap().client().unwrap();
    let mut config = Arc::unwrap_or_clone(member);
    config.alpn_protocols = vec![protocol.to_vec()];
    config.client_auth_cert_resolver = Arc::new(NoCertificate);
    let connection = rustls::ClientConnection::new(config.into(), "onecron".try_into().unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(connection, TcpStream::connect(cluster.address(1)).unwrap());
    stream.write_all(request).unwrap();
    let mut reply = Vec::new();
    drop(stream.read_to_end(&mut reply));
    String::from_utf8_lossy(&reply).into_owned()
}

#[derive(Debug)]
struct NoCertificate;

impl rustls::client::ResolvesClientCert for NoCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[rustls::SignatureScheme]) -> Option<Arc<rustls::sign::CertifiedKey>> {
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

#[test]
fn only_the_probes_answer_without_a_credential() {
    let mut cluster = Cluster::start(TICK);
    let get = |cluster: &Cluster, path| {
        as_stranger(cluster, b"http/1.1", format!("GET {path} HTTP/1.1\r\nhost: x\r\n\r\n").as_bytes())
    };
    for (path, status) in [("/healthz", 200), ("/readyz", 200), ("/metrics", 401), ("/", 401)] {
        assert!(get(&cluster, path).starts_with(&format!("HTTP/1.1 {status}")), "{path}");
    }

    let frame = |call: u64, body: Vec<u8>| {
        [&(body.len() as u32 + 8).to_be_bytes()[..], &call.to_be_bytes(), &body].concat()
    };
    let frames = [
        frame(0, codec::encode(&wire::Hello::Client)),
        frame(1, codec::encode(&api::Call::Query(api::Query::Jobs))),
    ];
    assert!(as_stranger(&cluster, wire::ALPN, &frames.concat()).starts_with("HTTP/1.1 400"));

    cluster.kill(2);
    cluster.kill(3);
    wait("it is not ready", || get(&cluster, "/readyz").ends_with("not ready: no majority\n"));
    assert!(get(&cluster, "/healthz").starts_with("HTTP/1.1 200"));
}

#[test]
fn bad_settings_name_the_place_and_the_cure_and_change_nothing() {
    let mut cluster = Setup::default().prepare(TICK);
    cluster.write("bad.cron", "# fine\n0 25 * * * true\n");
    cluster.write("short", "hunter2\n");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let serve = |cluster: &Cluster, node, flags: &str| Ran::of(cluster.serve(node).args(flags.split(' ')));
    for (flags, code, words) in [
        ("--jobs bad.cron", 1, "bad.cron:2: hour 25 is out of range"),
        ("--jobs absent.cron", 1, "absent.cron: cannot read it"),
        ("--secret-file short", 1, "short: a secret is text of 32"),
        ("--secret-file absent", 1, "onecron secret > absent"),
        ("--data secret/below", 1, "secret/below: cannot use the data directory"),
        (&format!("--listen {}", taken.local_addr().unwrap()), 1, "cannot listen on"),
        ("--name n9", 2, "is not in --peers"),
        ("--peers n1=a:1,n1=b:1", 2, "twice"),
        ("--peers localhost:1", 2, "NAME=HOST:PORT"),
        ("--lease 5", 2, "a number and a unit"),
        ("--timezone Europe/Berln", 2, "did you mean Europe/Berlin"),
        ("--worker", 2, "--join"),
        ("--smtp smtp://user:hunter2@localhost", 1, "in the clear"),
    ] {
        let ran = serve(&cluster, 1, flags).expect(code, words).expect(code, "hint:");
        assert!(!ran.stderr.contains("hunter2") && !cluster.path("data1").exists(), "{flags}");
    }

    cluster.start_all();
    serve(&cluster, 2, "--data data1").expect(1, "data1: the data directory is in use");
    cluster.stop([1, 2]);
    serve(&cluster, 2, "--data data1").expect(1, "belongs to node n1, not n2");
    serve(&cluster, 1, "--dry-run").expect(1, "never mixes");
    cluster.up([1, 2]);
    serve(&cluster, 4, "--dry-run").expect(1, "never mixes");
    cluster.says("status", "healthy");
}
