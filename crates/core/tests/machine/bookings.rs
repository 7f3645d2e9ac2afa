//! Runs on demand, and schedules that the clock alone does not decide.

use std::time::Duration;

use onecron_core::{Time, limits, model::*, request::*, view::View};

use crate::{
    rig::{Rig, START, at},
    scheduling::run,
};

const JOB: &str = "# onecron: name=a\n@manual true\n";
const BRIEFLY: Duration = Duration::from_millis(10);

fn wish(second: i64, key: &str) -> Wish {
    Wish {
        at: Some(at(second)),
        input: Input {
            key: Some(key.into()),
            ..Input::default()
        },
    }
}

fn book(rig: &mut Rig, runs: Vec<Wish>) -> u32 {
    match rig.act(Action::Book {
        job: rig.id("a"),
        runs,
    }) {
        Ok(Effect::Booked { new, .. }) => new,
        other => panic!("{other:?}"),
    }
}

fn cancel(rig: &mut Rig, key: Option<&str>) -> Effect {
    rig.act(Action::Cancel {
        job: rig.id("a"),
        key: key.map(Into::into),
    })
    .unwrap()
}

/// Each key that runs, with the second in which it starts.
fn keys_run(rig: &mut Rig, until: i64) -> String {
    let starts = run(rig, at(until), BRIEFLY);
    let words = starts
        .iter()
        .map(|(task, _, start)| format!("{}@{}", task.key().unwrap(), start.secs() - START));
    Vec::from_iter(words).join(" ")
}

#[test]
fn booked_runs_start_at_their_times_in_order_and_once_for_each_key() {
    let mut rig = Rig::new(JOB);
    assert_eq!(
        book(
            &mut rig,
            vec![wish(5, "x"), wish(2, "y"), wish(5, "z"), wish(3, "x")]
        ),
        3
    );
    let why = View::new(&rig.state, rig.now)
        .why(rig.id("a"), Some(&at(2).to_string()))
        .unwrap();
    assert_eq!(why.verdict, "upcoming");
    assert_eq!(keys_run(&mut rig, 7), "y@2 x@5 z@5");

    assert_eq!(book(&mut rig, vec![wish(8, "y")]), 0);
    assert_eq!(keys_run(&mut rig, 10), "");
    assert!(View::new(&rig.state, rig.now).audit(limits::HISTORY_AGE).ok);
}

#[test]
fn a_key_is_free_again_only_if_its_run_was_cancelled_before_it_started() {
    let mut rig = Rig::new(JOB);
    book(&mut rig, vec![wish(1, "x"), wish(2, "y")]);
    assert_eq!(cancel(&mut rig, Some("y")), Effect::Count(1));
    assert_eq!(run(&mut rig, at(3), Duration::from_hours(1)).len(), 1);
    assert_eq!(cancel(&mut rig, Some("x")), Effect::Count(1));
    let (token, going) = rig.state.runs().get_min().unwrap().clone();
    assert!(going.stop.is_some());
    rig.finish(going.node[1..].parse().unwrap(), token, Outcome::Killed);

    assert_eq!(book(&mut rig, vec![wish(4, "x"), wish(4, "y")]), 1);
    assert_eq!(keys_run(&mut rig, 6), "y@4");
}

#[test]
fn bookings_outlast_a_kill_a_pause_and_the_jobs_removal() {
    let mut rig = Rig::new(JOB);
    book(&mut rig, vec![wish(1, "x"), wish(200, "y")]);
    rig.act(Action::Kill(rig.id("a"))).unwrap();
    rig.act(Action::Pause {
        job: None,
        period: Some(Duration::from_secs(4)),
    })
    .unwrap();
    assert_eq!(keys_run(&mut rig, 6), "x@4");

    rig.set_jobs("# nothing\n");
    rig.now = at(300);
    let audit = View::new(&rig.state, rig.now).audit(Duration::from_secs(10));
    assert!(audit.explained[0].detail.contains("removed"), "{audit:?}");
    rig.set_jobs(JOB);
    assert!(
        !View::new(&rig.state, rig.now)
            .audit(Duration::from_secs(10))
            .ok
    );
    assert_eq!(keys_run(&mut rig, 302), "y@300");
}

#[test]
fn a_booking_that_may_have_run_before_a_restore_does_not_run_again() {
    let mut rig = Rig::new(JOB);
    book(&mut rig, vec![wish(5, "x"), wish(12, "y")]);
    rig.state.restore("me");
    rig.now = at(10);
    (0..3).for_each(|node| drop(rig.open(node, 2, 0, &[])));
    assert_eq!(keys_run(&mut rig, 14), "y@12");
    assert_eq!(rig.outcomes("a"), [Outcome::Lost, Outcome::Succeeded]);
}

#[test]
fn a_million_wait_for_one_time_and_can_be_dropped() {
    let mut rig = Rig::new(JOB);
    for _ in 0..100 {
        book(
            &mut rig,
            vec![
                Wish {
                    at: Some(at(60)),
                    input: Input::default()
                };
                10_000
            ],
        );
    }
    let waiting = &rig.state.book_of(rig.id("a")).unwrap().waiting;
    assert_eq!(waiting.len(), 1_000_000);
    assert!(waiting.get_max().unwrap().0 < at(62));

    book(&mut rig, vec![wish(1, "x")]);
    assert_eq!(keys_run(&mut rig, 2), "x@1");
    assert_eq!(cancel(&mut rig, None), Effect::Count(1_000_000));
    assert_eq!(keys_run(&mut rig, 63), "");
}

#[test]
fn a_delay_counts_from_the_end_of_the_last_run_of_any_kind() {
    let mut rig = Rig::new("# onecron: name=a\n@delay 5s true\n");
    let seconds = |starts: Vec<(Task, usize, Time)>| {
        Vec::from_iter(starts.iter().map(|(.., start)| start.secs() - START))
    };
    assert_eq!(
        seconds(run(&mut rig, at(21), Duration::from_millis(2_500))),
        [1, 9, 17]
    );

    let stale_claim = rig.claim(25);
    rig.act(Action::Run(rig.id("a"))).unwrap();
    assert_eq!(
        seconds(run(&mut rig, at(25), Duration::from_millis(2_500))),
        [21]
    );
    assert_eq!(rig.send(0, stale_claim), Reply::Refused(Refusal::Outdated));
    assert_eq!(seconds(run(&mut rig, at(30), BRIEFLY)), [29]);

    // After an outage it runs at once.
    rig.now = at(90_000);
    assert_eq!(seconds(run(&mut rig, at(90_002), BRIEFLY)), [90_000]);
    assert!(View::new(&rig.state, rig.now).audit(limits::HISTORY_AGE).ok);
}

#[test]
fn the_booking_that_is_next_in_line_also_outlasts_a_pause_and_a_removal() {
    for is_removed in [false, true] {
        let mut rig = Rig::new(JOB);
        book(&mut rig, vec![wish(1, "x"), wish(1, "y")]);
        assert_eq!(run(&mut rig, at(2), Duration::from_hours(1)).len(), 1);
        if is_removed {
            rig.set_jobs("# nothing\n");
        } else {
            rig.act(Action::Pause {
                job: None,
                period: Some(Duration::from_secs(3)),
            })
            .unwrap();
        }
        let (token, going) = rig.state.runs().get_min().unwrap().clone();
        rig.finish(going.node[1..].parse().unwrap(), token, Outcome::Succeeded);
        assert_eq!(keys_run(&mut rig, 5), "");

        rig.set_jobs(JOB);
        assert_eq!(keys_run(&mut rig, 7), "y@5");
    }
}

#[test]
fn cancelling_a_rerun_does_not_free_the_key() {
    let mut rig = Rig::new(JOB);
    book(&mut rig, vec![wish(1, "x")]);
    let scheduled = run(&mut rig, at(2), BRIEFLY)[0].0.scheduled;
    rig.act(Action::Rerun {
        job: rig.id("a"),
        scheduled,
    })
    .unwrap();
    assert_eq!(cancel(&mut rig, Some("x")), Effect::Count(1));
    assert_eq!(book(&mut rig, vec![wish(3, "x")]), 0);
}

#[test]
fn a_due_booking_is_not_kept_out_by_later_runs() {
    let mut rig = Rig::new("# onecron: name=job\n@manual true\n");
    let job = rig.id("job");
    let runs = vec![Wish {
        at: Some(at(1)),
        input: Input::default(),
    }];
    rig.act(Action::Book { job, runs }).unwrap();
    for second in 2..100 {
        rig.now = at(second);
        rig.act(Action::Run(job)).unwrap();
    }
    let reply = rig.send(0, Command::CallBookings { job });
    assert!(matches!(reply, Reply::Done), "{reply:?}");
}

#[test]
fn due_bookings_of_a_job_that_may_overlap_are_claimed_many_at_once_on_every_node() {
    let mut rig = Rig::new("# onecron: name=a overlap=allow\n@manual true\n");
    book(
        &mut rig,
        (0..600).map(|n| wish(1, &n.to_string())).collect(),
    );
    rig.now = at(2);
    rig.send(0, Command::CallBookings { job: rig.id("a") });

    for node in 0..3 {
        let mut scheduler =
            onecron_core::scheduler::Scheduler::new(format!("n{node}").parse().unwrap());
        scheduler.reload_zones(&rig.state);
        let orders = scheduler.poll(&rig.state, rig.now, &crate::scheduling::Machines::default());
        assert_eq!(orders.len(), 200);
        let batch = rig.batch(
            node,
            orders.into_iter().map(|order| order.command).collect(),
        );
        assert!(
            rig.replies(batch)
                .iter()
                .all(|reply| matches!(reply, Reply::Granted(_)))
        );
    }
}
