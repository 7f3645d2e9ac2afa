//! What a job's author keeps secret is not shown, and cannot be spelled out by a search.

use onecron_tests::*;

#[test]
fn the_secrets_in_an_http_jobs_url_are_in_no_view_search_alert_mail_or_error() {
    let (upstream, hook, smtp) = (
        HttpServer::start(|_| 500),
        HttpServer::start(|_| 200),
        SmtpServer::start(),
    );
    let url = upstream.url().replace("://", "://me:hunter2@") + "/hunter2?key=hunter2";
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .prepare("");
    cluster.set_flags(1, &format!("--smtp {}", smtp.url()));
    cluster.start_all();
    cluster.set_jobs(&format!(
        "MAILTO=ops@example.com\n[call type=http notify={}]\n{NEVER} POST {url}\n[fed]\n{NEVER} cat %hunter2",
        hook.url()
    ));
    cluster.cli("run call --wait").expect(1, "answered 500");
    assert_eq!(upstream.requests()[0].path, "/hunter2?key=hunter2");

    let api = cluster.api(1, &cluster.token("read"));
    let mut seen = vec![
        until("there is an alert", || hook.requests().pop()).body,
        until("there is a mail", || smtp.mails().pop()),
    ];
    for path in [
        "jobs",
        "runs",
        "jobs/call/why",
        "jobs/call/output",
        "audit",
        "status",
        "locks",
    ] {
        seen.push(api.get(&format!("/v1/{path}")).data().to_string());
    }

    seen.push(
        cluster
            .cli("jobs")
            .expect(0, &format!("POST {}/…", upstream.url()))
            .stdout,
    );
    for mistake in [
        "POST ftp://me:hunter2@h",
        "POST me:hunter2@h",
        "https://me:hunter2@h",
    ] {
        cluster.write("bad", &format!("# onecron: type=http\n@daily {mistake}\n"));
        seen.push(cluster.cli("apply bad --as bad").expect(1, "bad:2").stderr);
    }

    assert!(
        seen.iter().all(|text| !text.contains("hunter2")),
        "{seen:#?}"
    );

    assert_eq!(
        api.get("/v1/jobs?matching=hunter2").data(),
        serde_json::json!([])
    );
    cluster.cli("why hunter2").expect(1, "no job");
}

#[test]
fn a_mail_password_never_goes_to_a_server_that_offers_no_tls() {
    let smtp = SmtpServer::start();
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .prepare("");
    cluster.set_flags(
        1,
        &format!(
            "--smtp {}?tls=opportunistic",
            smtp.url().replace("://", "://me:hunter2@")
        ),
    );
    cluster.start_all();
    cluster.set_jobs(&format!(
        "MAILTO=ops@example.com\n[talk]\n{NEVER} echo hello"
    ));

    cluster.ok("run talk --wait");
    wait("the node has tried", || {
        cluster.read("log1").contains("STARTTLS") || !smtp.mails().is_empty()
    });
    assert_eq!(smtp.mails(), Vec::<String>::new());
}

#[test]
fn a_lock_token_cannot_spell_out_a_command() {
    let cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start(&format!("[dump]\n{NEVER} mysqldump -pa"));
    let token = cluster.token("lock");
    let api = cluster.api(1, &token);

    let answers = |guess: &str| {
        let ran = Ran::of(
            cluster
                .command("locks")
                .arg(format!("mysqldump -p{guess}"))
                .env("ONECRON_TOKEN", &token),
        );
        let answer = api.get(&format!("/v1/locks/mysqldump%20-p{guess}"));
        format!("{ran:?} {} {}", answer.status, answer.body).replace(&format!("-p{guess}"), "")
    };
    assert_eq!(answers("a"), answers("b"));
    cluster.cli("locks mysql").expect(0, "dump");
}

#[test]
fn a_webhook_from_an_env_file_is_called_and_never_replicated() {
    let hook = HttpServer::start(|_| 200);
    let cluster = Cluster::start(
        "# onecron defaults: env-file={dir}/env\n[bad notify=${SLACK}]\n@manual false\n[good ping=${PING}]\n@manual true",
    );
    cluster.write("env", &format!("PING={}/hunter2/ping\n", hook.url()));
    cluster.ok("run good --wait");
    cluster.cli("run bad --wait").expect(1, "");
    cluster.says("status", "the file does not set it");

    cluster.write("env", &format!("SLACK={}/hunter2/slack\n", hook.url()));
    wait("both are called", || hook.requests().len() == 2);
    assert_eq!(
        Vec::from_iter(hook.requests().into_iter().map(|request| request.path)),
        ["/hunter2/ping", "/hunter2/slack"]
    );
    Ran::of(&mut cluster.shell("grep -r hunter2 data? log?")).expect(1, "");

    cluster.write("without", "# onecron: notify=${SLACK}\n@daily true\n");
    cluster.cli("check without").expect(1, "add env-file=PATH");
}

#[test]
fn a_leader_that_reads_no_env_files_asks_another_node_for_the_webhook() {
    let hook = HttpServer::start(|_| 200);
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::each(&["--max-running 0", "--worker"])
    }
    .start("[bad env-file={dir}/env notify=${SLACK}]\n@manual false");
    cluster.write("env", &format!("SLACK={}\n", hook.url()));
    cluster.up([2]);
    cluster.cli("run bad --wait").expect(1, "");
    wait("it is called", || {
        hook.requests()
            .iter()
            .any(|request| request.body.contains("bad failed on n2"))
    });
}
