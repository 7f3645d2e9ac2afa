//! Runs with parameters, times and keys.

use onecron_tests::*;

#[test]
fn a_parameter_reaches_the_job_as_a_variable_and_never_as_code() {
    let server = HttpServer::start(|_| 200);
    let cluster = Cluster::start(&format!(
        "[greet params=WHO,MODE=full timezone=Pacific/Kiritimati]\n@manual echo \"$WHO/$MODE/$ONECRON_DATE\"
        [post params=WHO type=http body='{{\"who\":\"${{WHO}}\"}}']\n@manual POST {}",
        server.url()
    ));
    let hostile = "$(touch hacked); `touch hacked` \",\"admin\":\"${MARKS}\n%";
    let run = |job: &str| {
        Ran::of(
            cluster
                .command(&format!("run {job} --wait --param"))
                .arg(format!("WHO={hostile}")),
        )
        .expect(0, "")
    };

    let printed = run("greet").stdout;
    let record = cluster.run_with("greet", "succeeded");
    let date = &rfc3339(seconds(record["scheduled"].as_str().unwrap()) + 14 * 3_600)[..10];
    assert_eq!(printed, format!("{hostile}/full/{date}\n"));
    assert_eq!(record["params"]["WHO"], hostile);
    assert!(!cluster.path("hacked").exists());

    run("post");
    let body: serde_json::Value = serde_json::from_str(&server.requests()[0].body).unwrap();
    assert_eq!(body, serde_json::json!({ "who": hostile }));

    cluster
        .cli("run greet")
        .expect(1, "needs the parameter WHO");
    cluster
        .cli("run greet -p WHO=x -p PATH=/tmp")
        .expect(1, "has no parameter `PATH`");
    assert_eq!(cluster.rows("runs greet").len(), 1);
}

#[test]
fn a_booked_run_outlasts_an_outage_and_runs_once_for_its_key() {
    let mut cluster = Cluster::start("[remind params=WHO]\n@manual {mark} $WHO");
    let book = |cluster: &Cluster, who: &str| {
        cluster.json(&format!("run remind --at 1h --param WHO={who} --key {who}"))["count"].clone()
    };
    assert_eq!(
        ["ann", "bob", "ann"].map(|who| book(&cluster, who)),
        [1, 1, 0]
    );
    cluster.cli("kill remind").expect(0, "booked stay: 2");
    cluster.ok("kill remind --key bob");
    assert_eq!(cluster.rows("jobs")[0]["booked"], 1);
    assert!(cluster.marks().is_empty());

    cluster.outage(3 * 3_600);
    let run = cluster.run_with("remind", "succeeded");
    assert_eq!(run["key"], "ann");
    assert_eq!(
        cluster.json(&format!(
            "why remind {}",
            run["scheduled"].as_str().unwrap()
        ))["runs"][0],
        run
    );
    cluster
        .cli("run remind --param WHO=ann --key ann --wait")
        .expect(0, "used before");
    assert_eq!(
        Vec::from_iter(cluster.marks().into_iter().map(|mark| mark.note)),
        ["ann"]
    );
    cluster.ok("audit");
}

#[test]
fn at_fires_once_in_the_jobs_zone() {
    let cluster = Cluster::start("");
    let due = now() as i64 + 4;
    let in_tokyo = rfc3339(due + 9 * 3_600).replace('Z', "");
    cluster.set_jobs(&format!("[local timezone=Asia/Tokyo]\n@at {in_tokyo} {{mark}}\n[exact timezone=Asia/Tokyo]\n@at {} {{mark}}", rfc3339(due)));
    for job in ["local", "exact"] {
        assert_eq!(cluster.marked(job, 1)[0].scheduled, due);
    }
    assert!(cluster.rows("jobs").iter().all(|job| job["next"].is_null()));
}
