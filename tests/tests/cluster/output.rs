//! What jobs print.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use onecron_tests::*;

#[test]
fn any_node_serves_a_runs_output_and_follows_it() {
    let cluster = Cluster::start(&format!(
        "[talk]\n{NEVER} echo one; echo two >&2; until [ -e go ]; do sleep 0.1; done; echo three"
    ));
    cluster.ok("run talk");
    for node in 1..=3 {
        cluster.says(
            &format!("logs talk --addr {}", cluster.address(node)),
            "one\ntwo\n",
        );
    }

    let mut follower = cluster
        .command("logs talk --follow")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert_eq!(lines.by_ref().take(2).collect::<Vec<_>>(), ["one", "two"]);
    cluster.write("go", "");
    assert_eq!(lines.collect::<Vec<_>>(), ["three"]);
    assert!(follower.wait().unwrap().success());
}

#[test]
fn the_end_of_a_failed_runs_output_outlives_its_node() {
    let mut cluster = Cluster::start(&format!(
        "[bad]\n{NEVER} seq 100000; printf 'no \\033[2Jspace\\n'; exit 1"
    ));
    cluster.ok("run bad");
    cluster.kill(Cluster::number(
        cluster.run_with("bad", "failed")["node"].as_str().unwrap(),
    ));
    cluster.leader();
    assert_eq!(
        cluster
            .cli("logs bad")
            .expect(0, "100000\nno \x1b[2Jspace\n")
            .stdout
            .len(),
        4096
    );
    cluster.cli("why bad").expect(0, "| no \\u{1b}[2Jspace");
}

#[test]
fn a_job_ends_with_its_shell_and_its_background_child_lives_on() {
    let child = "until [ -e go ]; do echo noise; sleep 0.05; done; {mark} child";
    let cluster = Cluster::start(&format!("[daemon]\n{NEVER} ({child}) & echo started"));
    cluster.cli("run daemon --wait").expect(0, "started");
    assert!(cluster.rows("locks daemon")[0]["holder"].is_null());
    cluster.write("go", "");
    cluster.marked("daemon", 1);
}

#[test]
fn two_gigabytes_of_output_leave_memory_and_disk_level() {
    let job = format!(
        "[loud placement=prefer:n1]\n{NEVER} echo first; head -c 2000000000 /dev/zero; echo last"
    );
    let cluster = Setup::default().alone().start(&job);
    let memory = || memory(cluster.pid(1), "VmHWM") + memory(cluster.warden(1), "VmHWM");
    let before = memory();
    cluster.ok("run loud");
    cluster.run_with("loud", "succeeded");
    assert!(memory() - before < 16, "from {before} to {} MiB", memory());
    let files: Vec<_> = cluster
        .path("data1/output")
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().len())
        .collect();
    assert_eq!(files, [(2 << 20) + 16]);
    let logs = cluster.ok("logs loud").replace('\0', "");
    assert_eq!(
        logs,
        format!(
            "first\n\n[… {} bytes not kept …]\nlast\n",
            2_000_000_011 - (2 << 20)
        )
    );
}

#[test]
fn logs_are_structured_and_can_carry_the_output() {
    let mut cluster = Cluster::start(&format!(
        "[talk placement=prefer:n1]\n{NEVER} printf 'a\\nb \"c\"'"
    ));
    cluster.stop([1]);
    cluster.write("log1", "");
    cluster.set_flags(1, "--log-output --log-format json");
    cluster.up([1]);
    cluster.ok("run talk --wait");
    cluster.stop([1]);
    let events: Vec<serde_json::Value> = cluster
        .read("log1")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let of_the_run = events.iter().filter(|event| event["job"] == "talk");
    let told: Vec<_> = of_the_run
        .map(|event| {
            event
                .get("line")
                .unwrap_or(&event["message"])
                .as_str()
                .unwrap()
        })
        .collect();
    assert_eq!(told, ["run started", "a", "b \"c\"", "run ended"]);
}

#[test]
fn a_logged_line_says_which_run_and_stream_it_is_from() {
    let jobs = format!(
        "[talk retries=1 backoff=1ms]\n{NEVER} echo out; echo err >&2; [ $ONECRON_ATTEMPT = 2 ]"
    );
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::flags("--log-output --log-format json")
    }
    .start(&jobs);
    let printed = cluster.ok("run talk --wait");
    assert!(printed.contains("out\n") && printed.contains("err\n"));
    let scheduled = cluster.run_with("talk", "succeeded")["scheduled"].clone();
    cluster.stop([1]);

    let log = cluster.read("log1");
    let events = log
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let lines = events
        .filter(|event| event["message"] == "output")
        .inspect(|event| {
            assert!(event["job"] == "talk" && event["node"] == "n1", "{event}");
            assert_eq!(
                seconds(event["scheduled"].as_str().unwrap()),
                seconds(scheduled.as_str().unwrap())
            );
        });
    let mut told = Vec::from_iter(
        lines.map(|event| format!("{} {} {}", event["attempt"], event["stream"], event["line"])),
    );
    told.sort();
    assert_eq!(
        told,
        [
            r#"1 "stderr" "err""#,
            r#"1 "stdout" "out""#,
            r#"2 "stderr" "err""#,
            r#"2 "stdout" "out""#
        ]
    );
    assert_eq!(cluster.path("data1/output").read_dir().unwrap().count(), 2);
}
