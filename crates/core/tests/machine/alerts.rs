//! How much a job's `notify` URLs are told, and when.

use std::time::Duration;

use onecron_core::{
    model::{AlertKind::*, *},
    request::{Action, Request},
};

use crate::{
    rig::{Rig, at},
    scheduling::run,
};

/// Runs a job every ten seconds, and returns each alert with the second at which it was due.
fn told(seconds: i64, fails: impl Fn(i64) -> bool) -> Vec<(i64, AlertKind, u32)> {
    let mut rig = Rig::new("# onecron: name=a notify=http://a.example\n* * * * * * true\n");
    let mut told = Vec::new();
    for second in (10..seconds).step_by(10) {
        let token = rig.grant(0, second);
        rig.finish(
            0,
            token,
            if fails(second) {
                Outcome::Failed
            } else {
                Outcome::Succeeded
            },
        );

        for (id, alert) in rig
            .state
            .alerts()
            .clone()
            .into_iter()
            .filter(|(_, alert)| alert.due() <= at(second))
        {
            told.push((second, alert.kind, alert.troubles.unwrap().0));
            rig.apply(Request::Delivered(vec![id]));
        }
    }
    told
}

#[test]
fn trouble_is_told_at_once_then_in_digests_and_at_its_end() {
    assert_eq!(
        told(9_000, |second| second < 5_000),
        [
            (10, Failed, 1),
            (310, Digest, 30),
            (3_910, Digest, 390),
            (5_000, Recovered, 499)
        ]
    );
    assert_eq!(
        told(900, |second| second < 100),
        [(10, Failed, 1), (100, Recovered, 9)]
    );
}

#[test]
fn a_job_that_keeps_failing_and_recovering_is_told_of_a_few_times_and_ends_as_recovered() {
    let alerts = told(9_000, |second| second < 4_000 && second % 20 == 10);
    assert!(alerts.len() <= 9, "{alerts:?}");
    assert_eq!(
        alerts.last().map(|(_, kind, troubles)| (*kind, *troubles)),
        Some((Recovered, 200))
    );
}

#[test]
fn trouble_long_after_a_recovery_is_news_again() {
    let alerts = told(9_000, |second| second % 1_000 == 10);
    assert_eq!(alerts.len(), 18);
    assert!(
        alerts
            .iter()
            .all(|(second, _, troubles)| second % 1_000 <= 20 && *troubles == 1)
    );
}

/// The rig starts at 08:00 on a Friday. Returns each alert of this kind, with the hour at which it was raised.
fn raised(rig: &mut Rig, kind: AlertKind, hours: i64, takes: Duration) -> Vec<(u64, String)> {
    run(rig, at(hours * 3_600), takes);
    let alerts = rig
        .state
        .alerts()
        .values()
        .filter(|alert| alert.kind == kind);
    alerts
        .map(|alert| {
            (
                alert.raised.since(at(0)).as_secs() / 3_600,
                format!("{} {}", alert.job, alert.record.outcome),
            )
        })
        .collect()
}

#[test]
fn a_job_that_has_not_succeeded_in_time_is_told_of_once_whatever_the_cause() {
    let jobs = "# onecron defaults: notify=http://a.example expect-by=12:00\n\
        # onecron: name=early\n0 9 * * * true\n\
        # onecron: name=running\n0 11 * * * true\n\
        # onecron: name=paused\n0 9 * * * true\n\
        # onecron: name=waiting after=running\n@after true\n\
        # onecron: name=monday\n0 11 * * MON true\n";
    let mut rig = Rig::new(jobs);
    rig.act(Action::Pause {
        job: Some(rig.id("paused")),
        period: None,
    })
    .unwrap();

    let mut late = raised(&mut rig, Late, 20, Duration::from_hours(2));
    late.sort();
    assert_eq!(
        late,
        ["paused skipped", "running running", "waiting missed"].map(|words| (4, words.to_owned()))
    );
    assert_eq!(raised(&mut rig, Recovered, 20, Duration::ZERO).len(), 2);
}

#[test]
fn a_backfill_of_another_day_does_not_meet_todays_expectation() {
    let mut rig =
        Rig::new("# onecron: name=a notify=http://a.example expect-by=12:00\n0 9 * * * true\n");
    let job = rig.id("a");
    rig.act(Action::Pause {
        job: Some(job),
        period: None,
    })
    .unwrap();
    run(&mut rig, at(2 * 3_600), Duration::ZERO);
    rig.act(Action::Backfill {
        job,
        firings: vec![at(-23 * 3_600)],
        force: false,
    })
    .unwrap();
    assert_eq!(raised(&mut rig, Late, 6, Duration::ZERO).len(), 1);

    for (hour, recoveries) in [(-47, 0), (1, 1)] {
        rig.act(Action::Backfill {
            job,
            firings: vec![at(hour * 3_600)],
            force: false,
        })
        .unwrap();
        assert_eq!(
            raised(&mut rig, Recovered, 7 + recoveries as i64, Duration::ZERO).len(),
            recoveries
        );
    }
}

#[test]
fn each_slow_run_is_told_of_once() {
    let jobs = "# onecron: name=a notify=http://a.example warn-after=1h\n0 9 * * * true\n";
    assert_eq!(
        raised(&mut Rig::new(jobs), Slow, 40, Duration::from_hours(3)),
        [2, 26].map(|hour| (hour, "a running".to_owned()))
    );
    assert_eq!(
        raised(&mut Rig::new(jobs), Slow, 40, Duration::from_mins(59)),
        []
    );
}

#[test]
fn a_job_is_not_late_for_a_day_on_which_it_succeeded_or_was_not_there() {
    let head = "# onecron defaults: notify=http://a.example\n# onecron: name=a\n0 9 * * * true\n";
    let mut rig = Rig::new(&format!("{head}# onecron: name=b\n@yearly true\n"));
    run(&mut rig, at(5 * 3_600), Duration::ZERO);

    rig.set_jobs(&format!(
        "# onecron defaults: expect-by=12:00\n{head}# onecron: name=b after=a\n@after true\n"
    ));
    rig.act(Action::Backfill {
        job: rig.id("a"),
        firings: vec![at(-23 * 3_600)],
        force: false,
    })
    .unwrap();
    assert_eq!(raised(&mut rig, Late, 20, Duration::ZERO), []);
}
