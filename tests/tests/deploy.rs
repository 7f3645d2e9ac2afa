//! The files in `deploy/`, with the programs that they are for. `just test-deploy` runs these.

use std::{
    os::unix::net::UnixDatagram,
    process::{Command, Stdio},
};

use onecron_tests::*;
use rustix::process::Signal;

struct Compose(tempfile::TempDir, String);

impl Compose {
    fn run(&self, script: &str) -> Ran {
        let compose = "compose() { if command -v docker-compose >/dev/null; then docker-compose \"$@\"; else docker compose \"$@\"; fi; }";
        let mut command = Command::new("sh");
        command
            .args(["-ec", &format!("{compose}; {script}")])
            .current_dir(&self.0);
        Ran::of(command.envs([
            ("ONECRON_IMAGE", "onecron-test"),
            ("COMPOSE_PROJECT_NAME", &self.1),
        ]))
    }

    #[track_caller]
    fn ok(&self, script: &str) -> String {
        self.run(script).expect(0, "").stdout.trim().into()
    }
}

impl Drop for Compose {
    fn drop(&mut self) {
        let report = self.run("compose logs --tail 15; compose kill; compose down --volumes");
        if std::thread::panicking() {
            eprintln!("{}", report.stdout);
        }
    }
}

#[test]
#[ignore = "needs Docker and the image onecron-test"]
fn the_compose_cluster_runs_each_firing_once_while_containers_stop_and_lose_their_network() {
    let compose = Compose(
        tempfile::tempdir().unwrap(),
        format!("onecrontest{}", std::process::id()),
    );
    compose.ok(&format!(
        "cp -r {}/. .; docker run --rm onecron-test secret > secret",
        source("deploy/compose").display()
    ));
    let jobs = "# onecron: name=tick\n* * * * * * echo $ONECRON_SCHEDULED >> ticks\nCRON_TZ=Asia/Kolkata\n\
        # onecron: name=spy\n@yearly (sleep 0.1 &); id -un; cat /etc/onecron/private/secret /proc/1/environ; ls /var/lib/onecron\n";
    std::fs::write(compose.0.path().join("jobs.d/more"), jobs).unwrap();
    compose.ok("compose up -d");
    let [n1, n2, n3] = [1, 2, 3].map(|node| compose.ok(&format!("compose ps -q n{node}")));
    let has_health = |node: &str, health: &str| {
        wait(health, || {
            compose.ok(&format!(
                "docker inspect -f '{{{{.State.Health.Status}}}}' {node}"
            )) == health
        })
    };

    [&n1, &n2, &n3]
        .into_iter()
        .for_each(|node| has_health(node, "healthy"));

    let spied = compose
        .run(&format!("docker exec {n1} onecron run spy --wait"))
        .expect(2, "onecron\n");
    assert_eq!(
        spied.stdout.matches("Permission denied").count(),
        3,
        "{spied:?}"
    );
    let ticks = |node: &str| {
        compose
            .run(&format!("docker exec {node} cat /home/onecron/ticks"))
            .stdout
    };

    let goes_on = || {
        let target = now() as i64 + 3;
        wait("firings go on", || {
            ticks(&n1)
                .lines()
                .last()
                .is_some_and(|last| seconds(last) >= target)
        });
    };

    goes_on();
    compose.ok(&format!("docker stop {n2}"));
    assert_eq!(
        compose.ok(&format!("docker inspect -f '{{{{.State.ExitCode}}}}' {n2}")),
        "0"
    );
    goes_on();
    compose.ok(&format!("docker start {n2}"));
    has_health(&n2, "healthy");
    compose.ok(&format!(
        "docker network disconnect {}_default {n3}",
        compose.1
    ));
    goes_on();
    has_health(&n3, "unhealthy");
    compose.ok(&format!(
        "docker network connect --alias n3 {}_default {n3}",
        compose.1
    ));
    has_health(&n3, "healthy");
    goes_on();

    let until = now() as i64 - 1;
    let mut all = Vec::from_iter(
        [&n1, &n2, &n3]
            .map(|node| ticks(node))
            .concat()
            .lines()
            .map(seconds)
            .filter(|at| *at < until),
    );
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(all[0]..until));
    compose
        .run(&format!("docker exec {n3} onecron audit"))
        .expect(0, "");
    for node in [&n1, &n2, &n3] {
        compose
            .run(&format!(
                "docker exec {node} sh -c 'grep -l \"^State:.Z\" /proc/[0-9]*/status'"
            ))
            .expect(1, "");
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_scrapes_the_nodes_and_its_rules_fire() {
    sh(&format!(
        "promtool test rules {}",
        source("tests/deploy/alerts.test.yml").display()
    ));
    let cluster = Cluster::start("[bad]\n* * * * * * false");
    let file =
        |name: &str| std::fs::read_to_string(source("deploy/prometheus").join(name)).unwrap();
    let config = (1..=3).fold(file("prometheus.yml"), |text, node| {
        text.replace(&format!("10.0.0.{node}:7700"), &cluster.address(node))
    });

    cluster.write(
        "prometheus.yml",
        &format!(
            "global: {{evaluation_interval: 1s}}\n{}",
            config.replace("15s", "1s")
        ),
    );
    cluster.write("alerts.yml", &file("alerts.yml"));
    let set_up = config
        .lines()
        .filter_map(|line| line.strip_prefix("#   "))
        .chain(["promtool check config prometheus.yml"]);
    set_up.for_each(|line| drop(Ran::of(&mut cluster.shell(line)).expect(0, "")));

    let (mut server, address) = (cluster.program("prometheus"), cluster.address(9));
    server.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        "--web.listen-address",
        &address,
    ]);
    let _server = Background::of(server.stderr(Stdio::null()));
    for (query, words) in [
        ("sum(up)", "=> 3 "),
        ("sum(onecron_is_leader)", "=> 1 "),
        ("count(onecron_run_lateness_seconds_count>0)", "=> 3 "),
        ("ALERTS", "OnecronJobFailing"),
    ] {
        let mut ask = cluster.program("promtool");
        ask.args(["query", "instant", &format!("http://{address}"), query]);
        wait(query, || Ran::of(&mut ask).stdout.contains(words));
    }
}

#[test]
#[ignore = "needs systemd-analyze"]
fn the_unit_is_valid_and_a_node_tells_systemd_when_it_is_ready_and_stopping() {
    let mut cluster = Setup::default().prepare("");
    let unit = std::fs::read_to_string(source("deploy/systemd/onecron.service")).unwrap();
    cluster.write(
        "onecron.service",
        &unit.replace("/usr/local/bin/onecron", binary().to_str().unwrap()),
    );
    let verified = Ran::of(&mut cluster.shell("systemd-analyze verify --man=no ./onecron.service"))
        .expect(0, "");
    assert!(!verified.stderr.contains("onecron.service"), "{verified:?}");

    let (socket, mut node) = (
        UnixDatagram::bind(cluster.path("notify")).unwrap(),
        cluster.serve(1),
    );
    socket
        .set_read_timeout(Some(std::time::Duration::from_secs(30)))
        .unwrap();
    let hear = |words: &[u8]| {
        let mut message = [0; 64];
        socket.recv(&mut message).unwrap();
        assert!(message.starts_with(words));
    };

    node.env("NOTIFY_SOCKET", cluster.path("notify"));
    cluster.spawn(1, node);
    hear(b"READY=1");
    cluster.signal(cluster.pid(1), Signal::TERM);
    hear(b"STOPPING=1");
    assert_eq!(cluster.ended(1), Some(0));
}
