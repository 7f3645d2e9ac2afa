//! Jobs that follow several others, and `when=`.

use std::time::Duration;

use onecron_core::{Time, limits, model::*, request::*, view::View};

use crate::{
    rig::{Rig, at},
    scheduling::run,
};

const BRIEFLY: Duration = Duration::from_millis(10);
const HOUR: i64 = 3_600;

fn job(options: &str, schedule: &str) -> String {
    format!("# onecron: name={options}\n{schedule} true\n")
}

fn instants_run(rig: &Rig, job: &str) -> Vec<Time> {
    let records = rig
        .state
        .history()
        .between(rig.id(job), Time::MIN..=Time::MAX);
    records
        .iter()
        .filter(|record| record.token.is_some())
        .map(|record| record.scheduled)
        .collect()
}

/// Lets the cluster run for a moment at each full hour.
fn run_hours(rig: &mut Rig, hours: std::ops::Range<i64>) {
    for hour in hours {
        rig.now = at(hour * HOUR);
        run(rig, at(hour * HOUR + 1), BRIEFLY);
    }
}

#[test]
fn daily_firings_pair_by_the_date_in_each_jobs_zone() {
    // It starts on Friday 2027-01-15 at 08:00 UTC. Tokyo's Saturday begins first, and New York's ends last.
    let jobs = [
        job("tokyo timezone=Asia/Tokyo", "0 1 * * *"),
        job("york timezone=America/New_York", "0 22 * * SAT"),
        job("both after=tokyo,york", "@after"),
    ];
    let mut rig = Rig::new(&jobs.concat());
    run_hours(&mut rig, 1..50);

    // Tokyo has fired again in between, for Sunday.
    assert_eq!(instants_run(&rig, "tokyo"), [at(8 * HOUR), at(32 * HOUR)]);
    assert_eq!(instants_run(&rig, "both"), [at(43 * HOUR)]);
    let why = View::new(&rig.state, rig.now)
        .why(rig.id("both"), Some(&at(32 * HOUR).to_string()))
        .unwrap();
    assert!(
        why.explanation
            .concat()
            .contains("york, which has no firing"),
        "{why:?}"
    );
    assert!(View::new(&rig.state, rig.now).audit(limits::HISTORY_AGE).ok);
}

#[test]
fn a_run_by_hand_goes_through_a_diamond_once() {
    let jobs = [
        job("a", "@manual"),
        job("b after=a", "@after"),
        job("c after=a", "@after"),
        job("d after=c", "@after"),
        job("e after=b,d", "@after"),
    ];
    let mut rig = Rig::new(&jobs.concat());
    let Ok(Effect::Started(instant)) = rig.act(Action::Run(rig.id("a"))) else {
        panic!()
    };
    run(&mut rig, at(9), Duration::from_secs(1));
    assert_eq!(instants_run(&rig, "e"), [instant]);
    assert_eq!(rig.outcomes("e"), [Outcome::Succeeded]);
}

fn with_conditions() -> Rig {
    let jobs = [
        job("a timeout=2s", "1 0 * * * *"),
        job("b after=a", "@after"),
        job("mend after=a when=failure", "@after"),
        job("tidy after=b when=always", "@after"),
        job("tidy-both after=b,mend when=always", "@after"),
    ];
    Rig::new(&jobs.concat())
}

#[test]
fn when_chooses_by_the_verdict_and_a_skip_starts_nothing() {
    use Outcome::{Failed, Missed, Skipped, Succeeded};
    for (first, expected) in [
        (Succeeded, [Succeeded, Skipped, Succeeded, Succeeded]),
        (Failed, [Missed, Succeeded, Succeeded, Succeeded]),
        (Skipped, [Skipped; 4]),
    ] {
        let mut rig = with_conditions();
        if first == Skipped {
            rig.act(Action::Pause {
                job: Some(rig.id("a")),
                period: None,
            })
            .unwrap();
        } else {
            let token = rig.grant(0, 1);
            rig.finish(0, token, first);
        }
        run(&mut rig, at(5), BRIEFLY);
        assert_eq!(
            ["b", "mend", "tidy", "tidy-both"].map(|job| rig.outcomes(job)),
            expected.map(|outcome| vec![outcome])
        );
    }
}

#[test]
fn a_late_success_starts_no_clean_up_a_second_time() {
    let mut rig = with_conditions();
    let token = rig.grant(0, 1);
    rig.now = at(20);
    rig.apply(Request::Expire(rig.leases[0].0));
    rig.open(0, 1, 1, &[token]);
    run(&mut rig, at(22), BRIEFLY);
    rig.finish(0, token, Outcome::Succeeded);
    run(&mut rig, at(24), BRIEFLY);

    for job in ["b", "mend", "tidy", "tidy-both"] {
        assert_eq!(instants_run(&rig, job), [at(1)], "{job}");
    }
}

#[test]
fn two_operators_cannot_both_rerun_a_firing() {
    let mut rig = Rig::new(&job("a", "1 0 * * * *"));
    run(&mut rig, at(2), BRIEFLY);
    let rerun = Action::Rerun {
        job: rig.id("a"),
        scheduled: at(1),
    };
    rig.act(rerun.clone()).unwrap();
    assert!(matches!(rig.act(rerun), Err(Denial::Held(_))));
    run(&mut rig, at(4), BRIEFLY);
    assert_eq!(instants_run(&rig, "a"), [at(1), at(1)]);
    assert!(View::new(&rig.state, rig.now).audit(limits::HISTORY_AGE).ok);
}

#[test]
fn a_late_success_starts_no_follower_that_a_rerun_has_started() {
    let mut rig = with_conditions();
    let token = rig.grant(0, 1);
    rig.now = at(20);
    rig.apply(Request::Expire(rig.leases[0].0));
    rig.open(0, 1, 1, &[token]);
    rig.act(Action::Rerun {
        job: rig.id("a"),
        scheduled: at(1),
    })
    .unwrap();
    run(&mut rig, at(22), BRIEFLY);
    rig.finish(0, token, Outcome::Succeeded);
    run(&mut rig, at(24), BRIEFLY);
    assert_eq!(instants_run(&rig, "b"), [at(1)]);
}

#[test]
fn a_follower_that_becomes_a_join_does_not_run_twice_for_one_date() {
    let jobs = |after: &str| {
        [
            job("a", "0 9 * * *"),
            job("b", "0 11 * * *"),
            job(&format!("c after={after}"), "@after"),
        ]
        .concat()
    };
    let mut rig = Rig::new(&jobs("a"));
    run_hours(&mut rig, 1..3);
    rig.set_jobs(&jobs("a,b"));
    run_hours(&mut rig, 3..28);
    assert_eq!(instants_run(&rig, "c"), [at(HOUR), at(27 * HOUR)]);
}

#[test]
fn a_clean_up_runs_when_a_failed_runs_retry_is_killed() {
    let mut rig = Rig::new(
        &[
            job("a retries=1", "1 0 * * * *"),
            job("tidy after=a when=always", "@after"),
        ]
        .concat(),
    );
    let token = rig.grant(0, 1);
    rig.finish(0, token, Outcome::Failed);
    rig.act(Action::Kill(rig.id("a"))).unwrap();
    run(&mut rig, at(3), BRIEFLY);
    assert_eq!(instants_run(&rig, "tidy"), [at(1)]);
}

#[test]
fn a_clean_up_after_two_backfills_waits_for_the_second() {
    let mut rig = Rig::new(
        &[
            job("a", "0 1 * * *"),
            job("b", "0 2 * * *"),
            job("tidy after=a,b when=always", "@after"),
        ]
        .concat(),
    );
    for (step, (name, hour)) in [(1, ("a", -7)), (2, ("b", -6))] {
        rig.act(Action::Backfill {
            job: rig.id(name),
            firings: vec![at(hour * HOUR)],
            force: false,
        })
        .unwrap();
        run(&mut rig, at(2 * step), BRIEFLY);
    }
    assert_eq!(instants_run(&rig, "tidy"), [at(-6 * HOUR)]);
}

#[test]
fn a_join_does_not_run_for_a_rerun_that_was_open_at_the_backup() {
    let mut rig = Rig::new(
        &[
            job("a", "1 0 * * * *"),
            job("b", "1 0 * * * *"),
            job("tidy after=a,b when=always", "@after"),
        ]
        .concat(),
    );
    run(&mut rig, at(2), BRIEFLY);
    rig.act(Action::Rerun {
        job: rig.id("a"),
        scheduled: at(1),
    })
    .unwrap();
    rig.state.restore("me");
    (0..3).for_each(|node| drop(rig.open(node, 2, 0, &[])));
    run(&mut rig, at(5), BRIEFLY);
    assert_eq!(instants_run(&rig, "tidy"), [at(1)]);
}
