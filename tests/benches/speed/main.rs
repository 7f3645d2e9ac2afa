//! `just bench`: onecron, PostgreSQL, etcd and Nomad on the same work in one run. Each has three nodes on
//! loopback with every sync on, and onecron has TLS. `just bench WORD` runs the parts that have it in
//! their names, and `BENCH_SCALE=0.2` shortens every measurement.

mod etcd;
mod features;
mod firings;
mod footprint;
mod http;
mod locks;
mod nomad;
mod plans;
mod postgres;
mod programs;
mod slow;
mod table;

use std::time::{Duration, Instant};

use onecron_tests::*;

fn cluster() -> Cluster {
    Setup::flags("--lease 10s").start("")
}

/// A number of seconds or samples.
fn scaled(count: usize) -> usize {
    let scale = std::env::var("BENCH_SCALE").map_or(1.0, |scale| scale.parse().unwrap());
    (count as f64 * scale).ceil() as usize
}

fn pause(seconds: usize) {
    std::thread::sleep(Duration::from_secs(seconds as u64));
}

/// In milliseconds.
fn timed(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

fn median(count: usize, sample: impl FnMut() -> f64) -> f64 {
    percentile(
        &Vec::from_iter(std::iter::repeat_with(sample).take(count)),
        50,
    )
}

fn main() {
    // Nomad must not reach beyond this run.
    assert_eq!(
        sh("ip -o link show up").lines().count(),
        1,
        "run `just bench`, which leaves only loopback"
    );
    let wanted = std::env::args()
        .skip(1)
        .find(|arg| !arg.starts_with('-'))
        .unwrap_or_default();
    let parts: [(&str, fn()); _] = [
        ("lateness", firings::one_job),
        ("burst", firings::burst),
        ("fan-out", firings::fan_out),
        ("changes", firings::beside_large_changes),
        ("in-process", firings::in_process),
        ("locks", locks::rates),
        ("gateway", locks::over_http),
        ("lock-command", locks::command),
        ("tasks", programs::in_rust),
        ("workers", programs::in_other_languages),
        ("failover", locks::failover),
        ("handover", firings::handover),
        ("saturated", footprint::saturated),
        ("idle", footprint::idle),
        ("written", footprint::written_for_a_firing),
        ("large", footprint::large),
        ("slow", slow::disks_and_links),
        ("far", slow::far_apart),
        ("features", features::all),
        ("plans", plans::all),
        ("one-by-one", programs::jobs_one_by_one),
    ];
    table::heading();
    parts
        .iter()
        .filter(|(name, _)| wanted.split(',').any(|word| name.contains(word)))
        .for_each(|(_, part)| part());
    std::fs::write(binary().with_file_name("benchmarks.svg"), table::plot()).unwrap();
}
