//! Scenarios on real clusters, each named after what it promises.

mod access;
mod alerts;
mod api;
mod async_jobs;
mod backup;
mod calendars;
mod certificates;
mod clocks;
mod containment;
mod crontab;
mod deploys;
mod dev;
mod events;
mod examples;
mod expectations;
mod fan_out;
mod faults;
mod fitness;
mod formats;
mod http_jobs;
mod job_set;
mod languages;
mod library;
mod lock_command;
mod lock_map;
mod locks;
mod mail;
mod manual;
mod members;
mod migration;
mod names;
mod on_demand;
mod operating;
mod outages;
mod output;
mod pipelines;
mod placement;
mod policies;
mod programs;
mod repair;
mod revisions;
mod rights;
mod rolled_back;
mod scale;
mod secrets;
mod sharing;
mod slow;
mod tasks;
mod team_walls;
mod teams;
mod trouble;
mod workers;

/// Jobs named `j0`, `j1` and so on.
fn many(count: usize, options: &str, line: &str) -> String {
    (0..count)
        .map(|n| format!("[j{n} {options}]\n{line}\n"))
        .collect()
}

/// A schedule with one firing, this many seconds from now.
fn once_in(seconds: i64) -> String {
    onecron_tests::once_at(onecron_tests::now() as i64 + seconds)
}

const TICK: &str = "[tick]\n* * * * * * {mark}\n";
