//! Delayed tasks, and jobs as a resource.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use onecron_client::{AccessToken, Client, Error, Job, JobDefinition, Outcome, Overlap, Task};
use onecron_tests::*;
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(60);

fn client_with(cluster: &Cluster, token: &str) -> Client {
    Client::new(
        [cluster.address(1)],
        token.trim().parse::<AccessToken>().unwrap(),
    )
    .unwrap()
}

/// A request with one more header.
fn send_with(api: &Api, route: &str, header: &str, body: &Value) -> Answer {
    let body = body.to_string();
    let head = api
        .head(route, body.len())
        .replacen("\r\n", &format!("\r\n{header}\r\n"), 1);
    api.raw((head + &body).as_bytes())
}

#[test]
fn a_program_books_its_own_tasks_in_batches_and_each_key_runs_once() {
    let cluster = Cluster::start("[shell]\n@manual true");
    let client = client_with(&cluster, &cluster.token("lock"));
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let job = Job::new("t", "@manual", move |run| {
        noted
            .lock()
            .unwrap()
            .push(run.payload().unwrap().parse::<u32>().unwrap());
        async { Ok(()) }
    });
    let _running = block_on(client.program("p").job(job.overlap(Overlap::Allow)).start()).unwrap();

    let task = |number: u32| {
        Task::new()
            .key(number.to_string())
            .payload(number.to_string())
    };
    assert_eq!(
        block_on(client.book("app:p/t", (0..2_000).map(task))),
        Ok(2_000)
    );
    assert_eq!(
        block_on(client.book("app:p/t", (1_000..3_000).map(task))),
        Ok(1_000)
    );
    wait("all have run", || seen.lock().unwrap().len() >= 3_000);
    assert_eq!(
        block_on(client.result("app:p/t", "2999", PATIENCE)),
        Ok(Some(Outcome::Succeeded))
    );

    block_on(client.book("app:p/t", [task(3_000).delay(PATIENCE * 60)])).unwrap();
    assert_eq!(
        block_on(client.result("app:p/t", "3000", Duration::ZERO)),
        Ok(None)
    );
    assert_eq!(block_on(client.cancel("app:p/t", "3000")), Ok(true));
    let bad = block_on(client.book("app:p/t", [task(3_001), task(3_002).param("X", "y")]));
    assert!(bad.unwrap_err().to_string().starts_with("tasks[1]: "));
    assert!(matches!(
        block_on(client.result("app:p/t", "3001", PATIENCE)),
        Err(Error::NotFound(_))
    ));
    seen.lock().unwrap().sort();
    assert_eq!(*seen.lock().unwrap(), Vec::from_iter(0..3_000));

    let stranger = client_with(&cluster, &cluster.ok("token create other --scope lock"));
    for (client, job) in [(&stranger, "app:p/t"), (&client, "shell")] {
        assert!(matches!(
            block_on(client.book(job, [task(1)])),
            Err(Error::Forbidden(_))
        ));
        assert!(matches!(
            block_on(client.cancel(job, "1")),
            Err(Error::Forbidden(_))
        ));
        assert!(matches!(
            block_on(client.result(job, "1", PATIENCE)),
            Err(Error::Forbidden(_))
        ));
    }
}

#[test]
fn a_payload_stays_text_for_a_shell_and_is_the_body_of_a_request() {
    let server = HttpServer::start(|_| 200);
    let cluster = Cluster::start(&format!(
        "KEY=secret\n[shell]\n@manual echo \"$ONECRON_PAYLOAD\"\n[call type=http]\n@manual POST {}",
        server.url()
    ));
    let (api, payload) = (
        cluster.api(1, &cluster.token("operate")),
        r#"{"a": "$(date) ${KEY}"}"#,
    );

    for job in ["shell", "call"] {
        let tasks = json!({ "tasks": [{ "key": "k", "payload": payload, "delay": "1s" }] });
        api.send(&format!("POST /v1/jobs/{job}/tasks"), &tasks.to_string())
            .data();
        assert_eq!(
            api.get(&format!("/v1/jobs/{job}/result?key=k&wait=1m"))
                .data()["outcome"],
            "succeeded"
        );
    }
    assert_eq!(cluster.ok("logs shell").trim(), payload);
    assert_eq!(server.requests()[0].body, payload);
    assert_eq!(
        server.requests()[0].headers["content-type"],
        "application/json"
    );
}

#[test]
fn a_team_without_a_user_keeps_http_jobs_one_by_one_and_no_change_overwrites_another() {
    let server = HttpServer::start(|_| 200);
    let cluster = Cluster::start("");
    cluster.ok("team create a --max-jobs 2");
    let api = cluster.api(
        1,
        cluster.ok("token create a --team a --scope apply").trim(),
    );
    let job = |schedule: &str| json!({ "schedule": schedule, "http": format!("POST {}/c%201", server.url()) });

    let made = send_with(&api, "PUT /v1/jobs/c1", "if-none-match: *", &job("@yearly"));
    let condition = format!("if-match: {}", made.data()["version"]);
    assert!(
        made.head
            .contains(&format!("etag: {}", made.data()["version"])),
        "{made:?}"
    );
    send_with(&api, "PUT /v1/jobs/c1", "if-none-match: *", &job("@daily"))
        .refused(412, "read it again");
    send_with(&api, "PUT /v1/jobs/c1", &condition, &job("* * * * * *")).data();
    send_with(&api, "PUT /v1/jobs/c1", &condition, &job("@daily")).refused(412, "read it again");
    send_with(&api, "DELETE /v1/jobs/c1", &condition, &json!({})).refused(412, "read it again");

    let shown = api.get("/v1/jobs/c1").data();
    assert_eq!(shown["definition"]["schedule"], "* * * * * *");
    assert_eq!(
        cluster
            .api(1, &cluster.token("read"))
            .get("/v1/jobs/a%2Fc1")
            .data()["definition"],
        Value::Null
    );
    cluster.run_with("a/c1", "succeeded");
    assert_eq!(server.requests()[0].path, "/c%201");

    let put =
        |name: &str, body: Value| api.send(&format!("PUT /v1/jobs/{name}"), &body.to_string());
    put("c2", json!({ "schedule": "@daily", "command": "id" }))
        .refused(400, "may not run commands");
    put(
        "c2",
        json!({ "schedule": "@daily", "http": "GET http://x\n@daily id" }),
    )
    .refused(400, "line break");
    put("c2", job("0 25 * * *")).refused(400, "hour 25");
    put("c2", shown["definition"].clone()).data();
    put("c3", job("@daily")).refused(400, "would have 3 jobs");

    api.send("DELETE /v1/jobs/c1", "").data();
    api.send("DELETE /v1/jobs/c1", "")
        .refused(404, "no job named");
    assert_eq!(
        (cluster.rows("jobs").len(), cluster.rows("history").len()),
        (1, 1)
    );
}

#[test]
fn a_job_of_a_file_is_not_replaced_and_a_command_is_taken_as_it_is() {
    let cluster = Cluster::start("[taken]\n@manual true");
    let api = cluster.api(1, &cluster.token("apply"));
    let job = json!({ "schedule": "@manual", "command": "echo 5% \"$WHO\"", "params": { "WHO": "a 'b'" } }).to_string();

    api.send("PUT /v1/jobs/taken", &job)
        .refused(400, "a job of jobs.cron");
    api.send("DELETE /v1/jobs/taken", "")
        .refused(404, "removed there");
    api.send("PUT /v1/jobs/own", &job).data();
    assert_eq!(cluster.ok("run own --wait"), "5% a 'b'\n");
    cluster
        .api(1, &cluster.token("lock"))
        .send("PUT /v1/jobs/other", &job)
        .refused(403, "the scope apply");

    cluster.write("clash.cron", "# onecron: name=own\n@daily true\n");
    cluster
        .cli("apply clash.cron --as clash.cron")
        .expect(1, "already used");
}

#[test]
fn each_customer_has_a_schedule_of_its_own_for_one_handler() {
    let cluster = Cluster::start("");
    let client = client_with(&cluster, &cluster.token("lock"));
    let start = |jobs: &[&str]| {
        let job = |name| {
            Job::new(name, "@manual", |run| async move {
                run.print(run.param("CUSTOMER").unwrap());
                Ok(())
            })
        };
        block_on(
            jobs.iter()
                .fold(client.program("p"), |program, name| program.job(job(name)))
                .start(),
        )
    };
    let definition = |handler: &str| JobDefinition {
        schedule: "* * * * * *".into(),
        handler: Some(handler.into()),
        params: [("CUSTOMER".into(), "17".into())].into(),
        ..JobDefinition::default()
    };

    let first = start(&["report"]).unwrap();
    assert!(
        block_on(client.put_job("app:p/c17", definition("reprot")))
            .unwrap_err()
            .to_string()
            .contains("no handler")
    );
    block_on(client.put_job("app:p/c17", definition("report"))).unwrap();
    let run = cluster.run_with("app:p/c17", "succeeded");
    assert_eq!(
        cluster.ok(&format!("logs app:p/c17 --run {}", run["token"])),
        "17"
    );

    let stranger = client_with(&cluster, &cluster.ok("token create other --scope lock"));
    assert!(matches!(
        block_on(stranger.put_job("app:p/c18", definition("report"))),
        Err(Error::Forbidden(_))
    ));
    assert!(matches!(
        block_on(stranger.delete_job("app:p/c17")),
        Err(Error::Forbidden(_))
    ));
    assert!(
        start(&["report", "c17"])
            .unwrap_err()
            .to_string()
            .contains("made through the API")
    );

    let grouped = JobDefinition {
        options: "group=g:1".into(),
        ..definition("report")
    };
    assert!(
        block_on(client.put_job("app:p/c19", grouped))
            .unwrap_err()
            .to_string()
            .contains("cannot have `after` or `group`")
    );

    // A deploy leaves it alone.
    block_on(first.stop(PATIENCE));
    let (_second, deployed) = (start(&["report", "other"]).unwrap(), now() as i64);
    wait("it goes on", || {
        seconds(
            cluster.run_with("app:p/c17", "succeeded")["scheduled"]
                .as_str()
                .unwrap(),
        ) > deployed
    });
    cluster.ok("jobs forget p");
    assert_eq!(cluster.rows("jobs").len(), 0);
}
