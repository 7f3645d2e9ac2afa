//! How late firings start, and how many there can be.

use std::{
    path::Path,
    process::{Command, Stdio},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use onecron_client::Job;
use onecron_tests::*;

use crate::{cluster, etcd::Etcd, locks, nomad, pause, percentile, scaled, table, timed};

/// Writes the time of its first instruction. bash knows it without starting another process.
const STAMP: &str = "echo $ONECRON_SCHEDULED $EPOCHREALTIME >> stamps";

/// Waits for this many stamps without disturbing the run, and returns how late each was, in milliseconds.
fn lateness(dir: &Path, count: usize) -> Vec<f64> {
    let read = || std::fs::read_to_string(dir.join("stamps")).unwrap_or_default();
    while read().lines().count() < count {
        std::thread::sleep(Duration::from_secs_f64(1.5 - now().fract()));
    }
    let late = |(due, at): (&str, &str)| {
        (at.parse::<f64>().unwrap() - due.parse().unwrap_or_else(|_| seconds(due)) as f64) * 1e3
    };
    read()
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(late)
        .collect()
}

/// Starts commands from three threads, as three wardens do, and returns how long that took.
pub fn bare(cluster: &Cluster, shell: &str, command: &str, count: usize) -> f64 {
    let start = || {
        Command::new(shell)
            .args(["-c", command])
            .env_clear()
            .current_dir(cluster.path(""))
            .stdin(Stdio::null())
            .spawn()
            .unwrap()
    };
    let third = || {
        Vec::from_iter((0..count / 3).map(|_| start()))
            .into_iter()
            .for_each(|mut child| drop(child.wait()))
    };
    timed(|| std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(third)))))
}

/// The lateness of one every-second job, without the first few firings.
pub fn tick(cluster: &Cluster, samples: usize) -> Vec<f64> {
    cluster.set_jobs(&format!("SHELL=/bin/bash\n* * * * * * {STAMP}"));
    lateness(&cluster.path(""), samples + 5).split_off(5)
}

pub fn one_job() {
    let dir = tempfile::tempdir().unwrap();
    let agents = nomad::every_second(
        dir.path(),
        &STAMP.replace("$ONECRON_SCHEDULED", "${NOMAD_JOB_ID##*-}"),
    );
    let theirs = lateness(dir.path(), scaled(100) + 5).split_off(5);
    nomad::stop(agents);
    for (idle, beside) in [(0, ""), (100_000, ", beside 100,000 idle jobs")] {
        let cluster = cluster();
        cluster.write("idle", &idle_jobs(idle));
        cluster.ok("apply idle --as idle");
        let own = tick(&cluster, scaled(100));
        for p in [50, 99] {
            let work = format!("One job's lateness, p{p}{beside}");
            table::compare(
                &work,
                " ms",
                percentile(&own, p),
                ("Nomad", percentile(&theirs, p)),
                Some(25.0),
            );
        }
    }
}

/// How long the last of many jobs that are due at once takes to start, and how long bare spawning takes.
fn burst_of(count: usize) -> (f64, f64) {
    let cluster = cluster();
    let (term, due) = (cluster.term(), once_at(now() as i64 + 4));
    cluster.set_jobs(&format!(
        "SHELL=/bin/bash\n{}",
        String::from_iter((0..count).map(|n| format!("{due} {STAMP} # {n}\n")))
    ));
    let last = percentile(&lateness(&cluster.path(""), count), 100);
    assert_eq!(cluster.term(), term, "there was an election");
    (last, bare(&cluster, "/bin/bash", STAMP, count))
}

pub fn burst() {
    for (count, shown, rounds, most) in [(1_000, "1,000", 5, 1.5), (20_000, "20,000", 1, 1.25)] {
        let (own, floor): (Vec<_>, Vec<_>) = (0..scaled(rounds)).map(|_| burst_of(count)).unzip();
        table::compare(
            &format!("{shown} shell jobs due at once: the last starts after"),
            " ms",
            percentile(&own, 50),
            ("bare spawning", percentile(&floor, 50)),
            Some(1.0 / most),
        );
    }
}

/// From the command that starts a job with so many items until the job that follows it has run.
pub fn time_of_fan_out(cluster: &Cluster, items: usize) -> f64 {
    let jobs = format!("[list each=true]\n@yearly seq {items}\n[done after=list]\n@after : > done");
    cluster.write("fan", &cluster.cron_text(&jobs));
    cluster.ok("apply fan --as fan");
    timed(|| {
        cluster.ok("run list");
        while !cluster.path("done").exists() {
            std::thread::sleep(Duration::from_millis(2));
        }
    })
}

pub fn fan_out() {
    let cluster = cluster();
    table::compare(
        "A fan-out of 10,000 items",
        " ms",
        time_of_fan_out(&cluster, 10_000),
        ("bare spawning", bare(&cluster, "/bin/sh", "true", 10_000)),
        Some(1.0 / 1.25),
    );
}

/// How late an every-second job gets while the whole job set changes.
pub fn beside_large_changes() {
    let cluster = cluster();
    let dir = cluster.path("");
    tick(&cluster, 1);
    let worst_lateness_around = |command: &str| {
        let before = lateness(&dir, 0).len();
        // So that a firing falls into the first moments of the change.
        std::thread::sleep(Duration::from_secs_f64(1.95 - now().fract()));
        cluster.ok(command);
        let by_its_end = lateness(&dir, 0).len();
        percentile(&lateness(&dir, by_its_end + 8)[before..], 100)
    };

    cluster.write("idle", &idle_jobs(199_999));
    let late = worst_lateness_around("apply idle --as idle");
    table::bound(
        "`apply` of 200,000 jobs: the latest other firing",
        " ms",
        late,
        100.0,
    );
    cluster.ok("pause --all");
    pause(2);
    let late = worst_lateness_around("resume --all");
    table::bound(
        "`resume --all` with those: the latest firing",
        " ms",
        late,
        100.0,
    );
}

/// Firings a second, when three replicas have more no-op jobs than they can keep up with.
pub fn in_process_rate(cluster: &Cluster, seconds: usize) -> f64 {
    static RUNS: AtomicU64 = AtomicU64::new(0);
    let job = |n| {
        Job::new(&format!("j{n}"), "* * * * * *", |_| async {
            RUNS.fetch_add(1, Relaxed);
            Ok(())
        })
    };

    let replica = |_| {
        (0..100_000).map(job).fold(
            cluster.client().program("p").max_running(2_048),
            |program, job| program.job(job),
        )
    };

    let _running = block_on(futures_util::future::try_join_all(
        (0..3).map(replica).map(|program| program.start()),
    ))
    .unwrap();
    pause(3);
    let before = RUNS.load(Relaxed);
    pause(seconds);
    (RUNS.load(Relaxed) - before) as f64 / seconds as f64
}

pub fn in_process() {
    let theirs = locks::best_compare_and_put(&Etcd::start());
    let own = in_process_rate(&cluster(), scaled(60));
    table::compare(
        "In-process jobs, claimed and finished",
        "/s",
        own,
        ("etcd's compare-and-put", theirs),
        Some(10.0),
    );
}

/// Stops the leader at moments around a firing.
pub fn handover() {
    let mut cluster = cluster();
    cluster.set_jobs(&format!(
        "SHELL=/bin/bash\n{}",
        String::from_iter((0..3).map(|n| format!("* * * * * * {STAMP} # {n}\n")))
    ));
    for round in 0..scaled(15) {
        let leader = cluster.leader();
        std::thread::sleep(Duration::from_secs_f64(
            1.988 + round as f64 / 1e3 - now().fract(),
        ));
        cluster.stop([leader]);
        pause(1);
        cluster.up([leader]);
    }

    table::bound(
        "Leader stopped cleanly: the latest firing",
        " ms",
        percentile(&lateness(&cluster.path(""), 1), 100),
        50.0,
    );
}
