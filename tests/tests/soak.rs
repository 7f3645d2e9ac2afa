//! `just soak`: a million firings, after which a node must be no larger than it was at half of them.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use onecron_client::Job;
use onecron_tests::*;

static RUNS: AtomicU64 = AtomicU64::new(0);

/// The largest node's MiB of memory, MiB of store and snapshot, and descriptors.
fn size(cluster: &Cluster) -> [u64; 3] {
    let of = |node| {
        let pids = [cluster.pid(node), cluster.warden(node)];
        let disk = Ran::of(&mut cluster.shell(&format!(
            "du -sm --exclude=output --exclude=*.new data{node}"
        )))
        .stdout;
        [
            pids.iter().map(|pid| memory(*pid, "VmRSS")).sum(),
            disk.split('\t').next().unwrap().parse().unwrap(),
            pids.iter()
                .map(|pid| {
                    std::fs::read_dir(format!("/proc/{pid}/fd"))
                        .unwrap()
                        .count() as u64
                })
                .sum(),
        ]
    };
    [1, 2, 3].map(of).into_iter().fold([0; 3], largest)
}

fn largest(a: [u64; 3], b: [u64; 3]) -> [u64; 3] {
    [0, 1, 2].map(|index| a[index].max(b[index]))
}

#[test]
#[ignore = "takes four minutes"]
fn memory_disk_and_descriptors_level_off() {
    let shell_jobs =
        String::from_iter((0..100).map(|n| format!("* * * * * * echo {n}; [ {n} != 7 ]\n")));
    let cluster = Setup::flags("--lease 10s").start(&shell_jobs);
    let job = |n| {
        Job::new(&format!("j{n}"), "* * * * * *", |_| async {
            if RUNS.fetch_add(1, Relaxed).is_multiple_of(100) {
                Err("one in a hundred".into())
            } else {
                Ok(())
            }
        })
    };

    let replica = |_| {
        block_on(
            (0..5_000)
                .map(job)
                .fold(cluster.client().program("p"), |program, job| {
                    program.job(job)
                })
                .start(),
        )
    };
    let _running = [0, 1, 2].map(replica).map(Result::unwrap);

    let mut peaks = [[0; 3]; 5];
    for (fifth, peak) in (1..).zip(&mut peaks) {
        while RUNS.load(Relaxed) < fifth * 200_000 {
            // Between two bursts, and with a client that comes and goes.
            std::thread::sleep(Duration::from_secs_f64(1.8 - now().fract()));
            cluster.ok("lock x -- true");
            *peak = largest(*peak, size(&cluster));
        }

        println!(
            "up to {} firings: {} MiB of memory, {} MiB of disk, {} descriptors",
            fifth * 200_000,
            peak[0],
            peak[1],
            peak[2]
        );
    }

    let (middle, end) = (largest(peaks[1], peaks[2]), peaks[4]);
    assert!(
        middle
            .iter()
            .zip(end)
            .all(|(middle, end)| end <= middle + middle / 5 + 8),
        "{peaks:?}"
    );
    assert_eq!(cluster.json("audit")["ok"], true);
}
