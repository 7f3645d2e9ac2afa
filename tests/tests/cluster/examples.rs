//! The examples do what they say.

use std::{collections::BTreeSet, path::PathBuf, process::Stdio};

use onecron_tests::*;
use rustix::process::Signal;

fn example(name: &str) -> PathBuf {
    binary().with_file_name("examples").join(name)
}

#[test]
fn three_replicas_share_four_tasks() {
    let cluster = Cluster::start("");
    let mut daily = Background::of(cluster.program(example("replicas")).stderr(Stdio::null()));
    wait("it has registered", || {
        cluster.ok("jobs").matches("0 10 14 * * ?").count() == 4
    });
    daily.signal(Signal::KILL);
    daily.exit_code();

    let mut quick = Background::of(
        cluster
            .program(example("replicas"))
            .arg("* * * * * ?")
            .stdout(Stdio::piped()),
    );
    let lines: Vec<_> = (0..24).map(|_| quick.line()).collect();
    let distinct = |words: std::ops::Range<usize>| {
        BTreeSet::from_iter(
            lines
                .iter()
                .map(|line| Vec::from_iter(line.split(' '))[words.clone()].concat()),
        )
        .len()
    };

    assert_eq!(
        (distinct(0..2), distinct(1..2), distinct(5..6)),
        (24, 4, 3),
        "{lines:#?}"
    );
    quick.signal(Signal::INT);
    assert_eq!(quick.exit_code(), Some(0));
}

#[test]
fn a_database_refuses_a_stale_token() {
    let cluster = Cluster::start("");
    let ran = Ran::of(&mut cluster.program(example("fenced_database"))).expect(0, "");
    let verdicts: Vec<_> = ran
        .stdout
        .lines()
        .filter_map(|line| line.rsplit(' ').next())
        .collect();
    assert_eq!(verdicts, ["accepted", "accepted", "refused"]);
}

#[test]
#[ignore = "needs curl and Python"]
fn curl_and_python_take_a_lock() {
    let cluster = Cluster::start("");
    cluster.write("ca.pem", &cluster.ok("ca"));
    let token = cluster.token("lock");
    for (program, file, words) in [
        ("sh", "lock.sh", "with token 1\n"),
        ("python3", "lock.py", "step 2: working with token 2\n"),
    ] {
        let mut command = cluster.program(program);
        command
            .arg(source("docs/examples").join(file))
            .env("ONECRON_TOKEN", &token)
            .env("no_proxy", "*");
        Ran::of(&mut command).expect(0, words);
        assert!(cluster.rows("locks").is_empty());
    }
}

#[test]
#[ignore = "needs the ports 7711 to 7713"]
fn three_services_embed_a_node_each() {
    let place = Setup::default().prepare("");
    let start = |name| {
        Background::of(
            place
                .program(example("embedded"))
                .arg(name)
                .stdout(Stdio::piped()),
        )
    };
    let mut services = ["a", "b", "c"].map(start);
    assert_eq!(
        BTreeSet::from_iter(services.iter_mut().map(Background::line)).len(),
        3
    );
    services[0].signal(Signal::INT);
    assert_eq!(services[0].exit_code(), Some(0));
}
