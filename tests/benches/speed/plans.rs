//! Teams, pipelines and booked runs, on a small and a large cluster.

use futures_util::future::join_all;
use onecron_client::{AccessToken, Client, Job};
use onecron_link::Remote;
use onecron_protocol::operation::RunJob;
use onecron_tests::*;

use crate::{cluster, median, table, timed};

const CALLERS: usize = 64;

/// Each has a key and a parameter.
fn book(remote: &Remote, job: &str, at: &str, count: usize) {
    let caller = async |first: usize| {
        for number in (first..count).step_by(CALLERS) {
            let params = [("CUSTOMER".to_owned(), number.to_string())].into();
            let request = RunJob {
                job: job.into(),
                params,
                at: Some(at.into()),
                key: Some(format!("{at}-{number}")),
            };
            remote.ask(request).await.unwrap();
        }
    };
    block_on(join_all((0..CALLERS).map(caller)));
}

fn measure(jobs: usize, bookings: usize) -> Vec<(&'static str, String)> {
    let cluster = cluster();
    let token = cluster.team("a", "--max-jobs 100000");
    let credential = || token.parse::<AccessToken>().unwrap();
    let chain = "[one]\n@daily true\n[two]\n@daily true\n[both after=one,two]\n@after true\n";
    let millis = |work: &dyn Fn()| table::figure(median(3, || timed(work)), " ms");
    let command =
        |words: &'static str| millis(&|| drop(cluster.cli_as(&token, words).expect(0, "")));

    let applying = timed(|| {
        drop(
            cluster
                .apply_as(&token, &(idle_jobs(jobs) + chain))
                .expect(0, ""),
        )
    });
    let mut rows = vec![
        ("A team's `apply`, all new", table::figure(applying, " ms")),
        ("Its `jobs`", command("jobs")),
        ("Its `show` of a join", command("show both")),
        ("Its `pause --all`", command("pause --all --from 1d")),
    ];
    let backfill = timed(|| {
        for job in ["one", "two"] {
            cluster.ok(&format!("backfill a/{job} --from 100d"));
        }
        let has_succeeded = |run: &&serde_json::Value| run["outcome"] == "succeeded";
        wait("the join has run", || {
            cluster
                .rows("runs a/both -n 999")
                .iter()
                .filter(has_succeeded)
                .count()
                == 100
        });
    });
    rows.push((
        "A backfill of 100 days through a join",
        table::figure(backfill, " ms"),
    ));

    let addresses = || (1..=3).map(|node| cluster.address(node));
    let task =
        Job::new("task", "@manual", |_| async { Ok(()) }).options("params=CUSTOMER overlap=allow");
    let _program = block_on(
        Client::new(addresses(), credential())
            .unwrap()
            .program("p")
            .job(task)
            .start(),
    )
    .unwrap();
    let remote = Remote::new(addresses(), credential().into()).unwrap();
    let rate = |count: usize, millis: f64| table::figure(count as f64 / millis * 1e3, "/s");

    let before = memory(cluster.pid(1), "VmRSS");
    rows.push((
        "Runs booked by the team",
        rate(
            bookings,
            timed(|| book(&remote, "app:p/task", "1h", bookings)),
        ),
    ));
    let grown = memory(cluster.pid(1), "VmRSS").saturating_sub(before);
    rows.push(("A node's memory for them", format!("{grown} MiB")));

    let due = bookings / 10;
    cluster.ok("pause app:a/p/task");
    book(&remote, "app:p/task", "now", due);
    let working = timed(|| {
        cluster.ok("resume app:a/p/task");
        wait("they have run", || {
            cluster.json("show app:a/p/task")["job"]["booked"] == bookings
        });
    });
    rows.push((
        "A tenth as many that are due, run in a program",
        rate(due, working),
    ));
    rows
}

pub fn all() {
    println!(
        "\n| Feature | 10 jobs, 1,000 booked runs | 10,000 jobs, 100,000 booked runs |\n|---|---|---|"
    );
    for ((what, small), (_, large)) in measure(10, 1_000).into_iter().zip(measure(10_000, 100_000))
    {
        println!("| {what} | {small} | {large} |");
    }
}
