//! Calendars, and the days on which a job with one fires.

use chrono::DateTime;

use super::*;

const US: &str = "# onecron calendar: US 2027-05-31, 2027-09-06 # Labor Day\n# onecron calendar: us 2027-12-24..2027-12-26 2028-01-01\n";

/// The next firings in New York, as month, day and hour.
fn next(options: &str, schedule: &str, after: &str, count: usize) -> String {
    let job = &jobs(&format!(
        "{US}# onecron: holidays=us {options}\n{schedule} bill"
    ))[0];
    let zone = Zone::named("America/New_York").unwrap();
    let after = DateTime::parse_from_rfc3339(&format!("{after}T12:00:00Z"))
        .unwrap()
        .timestamp();

    let local = |firing: Firing| {
        DateTime::from_timestamp(firing.at + zone.offset_at(firing.at), 0)
            .unwrap()
            .format("%m-%d %H")
            .to_string()
    };
    let schedule = Schedule::of_stored(job.expression()).unwrap();
    Vec::from_iter(schedule.firings(&zone, after).take(count).map(local)).join(", ")
}

#[test]
fn business_days_leave_out_holidays() {
    assert_eq!(
        next("", "0 18 LW * *", "2027-04-01", 3),
        "04-30 18, 05-28 18, 06-30 18"
    );
    assert_eq!(next("", "0 18 6W * *", "2027-09-01", 1), "09-07 18");
    assert_eq!(next("", "0 18 25W * *", "2027-12-01", 1), "12-23 18");
    assert_eq!(
        next("on-holiday=after", "0 18 25W * *", "2027-12-01", 1),
        "12-27 18"
    );
}

#[test]
fn a_firing_on_a_holiday_is_skipped_or_moves_to_a_business_day() {
    assert_eq!(
        next("", "0 22 * * MON", "2027-05-20", 2),
        "05-24 22, 06-07 22"
    );
    assert_eq!(
        next("on-holiday=before", "0 9,22 * * MON", "2027-05-25", 3),
        "05-28 09, 05-28 22, 06-07 09"
    );
    assert_eq!(
        next("on-holiday=after", "0 22 * * MON", "2027-05-25", 2),
        "06-01 22, 06-07 22"
    );
    assert_eq!(
        next("on-holiday=before", "@yearly", "2027-05-25", 2),
        "12-31 00, 01-01 00"
    );
    assert_eq!(
        next("on-holiday=after", "0 22 * * *", "2027-12-23", 3),
        "12-23 22, 12-27 22, 12-28 22"
    );
}

#[test]
fn a_calendar_that_is_wrong_or_cannot_apply_is_refused() {
    for (text, wanted) in [
        ("# onecron calendar: us 31/05/2027", "is not a date"),
        ("# onecron calendar: us 2027-02-30", "is not a date"),
        ("# onecron calendar: 2027-05-31 2027-06-01", "needs a name"),
        ("# onecron calendar: us 2027-05-31..2027-05-01", "reversed"),
        ("# onecron calendar: us 2027-01-01..2099-01-01", "too large"),
        (
            "# onecron calender: us 2027-01-01",
            "did you mean `calendar`",
        ),
        ("# onecron: holidays=de\n@daily a", "no calendar `de`"),
        ("# onecron: on-holiday=after\n@daily a", "add holidays=NAME"),
        (
            "# onecron defaults: holidays=us\n@every 1h a",
            "holidays=none",
        ),
        (
            "# onecron: holidays=us\n@daily a\n# onecron calendar: us 2028-05-29",
            "above that job",
        ),
    ] {
        assert_refused(&format!("{US}{text}"), wanted);
    }
}

#[test]
fn a_calendar_is_running_out_sixty_days_before_its_last_date() {
    let job = &jobs(&format!("{US}# onecron: holidays=us\n@daily a"))[0];
    let on = |date: &str| {
        job.calendar_running_out(
            DateTime::parse_from_rfc3339(&format!("{date}T12:00:00Z"))
                .unwrap()
                .timestamp(),
        )
    };
    assert_eq!(on("2027-11-02"), None);
    assert_eq!(
        on("2027-11-03").unwrap().message,
        "the calendar `us` ends on 2028-01-01"
    );
}
