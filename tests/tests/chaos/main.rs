//! `just chaos`: real nodes, each with a network namespace and a disk of its own, under random faults.
//!
//! `CHAOS_FAULTS` and `CHAOS_JOBS` set the size of a run, and `CHAOS_SEED` the order of its faults.

mod checker;
mod faults;
mod network;
mod operator;

use std::{collections::BTreeMap, process::Stdio};

use onecron_tests::*;

/// Each line that a job writes has its name, firing, attempt and token.
const WRITE: &str =
    r#"echo "$ONECRON_JOB $ONECRON_SCHEDULED $ONECRON_ATTEMPT $ONECRON_FENCE" >> "$MARKS""#;

fn jobs(quick: u64) -> String {
    // A slow run writes all the time, so an overlap shows as an older token after a newer one.
    let slow = |steps| format!("for step in $(seq {steps}); do {WRITE}; sleep 0.1; done");
    let slow_jobs = [
        ("skip", 2, "", 8),
        ("long", 5, "", 70),
        ("queue", 2, "overlap=queue", 8),
        ("replace", 3, "overlap=replace", 50),
        ("retry", 4, "on-lost=retry", 25),
    ];
    let slow_jobs = slow_jobs.map(|(name, period, options, steps)| {
        format!("[{name} {options}]\n@every {period}s {}\n", slow(steps))
    });

    // These never end by themselves. Each run looks for live processes of the runs before it.
    let escaping = escapes(true).zip(["timeout=2s", "overlap=replace"].iter().cycle());
    let escaping = escaping.map(|((name, command), options)| {
        let command = command.replace("{work}", &format!("{{dir}}/work {name}"));
        format!("[{name} {options}]\n@every 4s {WRITE}; {command}\n")
    });

    let quick_jobs = (0..quick).map(|n| format!("[quick{n}]\n@every 1s {WRITE}\n"));
    quick_jobs.chain(slow_jobs).chain(escaping).collect()
}

#[test]
#[ignore = "needs root, and namespaces of its own"]
fn no_fault_doubles_overlaps_or_hides_a_firing() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (seed, count) = (
        setting("CHAOS_SEED", fastrand::u64(..1 << 32)),
        setting("CHAOS_FAULTS", 24),
    );
    println!("CHAOS_SEED={seed}");
    network::build();
    network::build_delay_line();
    let setup = Setup {
        voters: Some(network::VOTERS),
        network: Some(network::PREFIX),
        wrapper: Some(network::inside),
        ..Setup::each(&[
            "--data disk1/data",
            "--data disk2/data --no-cgroup",
            "--data disk3/data",
            "--data disk4/data --no-cgroup",
            "--data disk5/data",
            "--data disk6/data --no-cgroup",
        ])
    };

    let mut cluster = setup.prepare(&jobs(setting("CHAOS_JOBS", 20)));
    let disks = (1..=network::NODES)
        .map(|node| Disk::mounted_at(cluster.path(&format!("disk{node}"))))
        .collect();
    cluster.install_work(escapes(true).map(|(name, _)| name));
    cluster.start_all();

    // Three programs compete for one lock all the while.
    let caller = "while :; do onecron lock x --lease 2s --wait 5s -- sh -c \
        'for step in 1 2 3; do echo \"lock - 1 $ONECRON_FENCE\" >> marks; sleep 0.1; done' || sleep 0.2; done";
    let callers = [(); 3].map(|()| Background::of(cluster.shell(caller).stderr(Stdio::null())));

    let mut chaos = faults::Chaos {
        cluster,
        disks,
        random: fastrand::Rng::with_seed(seed),
        struck: BTreeMap::new(),
        operator: operator::Operator::default(),
    };

    while chaos.struck.values().sum::<u64>() < count {
        chaos.round();
    }
    drop(callers);
    println!("faults: {:?}", chaos.struck);
    println!("{}", chaos.operator.check(&chaos.cluster));
    println!("{}", checker::check(&chaos.cluster));
}
