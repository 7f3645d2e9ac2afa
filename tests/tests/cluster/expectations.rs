//! What a job says that it expects of its runs.

use onecron_tests::*;

#[test]
fn an_exit_code_that_is_ok_is_a_success_and_is_kept() {
    let cluster = Cluster::start(&format!(
        "# onecron defaults: ok-exit=0,24\n[sync retries=2]\n{NEVER} exit 24\n[next after=sync]\n@after {{mark}}\n[bad]\n{NEVER} exit 23"
    ));
    cluster.ok("run sync --wait");
    cluster.cli("run bad --wait").expect(23, "");
    cluster.marked("next", 1);
    assert_eq!(cluster.run_with("sync", "succeeded")["exit_code"], 24);
    assert_eq!(cluster.rows("runs sync").len(), 1);
}

#[test]
fn a_slow_run_and_a_late_job_are_told_explained_and_audited() {
    let server = HttpServer::start(|_| 200);
    let cluster = Cluster::start("");
    let by = rfc3339(now() as i64 + 8);
    cluster.set_jobs(&format!(
        "[dump notify={} warn-after=1s expect-by={}]\n* * * * * * until [ -e done ]; do sleep 0.1; done",
        server.url(),
        &by[11..19]
    ));
    let told = |event: &str| {
        until(event, || {
            server
                .requests()
                .into_iter()
                .map(|request| request.body)
                .find(|body| body.contains(&format!(r#""event":"{event}""#)))
        })
    };

    assert!(told("slow").contains("longer than its warn-after"));
    assert!(told("late").contains("has not succeeded by its expect-by, and is running on n"));
    let first = cluster.run_with("dump", "running")["scheduled"]
        .as_str()
        .unwrap()
        .to_owned();
    let why = cluster.ok(&format!("why dump {first}"));
    assert!(
        why.contains("warn-after of 1s") && why.contains(&format!("had not succeeded by {by}")),
        "{why}"
    );
    assert!(cluster.ok("audit").contains("late: nothing had succeeded"));

    cluster.write("done", "");
    told("recovered");
}
