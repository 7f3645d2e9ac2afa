//! A seeded simulation of three machines, their operators and a program, under faults.
//!
//! The state machine, the scheduler, the session, the leader's lease table, and the decisions on cluster time,
//! founding, joining and files are the real ones. Raft is modelled as one log that needs a majority, and the
//! warden as a deadline.
//!
//! `just sim` runs more seeds, and `just sim 4127` replays one and prints what happens.

mod cluster;
mod env;
mod faults;
mod jobs;
mod judge;
mod machine;
mod membership;
mod operator;
mod plans;
mod verdicts;
mod worker;
mod world;

use std::{
    ops::Range,
    panic::catch_unwind,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// `SEEDS` is one seed, or a range such as `0..50000`.
fn seeds() -> Range<u64> {
    let wanted = std::env::var("SEEDS").unwrap_or("0..3000".into());
    let number = |text: &str| text.parse().expect("SEEDS is a number, or FROM..TO");
    wanted.split_once("..").map_or_else(
        || number(&wanted)..number(&wanted) + 1,
        |(from, to)| number(from)..number(to),
    )
}

/// It stops once `FAILURES` seeds have failed.
fn most_failures() -> usize {
    std::env::var("FAILURES").map_or(12, |count| count.parse().unwrap())
}

#[test]
fn the_promises_hold_under_every_seeds_faults() {
    let (seeds, threads) = (seeds(), std::thread::available_parallelism().unwrap().get());
    let narrate = seeds.end - seeds.start == 1;
    let (runs, failed) = (AtomicUsize::new(0), Mutex::new(Vec::new()));

    let simulate_share = |first| {
        for seed in seeds.clone().skip(first).step_by(threads) {
            match catch_unwind(|| world::simulate(seed, narrate)) {
                Ok(count) => drop(runs.fetch_add(count, Relaxed)),
                Err(_) => {
                    println!("that was seed {seed}");
                    failed.lock().unwrap().push(seed);
                }
            }
            if failed.lock().unwrap().len() >= most_failures() {
                return;
            }
        }
    };
    std::thread::scope(|scope| {
        (0..threads).for_each(|first| drop(scope.spawn(move || simulate_share(first))))
    });

    let failed = failed.into_inner().unwrap();
    assert!(
        failed.is_empty(),
        "replay each of {failed:?} with `just sim SEED`"
    );
    println!("{} runs under the seeds {seeds:?}", runs.into_inner());
}
