//! Judges by what really ran, in true time.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use onecron_core::{State, Time, model::*, view::View};

/// Each job with its period in seconds, and its options.
pub const JOBS: [(&str, i64, &str); 7] = [
    ("quick", 1, ""),
    ("long", 7, ""),
    ("queued", 3, "overlap=queue group=g:1"),
    (
        "retried",
        4,
        "on-lost=retry retries=1 backoff=200ms group=g:1",
    ),
    ("replaced", 2, "overlap=replace"),
    ("sharded", 6, "shards=2"),
    ("limited", 5, "timeout=3s placement=least-busy"),
];

/// The longest that a run takes, in milliseconds.
pub fn longest(job: &str) -> u64 {
    match job {
        "quick" => 100,
        "long" | "limited" => 9_000,
        "replaced" | LOCK => 3_000,
        _ => 1_000,
    }
}

/// A lock that is taken by name. It is judged like a job.
pub const LOCK: &str = "lock";

#[derive(Default)]
pub struct Judge {
    pub started: BTreeSet<(String, Time, Part, u32)>,
    going: BTreeMap<Token, (String, Time)>,
    last_token: BTreeMap<String, Token>,
    tokens: BTreeSet<Token>,
}

impl Judge {
    pub fn start(&mut self, now: Time, job: &str, task: &Task, token: Token) {
        let what = format!("{job} of {:?}, token {token}, at {now:?}", task.scheduled);
        assert!(
            self.started
                .insert((job.into(), task.scheduled, task.part.clone(), task.attempt)),
            "twice: {what}"
        );
        assert!(
            self.tokens.insert(token) && (task.attempt == 1 || job == "retried"),
            "twice: {what}"
        );
        assert!(now >= task.scheduled, "early: {what}");
        let grouped = |job: &str| job == "queued" || job == "retried";
        for (other, scheduled) in self.going.values() {
            let siblings = task.spread.is_some() && *scheduled == task.scheduled;
            let clash = if other == job {
                !siblings
            } else {
                grouped(job) && grouped(other)
            };
            assert!(!clash, "together: {what}, beside {other} of {scheduled:?}");
        }

        let last = self.last_token.insert(job.into(), token);
        assert!(
            task.spread.is_some() || last < Some(token),
            "falling token: {what}"
        );
        self.going.insert(token, (job.into(), task.scheduled));
    }

    pub fn end(&mut self, token: Token) {
        self.going.remove(&token);
    }

    /// Every firing from `start` on ran or has a reason, and all jobs have gone on since `healed`.
    pub fn conclude(&self, state: &State, start: Time, healed: Time, now: Time) {
        let audit = View::new(state, now).audit(Duration::from_secs(3_600));
        assert!(audit.ok, "silent: {:?} {:?}", audit.gaps, audit.doubles);
        for (token, run) in state.runs() {
            assert!(
                self.tokens.contains(token) || run.granted > healed,
                "silent: {run:?} was granted, and never started"
            );
        }

        for ((id, job, _), name) in state
            .jobs()
            .map(|job| (job.clone(), job.1.name.to_string()))
        {
            let records = state.history().between(id, Time::MIN..=Time::MAX);
            let ran = BTreeSet::from_iter(
                self.started
                    .iter()
                    .filter(|run| run.0 == name)
                    .map(|run| run.1),
            );
            assert!(
                ran.last().is_some_and(|last| *last > healed),
                "stuck: {name} has not gone on: {job:?}"
            );
            for record in &records {
                let really = record
                    .token
                    .is_some_and(|token| self.tokens.contains(&token));
                assert!(
                    really || record.outcome != Outcome::Succeeded,
                    "false record: {record:?}"
                );
                assert!(!really || record.outcome.ran(), "false record: {record:?}");
            }

            let period = JOBS.iter().find(|job| job.0 == name).unwrap().1;
            for firing in (start.secs() + 1..=healed.secs())
                .filter(|second| second % period == 0)
                .map(Time::from_secs)
            {
                let explains = |record: &&&std::sync::Arc<Record>| {
                    (record.scheduled..=record.through).contains(&firing)
                };
                let reason = records
                    .iter()
                    .filter(explains)
                    .any(|record| record.reason.is_some());
                assert!(
                    ran.contains(&firing) || reason,
                    "silent: {name} of {firing:?}"
                );
            }
        }
    }
}
