//! A job's pause and the cluster's are separate.

use std::time::Duration;

use onecron_core::request::Action;

use crate::{
    rig::{Rig, at},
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
