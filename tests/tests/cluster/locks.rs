//! Locks through the library: the queue, and what a caller's end leaves behind.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use onecron_client::{Client, Error};
use onecron_tests::*;
use tokio::time::{sleep, timeout};

const LONG: Duration = Duration::from_secs(50);

#[test]
fn sixty_four_clients_lose_no_update_while_leaders_are_killed() {
    let mut cluster = Setup::default().alone().start("");
    let (counter, tokens) = (
        Arc::new(AtomicU64::new(0)),
        Arc::new(Mutex::new(Vec::new())),
    );
    let done = Arc::new(AtomicBool::new(false));
    let increment = |client: Client| {
        let (counter, tokens, done) = (counter.clone(), tokens.clone(), done.clone());
        spawn(async move {
            let mut own = 0;
            while !done.load(SeqCst) {
                let Ok(Some(guard)) = client.lock("counter", LONG, None).await else {
                    continue;
                };
                let read = counter.load(SeqCst);
                sleep(Duration::from_micros(100)).await;
                counter.store(read + 1, SeqCst);
                tokens.lock().unwrap().push(guard.token());
                own += 1;
            }
            own
        })
    };

    let clients: Vec<_> = (0..64).map(|_| increment(cluster.client())).collect();
    for _ in 0..4 {
        let (leader, before) = (cluster.leader(), counter.load(SeqCst));
        cluster.kill(leader);
        wait("the counter moves on", || {
            counter.load(SeqCst) > before + 150
        });
        cluster.up([leader]);
    }

    done.store(true, SeqCst);
    let shares: Vec<u64> = block_on(futures_util::future::join_all(clients));
    assert_eq!(shares.iter().sum::<u64>(), counter.load(SeqCst));
    assert!(
        tokens.lock().unwrap().is_sorted_by(|a, b| a < b) && !shares.contains(&0),
        "{shares:?}"
    );
}

#[test]
fn waiters_are_served_in_order_and_a_wait_has_its_limit() {
    let cluster = Cluster::start("");
    let holder = block_on(cluster.client().try_lock("x", None))
        .unwrap()
        .unwrap();
    assert!(
        block_on(cluster.client().lock("x", Duration::from_millis(200), None))
            .unwrap()
            .is_none()
    );
    wait("it has left", || cluster.rows("locks x")[0]["waiting"] == 0);
    let waiter = |place| {
        let client = cluster.client();
        let token =
            spawn(async move { client.lock("x", LONG, None).await.unwrap().unwrap().token() });
        wait("it waits", || {
            cluster.rows("locks x")[0]["waiting"] == place
        });
        token
    };

    let waiters: Vec<_> = (1..=6).map(waiter).collect();
    drop(holder);
    assert!(block_on(futures_util::future::join_all(waiters)).is_sorted_by(|a, b| a < b));
}

#[test]
fn a_cancelled_wait_or_acquire_leaks_nothing() {
    let cluster = Cluster::start("");
    let (client, other) = (
        cluster.client().with_lease(Duration::from_secs(3_600)),
        cluster.client(),
    );
    block_on(async {
        for n in 0..300 {
            let name = format!("x{n}");
            let holder = if n % 2 == 0 {
                other.try_lock(&name, None).await.unwrap()
            } else {
                None
            };
            // The release and the cancellation cross at every distance.
            let release = async { drop((sleep(Duration::from_millis(n % 3)).await, holder)) };
            drop(tokio::join!(
                timeout(Duration::from_millis(n % 5), client.lock(&name, LONG, None)),
                release
            ));
        }
    });
    wait("no lock is left", || cluster.rows("locks").is_empty());
    drop(client);
}

#[test]
fn a_holder_without_a_majority_is_told_within_its_lease_and_a_caller_gets_an_error() {
    let mut cluster = Cluster::start("");
    let client = cluster.client().with_lease(Duration::from_secs(2));
    let guard = block_on(client.try_lock("x", None)).unwrap().unwrap();
    assert!(
        block_on(async { timeout(Duration::from_secs(3), guard.lost()).await }).is_err(),
        "it is renewed"
    );
    cluster.kill(1);
    cluster.kill(2);
    assert!(block_on(async { timeout(Duration::from_secs(2), guard.lost()).await }).is_ok());
    assert!(matches!(
        block_on(client.fence("x", guard.token())),
        Err(Error::Unavailable(_))
    ));
    cluster.cli("lock y -- true").expect(69, "no majority");
}
