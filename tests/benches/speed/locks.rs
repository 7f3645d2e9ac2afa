//! Locks, side by side with etcd's and with ShedLock's on PostgreSQL.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use onecron_tests::*;
use serde_json::json;

use crate::{
    cluster,
    etcd::{self, Etcd},
    http::Http,
    median, pause, percentile,
    postgres::{Locker, Postgres},
    scaled, table, timed,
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

#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    Awaited,
    /// The guard is dropped, and its release goes with the next request.
    Dropped,
}

/// Every client has a connection and a lease of its own. Those of the peers are connected to their leaders.
pub struct Systems {
    pub cluster: Cluster,
    pub etcd: Etcd,
    pub _postgres: Postgres,
}

impl Systems {
    pub fn own(&self, clients: usize, locks: usize, release: Release) -> f64 {
        rate(clients, |n, counter| {
            let (client, name) = (self.cluster.client(), format!("x{}", n % locks));
            async move {
                while counter.again() {
                    let locked = client.lock(&name, Duration::from_secs(60), None).await;
                    let guard = locked.unwrap().unwrap();
                    if release == Release::Awaited {
                        guard.release().await;
                    }
                }
            }
        })
    }

    pub fn peers(&self, clients: usize, locks: usize) -> Vec<(&'static str, f64)> {
        let leader = self.etcd.leader();
        let of_etcd = rate(clients, |n, counter| async move {
            let mut client = etcd::Client::to(leader).await.unwrap();
            let (lease, name) = (client.lease().await.unwrap(), format!("x{}", n % locks));
            while counter.again() {
                client.lock_and_unlock(&name, lease).await.unwrap();
            }
        });
        // ShedLock cannot wait for a lock.
        if locks < clients {
            return vec![("etcd", of_etcd)];
        }

        let of_postgres = rate(clients, |n, counter| async move {
            let (locker, name) = (Locker::new().await, format!("x{n}"));
            while counter.again() {
                locker.lock_and_unlock(&name).await;
            }
        });
        vec![("etcd", of_etcd), ("PostgreSQL", of_postgres)]
    }

    pub fn compare(&self, work: &str, clients: usize, locks: usize, target: Option<f64>) {
        let own = self.own(clients, locks, Release::Awaited);
        table::compare_with_best(work, own, &self.peers(clients, locks), target);
    }
}

pub fn rates() {
    let systems = Systems {
        cluster: cluster(),
        etcd: Etcd::start(),
        _postgres: Postgres::start(),
    };
    systems.compare("Lock and release, 1 client", 1, 1, Some(1.5));
    systems.compare(
        "Lock and release, 64 clients on their own locks",
        64,
        64,
        Some(3.0),
    );
    systems.compare("Lock and release, 64 clients on one lock", 64, 1, Some(3.0));
}

/// Both are called on their leaders. A client of etcd keeps one lease, and onecron makes one for each lock.
pub fn over_http() {
    let (cluster, etcd) = (cluster(), Etcd::start());
    let api = cluster.api(cluster.leader(), &cluster.token("lock"));
    let gateway = etcd::url(etcd.leader());

    for (clients, who) in [(1, "1 client"), (64, "64 clients")] {
        let own = rate(clients, |n, counter| {
            let (api, acquire) = (api.clone(), format!("POST /v1/locks/x{n}/acquire"));
            async move {
                let mut http = Http::to_node(&api).await;
                while counter.again() {
                    let held = http.send(&acquire, &json!({})).await;
                    let release = format!("DELETE /v1/leases/{}", held["data"]["lease"]);
                    http.send(&release, &json!({})).await;
                }
            }
        });

        let theirs = rate(clients, |n, counter| {
            let gateway = gateway.clone();
            async move {
                let mut http = Http::to(&gateway).await;
                let lease = http
                    .send("POST /v3/lease/grant", &json!({ "TTL": 600 }))
                    .await;
                // Four digits are valid Base64.
                let lock = json!({ "name": format!("{n:04}"), "lease": lease["ID"] });
                while counter.again() {
                    let held = http.send("POST /v3/lock/lock", &lock).await;
                    http.send("POST /v3/lock/unlock", &json!({ "key": held["key"] }))
                        .await;
                }
            }
        });
        let work = format!("Lock and release over HTTP, {who}");
        table::compare(&work, "/s", own, ("etcd's gateway", theirs), Some(3.0));
    }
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
