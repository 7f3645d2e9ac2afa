//! In-process jobs, and nodes inside a service.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use onecron_client::{AccessToken, Client, Job, Run};
use onecron_node::{Config, Embedded};
use onecron_tests::*;

const GRACE: Duration = Duration::from_secs(5);
const SECONDLY: &str = "* * * * * *";

/// Each run, with the replica that it was on.
#[derive(Clone, Default)]
struct Runs(Arc<Mutex<Vec<(usize, Run)>>>);

impl Runs {
    fn job(&self, name: &str, replica: usize) -> Job {
        let runs = self.clone();
        Job::new(name, SECONDLY, move |run| {
            runs.0.lock().unwrap().push((replica, run));
            async { Ok(()) }
        })
    }

    /// Waits for this many more, checks that none ran twice, and returns each replica's share of them.
    fn more(&self, count: usize) -> [usize; 3] {
        let from = self.0.lock().unwrap().len();
        wait("there are more runs", || {
            self.0.lock().unwrap().len() >= from + count
        });
        let all = self.0.lock().unwrap();
        assert_eq!(
            BTreeSet::from_iter(all.iter().map(|(_, run)| (&run.job, run.scheduled))).len(),
            all.len()
        );
        [0, 1, 2].map(|replica| {
            all[from..from + count]
                .iter()
                .filter(|(on, _)| *on == replica)
                .count()
        })
    }
}

#[test]
fn replicas_share_the_firings_evenly_and_go_on_without_a_node_or_a_replica() {
    let mut cluster = Setup::default().alone().start("");
    let (runs, token) = (
        Runs::default(),
        cluster.token("lock").parse::<AccessToken>().unwrap(),
    );
    let start = |replica| {
        let client = Client::new((1..=3).map(|node| cluster.address(node)), token.clone()).unwrap();
        let program = (0..30).fold(client.program("shop"), |program, n| {
            program.job(runs.job(&format!("j{n}"), replica))
        });
        block_on(program.start()).unwrap()
    };

    let [one, two, _three] = [0, 1, 2].map(start);
    runs.more(30);
    assert!(runs.more(90).iter().all(|share| (25..=35).contains(share)));
    cluster.kill(cluster.leader());
    runs.more(90);
    block_on(one.stop(GRACE));
    drop(two);
    runs.more(30);
    assert_eq!(runs.more(60), [0, 0, 60]);
    cluster.cli("why shop/j7").expect(0, "succeeded");
    assert_eq!(cluster.json("audit")["ok"], true);
}

#[test]
fn a_panic_an_error_a_timeout_and_a_kill_are_on_record() {
    let cluster = Cluster::start("");
    let job = |name, options| {
        let run = move |run: Run| async move {
            match (name, run.attempt) {
                ("panics", _) => panic!("out of cheese"),
                ("flaky", 1) => Err("the bank is closed".into()),
                ("flaky" | "next", _) => Ok(()),
                _ => std::future::pending().await,
            }
        };
        Job::new(name, if name == "next" { "@after" } else { "@yearly" }, run).options(options)
    };

    let jobs = [
        ("panics", ""),
        ("flaky", "retries=1 backoff=10ms"),
        ("slow", "timeout=100ms"),
        ("stuck", ""),
        ("next", "after=flaky"),
    ];
    let program = jobs
        .into_iter()
        .fold(cluster.client().program("p"), |program, (name, options)| {
            program.job(job(name, options))
        });
    let running = block_on(program.start()).unwrap();
    jobs[..4]
        .iter()
        .for_each(|(name, _)| drop(cluster.ok(&format!("run app:p/{name}"))));
    assert_eq!(
        cluster.run_with("panics", "failed")["reason"],
        "it panicked: out of cheese"
    );
    assert_eq!(
        cluster.run_with("flaky", "failed")["reason"],
        "the bank is closed"
    );
    assert_eq!(cluster.run_with("flaky", "succeeded")["attempt"], 2);
    cluster.run_with("next", "succeeded");
    cluster.run_with("slow", "timed-out");
    cluster.run_with("stuck", "running");
    cluster.ok("kill app:p/stuck");
    cluster.run_with("stuck", "killed");

    block_on(running.stop(GRACE));
    cluster.says("status", "no process of app:p");
    cluster.ok("jobs forget p");
    cluster.says("status", "healthy");
    let refusal = block_on(
        cluster
            .client()
            .program("p")
            .job(job("x", "timout=1s"))
            .start(),
    )
    .err()
    .unwrap();
    assert!(
        refusal.problems()[0].hint.contains("timeout"),
        "{refusal:?}"
    );
}

#[test]
fn a_replica_bounds_its_runs_and_the_rest_wait() {
    let cluster = Cluster::start("");
    let [going, most, done] = [(); 3].map(|()| &*Box::leak(Box::new(AtomicU32::new(0))));
    let work = move |run: Run| async move {
        if run.item.is_none() {
            return (0..20).try_for_each(|n| run.dispatch(&n.to_string()));
        }
        most.fetch_max(going.fetch_add(1, SeqCst) + 1, SeqCst);
        tokio::time::sleep(Duration::from_millis(30)).await;
        going.fetch_sub(1, SeqCst);
        done.fetch_add(1, SeqCst);
        Ok(())
    };

    let program = cluster
        .client()
        .program("p")
        .max_running(3)
        .job(Job::new("list", "@yearly", work).options("each=item"));
    let _running = block_on(program.start()).unwrap();
    cluster.ok("run app:p/list --wait");
    assert_eq!((done.load(SeqCst), most.load(SeqCst)), (20, 3));
}

#[test]
fn three_services_are_a_cluster_with_no_daemon() {
    let (place, runs) = (Setup::default().prepare(""), Runs::default());
    let addresses = [1, 2, 3].map(|node| place.address(node));
    let peers = [
        ("a", &*addresses[0]),
        ("b", &*addresses[1]),
        ("c", &*addresses[2]),
    ];
    let start = async |replica: usize| {
        let name = peers[replica].0;
        let node =
            Embedded::start(Config::voter(name, &peers, place.path(name), place.secret()).unwrap())
                .await
                .unwrap();
        let running = node
            .client()
            .program("p")
            .job(runs.job("tick", replica))
            .start()
            .await
            .unwrap();
        (node, running)
    };

    let ((node, running), _b, _c) = block_on(async { tokio::join!(start(0), start(1), start(2)) });
    wait("each has a turn", || !runs.more(3).contains(&0));
    block_on(running.stop(GRACE));
    block_on(node.stop()).unwrap();
    assert_eq!(runs.more(2)[0], 0);
    let _again = block_on(start(0));
    wait("it has a turn again", || runs.more(1)[0] == 1);
}
