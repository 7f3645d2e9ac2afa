//! Holidays, on clusters whose clocks are set to the days in question.

use onecron_tests::*;

fn at(cluster: &mut Cluster, time: &str) {
    cluster.outage(seconds(time) - now() as i64);
}

#[test]
fn billing_on_the_last_business_day_runs_before_a_holiday() {
    let mut cluster = Setup::default().prepare(
        "CRON_TZ=America/New_York\n# onecron calendar: us 2027-05-31\n# onecron defaults: holidays=us
        [billing]\n0 18 LW * * {mark}\n[daily]\n0 18 * * * {mark}\n[report after=daily]\n@after {mark}",
    );
    at(&mut cluster, "2027-05-28T12:00:00-04:00");
    cluster.says("status", "the calendar `us` ends on 2027-05-31");

    at(&mut cluster, "2027-05-28T18:00:00-04:00");
    assert_eq!(
        cluster.marked("billing", 1)[0].scheduled,
        seconds("2027-05-28T18:00:00-04:00")
    );
    cluster.marked("report", 1);

    at(&mut cluster, "2027-05-31T12:00:00-04:00");
    cluster.run_with("daily", "missed");
    at(&mut cluster, "2027-05-31T18:00:00-04:00");
    cluster.says("why daily", "it is on a holiday");
    cluster.says("why report", "it follows daily, which was skipped");
    assert!(
        cluster
            .ok("why billing")
            .contains("next firing is at 2027-06-30T18:00:00-04:00")
    );
    assert_eq!(
        cluster
            .rows("backfill daily --from 2027-05-28 --dry-run")
            .len(),
        2
    );
    assert_eq!(cluster.marks().len(), 3);
    cluster.ok("audit --since 7d");
}

#[test]
fn a_freeze_is_planned_by_dates_and_names_its_reason() {
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .prepare("[daily]\n0 18 * * * {mark}");
    at(&mut cluster, "2027-12-23T19:00:00Z");
    cluster.says("jobs", "daily");
    cluster.ok("pause --file jobs.cron --from 2027-12-24 --until 2027-12-26 --reason audit");
    cluster
        .cli("pause daily --from tomorrow --until yesterday")
        .expect(1, "end before it starts");
    assert!(
        cluster
            .ok("status")
            .contains("from 2027-12-24T00:00:00Z, until 2027-12-27T00:00:00Z: audit")
    );
    assert_eq!(cluster.rows("jobs")[0]["next"], "2027-12-27T18:00:00Z");

    at(&mut cluster, "2027-12-26T18:00:00Z");
    assert!(
        cluster.run_with("daily", "skipped")["reason"]
            .as_str()
            .unwrap()
            .ends_with(": audit")
    );
    at(&mut cluster, "2027-12-27T18:00:00Z");
    assert_eq!(
        cluster.marked("daily", 1)[0].scheduled,
        seconds("2027-12-27T18:00:00Z")
    );
    cluster.ok("audit --since 7d");
}
