//! `run`, `kill`, `pause`, `resume` and `backfill`.

use onecron_tests::*;

use crate::TICK;

#[test]
fn a_job_to_look_at_is_found_by_any_unique_part_of_its_name_or_command() {
    let cluster = Cluster::start(&format!(
        "[backup-db]\n{NEVER} echo pg_dump\n[backup-files]\n{NEVER} echo rsync; exit 7"
    ));
    cluster.ok("run backup-db --wait");
    cluster.cli("run backup-files --wait").expect(7, "rsync");
    assert_eq!(cluster.ok("logs PG_DUMP"), "pg_dump\n");
    assert_eq!(cluster.ok("logs files"), "rsync\n");
    cluster
        .cli("logs backup")
        .expect(1, "name one: backup-db, backup-files");
    cluster
        .cli("why bakup-db")
        .expect(1, "did you mean `backup-db`");
}

#[test]
fn a_manual_run_obeys_overlap_and_leaves_the_fence_alone() {
    let blocks = "{mark}; until [ -e go ]; do sleep 0.1; done";
    let cluster = Cluster::start(&format!(
        "[skip]\n{NEVER} {blocks}\n[queue overlap=queue]\n{NEVER} {blocks}\n{TICK}"
    ));
    for job in ["skip", "queue", "queue", "tick"] {
        wait("it is started", || {
            cluster.cli(&format!("run {job}")).code == 0
        });
    }

    cluster.cli("run skip").expect(75, "overlap=skip");
    cluster.let_run("tick", 2);
    assert_eq!(
        (
            cluster.marks_of("skip").len(),
            cluster.marks_of("queue").len()
        ),
        (1, 1)
    );
    cluster.write("go", "");
    cluster.marked("queue", 2);
    cluster.ok("audit");
    assert!(
        cluster
            .rows("runs tick")
            .iter()
            .all(|run| run["outcome"] != "skipped")
    );
}

#[test]
fn kill_ends_the_whole_group_and_its_retries() {
    let cluster = Cluster::start(&format!(
        "[long retries=3 backoff=1ms]\n{NEVER} sleep 600 & {{mark}} $!; wait"
    ));
    for (command, count) in [("kill long", 1), ("locks release long", 2)] {
        cluster.ok("run long");
        let child = cluster.marked("long", count).pop().unwrap().note;
        cluster.ok(command);
        assert!(!is_alive(child));
        let runs = cluster.rows("runs long");
        assert_eq!((runs.len(), &runs[0]["outcome"]), (count, &"killed".into()));
        assert!(
            runs[0]["reason"]
                .as_str()
                .unwrap()
                .starts_with("stopped by ")
        );
    }
}

#[test]
fn a_pause_is_one_record_resuming_never_catches_up_and_backfill_runs_only_the_rest() {
    let cluster = Cluster::start(&format!("{TICK}[clock]\n* * * * * * {{mark}}"));
    let first = cluster.marked("tick", 1)[0].scheduled;
    cluster.ok("pause tick");
    cluster.let_run("clock", 3);
    assert_eq!(cluster.rows("jobs")[1]["paused"], true);
    cluster.cli("why tick").expect(0, "paused by ");
    cluster.ok("resume tick");
    cluster.let_run("tick", 1);
    let skipped = assert_each_once(&cluster.marks_of("tick"));
    assert!(skipped.len() >= 3);
    assert_eq!(
        cluster
            .rows("runs tick")
            .iter()
            .filter(|run| run["outcome"] == "skipped")
            .count(),
        1
    );

    let backfill = format!(
        "backfill tick --from {} --to {}",
        rfc3339(first),
        rfc3339(now() as i64 - 1)
    );
    assert_eq!(
        cluster.rows(&format!("{backfill} --dry-run")).len(),
        skipped.len()
    );
    cluster
        .cli(&backfill)
        .expect(0, &format!("queued {} firings", skipped.len()));
    cluster.cli(&backfill).expect(0, "no firing in that period");
    let times_run = |second| {
        cluster
            .marks_of("tick")
            .iter()
            .filter(|mark| mark.scheduled == second)
            .count()
    };

    wait("the gap is filled", || {
        skipped.iter().all(|(_, second)| times_run(*second) == 1)
    });
    assert_eq!(times_run(first), 1);
    cluster.ok(&format!(
        "backfill tick --force --from {0} --to {0}",
        rfc3339(first)
    ));
    wait("it has run again", || times_run(first) == 2);
    cluster
        .cli("audit")
        .expect(0, "backfilled 1 firing by force");
    cluster
        .cli("backfill tick --from 2020-01-01")
        .expect(1, "at most 10000");
}

#[test]
fn a_pause_of_all_ends_by_itself_and_spares_a_pause_by_name() {
    let cluster = Cluster::start(&format!("{TICK}[held]\n* * * * * * {{mark}}"));
    cluster.ok("pause held");
    cluster.ok("pause --all --for 2s");
    cluster.run_with("tick", "skipped");
    cluster.let_run("tick", 2);
    cluster.ok("pause --all");
    cluster
        .cli("resume --all")
        .expect(0, "still paused by name: 1 job");
    assert_eq!(
        cluster
            .rows("jobs")
            .iter()
            .map(|job| job["paused"] == true)
            .collect::<Vec<_>>(),
        [true, false]
    );
    cluster.ok("run held --wait");
}
