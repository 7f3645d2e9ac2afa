//! A seeded simulation of three nodes under faults.
//!
//! The state machine, the scheduler, the session, the leader's lease table and the choice of cluster time
//! are the real ones. Raft is modelled as one log that needs a majority, and the warden as a deadline.
//!
//! `just sim` runs more seeds, and `just sim 4127` replays one and prints what happens.

mod judge;
mod node;
mod world;

use std::{ops::Range, panic::catch_unwind};

/// `SEEDS` is one seed, or a range such as `0..50000`.
fn seeds() -> Range<u64> {
    let wanted = std::env::var("SEEDS").unwrap_or("0..3000".into());
    let number = |text: &str| text.parse().expect("SEEDS is a number, or FROM..TO");
    wanted.split_once("..").map_or_else(
        || number(&wanted)..number(&wanted) + 1,
        |(from, to)| number(from)..number(to),
    )
}

#[test]
fn the_promises_hold_under_every_seeds_faults() {
    let (seeds, threads) = (seeds(), std::thread::available_parallelism().unwrap().get());
    let narrate = seeds.end - seeds.start == 1;
    let run = |seed| {
        catch_unwind(|| world::simulate(seed, narrate))
            .unwrap_or_else(|_| panic!("replay it with `just sim {seed}`"))
    };

    let runs: usize = std::thread::scope(|scope| {
        let share = |first| {
            let seeds = seeds.clone().skip(first).step_by(threads);
            scope.spawn(move || seeds.map(run).sum::<usize>())
        };
        Vec::from_iter((0..threads).map(share))
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    });
    println!("{runs} runs under the seeds {seeds:?}");
}
