//! Jobs that run `after` others, and firings that run in parts.

use std::time::Duration;

use onecron_core::{model::*, request::*, view::View};

use crate::{
    rig::{Rig, at},
    scheduling::run,
};

fn chain(first: &str, second: &str) -> String {
    format!(
        "# onecron: name=a\n{first} true\n# onecron: name=b after=a {second}\n@after true\n# onecron: name=c after=b\n@after true\n"
    )
}

#[test]
fn a_backfill_goes_through_a_slower_follower_whole_and_in_order() {
    for options in ["", "overlap=skip", "overlap=replace"] {
        let mut rig = Rig::new(&chain("@daily", options));
        let days = [-3, -2, -1].map(|day| at(day * 86_400));
        rig.act(Action::Backfill {
            job: rig.id("a"),
            firings: days.into(),
            force: false,
        })
        .unwrap();

        // One run of the follower is going, and old enough to cost a firing, when the others come.
        rig.act(Action::Run(rig.id("b"))).unwrap();
        let starts = run(&mut rig, at(30), Duration::from_secs(2));
        let followed = starts
            .iter()
            .filter(|(task, ..)| task.job == rig.id("b") && task.scheduled < at(0));
        assert_eq!(
            Vec::from_iter(followed.map(|(task, ..)| task.scheduled)),
            days,
            "{options}"
        );
        assert!(
            rig.outcomes("b")
                .iter()
                .all(|outcome| *outcome == Outcome::Succeeded),
            "{options}"
        );
    }
}

#[test]
fn a_follower_that_cannot_run_gets_a_verdict_that_names_the_cause() {
    let mut rig = Rig::new(&chain("* * * * * *", ""));
    let token = rig.grant(0, 1);
    rig.finish(0, token, Outcome::Failed);

    for job in ["b", "c"] {
        let why = View::new(&rig.state, rig.now)
            .why(rig.id(job), None)
            .unwrap();
        assert_eq!(why.verdict, "missed");
        assert!(
            why.explanation
                .concat()
                .contains("it follows a, which failed"),
            "{why:?}"
        );
    }

    rig.act(Action::Pause {
        job: Some(rig.id("a")),
        period: None,
    })
    .unwrap();
    run(&mut rig, at(10), Duration::ZERO);
    assert_eq!(rig.outcomes("c"), [Outcome::Missed, Outcome::Skipped]);
}

#[test]
fn a_late_list_of_items_opens_none_beside_a_newer_firing() {
    let mut rig = Rig::new("# onecron: name=a each=true timeout=2s\n* * * * * * true\n");
    let frozen = rig.grant(0, 1);
    rig.now = at(20);
    rig.apply(Request::Expire(rig.leases[0].0));
    rig.grant(1, 20);

    rig.open(0, 1, 1, &[frozen]);
    let ending = Ending {
        items: vec!["x".into()],
        ..Ending::new(Outcome::Succeeded, None)
    };
    rig.send(
        0,
        Command::Finish {
            job: rig.id("a"),
            token: frozen,
            ending: ending.into(),
        },
    );

    assert_eq!(View::new(&rig.state, rig.now).status().waiting, 0);
    assert_eq!(rig.outcomes("a"), [Outcome::Succeeded, Outcome::Missed]);
}

/// Lets the first firing of a file's jobs start, ends the lease of the node that runs `job`, and returns that run.
fn strand(rig: &mut Rig, job: &str) -> Run {
    rig.act(Action::Run(rig.id(job))).unwrap();
    let node = run(rig, at(1), Duration::from_secs(999))[0].1;
    rig.apply(Request::Expire(rig.leases[node].0));
    Run::clone(rig.state.runs().values().next().unwrap())
}

#[test]
fn a_follower_on_a_dead_node_holds_its_lock_only_until_its_chain_fires_again() {
    let mut rig = Rig::new(&chain("* * * * *", ""));
    assert_eq!(strand(&mut rig, "c").stop_by, at(60));
}

#[test]
fn a_dead_nodes_run_holds_its_groups_slot_only_until_another_job_needs_it() {
    let jobs = "# onecron defaults: group=g:1\n# onecron: name=a\n@daily true\n# onecron: name=b\n* * * * * true\n";
    let mut rig = Rig::new(jobs);
    let stranded = strand(&mut rig, "a");
    assert_eq!(stranded.stop_by, at(60));

    rig.act(Action::Run(rig.id("b"))).unwrap();
    let why = View::new(&rig.state, at(2)).why(rig.id("b"), None).unwrap();
    let holder = format!("of a on {} (unreachable", stranded.node);
    assert!(why.explanation.concat().contains(&holder), "{why:?}");
}

#[test]
fn a_follower_that_is_kept_waiting_is_overdue_and_then_missed() {
    let mut rig = Rig::new(&chain("0 0 0 1 1 ? 2099", "deadline=10s"));
    strand(&mut rig, "b");
    rig.act(Action::Run(rig.id("a"))).unwrap();

    run(&mut rig, at(8), Duration::ZERO);
    assert!(View::new(&rig.state, rig.now).health()[1].overdue > Duration::from_secs(5));
    run(&mut rig, at(15), Duration::ZERO);
    assert_eq!(rig.outcomes("b"), [Outcome::Missed]);
}

#[test]
fn a_large_fan_out_shares_the_slots_with_other_jobs() {
    let jobs = "# onecron: name=big shards=4000\n1 0 * * * * true\n# onecron: name=parts shards=3\n5 0 * * * * true\n# onecron: name=small\n5 0 * * * * true\n";
    let mut rig = Rig::new(jobs);
    let starts = run(&mut rig, at(13), Duration::from_secs(10));

    let started = |job| {
        starts
            .iter()
            .filter(|(task, ..)| task.job == rig.id(job))
            .count()
    };
    assert_eq!((started("small"), started("parts")), (1, 3));
    assert_eq!(starts.len(), 2 * 3 * 256);
    let why = View::new(&rig.state, rig.now)
        .why(rig.id("small"), None)
        .unwrap();
    assert!(
        why.explanation.concat().contains("waited for a free slot"),
        "{why:?}"
    );
}

#[test]
fn a_batch_puts_off_what_comes_after_its_share_of_work() {
    let followers = (0..8_000).map(|n| format!("# onecron: name=f{n} after=a\n@after true\n"));
    let mut rig = Rig::new(&format!(
        "# onecron: name=a overlap=allow\n* * * * * * true\n{}",
        String::from_iter(followers)
    ));
    let tokens = [1, 2, 3].map(|second| rig.grant(0, second));

    let finish = |token| Command::Finish {
        job: rig.id("a"),
        token,
        ending: Ending::new(Outcome::Succeeded, None).into(),
    };
    let batch = rig.batch(0, tokens.map(finish).into());
    assert_eq!(rig.replies(batch), [Reply::Done, Reply::Done, Reply::Later]);
    assert_eq!(
        Vec::from_iter(rig.state.runs().keys().copied()),
        [tokens[2]]
    );
}

#[test]
fn a_backfill_that_waits_for_the_lock_holds_up_no_run_that_may_overlap() {
    let mut rig = Rig::new("# onecron: name=a overlap=allow\n@daily true\n");
    let job = rig.id("a");
    rig.act(Action::Run(job)).unwrap();
    assert_eq!(run(&mut rig, at(1), Duration::from_hours(1)).len(), 1);

    rig.act(Action::Backfill {
        job,
        firings: vec![at(-86_400)],
        force: false,
    })
    .unwrap();
    rig.act(Action::Run(job)).unwrap();
    let starts = run(&mut rig, at(5), Duration::from_hours(1));
    assert_eq!(
        Vec::from_iter(starts.iter().map(|(task, ..)| task.trigger.word())),
        ["manual"]
    );
}
