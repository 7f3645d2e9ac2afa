//! The usual options as methods. A node checks them, as it does those that are given as text.

use std::{fmt::Display, time::Duration};

use super::Job;

/// What happens to a firing while an earlier run is still going.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    Skip,
    Queue,
    Replace,
    Allow,
}

/// What runs after an outage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Missed {
    Latest,
    All,
    Skip,
}

/// What happens to a run whose process died or was stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnLost {
    Skip,
    Retry,
}

impl Job {
    fn with(mut self, key: &str, value: impl Display) -> Self {
        let start = format!("{key}=");
        self.typed_options
            .retain(|option| !option.starts_with(&start));
        self.typed_options.push(format!("{start}{value}"));
        self
    }

    fn with_choice(self, key: &str, choice: impl std::fmt::Debug) -> Self {
        self.with(key, format!("{choice:?}").to_lowercase())
    }

    fn with_period(self, key: &str, period: Duration) -> Self {
        self.with(
            key,
            format_args!("{}ms", period.as_nanos().div_ceil(1_000_000)),
        )
    }

    pub fn overlap(self, overlap: Overlap) -> Self {
        self.with_choice("overlap", overlap)
    }

    pub fn missed(self, missed: Missed) -> Self {
        self.with_choice("missed", missed)
    }

    pub fn on_lost(self, on_lost: OnLost) -> Self {
        self.with_choice("on-lost", on_lost)
    }

    /// Further attempts after one that fails or times out.
    pub fn retries(self, retries: u32) -> Self {
        self.with("retries", retries)
    }

    /// The wait before the first retry. It doubles for each.
    pub fn backoff(self, backoff: Duration) -> Self {
        self.with_period("backoff", backoff)
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        self.with_period("timeout", timeout)
    }

    /// How late a firing may start.
    pub fn deadline(self, deadline: Duration) -> Self {
        self.with_period("deadline", deadline)
    }

    pub fn jitter(self, jitter: Duration) -> Self {
        self.with_period("jitter", jitter)
    }

    pub fn warn_after(self, limit: Duration) -> Self {
        self.with_period("warn-after", limit)
    }

    /// Each firing runs in so many parts. See [`Run::shard`](super::Run::shard).
    pub fn shards(self, shards: u32) -> Self {
        self.with("shards", shards)
    }

    /// The first run of each firing lists items, with [`Run::dispatch`](super::Run::dispatch).
    pub fn each(self) -> Self {
        self.with("each", "item")
    }

    /// The jobs of this program that it follows. Its schedule must be `@after`.
    pub fn after(self, jobs: &[&str]) -> Self {
        self.with("after", jobs.join(","))
    }

    /// At most `limit` runs of this program's jobs in a group at once.
    pub fn group(self, name: &str, limit: u32) -> Self {
        self.with("group", format_args!("{name}:{limit}"))
    }
}
