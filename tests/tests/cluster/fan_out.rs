//! One firing in many parts.

use std::collections::BTreeSet;

use onecron_tests::*;

#[test]
fn shards_spread_over_the_nodes_and_hold_the_lock_until_all_have_ended() {
    let command = "{mark} $ONECRON_SHARD/$ONECRON_SHARDS; [ $ONECRON_SHARD != 5 ] || until [ -e go ]; do sleep 0.1; done";
    let cluster = Cluster::start(&format!(
        "[split shards=6]\n{NEVER} {command}\n[next after=split]\n@after {{mark}}"
    ));
    cluster.ok("run split");
    let marks = cluster.marked("split", 6);
    assert_eq!(
        BTreeSet::from_iter(marks.iter().map(|mark| mark.note.clone())),
        (0..6).map(|n| format!("{n}/6")).collect()
    );
    assert_eq!(shares(&marks).len(), 3);
    cluster.says("runs split", "5 of 6 parts have ended");
    cluster
        .cli("why split")
        .expect(0, "Of its 6 parts: 1 running, 5 succeeded");
    cluster.cli("run split").expect(75, "holds its lock");
    assert_eq!(cluster.marks_of("next"), []);
    cluster.write("go", "");
    cluster.marked("next", 1);
}

#[test]
fn an_item_reaches_its_command_only_as_a_variable_and_is_retried() {
    let each = r#"each='printf "%s %s\n" $ONECRON_ATTEMPT "$ONECRON_ITEM" >> seen; [ "$ONECRON_ITEM$ONECRON_ATTEMPT" != flaky1 ]'"#;
    let cluster = Cluster::start(&format!(
        "[list {each} retries=1 backoff=1ms]\n{NEVER} cat items; echo not an item >&2"
    ));
    cluster.write("items", "$(touch pwned)\r\n\na b; touch pwned\nflaky\n'\"");
    cluster.ok("run list --wait");
    let seen = cluster.read("seen");
    assert_eq!(
        BTreeSet::from_iter(seen.lines()),
        [
            "1 $(touch pwned)",
            "1 '\"",
            "1 a b; touch pwned",
            "1 flaky",
            "2 flaky"
        ]
        .into()
    );
    assert!(seen.lines().count() == 5 && !cluster.path("pwned").exists());
}

#[test]
fn a_producer_that_fails_or_lists_too_much_dispatches_nothing() {
    let cluster = Cluster::start(&format!(
        "[bad each='touch ran']\n{NEVER} echo a; exit 4\n[huge each='touch ran']\n{NEVER} seq 100001"
    ));
    cluster.cli("run bad --wait").expect(4, "");
    cluster
        .cli("run huge --wait")
        .expect(1, "past the limit of 100000 items");
    assert!(cluster.rows("runs").len() == 2 && !cluster.path("ran").exists());
}

#[test]
fn every_node_runs_its_own_copy_and_a_busy_one_holds_up_no_other() {
    let cluster = Cluster::start(
        "[rotate on=every-node]\n* * * * * * {mark}; [ $ONECRON_NODE != n2 ] || sleep 600",
    );
    let marks = cluster.marked("rotate", 9);
    let on = |node: &str| {
        marks
            .iter()
            .filter(|mark| mark.node == node)
            .cloned()
            .collect::<Vec<_>>()
    };

    assert!(
        on("n2").len() == 1
            && assert_each_once(&on("n1")).is_empty()
            && assert_each_once(&on("n3")).is_empty()
    );
    assert_eq!(cluster.run_with("rotate", "skipped")["node"], "n2");
    cluster.ok("audit");
}

/// Returns the items that were written, and those that are on record as lost.
fn ten_thousand_items_through_a_leaders_death(options: &str) -> (Vec<u32>, BTreeSet<u32>) {
    let job = format!("[list each='echo $ONECRON_ITEM >> seen' {options}]\n{NEVER} seq 10000");
    let mut cluster = Setup::default().alone().start(&job);
    let leader = cluster.leader();
    cluster.ok("run list");
    wait("it is midway", || {
        cluster.read("seen").lines().count() > 3_000
    });

    cluster.kill(leader);
    assert!(cluster.read("seen").lines().count() < 10_000);
    cluster.leader();
    cluster.up([leader]);
    cluster.says("status", "0 running, 0 waiting");
    cluster.ok("audit");
    let runs = cluster.rows("runs list --limit 100000");
    let lost = runs
        .iter()
        .filter(|run| run["outcome"] == "lost")
        .map(|run| run["item"].as_str().unwrap().parse().unwrap());
    (
        cluster
            .read("seen")
            .lines()
            .map(|line| line.parse().unwrap())
            .collect(),
        lost.collect(),
    )
}

#[test]
fn each_of_ten_thousand_items_runs_once_or_is_lost() {
    let (written, lost) = ten_thousand_items_through_a_leaders_death("");
    let distinct = BTreeSet::from_iter(written.iter().copied());
    assert_eq!(distinct.len(), written.len());
    assert!(&distinct | &lost == (1..=10_000).collect());
}

#[test]
fn with_on_lost_retry_all_ten_thousand_items_get_done() {
    let (written, lost) = ten_thousand_items_through_a_leaders_death("on-lost=retry");
    assert!(BTreeSet::from_iter(written.iter().copied()) == (1..=10_000).collect());
    let never_lost: Vec<_> = written.iter().filter(|item| !lost.contains(item)).collect();
    assert_eq!(never_lost.len(), 10_000 - lost.len());
}
