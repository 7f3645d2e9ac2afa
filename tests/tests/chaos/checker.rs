//! Judges a run by what its jobs wrote, and by which processes are alive. History is consulted only to explain the gaps.

use std::collections::{BTreeMap, BTreeSet};

use onecron_tests::*;
use serde_json::Value;

/// Returns a summary.
pub fn check(cluster: &Cluster) -> String {
    let jobs = cluster.rows("jobs");
    let end = now() as i64;
    // Every job must catch up with the end of the faults.
    wait("every firing has a verdict", || {
        cluster.rows("jobs").iter().all(|job| {
            job["last_scheduled"]
                .as_str()
                .is_some_and(|last| seconds(last) > end)
        })
    });
    let (written, history) = (cluster.read("marks"), cluster.rows("runs --limit 1000000"));

    let (mut newest, mut runs, mut tokens) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for line in written
        .split_inclusive('\n')
        .filter_map(|line| line.strip_suffix('\n'))
    {
        let [job, scheduled, attempt, token] = Vec::from_iter(line.split(' '))[..] else {
            panic!("{line}")
        };

        let token: u64 = token.parse().unwrap();
        assert!(
            newest.insert(job, token) <= Some(token),
            "together, or a falling token: {line}"
        );
        assert_eq!(
            *tokens.entry(token).or_insert(line),
            line,
            "one token for two runs"
        );
        if job != "lock" {
            assert_eq!(
                *runs
                    .entry((job, seconds(scheduled), attempt))
                    .or_insert(token),
                token,
                "twice: {line}"
            );
            assert!(
                attempt == "1" || job == "retry",
                "a retry that nobody asked for: {line}"
            );
        }
    }

    let ran = BTreeSet::from_iter(runs.keys().map(|(job, scheduled, _)| (*job, *scheduled)));
    let time = |value: &Value| value.as_str().map(seconds);
    let (mut firings, mut gaps) = (0, BTreeMap::<_, u64>::new());
    for job in &jobs {
        let name = job["name"].as_str().unwrap();
        let period: usize = job["schedule"]
            .as_str()
            .unwrap()
            .trim_matches(|c: char| !c.is_ascii_digit())
            .parse()
            .unwrap();
        let records = Vec::from_iter(history.iter().filter(|record| record["job"] == name));
        for record in records.iter().filter(|record| {
            record["outcome"] == "succeeded" && time(&record["scheduled"]) <= Some(end)
        }) {
            assert!(
                tokens.contains_key(&record["token"].as_u64().unwrap()),
                "it never ran: {record}"
            );
        }

        let first = records
            .iter()
            .filter_map(|record| time(&record["scheduled"]))
            .min()
            .unwrap();
        for firing in (first..=end).step_by(period) {
            firings += 1;
            if !ran.contains(&(name, firing)) {
                let covers = |record: &&&Value| {
                    let from = time(&record["scheduled"]).unwrap();
                    (from..=time(&record["through"]).unwrap_or(from)).contains(&firing)
                        && record["reason"].is_string()
                };
                let record = records
                    .iter()
                    .find(covers)
                    .unwrap_or_else(|| panic!("silent: {name} of {}", rfc3339(firing)));
                *gaps.entry(record["outcome"].as_str().unwrap()).or_default() += 1;
            }
        }
    }

    assert_eq!(cluster.json("audit")["ok"], true);
    let locks = tokens.len() - runs.len();
    assert!(locks > 0, "the named lock was never granted");
    let escapers = check_processes(cluster);
    format!(
        "{firings} firings, {locks} named locks and {escapers} escaping processes: \
         no double, no overlap, no survivor; gaps, all explained: {gaps:?}"
    )
}

/// No run met a live process of an earlier one, and none is left once all runs are said to be over.
/// Returns how many there were.
fn check_processes(cluster: &Cluster) -> usize {
    assert_eq!(
        cluster.read("pids/overlaps"),
        "",
        "a process outlived its lock"
    );

    cluster.ok("pause --all");
    for job in cluster.rows("jobs") {
        cluster.ok(&format!("kill {}", job["name"].as_str().unwrap()));
    }
    cluster.says("status", " 0 running");

    let mut count = 0;
    for (name, _) in escapes(true) {
        let pids = cluster.read(&format!("pids/{name}"));
        assert!(!pids.is_empty(), "{name} never ran");
        count += pids.lines().count();

        for pid in pids.lines() {
            let command = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            assert_ne!(
                command, b"sleep\x006000\0",
                "process {pid} of {name} has survived"
            );
        }
    }
    count
}
