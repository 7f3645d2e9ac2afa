//! A change acts only on what was named, and no hint leads to more than that.

use onecron_tests::*;

fn single(jobs: &str) -> Cluster {
    Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start(jobs)
}

#[test]
fn changes_and_http_routes_need_the_exact_name_and_suggest_it() {
    let cluster = single("[purge-old-invoices]\n@yearly {mark}");
    let suggestion = "did you mean `purge-old-invoices`?";

    for change in [
        "run",
        "kill",
        "pause",
        "resume",
        "locks release",
        "locks reset",
    ] {
        cluster
            .cli(&format!("{change} invoices"))
            .expect(1, suggestion);
    }

    cluster
        .cli("backfill invoices --from 2020-01-01 --force")
        .expect(1, suggestion);
    cluster
        .cli("backfill invoices --from 2020-01-01 --dry-run")
        .expect(1, suggestion);
    cluster.cli("run PURGE-OLD-INVOICES").expect(1, suggestion);

    let api = cluster.api(1, &cluster.token("admin"));
    let changes = [
        "jobs/*/run",
        "jobs/*/kill",
        "jobs/*/pause",
        "jobs/*/resume",
        "locks/*/release",
        "locks/*/reset",
    ];
    for path in changes {
        api.send(&format!("POST /v1/{}", path.replace('*', "invoices")), "")
            .refused(404, suggestion);
    }

    for path in ["jobs/*/why", "jobs/*/output", "locks/*", "runs?job=*"] {
        api.get(&format!("/v1/{}", path.replace('*', "invoices")))
            .refused(404, suggestion);
    }

    assert!(cluster.rows("runs").is_empty() && cluster.rows("jobs")[0]["paused"] == false);
}

#[test]
fn reads_take_a_part_and_print_the_name() {
    let cluster = single("[purge-old-invoices]\n@yearly true");
    for (read, code) in [("runs", 0), ("why", 0), ("locks", 0), ("logs", 1)] {
        cluster
            .cli(&format!("{read} invoices"))
            .expect(code, "matches the job purge-old-invoices");
    }
}

#[test]
fn no_hint_replaces_another_file_or_removes_live_jobs() {
    let cluster = single("[bill]\n@yearly true");
    cluster.write("new.cron", "@daily true\n");
    let refused = cluster.cli("apply new.cron").expect(1, "--as new.cron");
    assert!(!refused.stderr.contains("--as jobs.cron"), "{refused:?}");

    let refused = cluster
        .cli("jobs --secret-file new.cron")
        .expect(1, "a secret is one line");
    assert!(!refused.stderr.contains("> new.cron"), "{refused:?}");

    let job = onecron_client::Job::new("orphan", "@yearly", |_| async { Ok(()) });
    let replica = block_on(cluster.client().program("p").job(job).start()).unwrap();
    block_on(replica.stop(std::time::Duration::ZERO));
    let status = cluster.says("status", "app:p/orphan has no eligible node");
    assert!(!status.contains("forget"), "{status}");
}

#[test]
fn a_dashboard_action_is_recorded_under_its_user() {
    use std::io::{Read, Write};

    let cluster = single("[bill]\n@yearly true");
    let mut ui = cluster.command("ui --no-open");
    let mut ui = Background::of(
        ui.env("SUDO_USER", "operator")
            .stdout(std::process::Stdio::piped()),
    );
    let address = ui.line();
    let (host, key) = address
        .trim_start_matches("http://")
        .split_once('/')
        .unwrap();

    let mut browser = std::net::TcpStream::connect(host).unwrap();
    write!(
        browser,
        "POST /{key}v1/jobs/bill/run HTTP/1.0\r\nhost: {host}\r\ncontent-length: 0\r\n\r\n"
    )
    .unwrap();
    browser.read_to_end(&mut Vec::new()).unwrap();

    let changes = cluster.json("audit")["changes"].clone();
    let last = changes.as_array().unwrap().last().unwrap();
    assert!(
        last["what"] == "started a run" && last["by"].as_str().unwrap().starts_with("operator@"),
        "{last}"
    );
}
