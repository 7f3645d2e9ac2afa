//! Closed by default, and bad settings are refused with their cure.

use onecron_link::wire::{Connection, Hello};
use onecron_tests::*;

use crate::TICK;

#[test]
fn a_wrong_secret_or_none_is_refused() {
    let mut cluster = Cluster::start(TICK);
    cluster.write("other", &Ran::of(onecron().arg("secret")).stdout);
    cluster
        .cli("jobs --secret-file other")
        .expect(1, "the secret is not the one");
    Ran::of(cluster.command("jobs").env_remove("ONECRON_SECRET_FILE")).expect(1, "--secret-file");
    Ran::of(cluster.serve(4).env_remove("ONECRON_SECRET_FILE")).expect(2, "there is no default");

    cluster.set_flags(4, "--secret-file other");
    cluster.spawn(4, cluster.serve(4));
    wait("the stranger says why it waits", || {
        cluster.read("log4").contains("the secret is not the one")
    });
    assert_eq!(cluster.rows("nodes").len(), 3);

    let saved_on_windows = format!("\u{feff}{} \r\n", cluster.read("secret"));
    cluster.write("windows", &saved_on_windows);
    cluster.cli("jobs --secret-file windows").expect(0, "tick");
}

#[test]
fn only_the_probes_answer_without_a_credential() {
    let mut cluster = Cluster::start(TICK);
    let stranger = cluster.api(1, "");
    for (path, status) in [
        ("/healthz", 200),
        ("/readyz", 200),
        ("/metrics", 401),
        ("/", 401),
        ("/absent", 401),
    ] {
        assert_eq!(stranger.get(path).status, status, "{path}");
    }

    let greeted = block_on(Connection::open(
        &stranger.address,
        &stranger.dialer,
        Hello::Client { token: None },
    ));
    assert!(
        greeted
            .err()
            .unwrap()
            .to_string()
            .contains("this needs a credential")
    );

    cluster.kill(2);
    cluster.kill(3);
    wait("it is not ready", || {
        stranger.get("/readyz").body == "not ready: no majority\n"
    });
    assert_eq!(stranger.get("/healthz").status, 200);
}

#[test]
fn a_token_is_stored_hashed_signs_its_changes_and_ends_when_revoked() {
    let mut cluster = Cluster::start(TICK);
    let token = cluster.token("admin");
    let with_token = |cluster: &Cluster, words| {
        Ran::of(
            cluster
                .command(words)
                .env_remove("ONECRON_SECRET_FILE")
                .env("ONECRON_TOKEN", &token),
        )
    };

    with_token(&cluster, "pause tick").expect(0, "");
    assert!(
        cluster.json("audit")["changes"]
            .to_string()
            .contains("token admin (")
    );
    assert_eq!(cluster.rows("token list")[0]["scopes"][0], "admin");
    cluster.ok("token revoke admin");
    wait("it is refused", || {
        with_token(&cluster, "jobs")
            .stderr
            .contains("has been revoked")
    });
    cluster.stop_all();
    Ran::of(&mut cluster.shell(&format!("grep -r -e {} data? log?", &token[60..]))).expect(1, "");
}

#[test]
fn bad_settings_name_the_place_and_the_cure_and_change_nothing() {
    let mut cluster = Setup::default().prepare(TICK);
    cluster.write("bad.cron", "# fine\n0 25 * * * true\n");
    cluster.write("short", "hunter2\n");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let serve =
        |cluster: &Cluster, node, flags: &str| Ran::of(cluster.serve(node).args(flags.split(' ')));
    for (flags, code, words) in [
        ("--jobs bad.cron", 1, "bad.cron:2: hour 25 is out of range"),
        ("--jobs absent.cron", 1, "absent.cron: cannot read it"),
        (
            "--secret-file short",
            1,
            "short: a secret is one line of 32",
        ),
        ("--secret-file absent", 1, "onecron secret > absent"),
        (
            "--data secret/below",
            1,
            "secret/below: cannot use the data directory",
        ),
        (
            &format!("--listen {}", taken.local_addr().unwrap()),
            1,
            "cannot listen on",
        ),
        ("--name n9", 2, "is not in --peers"),
        ("--peers n1=a:1,n1=b:1", 2, "twice"),
        ("--peers localhost:1", 2, "NAME=HOST:PORT"),
        ("--lease 5", 2, "a number and a unit"),
        ("--timezone Europe/Berln", 2, "did you mean Europe/Berlin"),
        ("--worker", 2, "--join"),
        ("--user absent", 1, "--user: the node has no user `absent`"),
        ("--smtp smtp://user:hunter2@localhost", 1, "in the clear"),
    ] {
        let ran = serve(&cluster, 1, flags)
            .expect(code, words)
            .expect(code, "hint:");
        assert!(
            !ran.stderr.contains("hunter2") && !cluster.path("data1").exists(),
            "{flags}"
        );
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
