//! Delayed tasks and jobs that are made one by one, through Rust, the worker protocol and Python.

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
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::{cluster, table, timed};

const BATCH: usize = 10_000;
const WORKERS: usize = 48;

fn rate(count: usize, millis: f64) -> String {
    table::figure(count as f64 / millis * 1e3, "/s")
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

fn in_rust(count: usize) -> [String; 3] {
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
    cluster.ok("resume app:p/t");
    let working = timed(|| until_done(&done, count));
    [
        rate(count, booking),
        format!("{resident} MiB"),
        rate(count, working),
    ]
}

/// One request on a connection that is kept open.
async fn post(
    stream: &mut BufReader<impl AsyncRead + AsyncWrite + Unpin>,
    api: &Api,
    path: &str,
    body: &Value,
) -> Value {
    let body = body.to_string();
    let head = api
        .head(&format!("POST {path}"), body.len())
        .replace("HTTP/1.0", "HTTP/1.1");
    stream.write_all((head + &body).as_bytes()).await.unwrap();
    stream.flush().await.unwrap();

    let (mut line, mut length) = (String::new(), 0);
    while line != "\r\n" {
        line.clear();
        stream.read_line(&mut line).await.unwrap();
        if let Some(value) = line.strip_prefix("content-length: ") {
            length = value.trim().parse().unwrap();
        }
    }
    let mut answer = vec![0; length];
    stream.read_exact(&mut answer).await.unwrap();
    serde_json::from_slice::<Value>(&answer).unwrap()["data"].take()
}

/// Three workers, each with one loop of claims, and further connections for its results.
fn over_http(count: usize) -> String {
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
        let mut streams = Vec::from_iter(
            join_all((0..WORKERS).map(|_| api.open(b"")))
                .await
                .into_iter()
                .map(BufReader::new),
        );
        while done.load(Relaxed) < count {
            let mut answer = post(&mut streams[0], &api, "/v1/programs/p/claim", &claim).await;
            claim["cursor"] = answer["cursor"].take();
            let finish = async |(run, stream): (&Value, _)| {
                let path = format!("/v1/runs/{}/finish", run["run"].as_str().unwrap());
                post(stream, &api, &path, &json!({ "outcome": "succeeded" })).await;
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

/// Tasks booked, tasks run, and locks.
fn in_python(count: usize) -> Vec<String> {
    let Some(python) = std::env::var_os("BENCH_PYTHON") else {
        return vec!["needs `BENCH_PYTHON`".into(); 3];
    };
    let cluster = cluster();
    let ran = Ran::of(
        cluster
            .program(python)
            .arg(source("tests/benches/speed/tasks.py"))
            .arg(count.to_string()),
    );
    ran.expect(0, "")
        .stdout
        .lines()
        .map(|line| table::figure(line.parse().unwrap(), "/s"))
        .collect()
}

fn schedules(count: usize) -> String {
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

pub fn all() {
    let measure = |tasks: usize, fewer_tasks: usize, jobs: usize| {
        let mut figures = Vec::from(in_rust(tasks));
        figures.push(over_http(fewer_tasks));
        figures.extend(in_python(fewer_tasks));
        figures.push(schedules(jobs));
        figures
    };
    let rows = [
        "Rust: 10,000 or a million tasks booked",
        "A node's memory with them",
        "Those tasks run, by three replicas",
        "HTTP: 1,000 or 50,000 tasks claimed and finished, by three workers",
        "Python: as many booked",
        "Those tasks run, by one replica",
        "1,000 locks and releases, by one thread",
        "100 or 10,000 jobs made one by one, by eight callers",
    ];

    println!("\n| Work | Small | Large |\n|---|---|---|");
    let (small, large) = (
        measure(10_000, 1_000, 100),
        measure(1_000_000, 50_000, 10_000),
    );
    for ((what, small), large) in rows.iter().zip(small).zip(large) {
        println!("| {what} | {small} | {large} |");
    }
}
