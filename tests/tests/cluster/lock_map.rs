//! The five ways in which a home-made lock map fails, and the guard.

use std::{collections::BTreeSet, time::Duration};

use onecron_client::{Client, Guard};
use onecron_tests::*;
use rustix::process::Signal;
use tokio::runtime::Runtime;

use crate::TICK;

async fn take(client: &Client, name: &str) -> Guard {
    let attempts = async {
        loop {
            if let Some(guard) = client.try_lock(name, None).await.unwrap() {
                return guard;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    // Well within the lease, so it is the guard that freed it.
    tokio::time::timeout(Duration::from_secs(5), attempts)
        .await
        .expect("the lock stays held")
}

#[test]
fn late_node_cannot_rerun_a_finished_firing() {
    // The node whose turn it always is sleeps through several firings, and wakes believing them open.
    let cluster =
        Setup::flags("--lease 30s").start("[tick placement=prefer:n2]\n* * * * * * {mark}");
    cluster.marked("tick", 1);
    cluster.run_with("tick", "succeeded");
    cluster.signal(cluster.pid(2), Signal::STOP);
    cluster.let_run("tick", 3);
    cluster.signal(cluster.pid(2), Signal::CONT);
    cluster.let_run("tick", 3);
    let marks = cluster.marks();
    assert_eq!(assert_each_once(&marks), BTreeSet::new());
    let taken_over = marks.iter().find(|mark| mark.node != "n2").unwrap();
    cluster
        .cli(&format!("why tick {}", rfc3339(taken_over.scheduled)))
        .expect(0, "n2 did not claim it in time");
}

#[test]
fn two_callers_cannot_both_see_the_old_execution_time() {
    let cluster = Cluster::start("");
    let winners = Runtime::new().unwrap().block_on(async {
        let mut callers = tokio::task::JoinSet::new();
        for client in (0..24).map(|_| cluster.client()) {
            callers.spawn(async move {
                let guard = client
                    .try_lock("hourly", Some(Duration::from_secs(3600)))
                    .await
                    .unwrap()?;
                guard.release().await;
                Some(())
            });
        }
        callers.join_all().await.into_iter().flatten().count()
    });
    assert_eq!(winners, 1);
}

#[test]
fn refused_interval_check_leaves_no_lock_behind() {
    let cluster = Cluster::start("");
    Runtime::new().unwrap().block_on(async {
        let (client, hour) = (cluster.client(), Some(Duration::from_secs(3600)));
        client
            .try_lock("report", hour)
            .await
            .unwrap()
            .unwrap()
            .release()
            .await;
        assert!(client.try_lock("report", hour).await.unwrap().is_none());
        let lock = cluster.rows("locks report").remove(0);
        assert!(lock["holder"].is_null() && lock["last_exec"].is_string());
        cluster.ok("locks reset report");
        assert!(client.try_lock("report", hour).await.unwrap().is_some());
    });
}

#[test]
fn guard_frees_its_lock_on_a_panic_an_early_return_and_a_cancelled_task() {
    let cluster = Cluster::start("");
    Runtime::new().unwrap().block_on(async {
        let (holder, other) = (cluster.client(), cluster.client());
        let guard = take(&holder, "x").await;
        assert!(other.try_lock("x", None).await.unwrap().is_none());
        let first = guard.token();
        let panicked = tokio::spawn(async move {
            let _guard = guard;
            panic!("on purpose");
        });
        assert!(panicked.await.unwrap_err().is_panic());
        assert!(take(&other, "x").await.token() > first);

        let early_return = async {
            let guard = take(&holder, "x").await;
            "not a number".parse::<u32>()?;
            guard.release().await;
            Ok::<_, std::num::ParseIntError>(())
        };
        assert!(early_return.await.is_err());
        take(&other, "x").await.release().await;

        let guard = take(&holder, "x").await;
        let cancelled = tokio::spawn(async move { guard.lost().await });
        cancelled.abort();
        take(&other, "x").await.release().await;

        // Abandoned before its answer: the claim is granted to nobody, and must be released.
        assert!(futures_util::FutureExt::now_or_never(holder.try_lock("x", None)).is_none());
        take(&holder, "y").await.release().await;
        take(&other, "x").await.release().await;
    });
}

#[test]
fn lease_frees_the_lock_of_a_dead_holder() {
    let cluster = Cluster::start("");
    let mut holding = cluster.command("lock x -- sh -c");
    holding.arg("echo held; exec sleep 60");
    let mut holder = Background::of(holding.stdout(std::process::Stdio::piped()));
    assert_eq!(holder.line(), "held");
    holder.signal(Signal::KILL);

    let other = cluster.client();
    let is_free = || block_on(other.try_lock("x", None)).unwrap().is_some();
    assert!(!is_free());
    wait("the lease ends", is_free);
}

#[test]
fn a_holder_hears_that_an_operator_wants_its_lock() {
    let cluster = Cluster::start("");
    let (runtime, client) = (Runtime::new().unwrap(), cluster.client());
    let guard = runtime.block_on(take(&client, "x"));
    runtime.spawn(async move { guard.lost().await });
    cluster.cli("locks release x").expect(0, "is released");
    assert!(
        runtime
            .block_on(client.try_lock("x", None))
            .unwrap()
            .is_some()
    );
}

#[test]
fn fast_clock_cannot_write_a_future_time() {
    let cluster = Cluster::start("[tick placement=prefer:n1]\n* * * * * * {mark}");
    cluster.set_clock(1, 3600);
    cluster.says("status", "n1 is 1h ahead");
    cluster.let_run("tick", 2);
    assert!(seconds(cluster.rows("locks tick")[0]["last_exec"].as_str().unwrap()) <= now() as i64);
    cluster.ok("nodes drain n1");
    cluster.let_run("tick", 2);
    assert_eq!(assert_each_once(&cluster.marks()), BTreeSet::new());
}

#[test]
fn fastest_node_does_not_win_every_lock() {
    // The leader is fastest: its claims cross no network.
    let cluster = Setup::default().alone().start(TICK);
    let marks = cluster.marked("tick", 6);
    assert!(
        marks.windows(3).all(|three| shares(three).len() == 3),
        "{marks:#?}"
    );
}
