//! The 500 jobs of a made-up company, and how each of their runs goes.

use std::{collections::BTreeMap, time::Duration};

use onecron_core::{
    Time,
    model::{Outcome, Reason},
    request::Ending,
};
use onecron_schedule::digest;

pub const TEAMS: [&str; 3] = ["billing", "data", "shop"];
pub const ALL: usize = 500;

/// A job that has been failing for some days. Its firing is some hours before the present one, so that none falls
/// due while a test looks at it.
struct Broken {
    name: &'static str,
    hours_ago: u32,
    days: u64,
    last_line: &'static str,
}

const fn broken(name: &'static str, hours_ago: u32, days: u64, last_line: &'static str) -> Broken {
    Broken {
        name,
        hours_ago,
        days,
        last_line,
    }
}

/// With the two jobs that follow `dump-users`, nine are failing.
const BROKEN: [Broken; 7] = [
    broken(
        "billing/send-invoices",
        2,
        1,
        "smtplib.SMTPAuthenticationError: (535, 'Authentication credentials invalid')",
    ),
    broken(
        "data/dump-users",
        3,
        1,
        "pg_dump: error: connection to server at \"db-2\" failed: Connection refused",
    ),
    broken(
        "backup-orders-db",
        4,
        3,
        "tar: /backups/orders.tar: Cannot write: No space left on device",
    ),
    broken(
        "billing/fetch-exchange-rates",
        5,
        1,
        "curl: (22) The requested URL returned error: 503",
    ),
    broken(
        "shop/rebuild-search-index",
        7,
        2,
        "indexed 1,840,000 of 2,310,000 products",
    ),
    broken(
        "renew-certificates",
        11,
        6,
        "Challenge failed for domain shop.example",
    ),
    broken(
        "shop/import-catalogue",
        16,
        1,
        "ValueError: row 18204: could not convert string to float: '12,50'",
    ),
];

/// Of the broken jobs, this one passes its timeout.
const SLOW: &str = "shop/rebuild-search-index";

/// The files by name. `hour` is the present one in the cluster's zone.
pub fn files(hour: u32) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    let mut add = |name: &str, options: &str, schedule: &str| {
        let (file, job) = match name.split_once('/') {
            Some((team, job)) => (format!("{team}/jobs.cron"), job),
            None => ("ops.cron".into(), name),
        };
        // The commands do not exist, and this shell does not look for them.
        let heading = || "SHELL=/bin/true\nMAILTO=\n# onecron defaults: timeout=1h\n".to_owned();
        let text: &mut String = files.entry(file).or_insert_with(heading);
        *text += &format!(
            "\n# onecron: name={job} {options}\n{schedule} /srv/bin/{job} --date \"$ONECRON_DATE\"\n"
        );
    };
    let daily =
        |hours_ago: u32, minute: usize| format!("{minute} {} * * *", (hour + 24 - hours_ago) % 24);

    for (index, job) in BROKEN.iter().enumerate() {
        add(job.name, "", &daily(job.hours_ago, index * 15 % 60));
    }
    add("data/dump-orders", "", &daily(3, 15));
    add(
        "data/daily-report",
        "after=dump-orders,dump-users",
        "@after",
    );
    add("data/publish-report", "after=daily-report", "@after");
    add("data/clean-up", "after=daily-report when=always", "@after");

    let verbs = [
        "archive",
        "check",
        "export",
        "prune",
        "reconcile",
        "refresh",
        "sync",
    ];
    let nouns = [
        "accounts", "carts", "coupons", "events", "ledger", "orders", "prices", "refunds",
        "reviews", "stock",
    ];
    let regions = ["eu", "us", "apac", "uk", "latam", "ca", "mea"];
    for n in 0..ALL - BROKEN.len() - 4 {
        let luck = digest(n) as usize;
        let team = TEAMS
            .get(luck % 4)
            .map(|team| format!("{team}/"))
            .unwrap_or_default();
        let name = format!(
            "{team}{}-{}-{}",
            verbs[n % 7],
            nouns[n / 7 % 10],
            regions[n / 70]
        );
        // As in life, too many jobs start at midnight and at two.
        let schedule = match luck / 4 % 20 {
            0 => "0 0 * * *".into(),
            1 | 2 => "0 2 * * *".into(),
            3 | 4 => format!("30 {} * * 1-5", 6 + luck / 80 % 4),
            5 => format!("{} */6 * * *", luck / 80 % 60),
            _ => format!("{} {} * * *", luck / 80 % 12 * 5, luck / 960 % 24),
        };
        add(&name, "", &schedule);
    }
    files
}

/// How long a run takes, and how it ends. Failures by chance are at least five days old, so their jobs have recovered.
pub fn run_of(job: &str, scheduled: Time, today: Time) -> (Duration, Ending) {
    let age = today.since(scheduled);
    let luck = digest((job, scheduled));
    let usual =
        Duration::from_secs(20 + digest(job) % 400).mul_f64(0.8 + (luck % 100) as f64 / 250.0);

    let is_broken =
        |broken: &&Broken| broken.name == job && age < Duration::from_hours(24 * broken.days);
    let last_line = match BROKEN.iter().find(is_broken) {
        Some(broken) => broken.last_line,
        None if age > Duration::from_hours(5 * 24) && (luck / 100).is_multiple_of(90) => {
            "connection reset by peer"
        }
        None => {
            return (
                usual,
                Ending {
                    exit_code: Some(0),
                    ..Ending::new(Outcome::Succeeded, None)
                },
            );
        }
    };

    let (took, mut ending) = if job == SLOW {
        (
            Duration::from_hours(1),
            Ending::new(Outcome::TimedOut, Some(Reason::Timeout)),
        )
    } else {
        (
            usual / 4,
            Ending {
                exit_code: Some(1),
                ..Ending::new(Outcome::Failed, None)
            },
        )
    };
    ending.keep_tail_of(&format!(
        "starting {job} for {scheduled}\nreading the settings\n{last_line}\n"
    ));
    (took, ending)
}
