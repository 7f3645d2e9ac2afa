//! A job's pause and the cluster's are separate.

use std::time::Duration;

use onecron_core::{
    model::{Frozen, Outcome},
    request::{Action, Effect, Refusal, Reply},
    view::View,
};

use crate::{
    rig::{Rig, START, at},
    scheduling::run,
};

const JOB: &str = "# onecron: name=a\n* * * * * * true\n";
const ALL: Action = Action::Pause {
    job: None,
    period: None,
};

fn pause_a(rig: &mut Rig, seconds: u64) {
    let (job, period) = (Some(rig.id("a")), Some(Duration::from_secs(seconds)));
    rig.act(Action::Pause { job, period }).unwrap();
}

fn runs_until(rig: &mut Rig, second: i64) -> usize {
    run(rig, at(second), Duration::from_millis(10)).len()
}

#[test]
fn the_end_of_the_clusters_pause_leaves_a_jobs_own() {
    let mut rig = Rig::new(JOB);
    pause_a(&mut rig, 10);
    rig.act(ALL).unwrap();
    rig.act(Action::Resume { job: None }).unwrap();

    assert_eq!(runs_until(&mut rig, 9), 0);
    assert_eq!(runs_until(&mut rig, 12), 2);
}

#[test]
fn the_end_of_a_jobs_own_pause_leaves_the_clusters() {
    let mut rig = Rig::new(JOB);
    rig.act(ALL).unwrap();
    pause_a(&mut rig, 1);
    assert_eq!(runs_until(&mut rig, 5), 0);

    pause_a(&mut rig, 60);
    rig.act(Action::Resume {
        job: Some(rig.id("a")),
    })
    .unwrap();
    assert_eq!(runs_until(&mut rig, 10), 0);
}

#[test]
fn a_job_that_was_away_when_the_clusters_pause_ended_fires_when_it_is_back() {
    let mut rig = Rig::new(JOB);
    rig.act(ALL).unwrap();
    rig.set_jobs("# nothing\n");
    rig.act(Action::Resume { job: None }).unwrap();
    rig.set_jobs(JOB);

    assert_eq!(runs_until(&mut rig, 3), 2);
}

fn freeze(target: Frozen, from: i64, until: i64) -> Action {
    Action::Freeze {
        target,
        from: Some(at(from)),
        until: at(until),
        why: Some("year end".into()),
    }
}

fn seconds_run(rig: &mut Rig, until: i64) -> Vec<i64> {
    let starts = run(rig, at(until), Duration::from_millis(10));
    Vec::from_iter(
        starts
            .iter()
            .map(|(task, ..)| task.scheduled.secs() - START),
    )
}

#[test]
fn a_planned_freeze_skips_just_its_own_time_and_says_why() {
    let mut rig = Rig::new(JOB);
    rig.act(freeze(Frozen::File(onecron_schedule::digest("jobs")), 3, 6))
        .unwrap();
    // Neither of these is about the file's freeze.
    rig.act(Action::Resume { job: None }).unwrap();
    rig.act(Action::Resume {
        job: Some(rig.id("a")),
    })
    .unwrap();
    assert_eq!(View::new(&rig.state, at(2)).jobs()[0].next, Some(at(6)));

    assert_eq!(seconds_run(&mut rig, 8), [1, 2, 6, 7]);
    let why = View::new(&rig.state, rig.now)
        .why(rig.id("a"), Some(&at(4).to_string()))
        .unwrap();
    assert!(
        why.explanation.concat().contains("paused by me: year end"),
        "{why:?}"
    );
}

#[test]
fn resuming_ends_a_freeze_in_force_and_leaves_one_that_is_planned() {
    let mut rig = Rig::new(JOB);
    let target = Frozen::Job(rig.id("a"));
    for (from, until) in [(0, 100), (5, 7), (9, 100)] {
        rig.act(freeze(target.clone(), from, until)).unwrap();
    }
    assert!(seconds_run(&mut rig, 2).is_empty());
    rig.act(Action::Resume {
        job: Some(rig.id("a")),
    })
    .unwrap();
    assert_eq!(seconds_run(&mut rig, 8), [2, 3, 4, 7]);

    assert_eq!(
        rig.act(Action::Thaw {
            target,
            planned: true
        }),
        Ok(Effect::Count(1))
    );
    assert_eq!(seconds_run(&mut rig, 11), [8, 9, 10]);
}

#[test]
fn a_late_firing_does_not_run_in_a_freeze() {
    let mut rig = Rig::new(JOB);
    rig.act(freeze(Frozen::All, 5, 100)).unwrap();
    rig.now = at(6);
    assert_eq!(rig.send(0, rig.claim(1)), Reply::Refused(Refusal::Outdated));
    assert!(seconds_run(&mut rig, 9).is_empty());
    assert_eq!(rig.outcomes("a"), [Outcome::Skipped]);
}
