//! A team's caps, and its share of slots and history.

use std::time::Duration;

use onecron_core::{limits, model::*, request::*, view::View};

use crate::{
    rig::{Rig, at, change},
    scheduling::run,
};

fn add_team(rig: &mut Rig, name: &str, max_running: Option<u32>, jobs: &str) {
    let team = Team {
        name: name.into(),
        users: vec!["app".into()],
        env_dirs: Vec::new(),
        tags: Vec::new(),
        notify: Vec::new(),
        max_jobs: 10_000,
        max_running,
    };
    rig.act(Action::SetTeam {
        team,
        may_replace: false,
    })
    .unwrap();
    rig.act(Action::SetFiles(vec![change(
        &format!("{name}/jobs"),
        jobs,
        Origin::Operator,
    )]))
    .unwrap();
}

fn many(count: usize, options: &str, schedule: &str) -> String {
    (0..count)
        .map(|n| format!("# onecron: name=j{n} {options}\n{schedule} true\n"))
        .collect()
}

#[test]
fn a_cap_bounds_a_teams_runs_and_a_fan_out_under_it_lets_other_jobs_in() {
    let mut rig = Rig::new("");
    add_team(
        &mut rig,
        "a",
        Some(3),
        "# onecron: name=big shards=100\n1 0 * * * * true\n# onecron: name=small group=g:1\n2 0 * * * * true\n",
    );
    let starts = run(&mut rig, at(8), Duration::from_secs(5));
    assert_eq!(starts.len(), 6);
    assert!(
        starts[3..]
            .iter()
            .any(|(task, ..)| task.job == rig.id("a/small"))
    );

    let (_, going) = rig.state.runs().get_min().unwrap().clone();
    rig.apply(Request::Expire(going.lease.unwrap()));
    assert!(
        !run(&mut rig, at(10), Duration::from_secs(5)).is_empty(),
        "a dead node's runs keep the team at its cap"
    );
}

#[test]
fn why_names_the_cap() {
    let mut rig = Rig::new("");
    add_team(&mut rig, "a", Some(1), &many(2, "", "1 0 * * * *"));
    let started = run(&mut rig, at(3), Duration::from_secs(60))[0].0.job;
    let waiting = if started == rig.id("a/j0") {
        "a/j1"
    } else {
        "a/j0"
    };
    let why = View::new(&rig.state, rig.now)
        .why(rig.id(waiting), None)
        .unwrap();
    assert!(
        why.explanation
            .concat()
            .contains("its team has 1 runs going"),
        "{why:?}"
    );
}

#[test]
fn teams_share_the_slots_equally_however_many_jobs_each_has() {
    let mut rig = Rig::new("");
    add_team(&mut rig, "a", None, &many(3_000, "", "1 0 * * * *"));
    add_team(&mut rig, "b", None, &many(1, "shards=3000", "3 0 * * * *"));
    let starts = run(&mut rig, at(14), Duration::from_secs(10));

    let second_round = Vec::from_iter(starts.iter().filter(|(.., start)| *start > at(10)));
    let of_b = second_round
        .iter()
        .filter(|(task, ..)| task.job == rig.id("b/j0"))
        .count();
    assert_eq!(second_round.len(), 3 * 256);
    assert!((340..430).contains(&of_b), "{of_b}");
}

#[test]
fn a_team_of_many_jobs_cannot_push_out_another_teams_history() {
    let mut rig = Rig::new("");
    add_team(&mut rig, "a", None, &many(100, "", "@manual"));
    add_team(&mut rig, "b", None, &many(1, "", "@manual"));
    let mut add_record = |job: &str| {
        let job = rig.id(job);
        rig.now = rig.now + Duration::from_millis(10);
        rig.act(Action::Run(job)).unwrap();
        rig.act(Action::Kill(job)).unwrap();
        rig.events.clear();
    };

    // Each job of the first team stays far smaller than the one job of the second.
    let cap = (limits::HISTORY_BYTES / limits::RECORD_BYTES) as usize;
    (0..10_000).for_each(|_| add_record("b/j0"));
    (0..cap).for_each(|n| add_record(&format!("a/j{}", n % 100)));
    assert_eq!(rig.outcomes("b/j0").len(), 10_000);
    assert!(rig.state.history().len() < cap + 1_000);
}

#[test]
fn a_team_does_not_inherit_the_history_of_a_job_that_had_its_name() {
    let mut rig = Rig::new("# onecron: name=a/j0\n* * * * * * true\n");
    run(&mut rig, at(3), Duration::ZERO);
    rig.set_jobs("# nothing\n");
    add_team(&mut rig, "a", None, &many(1, "", "@manual"));
    assert!(
        View::new(&rig.state.seen_by("a"), rig.now)
            .runs(None, 9)
            .is_empty()
    );
}

#[test]
fn the_sight_of_one_job_holds_that_job_alone_and_only_for_its_team() {
    let mut rig = Rig::new("# onecron: name=plain\n@manual true\n");
    add_team(&mut rig, "a", None, &many(3, "", "@manual"));
    add_team(&mut rig, "b", None, &many(1, "", "@manual"));

    let seen = rig.state.job_seen_by("a", "a/j1").unwrap();
    assert_eq!(
        Vec::from_iter(seen.jobs().map(|(id, ..)| id)),
        [rig.id("a/j1")]
    );
    for name in ["b/j0", "plain", "a/j9"] {
        assert!(rig.state.job_seen_by("a", name).is_none(), "{name}");
    }
}

#[test]
fn under_a_cap_a_fan_out_is_not_starved_by_a_backlog() {
    let mut rig = Rig::new("");
    add_team(
        &mut rig,
        "a",
        Some(1),
        "# onecron: name=parts shards=5\n1 0 * * * * true\n# onecron: name=busy overlap=allow\n@manual true\n",
    );
    let runs = vec![
        Wish {
            at: Some(at(0)),
            input: Input::default()
        };
        200
    ];
    rig.act(Action::Book {
        job: rig.id("a/busy"),
        runs,
    })
    .unwrap();
    run(&mut rig, at(20), Duration::from_secs(1));
    assert_eq!(rig.outcomes("a/parts").len(), 5);
}
