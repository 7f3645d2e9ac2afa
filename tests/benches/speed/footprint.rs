//! What a node costs, when it is idle, crowded or large.

use std::{fs, process::Command};

use onecron_tests::*;

use crate::{cluster, etcd::Etcd, median, pause, scaled, table, timed};

/// Milliseconds that the processes' threads have run.
fn cpu(pids: &[u32]) -> f64 {
    let ticks = |pid| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        stat.rsplit(')')
            .next()
            .unwrap()
            .split(' ')
            .skip(12)
            .take(2)
            .map(|ticks| ticks.parse::<f64>().unwrap())
            .sum::<f64>()
    };
    pids.iter().map(ticks).sum::<f64>() * 10.0
}

fn written(pids: &[u32]) -> f64 {
    let bytes = |pid| {
        let io = fs::read_to_string(format!("/proc/{pid}/io")).unwrap();
        io.lines()
            .find_map(|line| line.strip_prefix("write_bytes: "))
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    pids.iter().map(bytes).sum()
}

/// Each node, followed by its warden.
fn processes(cluster: &Cluster) -> Vec<u32> {
    (1..=3)
        .flat_map(|node| [cluster.pid(node), cluster.warden(node)])
        .collect()
}

/// Of the largest node, in MiB. A warden shares the pages of the program with its node, so they count once.
fn resident(pids: &[u32]) -> f64 {
    let of = |node: &[u32]| {
        node.iter()
            .zip(["VmRSS", "RssAnon"])
            .map(|(pid, kind)| memory(*pid, kind))
            .sum::<u64>()
    };
    pids.chunks(pids.len() / 3).map(of).max().unwrap() as f64
}

pub fn idle() {
    let (cluster, etcd) = (cluster(), Etcd::start());
    cluster.set_jobs(&idle_jobs(10));
    let (own, theirs) = (
        processes(&cluster),
        Vec::from_iter(etcd.members.iter().map(|member| member.0.id())),
    );
    pause(5);
    let (seconds, before) = (scaled(60), [cpu(&own), cpu(&theirs), written(&own)]);
    pause(seconds);
    let each = |pids, before: f64| (cpu(pids) - before) / seconds as f64 / 3.0;
    table::compare(
        "Idle node with its warden: memory",
        " MiB",
        resident(&own),
        ("etcd", resident(&theirs)),
        Some(1.0),
    );
    table::compare(
        "Idle node: CPU time in a second",
        " ms",
        each(&own, before[0]),
        ("etcd", each(&theirs, before[1])),
        Some(2.0),
    );
    table::bound(
        "Idle node: written to disk",
        " B",
        written(&own) - before[2],
        0.0,
    );
}

/// All that a node writes, from a new cluster's first firing on. The job prints nothing.
pub fn written_for_a_firing() {
    let cluster = cluster();
    cluster.set_jobs("* * * * * * true");
    let (pids, seconds) = (processes(&cluster), scaled(300));
    let before = written(&pids);
    pause(seconds);
    table::bound(
        "Written to a node's disk for a firing, at one a second",
        " B",
        ((written(&pids) - before) / 3.0 / seconds as f64).round(),
        8_192.0,
    );
}

pub fn saturated() {
    let cluster = cluster();
    cluster.set_jobs("* * * * * * true");
    let (term, hogs) = (
        cluster.term().as_f64().unwrap(),
        4 * std::thread::available_parallelism().unwrap().get(),
    );
    let _hogs = Vec::from_iter(
        (0..hogs).map(|_| Background::of(Command::new("sh").args(["-c", "while :; do :; done"]))),
    );
    pause(scaled(600));
    let work = format!(
        "Elections in {} s with four busy loops on each core",
        scaled(600)
    );
    table::bound(&work, "", cluster.term().as_f64().unwrap() - term, 0.0);
}

pub fn large() {
    let with = |jobs| {
        let cluster = cluster();
        cluster.write("idle", &idle_jobs(jobs));
        cluster.ok("apply idle --as idle");
        cluster.set_jobs(&String::from_iter(
            (0..200).map(|n| format!("* * * * * * : {n}\n")),
        ));
        pause(5);
        let (pids, seconds) = (processes(&cluster), scaled(20));
        let before = cpu(&pids);
        pause(seconds);
        let cost = (cpu(&pids) - before) * 1e3 / (200 * seconds) as f64;
        (cluster, cost)
    };

    let small = with(10_000).1;
    let (mut cluster, cost) = with(100_000);
    table::compare(
        "100,000 jobs: CPU time of all nodes for a firing",
        " µs",
        cost,
        ("10,000 jobs", small),
        Some(1.0 / 1.5),
    );
    table::bound(
        "100,000 jobs: memory of a node and its warden",
        " MiB",
        resident(&processes(&cluster)),
        150.0,
    );
    let restart = median(3, || {
        cluster.stop([1]);
        timed(|| cluster.up([1]))
    });

    table::bound(
        "100,000 jobs: from a restart to taking work",
        " ms",
        restart,
        2_000.0,
    );
}
