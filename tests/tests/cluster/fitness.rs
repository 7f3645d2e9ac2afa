//! A node that is alive but cannot work takes no firings, says why, and recovers by itself.

use std::net::TcpStream;

use onecron_tests::*;
use rustix::process::Signal;

use crate::{TICK, many};

#[test]
fn a_node_with_a_stuck_warden_hands_its_firings_back_and_replaces_the_warden() {
    let jobs = many(6, "placement=prefer:n1", &format!("{NEVER} {{mark}}"));
    let cluster = Cluster::start(&jobs);
    let warden = cluster.warden(1);
    cluster.says("status", "healthy");

    cluster.signal(warden, Signal::STOP);
    wait("the warden is suspended", || is_suspended(warden));
    // A launch that is sent just after the warden last spoke may or may not have started.
    std::thread::sleep(std::time::Duration::from_millis(150));
    (0..6).for_each(|job| drop(cluster.ok(&format!("run j{job}"))));
    for job in 0..6 {
        let run = cluster.run_with(&format!("j{job}"), "succeeded");
        assert!(run["node"] != "n1" && run["attempt"] == 1, "{run}");
    }
    cluster.logs(1, "the run is handed back");
    assert_eq!((cluster.marks().len(), cluster.rows("runs").len()), (6, 6));

    cluster.assert_unfit(1, "has a warden that does not answer", "stuck warden");
    cluster.assert_takes_work_again(1, "j0");
    assert!(!is_alive(warden));
}

#[test]
fn a_node_without_descriptors_takes_no_firings_and_keeps_its_store() {
    let server = HttpServer::start(|_| 200);
    let jobs = format!(
        "{TICK}[call type=http placement=prefer:n1]\n{NEVER} GET {}",
        server.url()
    );
    let mut cluster = Cluster::start(&jobs);
    cluster.says("status", "healthy");

    cluster.limit_descriptors(cluster.pid(1), Some(3));
    cluster.logs(1, "it is out of file descriptors");
    cluster.ok(&format!("run call --wait --addr {}", cluster.address(2)));
    assert_eq!(server.requests().len(), 1);
    cluster.let_run("tick", 2);
    assert_eq!(cluster.running(), [1, 2, 3]);

    cluster.limit_descriptors(cluster.pid(1), None);
    cluster.assert_takes_work_again(1, "call");

    cluster.limit_descriptors(cluster.warden(1), Some(3));
    cluster.assert_unfit(1, "is out of file descriptors", "no descriptors");
    cluster.limit_descriptors(cluster.warden(1), None);
    cluster.assert_takes_work_again(1, "call");
    assert!(assert_each_once(&cluster.marks()).is_empty());
}

#[test]
fn idle_strangers_leave_the_store_the_runs_and_the_operator_their_descriptors() {
    let setup = Setup {
        voters: Some(1),
        wrapper: Some(|_| "prlimit --nofile=256:256".into()),
        ..Setup::default()
    };
    let mut cluster = setup.start(TICK);

    let strangers: Vec<_> = (0..400)
        .map(|_| TcpStream::connect(cluster.address(1)).unwrap())
        .collect();
    cluster.let_run("tick", 2);
    assert_eq!(cluster.json("status")["healthy"], true);
    drop(strangers);

    assert_eq!(cluster.running(), [1]);
    assert!(assert_each_once(&cluster.marks()).is_empty());
}

#[test]
fn token_holders_cannot_take_the_last_connections() {
    let setup = Setup {
        voters: Some(1),
        wrapper: Some(|_| "prlimit --nofile=256:256".into()),
        ..Setup::default()
    };
    let cluster = setup.start(TICK);
    let api = cluster.api(1, &cluster.token("read"));

    let listen = |_| block_on(api.open(api.head("GET /v1/events", 0).as_bytes()));
    let listeners: Vec<_> = (0..300).map(listen).collect();
    api.get("/v1/jobs").refused(503, "too many connections");
    assert_eq!(cluster.json("status")["healthy"], true);

    drop(listeners);
    wait("there is room again", || api.get("/v1/jobs").status == 200);
}

#[test]
fn the_oldest_output_goes_when_the_cap_is_reached() {
    let setup = Setup {
        voters: Some(1),
        flags: "--max-output 3MiB",
        ..Setup::default()
    };
    let cluster = setup.start(&format!("[loud]\n{NEVER} head -c 1000000 /dev/zero"));
    (0..6).for_each(|_| drop(cluster.ok("run loud --wait")));

    wait("three files are left", || {
        cluster.path("data1/output").read_dir().unwrap().count() == 3
    });
    assert_eq!(cluster.ok("logs loud").len(), 1_000_000);
}
