//! Locks, side by side with etcd's.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use onecron_tests::*;

use crate::{
    cluster,
    etcd::{self, Etcd},
    firings, median, pause, percentile, scaled, table, timed,
};

/// Rounds a second over all callers, after a second of warming up. Each counts until it is told that time is up.
fn rate<F: Future<Output = ()> + Send + 'static>(
    callers: usize,
    caller: impl Fn(usize, Counter) -> F,
) -> f64 {
    let (from, seconds) = (Instant::now() + Duration::from_secs(1), scaled(10) as u64);
    let counter = Counter {
        from,
        until: from + Duration::from_secs(seconds),
        rounds: Default::default(),
    };
    block_on(join_all(
        (0..callers).map(|n| spawn(caller(n, counter.clone()))),
    ));
    *counter.rounds.lock().unwrap() as f64 / seconds as f64
}

#[derive(Clone)]
struct Counter {
    from: Instant,
    until: Instant,
    rounds: std::sync::Arc<std::sync::Mutex<u64>>,
}

impl Counter {
    fn again(&self) -> bool {
        let now = Instant::now();
        *self.rounds.lock().unwrap() += u64::from((self.from..self.until).contains(&now));
        now < self.until
    }
}

/// Every client has a connection and a lease of its own. etcd's are connected to its leader.
fn compare_rates(cluster: &Cluster, etcd: &Etcd, setting: &str, targets: [Option<f64>; 3]) {
    let cases = [
        ("1 client", 1, 1),
        ("64 clients on their own locks", 64, 64),
        ("64 clients on one lock", 64, 1),
    ];
    for ((case, clients, locks), target) in cases.into_iter().zip(targets) {
        let own = rate(clients, |n, counter| {
            let (client, name) = (cluster.client(), format!("x{}", n % locks));
            async move {
                while counter.again() {
                    client
                        .lock(&name, Duration::from_secs(60), None)
                        .await
                        .unwrap()
                        .unwrap()
                        .release()
                        .await;
                }
            }
        });

        let leader = etcd.leader();
        let theirs = rate(clients, |n, counter| async move {
            let (mut client, name) = (
                etcd::Client::to(leader).await.unwrap(),
                format!("x{}", n % locks),
            );
            let lease = client.lease().await.unwrap();
            while counter.again() {
                client.lock_and_unlock(&name, lease).await.unwrap();
            }
        });

        table::compare(
            &format!("{setting}Lock and release, {case}"),
            "/s",
            own,
            ("etcd", theirs),
            target,
        );
    }
}

pub fn rates() {
    compare_rates(&cluster(), &Etcd::start(), "", [2.0, 5.0, 3.0].map(Some));
}

/// The best of several numbers of callers, over four connections to the leader.
pub fn best_compare_and_put(etcd: &Etcd) -> f64 {
    let connections = [(); 4]
        .map(|()| etcd.leader())
        .map(|leader| block_on(etcd::Client::to(leader)).unwrap());
    let with = |callers| {
        rate(callers, |n, counter| {
            let (mut client, key) = (connections[n % 4].clone(), format!("{callers}/{n}"));
            async move {
                for version in (0..).take_while(|_| counter.again()) {
                    assert!(client.compare_and_put(&key, version).await.unwrap());
                }
            }
        })
    };
    percentile(&[64, 256, 1_024].map(with), 100)
}

pub fn command() {
    let (cluster, _etcd) = (cluster(), Etcd::start());
    let mut etcdctl = Command::new("etcdctl");
    etcdctl.args([
        "--endpoints",
        &[0, 1, 2].map(etcd::url).join(","),
        "lock",
        "x",
        "--",
        "true",
    ]);
    let [own, theirs] = [cluster.command("lock x -- true"), etcdctl].map(|mut command| {
        median(scaled(200), || {
            timed(|| assert!(command.status().unwrap().success()))
        })
    });

    table::compare(
        "`onecron lock x -- true`",
        " ms",
        own,
        ("etcdctl", theirs),
        Some(2.0),
    );
}

pub fn failover() {
    let mut cluster = cluster();
    let own = median(scaled(9), || {
        let (leader, client) = (cluster.leader(), cluster.client());
        let round = || {
            block_on(async {
                client
                    .try_lock("x", None)
                    .await
                    .unwrap()
                    .unwrap()
                    .release()
                    .await
            })
        };

        (0..20).for_each(|_| round());
        pause(1);
        let took = timed(|| {
            cluster.signal(cluster.pid(leader), rustix::process::Signal::KILL);
            round();
        });
        cluster.ended(leader);
        cluster.up([leader]);
        took
    });

    let theirs = median(scaled(9), || {
        let etcd = Etcd::start();
        pause(2);
        let leader = etcd.leader();
        let mut client = block_on(etcd::Client::to((leader + 1) % 3)).unwrap();
        // A request that went to the dead leader would wait for seconds, so a new one is made every 20 ms.
        timed(|| {
            etcd.members[leader].signal(rustix::process::Signal::KILL);
            block_on(async {
                while !matches!(
                    tokio::time::timeout(Duration::from_millis(20), client.compare_and_put("x", 0))
                        .await,
                    Ok(Some(_))
                ) {}
            });
        })
    });

    table::compare(
        "Leader killed, until the next grant",
        " ms",
        own,
        ("etcd", theirs),
        Some(2.0),
    );
}

/// With 2 ms added to each sync, and 1 ms to each direction between two nodes.
pub fn on_slow_disks() {
    const SLOW: &str = "strace -Df --seccomp-bpf -qq -o /dev/null -e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_exit=2000";
    let delay = Duration::from_millis(1);
    let cluster = Setup {
        wrapper: Some(|_| SLOW.into()),
        delay,
        ..Setup::flags("--lease 10s").relayed()
    }
    .start("");
    let etcd = Etcd::slowed(SLOW, Some(delay));
    compare_rates(&cluster, &etcd, "Slow: ", [None; 3]);
    let theirs = ("etcd's compare-and-put", best_compare_and_put(&etcd));
    drop(etcd);
    table::compare(
        "Slow: in-process jobs",
        "/s",
        firings::in_process_rate(&cluster, scaled(20)),
        theirs,
        None,
    );
}
