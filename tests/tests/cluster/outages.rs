//! What runs after an outage. The nodes come back with all their clocks moved on.

use onecron_tests::*;

/// Moves the clocks on to ten minutes past a full hour, this many full hours later. Returns that hour.
fn hours_of_outage(cluster: &mut Cluster, hours: i64) -> i64 {
    let hour = (now() as i64 / 3600 + hours) * 3600;
    cluster.outage(hour + 600 - now() as i64);
    hour
}

#[test]
fn latest_runs_once_all_runs_in_order_and_skip_runs_nothing() {
    let job = |options: &str| format!("[{options}]\n@hourly {{mark}}\n");
    let mut cluster = Cluster::start(
        &[
            "latest",
            "all missed=all",
            "skip missed=skip",
            "strict deadline=5m",
        ]
        .map(job)
        .concat(),
    );
    let last = hours_of_outage(&mut cluster, 12);
    let since = |job| {
        cluster
            .marks_of(job)
            .into_iter()
            .filter(|mark| mark.scheduled > last - 11 * 3600)
            .collect::<Vec<_>>()
    };
    wait("all has caught up", || since("all").len() == 11);

    let all = since("all");
    assert_eq!(
        all.iter().map(|mark| mark.scheduled).collect::<Vec<_>>(),
        Vec::from_iter((0..11).rev().map(|n| last - n * 3600))
    );
    assert!(all[10].at - all[0].at > 0.9, "at most ten a second");
    assert_eq!(
        since("latest")
            .iter()
            .map(|mark| mark.scheduled)
            .collect::<Vec<_>>(),
        [last]
    );
    assert!(since("skip").is_empty() && since("strict").is_empty());

    cluster
        .cli("why all")
        .expect(0, "missed=all runs every late firing")
        .expect(0, "had no majority from");
    cluster
        .cli("why latest")
        .expect(0, "missed=latest runs the latest late firing")
        .expect(0, "Before it, all firings from");
    cluster
        .cli("why skip")
        .expect(0, "missed=skip does not catch up");
    cluster
        .cli("why strict")
        .expect(0, "later than the job's deadline");
    cluster
        .cli("audit --since 2d")
        .expect(0, "every firing has a recorded outcome")
        .expect(0, "No majority:");
}

#[test]
fn a_years_outage_of_an_every_second_job_is_handled_at_once() {
    const YEAR: i64 = 365 * 86_400;
    let mut cluster = Setup::default()
        .alone()
        .start("[tick]\n* * * * * * {mark}\n[all missed=all]\n* * * * * * {mark}");
    cluster.marked("tick", 1);
    cluster.outage(YEAR);
    let back = now() as i64 + YEAR;
    wait("it is on time again", || {
        cluster
            .marks_of("tick")
            .last()
            .is_some_and(|mark| mark.scheduled >= back)
    });

    let missed: Vec<_> = cluster
        .rows("runs tick --limit 1000")
        .into_iter()
        .filter(|run| run["outcome"] == "missed")
        .collect();
    assert!(missed.len() <= 3, "{missed:#?}");
    let resumed: Vec<_> = cluster
        .marks_of("tick")
        .into_iter()
        .filter(|mark| mark.late() < -1e6)
        .collect();
    assert!(
        (55..75).contains(&(back - resumed[0].scheduled)),
        "the last minute is just late, and runs"
    );
    // The oldest are just under a minute late, and one may pass that while the one before it runs.
    for (_, second) in assert_each_once(&resumed) {
        let next = resumed.iter().find(|mark| mark.scheduled > second).unwrap();
        assert!(
            next.at + YEAR as f64 > (second + 60) as f64,
            "{second} did not run"
        );
    }

    let limit = cluster.run_with("all", "missed");
    assert!(
        (10_070..10_100).contains(&(back - seconds(limit["through"].as_str().unwrap()))),
        "{limit}"
    );
    cluster.ok("audit --since 2y");
}

#[test]
fn an_edit_during_an_outage_swallows_no_firing_and_invents_none() {
    let mut cluster = Cluster::start("[job missed=all]\n@hourly {mark}");
    cluster.stop_all();
    (1..=3).for_each(|node| cluster.write_jobs(node, "[job missed=all]\n5 * * * * {mark}"));
    let last = hours_of_outage(&mut cluster, 3);
    cluster.says("jobs", "5 * * * *");
    wait("the old schedule's firings have run", || {
        cluster
            .marks()
            .last()
            .is_some_and(|mark| mark.scheduled == last)
    });

    cluster.ok("audit");
    assert!(
        cluster
            .marks()
            .iter()
            .all(|mark| mark.scheduled % 3600 == 0)
    );
}

#[test]
fn without_a_majority_only_a_run_that_another_could_overlap_is_killed() {
    let jobs = [
        ("rivalled", "placement=prefer:n1"),
        ("allowed", "overlap=allow placement=prefer:n1"),
        ("pinned", "tags=db"),
        ("everywhere", "on=every-node"),
    ];
    let line = |(name, options)| {
        format!("[{name} {options}]\n*/2 * * * * * {{mark}} $$; exec sleep 600\n")
    };

    let mut cluster = Setup::each(&["--tag db"]).start(&jobs.map(line).concat());
    let [rivalled, spared @ ..] = jobs.map(|(name, _)| {
        until("it runs on n1", || {
            cluster
                .marks_of(name)
                .into_iter()
                .find(|mark| mark.node == "n1")
        })
        .note
    });

    cluster.kill(2);
    cluster.kill(3);
    wait("the run with a rival is killed", || !is_alive(&rivalled));
    cluster.logs(1, "WARN the run was killed");

    cluster.up([2, 3]);
    cluster.run_with("rivalled", "lost");
    assert!(spared.iter().all(is_alive));
}

#[test]
fn audit_and_backfill_first_say_what_history_has_forgotten() {
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start(crate::TICK);
    let first = cluster.marked("tick", 2)[0].scheduled;
    cluster.outage(31 * 86_400);

    let audit = cluster.says("audit --since 40d", "older than the history that is kept");
    assert!(
        audit.starts_with("Part of this period cannot be checked"),
        "{audit}"
    );
    assert!(
        !audit.contains("every firing has a recorded outcome"),
        "{audit}"
    );
    for flag in ["--dry-run", ""] {
        cluster
            .cli(&format!(
                "backfill tick --from {0} --to {0} {flag}",
                rfc3339(first)
            ))
            .expect(0, "it is not known whether 1 of these firings ran");
    }
}

#[test]
fn jitter_also_spreads_what_is_caught_up() {
    let line = |n| {
        format!(
            "[job{n} jitter=8s]\n{} {{mark}}\n",
            once_at(now() as i64 + 600)
        )
    };
    let mut cluster = Cluster::start(&String::from_iter((0..20).map(line)));
    cluster.outage(900);

    wait("all have run", || cluster.marks().len() == 20);
    let marks = cluster.marks();
    assert!(marks[19].at - marks[0].at > 3.0, "{marks:#?}");
}
