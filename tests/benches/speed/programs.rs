//! Delayed tasks through Rust, the worker protocol and Python, beside PostgreSQL. Also jobs that are made one by one.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use onecron_client::{Client, Job, JobDefinition, Overlap, Task};
use onecron_tests::*;
use serde_json::{Value, json};

use crate::{
    cluster,
    http::Http,
    postgres::{self, Finishing, Postgres},
    scaled, table, timed,
};

pub const BATCH: usize = 10_000;
const WORKERS: usize = 48;

fn rate(count: usize, millis: f64) -> f64 {
    count as f64 / millis * 1e3
}

/// Each has a key and a payload of 32 bytes.
fn book(client: &Client, job: &str, count: usize) {
    for first in (0..count).step_by(BATCH) {
        let task = |number: usize| {
            Task::new()
                .key(number.to_string())
                .payload(format!("{number:032}"))
        };
        block_on(client.book(job, (first..count.min(first + BATCH)).map(task))).unwrap();
    }
}

fn until_done(done: &AtomicUsize, count: usize) {
    while done.load(Relaxed) < count {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Tasks booked in a second, a node's memory with all of them, and tasks run in a second.
fn own_tasks(count: usize) -> [f64; 3] {
    let (cluster, done) = (cluster(), Arc::new(AtomicUsize::new(0)));
    let replica = |_| {
        let done = done.clone();
        let job = Job::new("t", "@manual", move |_| {
            done.fetch_add(1, Relaxed);
            async { Ok(()) }
        });
        block_on(
            cluster
                .client()
                .program("p")
                .job(job.overlap(Overlap::Allow))
                .start(),
        )
        .unwrap()
    };
    let _replicas = [0; 3].map(replica);

    cluster.ok("pause app:p/t");
    let booking = timed(|| book(&cluster.client(), "app:p/t", count));
    let resident = memory(cluster.pid(1), "VmRSS");
    let working = timed(|| {
        cluster.ok("resume app:p/t");
        until_done(&done, count);
    });
    [rate(count, booking), resident as f64, rate(count, working)]
}

pub fn in_rust() {
    let count = scaled(1_000_000);
    let [booked, resident, run] = own_tasks(count);

    let postgres = Postgres::start();
    let theirs = ("PostgreSQL", postgres.book(count));
    table::compare(&format!("{count} tasks booked"), "/s", booked, theirs, None);
    table::bound("A node's memory with them", " MiB", resident, 300.0);
    let work = "Those tasks claimed and finished";
    let theirs = ("PostgreSQL", postgres.work(Finishing::OneByOne, scaled(30)));
    table::compare(work, "/s", run, theirs, Some(5.0));

    postgres.book(count);
    let theirs = postgres.work(Finishing::Together, scaled(30));
    table::compare(
        work,
        "/s",
        run,
        ("PostgreSQL, deleting 256 at once", theirs),
        None,
    );
}

/// Three workers, each with one loop of claims, and further connections for its results.
fn over_http(count: usize) -> f64 {
    let (cluster, done) = (cluster(), AtomicUsize::new(0));
    let token = cluster.token("lock");
    let jobs = json!([{ "name": "t", "schedule": "@manual", "options": "overlap=allow" }]);
    let claim = json!({ "jobs": jobs, "wait": "100ms", "max_running": WORKERS });
    cluster
        .api(1, &token)
        .send(
            "POST /v1/programs/p/claim",
            &json!({ "jobs": jobs, "lease": "1s" }).to_string(),
        )
        .data();
    book(&cluster.client(), "app:p/t", count);
    wait("that process has left", || {
        cluster.json("status")["programs"] == json!([])
    });

    let worker = async |node: usize| {
        let (api, mut claim) = (cluster.api(node, &token), claim.clone());
        let mut streams = join_all((0..WORKERS).map(|_| Http::to_node(&api))).await;
        while done.load(Relaxed) < count {
            let mut answer =
                streams[0].send("POST /v1/programs/p/claim", &claim).await["data"].take();
            claim["cursor"] = answer["cursor"].take();
            let finish = async |(run, stream): (&Value, &mut Http)| {
                let route = format!("POST /v1/runs/{}/finish", run["run"].as_str().unwrap());
                stream
                    .send(&route, &json!({ "outcome": "succeeded" }))
                    .await;
                done.fetch_add(1, Relaxed);
            };
            join_all(
                answer["runs"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .zip(&mut streams)
                    .map(finish),
            )
            .await;
        }
    };
    rate(
        count,
        timed(|| drop(block_on(join_all((1..=3).map(worker))))),
    )
}

/// Tasks booked, tasks run, and locks, each in a second.
fn rates_of_script(mut python: std::process::Command, script: &str, count: usize) -> Vec<f64> {
    let script = source("tests/benches/speed").join(script);
    let ran = Ran::of(python.arg(script).arg(count.to_string())).expect(0, "");
    Vec::from_iter(ran.stdout.lines().map(|line| line.parse().unwrap()))
}

pub fn in_other_languages() {
    let python = std::env::var_os("BENCH_PYTHON").expect("`just bench` sets BENCH_PYTHON");
    let count = scaled(50_000);
    let own = rates_of_script(cluster().program(&python), "tasks.py", count);
    let of_workers = over_http(count);

    let postgres = Postgres::start();
    let with_threads = |threads: &str| {
        let mut command = std::process::Command::new(&python);
        command
            .env("DATABASE", postgres::ADDRESS)
            .env("THREADS", threads);
        rates_of_script(command, "tasks_in_postgres.py", count)
    };
    let (few, many) = (with_threads("8"), with_threads("32"));
    let theirs = Vec::from_iter(few.iter().zip(many).map(|(few, many)| few.max(many)));
    for (work, own, theirs, target) in [
        (
            &*format!("Python: {count} tasks booked"),
            own[0],
            theirs[0],
            None,
        ),
        ("Python: those tasks run", own[1], theirs[1], Some(3.0)),
        (
            "HTTP workers: those tasks run",
            of_workers,
            theirs[1],
            Some(3.0),
        ),
        (
            "Python: lock and release, 1 thread",
            own[2],
            theirs[2],
            None,
        ),
    ] {
        table::compare(work, "/s", own, ("PostgreSQL from Python", theirs), target);
    }

    // The HTTP workers are written in Rust, so this is the like of them.
    postgres.book(count);
    let theirs = ("PostgreSQL", postgres.work(Finishing::OneByOne, scaled(30)));
    table::compare(
        "HTTP workers: those tasks run",
        "/s",
        of_workers,
        theirs,
        None,
    );
}

fn schedules(count: usize) -> f64 {
    let cluster = cluster();
    let client = cluster.client();
    let _running = block_on(
        client
            .program("p")
            .job(Job::new("h", "@manual", |_| async { Ok(()) }))
            .start(),
    )
    .unwrap();
    let caller = async |first: usize| {
        for number in (first..count).step_by(8) {
            let schedule = format!("{} {} * * MON", number % 60, number % 24);
            let definition = JobDefinition {
                schedule,
                handler: Some("h".into()),
                ..JobDefinition::default()
            };
            client
                .put_job(&format!("app:p/c{number}"), definition)
                .await
                .unwrap();
        }
    };
    rate(
        count,
        timed(|| drop(block_on(join_all((0..8).map(caller))))),
    )
}

pub fn jobs_one_by_one() {
    let [small, large] = [100, 10_000].map(|jobs| table::figure(schedules(jobs), "/s"));
    println!("| 100 or 10,000 jobs made one by one, by eight callers | {small} | {large} |");
}
