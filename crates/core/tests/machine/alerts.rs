//! How much a job's `notify` URLs are told, and when.

use onecron_core::{
    model::{AlertKind::*, *},
    request::Request,
};

use crate::rig::{Rig, at};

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
