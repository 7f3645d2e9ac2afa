//! Jobs that follow several others, and reruns.

use onecron_tests::*;

const NIGHTLY: &str = r#"
    [dump-a]
    0 1 * * * {mark}
    [dump-b]
    0 2 * * * test -e mended && {mark}
    # onecron defaults: timeout=1h
    [report after=dump-a,dump-b]
    @after {mark} $ONECRON_DATE
    [clean-up after=report when=always]
    @after {mark}"#;

fn at(cluster: &mut Cluster, time: &str) {
    cluster.outage(seconds(time) - now() as i64);
}

#[test]
fn a_report_runs_once_for_yesterday_when_its_failed_dump_is_rerun() {
    let mut cluster = Setup::default().prepare(NIGHTLY);
    at(&mut cluster, "2027-06-01T00:30:00Z");
    cluster.says("jobs", "clean-up");
    at(&mut cluster, "2027-06-01T01:00:00Z");
    cluster.run_with("dump-a", "succeeded");
    cluster.says("why report", "It waits for dump-b");

    at(&mut cluster, "2027-06-01T02:00:00Z");
    cluster.run_with("clean-up", "succeeded");
    let why = cluster.says("why report", "it follows dump-b, which failed");
    let pointed_at = Vec::from_iter(
        why.lines()
            .filter(|line| line.contains("holds up"))
            .map(str::trim),
    );
    assert!(
        matches!(pointed_at[..], [line] if line.starts_with("dump-b")),
        "{why}"
    );

    at(&mut cluster, "2027-06-02T00:30:00Z");
    cluster.kill(cluster.leader());
    cluster.leader();
    cluster.write("mended", "");
    cluster
        .cli("rerun report yesterday")
        .expect(1, "rerun dump-b, and report follows");
    cluster
        .cli("rerun dump-b yesterday 02:01")
        .expect(1, "has had no firing");
    cluster.ok("rerun dump-b yesterday --wait");

    cluster.marked("clean-up", 2);
    let reports = cluster.marks_of("report");
    let yesterday = (seconds("2027-06-01T02:00:00Z"), "2027-06-01");
    assert_eq!(
        Vec::from_iter(reports.iter().map(|mark| (mark.scheduled, &*mark.note))),
        [yesterday]
    );
    assert_eq!(cluster.marks_of("dump-a").len(), 1);
    cluster.says(
        "audit --since 7d",
        "reran the firing of 2027-06-01T02:00:00Z",
    );
    cluster.ok("audit --since 7d");

    let shown = cluster.json("show report");
    let source_of = |key: &str| {
        shown["options"]
            .as_array()
            .unwrap()
            .iter()
            .find(|option| option["key"] == key)
            .unwrap()["source"]
            .clone()
    };
    assert_eq!(
        ["after", "timeout", "retries"].map(source_of),
        ["job", "file", "default"]
    );
    assert_eq!(shown["chain"].as_array().unwrap().len(), 4);
}

#[test]
fn a_backfill_goes_through_a_join_in_order() {
    let mut cluster = Setup::default().prepare(NIGHTLY);
    at(&mut cluster, "2027-06-05T12:00:00Z");
    cluster.says("jobs", "clean-up");
    cluster.write("mended", "");
    cluster
        .cli("backfill report --from 2027-06-01")
        .expect(0, "backfill dump-a and dump-b");
    for dump in ["dump-b", "dump-a"] {
        cluster.ok(&format!(
            "backfill {dump} --from 2027-06-01 --to 2027-06-03"
        ));
    }

    let dates = Vec::from_iter(
        cluster
            .marked("report", 3)
            .into_iter()
            .map(|mark| mark.note),
    );
    assert_eq!(dates, ["2027-06-01", "2027-06-02", "2027-06-03"]);
    cluster.marked("clean-up", 3);
    cluster.ok("audit --since 7d");
}
