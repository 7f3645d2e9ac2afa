//! Expressions fire when Debian cron and Spring say they do.

use chrono::DateTime;
use onecron_schedule::{Schedule, Zone};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::Value;

fn instant(text: &str) -> i64 {
    DateTime::parse_from_rfc3339(text).unwrap().timestamp()
}

fn firings(expression: &str, zone: &str, after: &str, count: usize) -> Vec<i64> {
    let schedule: Schedule = expression
        .parse()
        .unwrap_or_else(|problem| panic!("{expression}: {problem}"));
    schedule
        .firings(&Zone::named(zone).unwrap(), instant(after))
        .take(count)
        .map(|firing| firing.at)
        .collect()
}

fn cases(text: &str) -> impl Iterator<Item = Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap())
}

#[test]
fn firings_match_debian_cron_and_spring() {
    for case in cases(include_str!("cases/five_field.jsonl"))
        .chain(cases(include_str!("cases/six_field.jsonl")))
    {
        let text = |key: &str| case[key].as_str().unwrap();
        let expected: Vec<_> = case["next"]
            .as_array()
            .unwrap()
            .iter()
            .map(|t| instant(t.as_str().unwrap()))
            .collect();
        assert_eq!(
            firings(text("expr"), text("tz"), text("after"), expected.len()),
            expected,
            "{case}"
        );
    }
}

#[test]
fn invalid_expressions_are_refused_with_a_cure() {
    let listed = cases(include_str!("cases/invalid.jsonl"))
        .map(|case| case["expr"].as_str().unwrap().to_owned());
    let ours = [
        "0 0 30 2 *",
        "0 22-2 * * *",
        "0 0 0 ? * 2 2030",
        "0 0 0 ? * */2 *",
        "0 0 0 29 2 ? 2027",
        "@every 0s",
        "@every 1500ms",
        "@every",
        "@dialy",
        "@daily now",
        "+5 * * * *",
        "? * * * *",
        "30~5 * * * *",
        "0 0 0 1 * FRI#2",
        "* * * * * * * *",
    ];
    for expression in listed.chain(ours.map(String::from)) {
        let problem = expression.parse::<Schedule>().expect_err(&expression);
        assert!(!problem.hint.is_empty());
    }
}

#[test]
fn forms_with_one_clear_meaning_are_accepted() {
    for (form, plain) in [
        ("5/15 * * * *", "5,20,35,50 * * * *"),
        ("0 0 * * monday", "0 0 * * 1"),
        ("0 0 * * fri-sun", "0 0 * * 0,5,6"),
        ("0 0 * * 7-2", "0 0 * * 0,1,2"),
        ("0 0 ? * 1", "0 0 * * 1"),
        ("0 0 L * ?", "0 0 0 L * ?"),
        ("0 0 12 ? * MON-FRI *", "0 12 * * 1-5"),
        ("@WeeKly", "0 0 * * 0"),
        ("@every 1h 30M", "@every 90m"),
        ("7~7 * * * *", "7 * * * *"),
    ] {
        let next = |expression| firings(expression, "UTC", "2027-01-02T00:00:00Z", 20);
        assert_eq!(next(form), next(plain), "{form}");
    }
}

#[test]
fn an_hourly_schedule_has_no_gap_in_a_repeated_hour_however_it_is_spelled() {
    let next = |expression| firings(expression, "Europe/Berlin", "2027-10-30T22:30:00Z", 5);
    for expression in ["0 0 0/1 * * ?", "0 0 0-23 * * ? *", "0 0/60 0-23/1 * * *"] {
        assert_eq!(next(expression), next("0 0 * * * *"), "{expression}");
    }
    assert_ne!(next("0 0-23 * * *"), next("0 * * * *"));
}

#[test]
fn every_counts_from_the_epoch_and_a_year_ends_a_schedule() {
    assert_eq!(
        firings("@every 90s", "Asia/Kolkata", "1970-01-01T00:01:30Z", 2),
        [180, 270]
    );
    assert_eq!(
        firings("0 0 0 1 1 ? 2030", "UTC", "2027-01-02T00:00:00Z", 5),
        [instant("2030-01-01T00:00:00Z")]
    );
}

#[test]
fn nearest_weekday_stays_in_its_month() {
    // 31 January 2027 is a Sunday.
    assert_eq!(
        firings("0 0 0 31W * ?", "UTC", "2027-01-02T00:00:00Z", 1),
        [instant("2027-01-29T00:00:00Z")]
    );
}

#[test]
fn schedules_read_as_english() {
    for (expression, words) in [
        ("30 2 * * *", "at 02:30 every day"),
        ("* * * * * *", "every second"),
        (
            "*/15 9-17 * * 1-5",
            "every 15 minutes of hours 9 to 17 on Monday to Friday",
        ),
        ("17 * * * *", "at minute 17 of every hour"),
        ("0 */6 * * *", "at 00:00, 06:00, 12:00 and 18:00 every day"),
        ("*/35 */2 * * *", "at minutes 0 and 35 of every 2nd hour"),
        (
            "0 0 13 * fri",
            "at 00:00 on the 13th of the month, and also on Friday",
        ),
        (
            "0 0 0 13 * fri",
            "at 00:00 on the 13th of the month, but only on Friday",
        ),
        (
            "0 0 18 LW 3,6 ? 2030",
            "at 18:00 on the last weekday of the month in March and June in 2030",
        ),
    ] {
        assert_eq!(expression.parse::<Schedule>().unwrap().in_words(), words);
    }
}

#[test]
fn next_firing_is_strictly_later_in_every_zone() {
    let (start, end) = (
        instant("2026-01-01T00:00:00Z"),
        instant("2027-01-01T00:00:00Z"),
    );
    let names: Vec<String> = jiff::tz::db()
        .available()
        .map(|name| name.to_string())
        .collect();
    assert!(names.len() > 300);
    let schedules =
        ["30 2 * * *", "0 0 * * *", "*/30 0-3 * * 0"].map(|text| text.parse::<Schedule>().unwrap());
    for zone in names.iter().filter_map(|name| Zone::named(name).ok()) {
        for schedule in &schedules {
            let year: Vec<_> = schedule
                .firings(&zone, start)
                .map(|f| f.at)
                .take_while(|at| *at < end)
                .take(999)
                .collect();
            assert!(year.is_sorted_by(|a, b| a < b), "{}", zone.name());
            assert!(
                (364..=420).contains(&year.len()),
                "{} fired {} times",
                zone.name(),
                year.len()
            );
        }
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_accepted_expression_moves_forward(text in "((\\*|[0-9]{1,2}|[1-5][-~][5-9]|L|mon|\\?)(/[0-9])? ){5,6}") {
        if let Ok(schedule) = text.parse::<Schedule>() {
            let next = schedule.next(&Zone::utc(), 1_800_000_000);
            prop_assert!(next.is_some_and(|firing| firing.at > 1_800_000_000));
        }
    }
}
