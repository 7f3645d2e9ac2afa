//! One file for each command.

pub mod apply;
pub mod audit;
pub mod backfill;
pub mod backup;
pub mod ca;
pub mod check;
pub mod completions;
pub mod dev;
pub mod diff;
pub mod export;
pub mod fence;
pub mod go_live;
pub mod history;
pub mod jobs;
pub mod kill;
pub mod lock;
pub mod locks;
pub mod logs;
pub mod next;
pub mod nodes;
pub mod pause;
pub mod rerun;
pub mod rollback;
pub mod run;
pub mod runs;
pub mod secret;
pub mod serve;
pub mod setup;
pub mod show;
pub mod status;
pub mod team;
pub mod timezone;
pub mod token;
pub mod ui;
pub mod why;

use onecron_core::Time;

/// This machine's time, for the commands that work without a cluster.
fn wall_clock() -> Time {
    Time::default()
        + std::time::SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
}
