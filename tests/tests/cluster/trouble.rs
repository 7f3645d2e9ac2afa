//! One look says what is broken: `status`, and the filters of the lists.

use onecron_tests::*;
use serde_json::json;

use crate::many;

fn names(cluster: &Cluster, command: &str, field: &str) -> Vec<String> {
    let rows = cluster.rows(command);
    rows.iter()
        .map(|row| row[field].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn status_names_each_failing_job_with_a_command_that_works_while_the_cluster_is_healthy() {
    let cluster = Cluster::start(&format!(
        "{}[broken]\n@manual echo starting; echo 'the bank is closed'; exit 3\n[next after=broken]\n@after true",
        many(160, "", &format!("{NEVER} true"))
    ));
    cluster
        .cli("status")
        .expect(0, "162 in all, and none needs attention");
    cluster.cli("run broken --wait").expect(3, "");
    cluster.ok("pause j7 --reason migrating");

    let shown = cluster.says("status", "2 failing, 1 paused (162 in all)");
    for words in [
        "cluster  healthy",
        "with exit code 3",
        "| the bank is closed",
        "it follows broken",
        "migrating",
    ] {
        assert!(shown.contains(words), "{words}: {shown}");
    }
    let status = cluster.json("status");
    assert_eq!(
        (&status["healthy"], &status["failing"]),
        (&json!(true), &json!(["broken", "next"]))
    );

    let commands = Vec::from_iter(
        shown
            .lines()
            .filter_map(|line| line.strip_prefix("  next: onecron ")),
    );
    assert_eq!(commands.len(), 3);
    for (command, words) in
        commands
            .into_iter()
            .zip(["starting", "holds up the chain", "no longer paused"])
    {
        cluster.cli(command).expect(0, words);
    }
    cluster.cli("show broken").expect(0, "failing: broken");
}

#[test]
fn status_says_how_many_it_does_not_list() {
    let cluster = Cluster::start(&many(30, "", "* * * * * * false"));
    cluster.says(
        "status",
        "failing: 5 more, which `onecron jobs --state failing` lists",
    );
    assert_eq!(
        cluster.json("status")["failing"].as_array().unwrap().len(),
        30
    );
}

#[test]
fn without_a_majority_status_neither_calls_the_jobs_well_nor_advises_what_needs_one() {
    let mut cluster = Cluster::start("[a]\n@manual true");
    cluster.kill(2);
    cluster.kill(3);
    let shown = cluster.says("status", "none of the 1 can start");
    assert!(
        shown.contains("n2 is down") && !shown.contains("nodes remove"),
        "{shown}"
    );
}

#[test]
fn columns_stay_in_line_below_a_row_whose_last_cell_is_empty() {
    let cluster = Cluster::start("");
    for (file, flags) in [("a", "-m why"), ("b", ""), ("c", "-m why")] {
        cluster.write(file, &format!("@manual echo {file}\n"));
        cluster.ok(&format!("apply {file} --as {file} {flags}"));
    }
    let shown = cluster.ok("history");
    let details = Vec::from_iter(
        shown
            .lines()
            .filter_map(|line| line.find("MESSAGE").or(line.find("why"))),
    );
    assert_eq!(details, [details[0]; 3], "{shown}");
}

#[test]
fn the_lists_can_be_narrowed() {
    let cluster = Cluster::start(
        "[good placement=prefer:n1]\n@manual sleep 0.3\n[bad placement=prefer:n2]\n@manual false\n[long]\n@manual sleep 600",
    );
    cluster.write("other", "# onecron: name=elsewhere\n@manual echo Needle\n");
    cluster.ok("apply other --as other");
    cluster.ok("run good --wait");
    cluster.cli("run bad --wait").expect(1, "");
    cluster.ok("run long");
    cluster.run_with("long", "running");

    assert_eq!(names(&cluster, "jobs --failing", "name"), ["bad"]);
    assert_eq!(names(&cluster, "jobs --state Running", "name"), ["long"]);
    assert_eq!(names(&cluster, "jobs needle", "name"), ["elsewhere"]);
    assert_eq!(names(&cluster, "jobs --file other", "name"), ["elsewhere"]);
    assert!(cluster.rows("jobs --failing --file other").is_empty());
    assert_eq!(
        names(&cluster, "jobs --sort state", "name"),
        ["bad", "long", "elsewhere", "good"]
    );
    cluster
        .cli("jobs --failing --file typo")
        .expect(1, "has no file `typo`");
    cluster
        .cli("jobs --state broken")
        .expect(2, "use unreachable, failing");

    assert_eq!(names(&cluster, "runs --failed", "job"), ["bad"]);
    let node = names(&cluster, "runs bad", "node").remove(0);
    assert!(names(&cluster, &format!("runs --node {node}"), "job").contains(&"bad".into()));
    assert!(cluster.rows("runs --node absent").is_empty());
    assert_eq!(cluster.rows("runs --since 1h").len(), 3);
    assert_eq!(names(&cluster, "runs --since 1us", "job"), ["long"]);
    assert_eq!(names(&cluster, "locks --held", "name"), ["long"]);

    let api = cluster.api(1, &cluster.token("read"));
    assert_eq!(
        api.get("/v1/jobs?state=failing&days=2").data()[0]["days"][0]["outcome"],
        "failed"
    );
    api.get("/v1/jobs?days=32").refused(400, "1 to 31");
    assert_eq!(
        api.get("/v1/runs?failed=true&since=1h").data()[0]["job"],
        "bad"
    );
    assert_eq!(
        api.get("/v1/changes?job=bad").data()[0]["what"],
        "started a run"
    );
    assert_eq!(
        api.get("/v1/files?limit=1&after=jobs.cron").data()[0]["name"],
        "other"
    );

    let metrics = api.get("/metrics").body;
    let took = metrics
        .lines()
        .find_map(|line| line.strip_prefix("onecron_job_last_duration_seconds{name=\"good\"} "));
    assert!(took.unwrap().parse::<f64>().unwrap() >= 0.3, "{metrics}");
}

#[test]
fn a_failed_runs_escapes_reach_no_terminal_through_any_list() {
    let cluster = Cluster::start(
        "[noisy]\n@manual printf '\\033[2J\\033]0;owned\\007\\rgone'; exit 1 # \x1b[31m",
    );
    cluster.cli("run noisy --wait").expect(1, "");
    Ran::of(cluster.command("pause noisy --reason").arg("\x1b[5mblink")).expect(0, "");

    cluster.says("status", "| \\u{1b}[2J");
    for command in [
        "status",
        "show noisy",
        "jobs",
        "runs",
        "why noisy",
        "audit",
        "locks",
    ] {
        let shown = cluster.ok(command);
        assert!(
            !shown.contains(['\x1b', '\x07', '\r']),
            "{command}: {shown:?}"
        );
    }
}
