//! `just bench`: three nodes on loopback, with TLS and every sync on. `just bench WORD` runs the
//! parts whose names contain it.
//!
//! Starting jobs is compared with starting the same commands with no scheduler at all, in the same run.

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use onecron_tests::*;

/// Writes the time of its first instruction. bash knows it without starting another process.
const STAMP: &str = "echo $ONECRON_SCHEDULED $EPOCHREALTIME >> stamps";

fn row(what: &str, value: String, floor: Option<String>, ratio: Option<f64>) {
    let ratio = ratio.map(|ratio| format!("{ratio:.2}"));
    println!("| {what} | {value} | {} | {} |", floor.unwrap_or_default(), ratio.unwrap_or_default());
}

fn millis(seconds: f64) -> String {
    format!("{:.1} ms", seconds * 1e3)
}

fn timed(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn cluster() -> Cluster {
    Setup::flags("--lease 10s").start("")
}

fn idle_jobs(count: usize) -> String {
    (0..count)
        .map(|n| {
            format!(
                "{} {} {} 6 * /srv/bin/report --tenant {n} >> /var/log/report.log 2>&1\n",
                n % 60,
                n % 24,
                n % 28 + 1
            )
        })
        .collect()
}

/// Waits for this many stamps without disturbing the run, and returns how late each was, in order.
fn lateness(cluster: &Cluster, count: usize) -> Vec<f64> {
    while cluster.read("stamps").lines().count() < count {
        std::thread::sleep(Duration::from_millis(300));
    }
    let late = |line: &str| {
        line.split_once(' ').map(|(due, at)| at.parse::<f64>().unwrap() - seconds(due) as f64).unwrap()
    };
    let mut all: Vec<_> = cluster.read("stamps").lines().map(late).collect();
    all.sort_by(f64::total_cmp);
    all
}

/// Starts commands from three threads, as three wardens do, and returns how long that took.
fn bare(cluster: &Cluster, shell: &str, command: &str, count: usize) -> f64 {
    let start = || {
        Command::new(shell)
            .args(["-c", command])
            .env_clear()
            .current_dir(cluster.path(""))
            .stdin(Stdio::null())
            .spawn()
            .unwrap()
    };
    let third = || {
        (0..count / 3)
            .map(|_| start())
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|mut child| drop(child.wait()))
    };
    timed(|| std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(third)))))
}

fn one_job() {
    for idle in [0, 100_000] {
        let cluster = cluster();
        cluster.write("idle", &idle_jobs(idle));
        cluster.ok("apply idle --as idle");
        std::thread::sleep(Duration::from_secs(if idle > 0 { 5 } else { 0 }));
        cluster.set_jobs(&format!("SHELL=/bin/bash\n* * * * * * {STAMP}"));
        let late = lateness(&cluster, 60);
        row(
            &format!("One job's lateness, p50 / worst of 60, beside {idle} idle jobs"),
            format!("{} / {}", millis(late[30]), millis(late[59])),
            None,
            None,
        );
        let resident = (1..=3)
            .map(|node| memory(cluster.pid(node), "VmRSS") + memory(cluster.warden(node), "VmRSS"))
            .max()
            .unwrap();
        row("  memory of a node and its warden", format!("{resident} MiB"), None, None);
    }
}

fn burst() {
    let cluster = cluster();
    let due = onecron_core::Time::from_secs(now() as i64 + 4).utc().format("%S %M %H %d %m ?");
    cluster.set_jobs(&format!(
        "SHELL=/bin/bash\n{}",
        (0..1_000).map(|n| format!("{due} {STAMP} # {n}\n")).collect::<String>()
    ));
    let (last, floor) = (lateness(&cluster, 1_000)[999], bare(&cluster, "/bin/bash", STAMP, 1_000));
    row(
        "1,000 jobs due in one second: the last starts after",
        millis(last),
        Some(millis(floor)),
        Some(last / floor),
    );
}

fn fan_out() {
    let cluster = cluster();
    for items in [1_000, 10_000] {
        cluster.set_jobs(&format!(
            "[list each=true]\n@yearly seq {items}\n[done after=list]\n@after echo x >> done{items}"
        ));
        let took = timed(|| {
            cluster.ok("run list");
            wait("all items are done", || cluster.path(&format!("done{items}")).exists());
        });
        let floor = bare(&cluster, "/bin/sh", "true", items);
        row(&format!("{items} items of one firing"), millis(took), Some(millis(floor)), Some(took / floor));
    }
    time_commands(
        &cluster,
        "after 11,000 items",
        &["runs", "runs list --limit 20000", "why list", "audit", "run list --wait"],
    );
}

fn time_commands(cluster: &Cluster, context: &str, commands: &[&str]) {
    for command in commands {
        row(&format!("`{command}`, {context}"), millis(timed(|| drop(cluster.ok(command)))), None, None);
    }
}

fn commands() {
    for jobs in [10, 10_000, 100_000] {
        let cluster = cluster();
        cluster.write("big", &format!("# onecron: name=hello\n@yearly echo hello\n{}", idle_jobs(jobs)));
        let commands = [
            "check big",
            "apply big --as big",
            "jobs",
            "jobs --json",
            "apply big --dry-run",
            "export",
            "locks",
            "status",
            "run hello --wait",
            "logs hello",
            "why hello",
            "audit",
        ];
        time_commands(&cluster, &format!("{jobs} jobs"), &commands);
    }
}

fn main() {
    let wanted = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    println!("| Work | onecron | Compared with | Ratio |\n|---|---|---|---|");
    let parts: [(&str, fn()); 4] =
        [("one-job", one_job), ("burst", burst), ("fan-out", fan_out), ("commands", commands)];
    parts.iter().filter(|(name, _)| name.contains(&wanted)).for_each(|(_, part)| part());
}
