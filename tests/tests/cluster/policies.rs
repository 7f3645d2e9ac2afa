//! Each value of each policy.

use std::collections::BTreeSet;

use onecron_tests::*;

use crate::{TICK, many};

const SLOW: &str = "* * * * * * {mark} start; sleep 2.4; {mark} end";

fn notes(marks: &[Mark]) -> String {
    marks
        .iter()
        .map(|mark| &*mark.note)
        .collect::<Vec<_>>()
        .join(" ")
}

fn most_at_once(marks: &[Mark]) -> i32 {
    let running = marks.iter().scan(0, |running, mark| {
        *running += if mark.note == "start" { 1 } else { -1 };
        Some(*running)
    });
    running.max().unwrap()
}

#[test]
fn overlap_skip_records_one_stretch_and_names_the_holder() {
    let cluster = Cluster::start(&format!("[slow]\n{SLOW}"));
    let marks = cluster.marked("slow", 5);
    assert_eq!(notes(&marks[..5]), "start end start end start");
    assert_eq!(shares(&marks).len(), 3, "skips do not pin it to one node");
    let first = cluster
        .rows("runs slow")
        .into_iter()
        .rfind(|run| run["outcome"] == "skipped")
        .unwrap();
    let instants = ["scheduled", "through"].map(|field| seconds(first[field].as_str().unwrap()));
    assert_eq!(instants, [marks[0].scheduled + 1, marks[2].scheduled - 1]);
    let holder = format!(
        "run {} on {} still held the lock",
        marks[0].token, marks[0].node
    );
    cluster
        .cli(&format!("why slow {}", rfc3339(instants[1])))
        .expect(0, &holder);
    cluster.ok("audit");
}

#[test]
fn overlap_queue_runs_every_firing_in_order() {
    let cluster =
        Cluster::start("[slow overlap=queue]\n* * * * * * {mark} start; sleep 1.5; {mark} end");
    let marks = cluster.marked("slow", 8);
    assert_eq!(most_at_once(&marks), 1);
    let starts: Vec<_> = marks
        .into_iter()
        .filter(|mark| mark.note == "start")
        .collect();
    assert_eq!(assert_each_once(&starts), BTreeSet::new());
    cluster.ok("audit");
}

#[test]
fn overlap_replace_stops_the_old_run_first() {
    let cluster = Cluster::start(
        "[slow overlap=replace]\n*/2 * * * * * trap 'sleep 0.3; {mark} end; exit' TERM; {mark} start; sleep 600 & wait",
    );
    assert_eq!(
        notes(&cluster.marked("slow", 5)[..5]),
        "start end start end start"
    );
    assert!(
        cluster.run_with("slow", "killed")["reason"]
            .as_str()
            .unwrap()
            .contains("replaced")
    );
}

#[test]
fn overlap_allow_runs_side_by_side() {
    let cluster = Cluster::start(&format!("[slow overlap=allow]\n{SLOW}"));
    assert!(most_at_once(&cluster.marked("slow", 6)) >= 3);
}

#[test]
fn min_interval_skips_what_comes_too_soon() {
    let cluster = Cluster::start("[tick min-interval=3s]\n* * * * * * {mark}");
    let marks = cluster.marked("tick", 3);
    assert!(
        marks
            .windows(2)
            .all(|two| (3..=4).contains(&(two[1].scheduled - two[0].scheduled))),
        "{marks:#?}"
    );
    assert!(
        cluster.run_with("tick", "skipped")["reason"]
            .as_str()
            .unwrap()
            .contains("min-interval")
    );
}

#[test]
fn a_deadline_turns_a_long_wait_into_a_miss() {
    let cluster = Cluster::start(&format!("[slow overlap=queue deadline=1s]\n{SLOW}"));
    assert_eq!(
        cluster.run_with("slow", "missed")["reason"],
        "later than the job's deadline"
    );
    assert!(
        cluster
            .marked("slow", 3)
            .iter()
            .all(|mark| mark.note == "end" || mark.late() < 2.0)
    );
}

#[test]
fn timeout_sends_term_and_then_kill_to_the_whole_group() {
    let command =
        "(trap '' TERM; exec sleep 600) & trap '{mark} term; exit 3' TERM; {mark} $!; wait";
    let cluster = Cluster::start(&format!("[stuck timeout=500ms]\n{NEVER} {command}"));
    cluster.ok("run stuck");
    let marks = cluster.marked("stuck", 2);
    assert_eq!(marks[1].note, "term");
    cluster.run_with("stuck", "timed-out");
    assert!(
        !is_alive(&marks[0].note),
        "the lock is freed only when the group is empty"
    );
}

#[test]
fn jitter_delays_each_firing_within_its_bound() {
    let cluster = Cluster::start(&many(10, "jitter=1500ms", "*/2 * * * * * {mark}"));
    (0..10).for_each(|job| drop(cluster.marked(&format!("j{job}"), 2)));
    let mut delays: Vec<_> = cluster.marks().iter().map(Mark::late).collect();
    delays.sort_by(f64::total_cmp);
    assert!(
        delays[0] >= 0.0
            && delays[delays.len() - 1] < 2.2
            && delays[delays.len() - 1] - delays[0] > 0.5,
        "{delays:?}"
    );
}

#[test]
fn retries_back_off_and_prefer_another_node() {
    let cluster = Cluster::start(&format!(
        "[flaky retries=2 backoff=400ms]\n{NEVER} {{mark}}; exit 9"
    ));
    cluster.cli("run flaky --wait").expect(9, "failed");
    let marks = cluster.marks();
    assert_eq!(
        marks.iter().map(|mark| mark.attempt).collect::<Vec<_>>(),
        [1, 2, 3]
    );
    assert!(marks[1].at - marks[0].at > 0.4 && marks[2].at - marks[1].at > 0.8);
    assert!(
        marks
            .windows(2)
            .all(|two| two[0].node != two[1].node && two[0].token < two[1].token)
    );
}

#[test]
fn a_retry_survives_its_node() {
    let mut cluster = Cluster::start(&format!(
        "[flaky retries=1 backoff=2s]\n{NEVER} {{mark}}; [ $ONECRON_ATTEMPT = 2 ]"
    ));
    cluster.ok("run flaky");
    let node = Cluster::number(
        cluster.run_with("flaky", "failed")["node"]
            .as_str()
            .unwrap(),
    );
    cluster.cli("why flaky").expect(0, "Attempt 2 is due at");
    cluster.kill(node);
    assert_eq!(cluster.run_with("flaky", "succeeded")["attempt"], 2);
}

#[test]
fn on_lost_retry_runs_again_and_on_lost_skip_does_not() {
    let job = |options| {
        format!(
            "[{options} placement=prefer:n1]\n{NEVER} {{mark}}; [ $ONECRON_ATTEMPT = 2 ] || sleep 600\n"
        )
    };

    let mut cluster = Cluster::start(
        &[
            job("again on-lost=retry"),
            job("once on-lost=skip timeout=2s"),
            TICK.into(),
        ]
        .concat(),
    );
    for job in ["again", "once"] {
        cluster.ok(&format!("run {job}"));
        cluster.marked(job, 1);
    }

    cluster.kill(1);
    assert_eq!(cluster.run_with("again", "succeeded")["attempt"], 2);
    cluster.run_with("once", "lost");
    cluster.let_run("tick", 1);
    assert_eq!(cluster.marks_of("once").len(), 1);
}

#[test]
fn after_follows_success_only() {
    let cluster = Cluster::start(&format!(
        "[dump]\n{NEVER} {{mark}}; [ -e ok ]\n[upload after=dump]\n@after {{mark}}\n[tell after=upload]\n@after {{mark}}"
    ));
    cluster.cli("run dump --wait").expect(1, "failed");
    cluster.write("ok", "");
    cluster.ok("run dump --wait");
    cluster.marked("tell", 1);
    assert_eq!(
        cluster
            .marks()
            .iter()
            .map(|mark| &*mark.job)
            .collect::<Vec<_>>(),
        ["dump", "dump", "upload", "tell"]
    );
    cluster
        .cli("why upload")
        .expect(0, "followed the success of dump");
}

#[test]
fn a_group_bounds_runs_across_the_cluster_and_the_rest_wait() {
    let cluster = Cluster::start("");
    cluster.set_jobs(&many(
        9,
        "group=db:2",
        &format!(
            "{} {{mark}} start; sleep 0.5; {{mark}} end",
            crate::once_in(3)
        ),
    ));
    wait("all have run", || cluster.marks().len() == 18);
    assert_eq!(most_at_once(&cluster.marks()), 2);
}

#[test]
fn full_nodes_make_firings_wait_and_drop_none() {
    let cluster = Setup::flags("--max-running 1").start("");
    cluster.set_jobs(&many(
        15,
        "",
        &format!(
            "{} {{mark}} start; sleep 0.3; {{mark}} end",
            crate::once_in(3)
        ),
    ));
    wait("all have run", || cluster.marks().len() == 30);
    assert_eq!(most_at_once(&cluster.marks()), 3);
    for node in ["n1", "n2", "n3"] {
        assert_eq!(
            most_at_once(
                &cluster
                    .marks()
                    .into_iter()
                    .filter(|mark| mark.node == node)
                    .collect::<Vec<_>>()
            ),
            1
        );
    }
}
