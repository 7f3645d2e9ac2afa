//! Programs whose replicas are replaced, stopped, blocked or shut out.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use onecron_client::{Job, Running};
use onecron_tests::*;

const GRACE: Duration = Duration::from_secs(5);

fn start(cluster: &Cluster, job: Job) -> Running {
    block_on(cluster.client().program("p").job(job).start()).unwrap()
}

#[test]
fn the_jobs_follow_the_newest_definition_that_a_live_replica_has() {
    let cluster = Cluster::start("");
    let version = |schedule| start(&cluster, Job::new("report", schedule, |_| async { Ok(()) }));
    let schedule = || cluster.rows("jobs")[0]["schedule"].clone();

    let old = version("@monthly");
    let new = version("@yearly");
    block_on(old.stop(GRACE));
    let _restarted = version("@monthly");
    assert_eq!(schedule(), "@yearly");

    // That is also how a deploy is rolled back.
    block_on(new.stop(GRACE));
    assert_eq!(schedule(), "@monthly");
}

#[test]
fn an_old_replica_is_not_offered_a_job_that_has_changed() {
    let cluster = Cluster::start("");
    let runs = Arc::new(Mutex::new(Vec::new()));
    let version = |options: &'static str| {
        let runs = runs.clone();
        let job = Job::new("report", "@yearly", move |_| {
            runs.lock().unwrap().push(options);
            async { Ok(()) }
        });
        start(&cluster, job.options(options))
    };

    let _replicas = ["", "", "shards=6"].map(version);
    cluster.ok("run app:p/report --wait");
    assert_eq!(*runs.lock().unwrap(), ["shards=6"; 6]);
}

#[test]
fn a_run_that_outlasts_a_graceful_stop_is_retried_as_a_lost_one_would_be() {
    let jobs = format!("[long on-lost=retry]\n{NEVER} [ $ONECRON_ATTEMPT = 2 ] || sleep 600");
    let mut cluster = Setup::flags("--grace 1s").start(&jobs);
    cluster.ok("run long");
    let node = cluster.run_with("long", "running")["node"].clone();
    cluster.stop([Cluster::number(node.as_str().unwrap())]);
    assert_eq!(cluster.run_with("long", "succeeded")["attempt"], 2);

    let job = || {
        let job = Job::new("report", "@yearly", |run| async move {
            if run.attempt == 1 {
                std::future::pending::<()>().await;
            }
            Ok(())
        });
        job.options("on-lost=retry")
    };
    let first = start(&cluster, job());
    cluster.ok("run app:p/report");
    cluster.run_with("report", "running");
    let _second = start(&cluster, job());
    block_on(first.stop(Duration::ZERO));
    assert_eq!(cluster.run_with("report", "succeeded")["attempt"], 2);
}

#[test]
fn blocking_work_that_outlasts_its_timeout_keeps_the_lock() {
    let cluster = Cluster::start("");
    let [going, most, done] = [(); 3].map(|()| &*Box::leak(Box::new(AtomicU32::new(0))));
    let work = move || {
        most.fetch_max(going.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(2_500));
        going.fetch_sub(1, SeqCst);
        done.fetch_add(1, SeqCst);
    };
    let job = Job::new("crunch", "* * * * * *", move |_| async move {
        Ok(tokio::task::spawn_blocking(work).await?)
    });

    let _running = start(&cluster, job.options("timeout=200ms"));
    wait("two runs have ended", || done.load(SeqCst) >= 2);
    assert_eq!(most.load(SeqCst), 1);
    cluster.run_with("crunch", "timed-out");
}

#[test]
fn a_runtime_that_is_blocked_keeps_its_lock() {
    let cluster = Cluster::start("");
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let client = cluster.client().with_lease(Duration::from_secs(2));
    let guard = runtime
        .block_on(client.try_lock("x", None))
        .unwrap()
        .unwrap();

    // Nothing drives the runtime meanwhile.
    cluster
        .cli("lock x --wait 4s -- true")
        .expect(75, "is held");
    runtime.block_on(guard.release());
    cluster.ok("lock x -- true");
}

#[test]
fn the_safe_time_of_a_lock_that_was_waited_for_counts_from_the_answer() {
    let cluster = Cluster::start("");
    let api = cluster.api(1, &cluster.token("lock"));
    api.send("POST /v1/locks/x/acquire", r#"{"lease": "4s"}"#)
        .data();

    let held = api
        .send(
            "POST /v1/locks/x/acquire",
            r#"{"lease": "2s", "wait": "1m"}"#,
        )
        .data();
    let safe_for = held["safe_for_ms"].as_u64().unwrap();
    assert!((1..2_000).contains(&safe_for), "{held}");
}
