//! Where firings go.

use std::collections::{BTreeMap, BTreeSet};

use onecron_tests::*;

use crate::{TICK, many, once_in};

/// Runs jobs that are all due in one instant, and returns each node's share.
///
/// On a busy machine a node may be late for its turn, and the next then rightly takes over. Such a run counts
/// for the node whose turn it was.
fn burst(cluster: &Cluster, count: usize, options: &str, command: &str) -> Vec<f64> {
    cluster.write("marks", "");
    cluster.set_jobs(&many(count, options, &format!("{} {command}", once_in(3))));
    wait("all have run", || cluster.marks().len() >= count);
    assert_eq!(
        cluster
            .marks()
            .iter()
            .map(|mark| &mark.job)
            .collect::<BTreeSet<_>>()
            .len(),
        count
    );

    let (mut marks, mut taken_over) = (cluster.marks(), 0);
    for mark in &mut marks {
        let why = cluster.ok(&format!("why {}", mark.job));
        if let Some((before, _)) = why.split_once(" did not claim it in time") {
            mark.node = before.rsplit(' ').next().unwrap().into();
            taken_over += 1;
        }
    }
    assert!(taken_over < count / 4, "{taken_over} runs were taken over");
    shares(&marks).into_values().collect()
}

#[track_caller]
fn assert_near(shares: &[f64], wanted: &[f64], margin: f64) {
    assert!(
        shares.len() == wanted.len()
            && shares
                .iter()
                .zip(wanted)
                .all(|(share, wanted)| (share - wanted).abs() <= margin),
        "{shares:?}"
    );
}

fn nodes_of(marks: &[Mark]) -> String {
    shares(marks).into_keys().collect::<Vec<_>>().join(" ")
}

#[test]
fn three_hundred_jobs_of_one_instant_split_by_the_rule() {
    let cluster = Setup::each(&["--weight 1", "--weight 2", "--weight 3"])
        .alone()
        .start("");
    assert_near(&burst(&cluster, 300, "", "{mark}"), &[33.3; 3], 0.66);
    assert_near(
        &burst(&cluster, 300, "placement=weighted", "{mark}"),
        &[16.7, 33.3, 50.0],
        0.5,
    );
    assert_near(
        &burst(&cluster, 300, "placement=least-busy", "{mark}"),
        &[33.3; 3],
        5.0,
    );
    assert_near(
        &burst(&cluster, 300, "placement=random", "{mark}"),
        &[33.3; 3],
        14.0,
    );
}

#[test]
fn response_time_starves_a_slow_node_but_still_samples_it() {
    let command = "* * * * * * {mark}; [ $ONECRON_NODE = n2 ] && sleep 0.5 || sleep 0.1";
    let cluster = Setup::default()
        .alone()
        .start(&many(30, "placement=response-time", command));
    cluster.marked("j0", 15);
    let marks = cluster.marks();
    assert!(shares(&marks)["n2"] < 15.0, "{:?}", shares(&marks));
    assert!(
        marks[marks.len() / 2..]
            .iter()
            .any(|mark| mark.node == "n2")
    );
}

#[test]
fn least_busy_avoids_a_node_with_runs() {
    let cluster = Cluster::start(&format!(
        "[load overlap=allow placement=prefer:n1]\n{NEVER} sleep 600\n[job placement=least-busy]\n{NEVER} {{mark}}"
    ));
    (0..3).for_each(|_| drop(cluster.ok("run load")));
    cluster.says("status", "3 running");
    (0..6).for_each(|_| drop(cluster.ok("run job --wait")));
    assert!(cluster.marks().iter().all(|mark| mark.node != "n1"));
}

#[test]
fn hash_stays_put_and_prefer_takes_the_first_available() {
    let cluster = Setup::default().alone().start(&format!(
        "{}[pref placement=prefer:n3,n2]\n* * * * * * {{mark}}",
        many(4, "placement=hash:tenant-7", "* * * * * * {mark}")
    ));
    assert_eq!(nodes_of(&cluster.marked("pref", 3)), "n3");
    assert_eq!(
        shares(
            &cluster
                .marks()
                .into_iter()
                .filter(|mark| mark.job != "pref")
                .collect::<Vec<_>>()
        )
        .len(),
        1
    );
    cluster.ok("nodes drain n3");
    cluster.let_run("pref", 2);
    assert_eq!(cluster.marks_of("pref").last().unwrap().node, "n2");
}

#[test]
fn tags_restrict_and_a_zone_is_preferred_while_it_is_up() {
    let mut cluster = Setup::each(&["--tag role=db --zone a", "--tag role=db --tag ssd --zone b", "--zone b"]).alone().start(
        "[db tags=role=db]\n* * * * * * {mark}\n[both tags=role=db,ssd]\n* * * * * * {mark}\n[zoned zone=a]\n* * * * * * {mark}",
    );
    assert_eq!(
        ["db", "both", "zoned"].map(|job| nodes_of(&cluster.marked(job, 4))),
        ["n1 n2", "n2", "n1"]
    );
    let node = cluster.rows("nodes").remove(1);
    assert_eq!(
        (&node["tags"]["role"], &node["zone"], &node["up"]),
        (&"db".into(), &"b".into(), &true.into())
    );
    cluster.stop([1]);
    cluster.let_run("zoned", 2);
    assert!(assert_each_once(&cluster.marks()).is_empty());
}

#[test]
fn a_job_whose_tags_match_no_node_says_so_and_runs_when_one_comes() {
    let mut cluster = Cluster::start("");
    cluster.write(
        "jobs.cron",
        &cluster.cron_text("[train tags=role=gpu]\n* * * * * * {mark}"),
    );
    let words = "no node has the tag role=gpu";
    cluster.cli("apply jobs.cron").expect(0, words);
    cluster.cli("status").expect(0, words);
    cluster.says("why train", "It waits for an eligible node");
    cluster.cli("why train").expect(0, words);
    cluster.set_flags(4, "--worker --tag role=gpu");
    cluster.up([4]);
    assert_eq!(nodes_of(&cluster.marked("train", 2)), "n4");
}

#[test]
fn the_breaker_sidelines_a_node_on_which_a_job_keeps_failing() {
    let cluster = Setup::default().alone().start(&format!(
        "[picky]\n{NEVER} {{mark}}; [ $ONECRON_NODE != n2 ]\n[broken]\n{NEVER} {{mark}}; false"
    ));
    for job in ["picky", "broken"] {
        (0..18).for_each(|_| drop(cluster.cli(&format!("run {job} --wait"))));
    }

    assert_eq!(
        cluster
            .marks_of("picky")
            .iter()
            .filter(|mark| mark.node == "n2")
            .count(),
        3
    );
    assert_eq!(
        cluster.marks_of("broken").len(),
        18,
        "when all are sidelined, all are eligible"
    );
}

#[test]
fn a_drain_outlasts_a_restart_and_waits_for_runs_and_the_majority() {
    let mut cluster = Cluster::start(&format!(
        "{TICK}[long placement=prefer:n1]\n{NEVER} until [ -e go ]; do sleep 0.1; done"
    ));
    cluster.ok("run long");
    cluster.run_with("long", "running");
    cluster.stop([3]);
    let notes = std::fs::File::create(cluster.path("notes")).unwrap();
    let mut drain = cluster
        .command("nodes drain n1 --wait")
        .stderr(notes)
        .spawn()
        .unwrap();
    wait("it waits for the run", || {
        cluster.read("notes").contains("it has 1 run")
    });

    cluster.write("go", "");
    wait("it waits for the majority", || {
        cluster.read("notes").contains("no majority without it")
    });
    cluster.up([3]);
    assert!(drain.wait().unwrap().success());

    cluster.stop([1]);
    cluster.up([1]);
    let before = cluster.marks().len();
    assert_eq!(
        nodes_of(&cluster.marked("tick", before + 4)[before..]),
        "n2 n3"
    );
    cluster.ok("nodes resume n1");
    wait("it works again", || {
        cluster.marks().last().unwrap().node == "n1"
    });
}

#[test]
fn ten_workers_share_the_load_and_come_and_go_without_an_election() {
    let mut cluster = Setup::default().alone().start("");
    let term = cluster.term();
    (4..=13).for_each(|node| cluster.set_flags(node, "--worker"));
    cluster.up(4..=13);
    assert_near(
        &burst(&cluster, 260, "", "{mark}"),
        &[100.0 / 13.0; 13],
        1.0,
    );

    cluster.stop(4..=6);
    (7..=9).for_each(|node| cluster.kill(node));
    cluster.ok("nodes remove n4");
    cluster.ok("nodes remove n10");
    assert_eq!(cluster.ended(10), Some(1));
    cluster.up([5, 7]);
    let mut states = BTreeMap::new();
    for node in cluster
        .rows("nodes")
        .iter()
        .filter(|node| node["role"] == "worker")
    {
        *states
            .entry(node["state"].as_str().unwrap().to_owned())
            .or_insert(0) += 1;
    }

    assert_eq!(
        states,
        [("active".to_owned(), 5), ("down".to_owned(), 3)].into()
    );
    assert_eq!(cluster.term(), term);
}
