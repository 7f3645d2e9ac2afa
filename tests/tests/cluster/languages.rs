//! Services in Python, Java and Rust, and HTTP clients that others have written. `tests/languages/build.sh` makes what these need.

use std::{collections::BTreeSet, fs, net::TcpStream, path::PathBuf, process::Command};

use onecron_tests::*;
use rustix::process::Signal;

/// What has been built and installed outside the checkout.
fn built(path: &str) -> PathBuf {
    PathBuf::from(std::env::var("BUILT").expect("run `just test-languages`")).join(path)
}

/// A program that has the cluster's addresses, its authority and a token, and not its secret.
fn as_user(cluster: &Cluster, token: &str, program: PathBuf) -> Command {
    cluster.write("ca.pem", &cluster.ok("ca"));
    let mut command = cluster.program(program);
    command.env_remove("ONECRON_SECRET_FILE").envs([
        ("ONECRON_TOKEN", token),
        ("no_proxy", "*"),
        ("PYTHONUNBUFFERED", "1"),
    ]);
    command
}

/// The old version has `invoices`, and fires every second. The new has `reports` in its place, and fires every other.
fn deploy(program: &str, arguments: impl Fn(&str) -> Vec<PathBuf>) {
    let cluster = Cluster::start("");
    let token = cluster.token("lock");
    let log = |replica: usize| format!("replica{replica}");
    let start = |replica: usize, version: &str| {
        let mut command = as_user(
            &cluster,
            &token,
            built(&program.replace("VERSION", version)),
        );
        let output = fs::File::create(cluster.path(&log(replica))).unwrap();
        Background::of(command.args(arguments(version)).stdout(output))
    };
    let runs_again = |replica: usize| {
        let before = cluster.read(&log(replica)).len();
        wait(&format!("replica {replica} has a run"), || {
            cluster.read(&log(replica)).len() > before
        });
    };
    let stop = |mut replica: Background| {
        replica.signal(Signal::TERM);
        assert!(matches!(replica.exit_code(), Some(0 | 143)));
    };
    let assert_new_jobs_stand = || {
        let jobs = cluster.ok("jobs");
        assert!(
            jobs.contains("reports")
                && jobs.contains("*/2 * * * * ?")
                && !jobs.contains("invoices"),
            "{jobs}"
        );
    };

    let [killed, frozen, third] = [0, 1, 2].map(|replica| start(replica, "old"));
    (0..3).for_each(runs_again);
    killed.signal(Signal::KILL);
    frozen.signal(Signal::STOP);
    // Longer than its lease.
    let thaw_at = now() + 15.0;
    while now() < thaw_at {
        runs_again(2);
    }
    frozen.signal(Signal::CONT);
    runs_again(1);

    let _first = start(3, "new");
    runs_again(3);
    stop(frozen);
    let _second = start(4, "new");
    runs_again(4);
    stop(third);
    let restarted = start(5, "old");
    cluster.says(
        "status --json",
        &format!("app:monitor/{}", restarted.0.id()),
    );
    [3, 4, 3].into_iter().for_each(runs_again);
    assert_new_jobs_stand();
    stop(restarted);
    runs_again(4);
    assert_new_jobs_stand();

    cluster.ok("pause --all");
    wait("no run is going", || {
        !cluster.ok("runs").contains("running")
    });
    let logs = String::from_iter((0..6).map(|replica| cluster.read(&log(replica))));
    let firing = |line: &str| {
        let words = Vec::from_iter(line.split(' '));
        (seconds(words[0]), words[1].to_owned())
    };
    let ran = BTreeSet::from_iter(logs.lines().map(firing));
    assert_eq!(
        ran.len(),
        logs.lines().count(),
        "a firing ran twice:\n{logs}"
    );
    assert_eq!(cluster.read(&log(5)), "");

    for record in cluster.rows("runs --limit 10000") {
        let (job, scheduled) = (
            record["job"].as_str().unwrap(),
            record["scheduled"].as_str().unwrap(),
        );
        let has_run = ran.contains(&(seconds(scheduled), job.replace("app:monitor/", "")));
        match record["outcome"].as_str().unwrap() {
            "succeeded" => assert!(has_run, "{record}"),
            "skipped" | "missed" => assert!(!has_run, "{record}"),
            _ => {}
        }
    }
    let audit = cluster.json("audit");
    assert_eq!(audit["ok"], true, "{audit}");
}

#[test]
#[ignore = "needs the wheel"]
fn python_replicas_outlast_a_kill_a_freeze_and_a_rolling_deploy() {
    deploy("python/bin/python", |version| {
        vec![built(&format!("{version}/service.py"))]
    });
}

#[test]
#[ignore = "needs Java 11"]
fn java_replicas_outlast_a_kill_a_freeze_and_a_rolling_deploy() {
    deploy("java", |version| {
        vec!["-cp".into(), built(version), "Replica".into()]
    });
}

#[test]
#[ignore = "needs a build from git"]
fn rust_replicas_outlast_a_kill_a_freeze_and_a_rolling_deploy() {
    deploy("VERSION/service", |_| Vec::new());
}

#[test]
#[ignore = "needs the wheel"]
fn the_python_package_does_what_it_says() {
    let cluster = Cluster::start("");
    let mut python = as_user(&cluster, &cluster.token("lock"), built("python/bin/python"));
    Ran::of(python.arg(source("tests/languages/package.py"))).expect(0, "OK");
}

#[test]
#[ignore = "needs openapi-python-client"]
fn a_generated_client_handles_every_documented_answer() {
    let cluster = Cluster::start("[tick]\n* * * * * * echo hello\n[other]\n@daily true");
    let token = cluster.token("admin");
    cluster.write(
        "openapi.json",
        &cluster.api(1, &token).get("/v1/openapi.json").body,
    );
    cluster.run_with("tick", "succeeded");

    let mut generate = as_user(&cluster, &token, built("tools/bin/openapi-python-client"));
    generate.env("PATH", built("tools/bin")).args(
        "generate --path openapi.json --meta none --output-path generated --fail-on-warning"
            .split(' '),
    );
    Ran::of(&mut generate).expect(0, "");
    let mut python = as_user(&cluster, &token, built("tools/bin/python"));
    Ran::of(
        python
            .env("PYTHONPATH", ".")
            .arg(source("tests/languages/generated_client.py")),
    )
    .expect(0, "OK");
}

#[test]
#[ignore = "needs schemathesis"]
fn schemathesis_finds_nothing_on_a_dry_run_node() {
    let cluster = Setup {
        voters: Some(1),
        ..Setup::flags("--dry-run")
    }
    .start("[tick]\n@daily true");
    cluster.ok("token create spare --scope read");
    let token = cluster.token("admin");
    cluster.write(
        "openapi.json",
        &cluster.api(1, &token).get("/v1/openapi.json").body,
    );

    let mut schemathesis = as_user(&cluster, &token, built("tools/bin/schemathesis"));
    schemathesis
        .arg("--config-file")
        .arg(source("tests/languages/schemathesis.toml"));
    let status = schemathesis
        .args([
            "run",
            "openapi.json",
            "--url",
            &format!("https://{}", cluster.address(1)),
        ])
        .status();
    assert!(status.unwrap().success());
}

#[test]
#[ignore = "needs nginx, and 150 seconds"]
fn a_long_http_job_behind_a_proxy_that_gives_up_runs_once_and_is_recorded_as_it_ended() {
    let mut cluster = Setup::default().prepare("");
    let [service, proxy] = [8, 9].map(|host| cluster.address(host));
    let jobs = "[long type=http async=true retries=3 backoff=1s on-lost=retry]\n@manual POST http://PROXY/";
    cluster.start_all();
    cluster.set_jobs(&jobs.replace("PROXY", &proxy));

    let config = fs::read_to_string(source("tests/languages/nginx.conf")).unwrap();
    cluster.write(
        "nginx.conf",
        &config.replace("PROXY", &proxy).replace("SERVICE", &service),
    );
    let _nginx = Background::of(
        Command::new(built("nginx"))
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(cluster.path("")),
    );
    let mut python = as_user(&cluster, "", built("python/bin/python"));
    let calls = fs::File::create(cluster.path("calls")).unwrap();
    let _service = Background::of(
        python
            .arg(source("tests/languages/slow_service.py"))
            .arg(&service)
            .stdout(calls),
    );
    wait("both listen", || {
        [&service, &proxy]
            .iter()
            .all(|address| TcpStream::connect(address).is_ok())
    });

    cluster.ok("run long");
    for _ in 0..3 {
        std::thread::sleep(std::time::Duration::from_secs(45));
        assert_eq!(cluster.rows("runs")[0]["outcome"], "running");
    }
    assert!(cluster.read("access.log").contains(" 504 "));

    let run = cluster.run_with("long", "succeeded");
    let took = seconds(run["ended"].as_str().unwrap()) - seconds(run["started"].as_str().unwrap());
    assert!((150..160).contains(&took), "{run}");
    assert_eq!(
        (
            cluster.read("calls").lines().count(),
            cluster.rows("runs").len()
        ),
        (1, 1)
    );
    assert_eq!(cluster.ok("logs long"), "billed 7 customers\n");
}
