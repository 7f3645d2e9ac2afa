//! The revisions of a file.

use onecron_tests::*;

fn lone_node() -> Cluster {
    let cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start("");
    cluster.write(
        "a.cron",
        "# onecron: name=a timeout=1h\n@daily one\n# onecron: name=b\n@daily two\n",
    );
    cluster.ok("apply a.cron --as a.cron -m first");
    cluster.write("a.cron", "A=1\n# onecron: name=a timeout=2h\n@hourly one\n");
    cluster
}

#[test]
fn each_change_is_a_revision_that_can_be_compared_and_gone_back_to() {
    let cluster = lone_node();
    let first = cluster.ok("export a.cron");
    cluster.cli("apply a.cron --dry-run").expect(
        0,
        "$A from nothing to `1`; schedule from `@daily` to `@hourly`; timeout from `1h` to `2h`",
    );
    cluster.ok("apply a.cron -m second");
    cluster.ok("apply a.cron -m unchanged");
    cluster
        .cli("diff a.cron")
        .expect(0, "\n-@daily two\n")
        .expect(0, "\n+@hourly one\n");
    cluster
        .cli("status")
        .expect(0, "changed a.cron, which removed 1 of its jobs")
        .expect(0, "healthy");

    cluster.ok("rollback a.cron");
    assert_eq!(
        (cluster.ok("export a.cron"), cluster.ok("diff a.cron 1")),
        (first, String::new())
    );
    cluster.cli("apply --delete a.cron").expect(0, "2 removed");
    cluster.cli("export a.cron").expect(1, "no file");
    cluster
        .cli("rollback a.cron 9")
        .expect(1, "has no revision 9");
    cluster.cli("rollback a.cron 2").expect(0, "1 added");

    let history = cluster.rows("history a.cron");
    let messages = Vec::from_iter(
        history
            .iter()
            .map(|revision| revision["message"].as_str().unwrap_or("-")),
    );
    assert_eq!(
        messages,
        [
            "back to revision 2",
            "-",
            "back to revision 1",
            "second",
            "first"
        ]
    );
    assert!(history[0]["revision"] == 5 && history[0]["by"].as_str().unwrap().contains('@'));
}

#[test]
fn on_a_terminal_a_change_that_removes_jobs_asks_first() {
    let cluster = lone_node();
    for (answer, code, jobs) in [("n", 1, 2), ("y", 0, 1)] {
        let typed = format!("echo {answer} | script -qec 'onecron apply a.cron' /dev/null");
        Ran::of(&mut cluster.shell(&typed)).expect(code, "This removes 1 job");
        assert_eq!(cluster.rows("jobs").len(), jobs);
    }
}
