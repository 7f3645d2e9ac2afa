//! Every other feature, on a small and a large cluster.

use crate::{
    cluster,
    firings::{bare, time_of_fan_out},
    median, table, timed,
};

const COMMANDS: [&str; 14] = [
    "check big",
    "apply big --dry-run",
    "export",
    "jobs",
    "jobs --json",
    "locks",
    "status",
    "runs",
    "runs list --limit 20000",
    "why list",
    "audit",
    "run hello --wait",
    "logs hello",
    "backup saved",
];

/// The first five are what the dashboard asks for.
const PATHS: [&str; 7] = [
    "/v1/status",
    "/v1/jobs?sort=state&days=30&limit=50",
    "/v1/upcoming",
    "/v1/runs?limit=1000",
    "/v1/locks?held=true",
    "/v1/jobs?matching=tenant+99",
    "/metrics",
];

/// Jobs as people write them: with many schedules, zones and variables.
fn varied_jobs(count: usize) -> String {
    let zones = ["Europe/Berlin", "America/New_York", "Asia/Kolkata"];
    let line = |n: usize| {
        let heading = if n.is_multiple_of(500) {
            format!("CRON_TZ={}\nREGION=r{n}\n", zones[n % 3])
        } else {
            String::new()
        };
        format!(
            "{heading}{} {} {} 6 * /srv/bin/export --tenant {n} 2>&1 | logger -t export\n",
            n % 60,
            n / 60 % 24,
            n / 1_440 % 28 + 1
        )
    };
    (0..count).map(line).collect()
}

fn measure(jobs: usize, items: usize, printed: usize) -> Vec<(String, f64)> {
    let cluster = cluster();
    cluster.write("big", &varied_jobs(jobs));
    let mut rows = vec![(
        "`apply`, all new".to_owned(),
        timed(|| drop(cluster.ok("apply big --as big"))),
    )];
    cluster.set_jobs(&format!("[hello]\n@yearly seq {printed}"));
    let fan_out = time_of_fan_out(&cluster, items);

    rows.extend([
        ("Fan-out".into(), fan_out),
        (
            "The same commands, spawned bare".into(),
            bare(&cluster, "/bin/sh", "true", items),
        ),
    ]);
    rows.extend(COMMANDS.map(|command| {
        (
            format!("`{command}`"),
            median(3, || timed(|| drop(cluster.ok(command)))),
        )
    }));
    let api = cluster.api(1, &cluster.token("read"));
    rows.extend(PATHS.map(|path| {
        (
            format!("`GET {path}`"),
            median(3, || timed(|| assert_eq!(api.get(path).status, 200))),
        )
    }));
    rows
}

pub fn all() {
    println!(
        "\n| Feature | 10 jobs, 30 items, 10 lines of output | 100,000 jobs, 10,000 items, 100,000 lines |\n|---|---|---|"
    );
    for ((what, small), (_, large)) in measure(10, 30, 10)
        .into_iter()
        .zip(measure(100_000, 10_000, 100_000))
    {
        println!(
            "| {what} | {} | {} |",
            table::figure(small, " ms"),
            table::figure(large, " ms")
        );
    }
}
