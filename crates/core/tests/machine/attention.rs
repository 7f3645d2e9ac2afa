//! Which jobs need attention, how their days went, and what is to come.

use std::time::Duration;

use onecron_core::{
    KnownFirings, Time,
    model::*,
    request::*,
    view::{JobFilter, JobOrder, JobState, JobTrouble, View},
};

use crate::{
    rig::{Rig, at},
    scheduling::{run, run_with},
};

const HOUR: i64 = 3_600;
const DAY: i64 = 24 * HOUR;

fn view(rig: &Rig) -> View<'_> {
    View::new(&rig.state, rig.now)
}

/// The state of the first job, on which `status`, `jobs` and `show` must agree.
#[track_caller]
fn standing(rig: &Rig) -> (JobState, Option<JobTrouble>) {
    let status = view(rig).status();
    let job = view(rig).jobs().remove(0);
    let trouble = status
        .attention
        .iter()
        .find(|trouble| trouble.job == job.name)
        .cloned();

    assert_eq!(trouble.is_some(), job.state.needs_attention());
    assert_eq!(
        status.failing.contains(&job.name),
        job.state == JobState::Failing
    );
    assert!(
        status
            .states
            .iter()
            .any(|count| count.state == job.state && count.jobs > 0)
    );
    assert_eq!(view(rig).show(rig.id(&job.name)).unwrap().trouble, trouble);
    (job.state, trouble)
}

#[track_caller]
fn assert_trouble(rig: &Rig, state: JobState, words: &str, command: &str) {
    let (found, trouble) = standing(rig);
    assert_eq!(found, state, "{trouble:?}");
    let trouble = trouble.unwrap();
    assert!(
        trouble.cause.contains(words) && trouble.command.starts_with(command),
        "{trouble:?}"
    );
}

fn fire(rig: &mut Rig, second: i64, outcome: Outcome) {
    let token = rig.grant(0, second);
    rig.finish(0, token, outcome);
}

#[test]
fn a_job_is_failing_from_a_failure_until_its_next_success() {
    let mut rig = Rig::new("# onecron: name=a\n@hourly true\n");
    assert_eq!(standing(&rig), (JobState::Ok, None));

    let token = rig.grant(0, HOUR);
    assert_eq!(standing(&rig).0, JobState::Running);
    let mut ending = Ending {
        exit_code: Some(3),
        ..Ending::new(Outcome::Failed, None)
    };
    ending.keep_tail_of("connecting\nno route to the bank\n\n");
    rig.send(
        0,
        Command::Finish {
            job: rig.id("a"),
            token,
            ending: ending.into(),
        },
    );
    assert_trouble(
        &rig,
        JobState::Failing,
        "failed on n0 with exit code 3",
        &format!("onecron logs a --run {token}"),
    );
    assert_eq!(
        standing(&rig).1.unwrap().last_line.unwrap(),
        "no route to the bank"
    );

    // Neither a later run that is going nor one that is killed says that all is well.
    let token = rig.grant(0, 2 * HOUR);
    assert_eq!(standing(&rig).0, JobState::Failing);
    rig.finish(0, token, Outcome::Killed);
    assert_trouble(&rig, JobState::Failing, "exit code 3", "onecron logs a");

    fire(&mut rig, 3 * HOUR, Outcome::Succeeded);
    assert_eq!(standing(&rig), (JobState::Ok, None));
}

/// The first job's runs fail if `fails` says so, and take a second; on n2 they take two.
fn run_failing(rig: &mut Rig, until: i64, fails: impl Fn(&Task, usize) -> bool) {
    run_with(rig, at(until), |task, node| {
        let outcome = if fails(task, node) {
            Outcome::Failed
        } else {
            Outcome::Succeeded
        };
        (Duration::from_secs(1 + node as u64 / 2), outcome)
    });
}

#[test]
fn a_success_on_another_node_does_not_hide_a_failure() {
    let mut rig = Rig::new("# onecron: name=a on=every-node\n@hourly true\n");
    run_failing(&mut rig, HOUR + 10, |_, node| node == 0);
    assert_trouble(&rig, JobState::Failing, "failed on n0", "onecron why a");
    assert!(view(&rig).health()[0].failing);

    run_failing(&mut rig, 2 * HOUR + 10, |_, _| false);
    assert_eq!(standing(&rig).0, JobState::Ok);
}

#[test]
fn a_backfill_of_an_earlier_firing_does_not_hide_the_latest_failure_and_a_rerun_mends_it() {
    let mut rig = Rig::new("# onecron: name=a\n@hourly true\n");
    run_failing(&mut rig, HOUR + 10, |_, _| true);
    rig.act(Action::Backfill {
        job: rig.id("a"),
        firings: vec![at(-HOUR)],
        force: true,
    })
    .unwrap();
    run_failing(&mut rig, HOUR + 20, |_, _| false);
    assert_eq!(rig.outcomes("a"), [Outcome::Succeeded, Outcome::Failed]);
    assert_eq!(standing(&rig).0, JobState::Failing);

    rig.act(Action::Rerun {
        job: rig.id("a"),
        scheduled: at(HOUR),
    })
    .unwrap();
    run_failing(&mut rig, HOUR + 30, |_, _| false);
    assert_eq!(standing(&rig).0, JobState::Ok);
}

#[test]
fn a_job_is_failing_while_it_waits_for_a_retry_and_the_metric_waits_for_the_last() {
    let mut rig = Rig::new("# onecron: name=a retries=1 backoff=10m\n@hourly true\n");
    run_failing(&mut rig, HOUR + 10, |_, _| true);
    assert_trouble(
        &rig,
        JobState::Failing,
        "may be tried again",
        "onecron why a",
    );
    assert!(!view(&rig).health()[0].failing);

    run_failing(&mut rig, HOUR + 1_000, |_, _| false);
    assert_eq!(standing(&rig).0, JobState::Ok);
}

#[test]
fn a_fan_out_is_blamed_on_the_part_that_did_not_recover() {
    let mut rig = Rig::new("# onecron: name=a shards=2 retries=1 backoff=1ms\n@hourly true\n");
    run_with(&mut rig, at(HOUR + 60), |task, _| {
        match (task.part.index(), task.attempt) {
            (0, _) => (Duration::from_secs(1), Outcome::Failed),
            (_, 1) => (Duration::from_secs(10), Outcome::Failed),
            _ => (Duration::from_secs(1), Outcome::Succeeded),
        }
    });
    assert_trouble(&rig, JobState::Failing, "in attempt 2", "onecron why a");
}

#[test]
fn a_job_that_has_missed_firings_for_want_of_a_node_stays_blocked() {
    let mut rig = Rig::new("# onecron: name=a tags=gpu missed=skip\n* * * * * true\n");
    run(&mut rig, at(300), Duration::ZERO);
    assert!(rig.outcomes("a").contains(&Outcome::Missed));
    assert_trouble(
        &rig,
        JobState::Blocked,
        "No node can run the job",
        "onecron why a",
    );
}

#[test]
fn a_run_by_hand_or_a_fan_out_that_waits_for_its_group_is_blocked() {
    for options in ["", "shards=2"] {
        let jobs = format!(
            "# onecron: name=a group=g:1 {options}\n@manual true\n# onecron: name=b group=g:1\n1 0 * * * * true\n"
        );
        let mut rig = Rig::new(&jobs);
        run(&mut rig, at(5), Duration::from_hours(5));
        rig.act(Action::Run(rig.id("a"))).unwrap();
        run(&mut rig, at(100), Duration::from_hours(5));
        assert_trouble(
            &rig,
            JobState::Blocked,
            "slots of the group g",
            "onecron why a",
        );
    }
}

#[test]
fn a_run_that_hangs_on_one_of_all_nodes_blocks_its_job() {
    let mut rig = Rig::new("# onecron: name=a on=every-node\n* * * * * true\n");
    run_with(&mut rig, at(250), |_, node| {
        (
            Duration::from_secs(if node == 0 { 9_999 } else { 1 }),
            Outcome::Succeeded,
        )
    });
    assert_trouble(
        &rig,
        JobState::Blocked,
        "on n0 has been going",
        "onecron logs a",
    );
}

#[test]
fn a_team_is_not_told_to_end_the_pause_of_the_whole_cluster() {
    let mut rig = Rig::new("# onecron: name=a\n@hourly true\n");
    rig.act(Action::Pause {
        job: None,
        period: None,
    })
    .unwrap();
    let mut view = view(&rig);
    view.address_a_team();
    assert_eq!(view.status().attention[0].command, "onecron why a");
}

#[test]
fn a_firing_that_its_jitter_holds_back_is_still_to_come() {
    let mut rig = Rig::new("# onecron: name=a jitter=50m\n0 9 * * 5 true\n");
    let coming = |rig: &Rig| view(rig).upcoming(&JobFilter::default()).unwrap().minutes;
    let before = coming(&rig);
    rig.now = at(HOUR + 1);
    assert!(before[0].at > rig.now);
    assert_eq!(coming(&rig), before);
}

#[test]
fn a_failure_points_to_the_changes_of_its_file_since_the_last_success() {
    let mut rig = Rig::new("# onecron: name=a\n@hourly true\n");
    fire(&mut rig, HOUR, Outcome::Succeeded);
    fire(&mut rig, 2 * HOUR, Outcome::Failed);
    assert_eq!(standing(&rig).1.unwrap().diff_command, None);

    rig.set_jobs("# onecron: name=a\n@hourly treu\n");
    assert_eq!(
        standing(&rig).1.unwrap().diff_command.unwrap(),
        "onecron diff jobs 1 2"
    );
}

#[test]
fn a_lost_run_leads_to_the_command_that_repeats_it() {
    let mut rig = Rig::new("# onecron: name=a\n@hourly true\n");
    rig.grant(0, HOUR);
    rig.open(0, 2, 0, &[]);
    assert_trouble(&rig, JobState::Failing, "was lost", "onecron why a");
    let why = view(&rig)
        .why(rig.id("a"), None)
        .unwrap()
        .explanation
        .join("\n");
    assert!(
        why.contains("`onecron rerun a 2027-01-15T09:00:00Z`"),
        "{why}"
    );
}

#[test]
fn a_firing_that_nobody_starts_is_overdue_after_a_minute() {
    let mut rig = Rig::new("# onecron: name=a\n@hourly true\n");
    rig.now = at(HOUR + 60);
    assert_eq!(standing(&rig).0, JobState::Ok);
    rig.now = at(HOUR + 61);
    assert_trouble(
        &rig,
        JobState::Overdue,
        "no node has started it",
        "onecron why a",
    );
}

#[test]
fn a_job_that_has_not_succeeded_by_its_time_is_overdue() {
    let mut rig = Rig::new("# onecron: name=a expect-by=09:30\n0 9 * * * true\n");
    run(&mut rig, at(2 * HOUR), Duration::from_hours(5));
    assert_trouble(&rig, JobState::Overdue, "expect-by", "onecron why a");
}

#[test]
fn a_run_that_hangs_blocks_its_job_whether_firings_wait_or_are_skipped() {
    for (overlap, words) in [
        ("queue", "the lock is held by run"),
        ("skip", "later firings are skipped"),
    ] {
        let mut rig = Rig::new(&format!(
            "# onecron: name=a overlap={overlap}\n* * * * * true\n"
        ));
        run(&mut rig, at(130), Duration::from_hours(5));
        assert_eq!(standing(&rig).0, JobState::Running);
        rig.now = at(179);
        assert_eq!(standing(&rig).0, JobState::Running);
        rig.now = at(181);
        assert_trouble(&rig, JobState::Blocked, words, "onecron ");
    }
}

#[test]
fn a_job_without_a_node_is_blocked_and_one_on_a_silent_node_is_unreachable() {
    let rig = Rig::new("# onecron: name=a tags=gpu\n@hourly true\n");
    assert_trouble(
        &rig,
        JobState::Blocked,
        "No node can run the job",
        "onecron why a",
    );

    let mut rig = Rig::new("# onecron: name=a\n@hourly true\n");
    rig.grant(0, HOUR);
    rig.apply(Request::Expire(rig.leases[0].0));
    assert_trouble(
        &rig,
        JobState::Unreachable,
        "started on n0, and its node's lease ended",
        "onecron why a",
    );
}

#[test]
fn a_pause_of_many_jobs_is_listed_once_with_the_command_that_ends_it() {
    let mut rig = Rig::new("# onecron: name=a\n@hourly true\n# onecron: name=b\n@hourly false\n");
    let listed = |rig: &Rig| {
        Vec::from_iter(
            view(rig)
                .status()
                .attention
                .into_iter()
                .map(|one| (one.jobs, one.command)),
        )
    };

    rig.act(Action::Pause {
        job: None,
        period: None,
    })
    .unwrap();
    assert_eq!(listed(&rig), [(2, "onecron resume --all".into())]);
    rig.act(Action::Resume { job: None }).unwrap();

    rig.act(Action::Pause {
        job: Some(rig.id("b")),
        period: None,
    })
    .unwrap();
    assert_eq!(listed(&rig), [(1, "onecron resume b".into())]);
    rig.act(Action::Resume {
        job: Some(rig.id("b")),
    })
    .unwrap();

    let target = Frozen::File(onecron_schedule::digest("jobs"));
    rig.act(Action::Freeze {
        target,
        from: None,
        until: Time::MAX,
        why: None,
    })
    .unwrap();
    assert_eq!(listed(&rig), [(2, "onecron resume --file jobs".into())]);
}

#[test]
fn remembered_firings_give_way_to_an_edit_and_to_a_run() {
    let known = KnownFirings::default();
    let mut rig = Rig::new("# onecron: name=a\n@yearly true\n");
    let state = |rig: &Rig| view(rig).remembering(&known).jobs()[0].state;
    assert_eq!(state(&rig), JobState::Ok);

    rig.set_jobs("# onecron: name=a\n@hourly true\n");
    rig.now = at(HOUR + 61);
    assert_eq!(state(&rig), JobState::Overdue);

    // Nor may a firing that is remembered stand for the next one.
    fire(&mut rig, HOUR, Outcome::Succeeded);
    assert_eq!(
        view(&rig).remembering(&known).jobs()[0].next,
        Some(at(2 * HOUR))
    );
    rig.now = at(2 * HOUR + 61);
    assert_eq!(state(&rig), JobState::Overdue);
    assert_eq!(
        view(&rig).remembering(&known).jobs()[0].next,
        Some(at(3 * HOUR))
    );

    // An `@delay` job has no firing ahead while it runs, and has one again afterwards.
    let mut rig = Rig::new("# onecron: name=a\n@delay 10s true\n");
    let known = KnownFirings::default();
    let state = |rig: &Rig| view(rig).remembering(&known).jobs()[0].state;
    let token = rig.grant(0, 1);
    assert_eq!(state(&rig), JobState::Running);
    rig.finish(0, token, Outcome::Succeeded);
    rig.now = at(100);
    assert_eq!(state(&rig), JobState::Overdue);
}

#[test]
fn no_success_paints_over_a_days_failure_and_the_day_is_that_of_the_zone() {
    // The rig starts at 08:00 UTC on 2027-01-15.
    let mut rig = Rig::new("# onecron: name=a\n@hourly true\n");
    for hour in 1..=20 {
        let outcome = if hour == 10 {
            Outcome::Failed
        } else {
            Outcome::Succeeded
        };
        fire(&mut rig, hour * HOUR, outcome);
    }

    let days = |zone| {
        let dates = view(&rig).last_dates(30, zone).unwrap();
        let days = view(&rig).days(rig.id("a"), &dates).into_iter();
        Vec::from_iter(days.map(|day| (day.date, day.outcome, day.records, day.recovered)))
    };
    assert_eq!(
        days(None),
        [
            ("2027-01-15".into(), Outcome::Failed, 15, true),
            ("2027-01-16".into(), Outcome::Succeeded, 5, false)
        ]
    );
    assert_eq!(
        days(Some("Asia/Tokyo")),
        [
            ("2027-01-15".into(), Outcome::Succeeded, 6, false),
            ("2027-01-16".into(), Outcome::Failed, 14, true)
        ]
    );
}

#[test]
fn a_stretch_of_missed_firings_marks_each_day_that_had_one() {
    // The 15th is a Friday.
    let mut rig = Rig::new("# onecron: name=a missed=skip\n0 9 * * 1-5 true\n");
    rig.now = at(4 * DAY + 5 * HOUR);
    run(&mut rig, at(4 * DAY + 5 * HOUR + 5), Duration::ZERO);

    let dates = view(&rig).last_dates(30, None).unwrap();
    let days = view(&rig).days(rig.id("a"), &dates);
    assert!(
        days.iter()
            .all(|day| day.outcome == Outcome::Missed && !day.recovered)
    );
    assert_eq!(
        Vec::from_iter(days.iter().map(|day| &day.date)),
        ["2027-01-15", "2027-01-18", "2027-01-19"]
    );
}

#[test]
fn the_coming_day_counts_jobs_by_minute_without_the_paused_and_with_jitter() {
    let job = |name: &str, options: &str, schedule: &str| {
        format!("# onecron: name={name} {options}\n{schedule} true\n")
    };
    let mut text = String::from_iter((0..12).map(|n| job(&format!("night{n}"), "", "0 2 * * *")));
    text.extend((0..12).map(|n| job(&format!("spread{n}"), "jitter=50m", "0 4 * * *")));
    text += &(job("often", "", "*/10 0 2 * * *") + &job("rare", "", "0 2 1 7 *"));
    let mut rig = Rig::new(&text);
    rig.act(Action::Pause {
        job: Some(rig.id("night0")),
        period: None,
    })
    .unwrap();
    rig.act(Action::Pause {
        job: Some(rig.id("night1")),
        period: Some(Duration::from_hours(1)),
    })
    .unwrap();

    let upcoming = view(&rig).upcoming(&JobFilter::default()).unwrap();
    let (night, spread) = upcoming.minutes.split_first().unwrap();
    assert_eq!(
        (night.at, night.jobs, night.names.len()),
        (at(18 * HOUR), 12, 8)
    );
    assert_eq!(spread.iter().map(|minute| minute.jobs).sum::<usize>(), 12);
    assert!(spread.len() > 6 && upcoming.uncounted == 0, "{upcoming:?}");
}

#[test]
fn pages_of_a_sorted_list_leave_out_no_job_and_repeat_none() {
    let text = String::from_iter(
        (0..9).map(|n| format!("# onecron: name=j{n}\n0 {} * * * true\n", 20 - n / 2)),
    );
    let rig = Rig::new(&(text + "# onecron: name=by-hand\n@manual true\n"));

    let (mut names, mut after) = (Vec::new(), None);
    loop {
        let page = view(&rig)
            .list_jobs(&JobFilter::default(), JobOrder::Next, after.as_ref(), 2)
            .unwrap();
        let Some((cursor, ..)) = page.last() else {
            break;
        };
        after = Some(cursor.to_string().parse().unwrap());
        names.extend(page.iter().map(|(.., job)| job.name.to_string()));
    }
    assert_eq!(
        names,
        [
            "j8", "j6", "j7", "j4", "j5", "j2", "j3", "j0", "j1", "by-hand"
        ]
    );
}
