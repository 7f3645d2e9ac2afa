//! What `/metrics` shows. No label comes from a command, and the number of series is bounded.
//!
//! Each run is counted on one node, so sums over the nodes are the cluster's. The gauges of jobs come
//! from the replicated state and are the same on every node.

use std::{sync::atomic::AtomicU64, time::Duration};

use onecron_core::{
    Event, State,
    limits::OVERDUE,
    model::{Outcome, Part, Record, Trigger},
    view::{JobHealth, View},
};
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use crate::api::Node;

/// Jobs that have series of their own. Those in trouble come first, and the totals count all.
const JOB_SERIES: usize = 10_000;

type Labelled<M> = Family<[(&'static str, String); 1], M>;
type Real = Gauge<f64, AtomicU64>;

pub struct Metrics {
    lateness: Histogram,
    duration: Histogram,
    outcomes: Labelled<Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        // A series that appears at 1 has never risen, so `increase` would miss its first event.
        let outcomes = Labelled::<Counter>::default();
        for outcome in Outcome::ENDINGS {
            drop(outcomes.get_or_create(&[("outcome", outcome.to_string())]));
        }

        Self {
            lateness: Histogram::new([
                0.002, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 10.0, 60.0, 600.0,
            ]),
            duration: Histogram::new([
                0.01, 0.1, 1.0, 10.0, 60.0, 300.0, 1_800.0, 3_600.0, 21_600.0,
            ]),
            outcomes,
        }
    }
}

impl Metrics {
    /// Counts this node's runs, and while it leads the records that belong to no node.
    pub async fn follow(&self, node: &Node) {
        // What is replayed before then was counted by an earlier process.
        node.exec.controls.ready().await;
        let mut feed = node.cluster.replica.feed();
        loop {
            feed.changed().await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            let leads = node.cluster.consensus.leading().is_some();
            for event in feed.drain().iter().flat_map(|events| events.iter()) {
                let Event::Recorded(_, record) = event else {
                    continue;
                };
                let of_node = record
                    .node
                    .as_ref()
                    .filter(|name| !name.starts_with(onecron_schedule::PROGRAM_PREFIX));
                if of_node.map_or(leads, |name| *name == node.config.name) {
                    self.count(record);
                }
            }
        }
    }

    fn count(&self, record: &Record) {
        self.outcomes
            .get_or_create(&[("outcome", record.outcome.to_string())])
            .inc();
        let Some(started) = record.started else {
            return;
        };
        self.duration
            .observe(record.ended.since(started).as_secs_f64());
        if record.trigger == Trigger::Schedule && record.attempt == 1 && record.part == Part::Whole
        {
            self.lateness
                .observe(started.since(record.scheduled).as_secs_f64());
        }
    }

    /// A team gets only the series of its jobs, and none `of_node`.
    pub fn render(&self, node: &Node, state: &State, of_node: bool) -> String {
        let mut all = Registry::with_prefix("onecron");
        if of_node {
            self.add_node(&mut all, node, state);
        }
        add_jobs(&mut all, node.view(state));

        let mut page = String::new();
        let _ = text::encode(&mut page, &all);
        page
    }

    fn add_node(&self, all: &mut Registry, node: &Node, state: &State) {
        all.register(
            "run_lateness_seconds",
            "From a firing's time to its start, jitter included",
            self.lateness.clone(),
        );
        all.register(
            "run_duration_seconds",
            "How long runs took",
            self.duration.clone(),
        );
        all.register(
            "runs",
            "Runs that ended, and records of firings that did not run",
            self.outcomes.clone(),
        );
        all.register(
            "refusals",
            "Claims and lock requests that were refused",
            node.cluster.refusals.clone(),
        );

        all.register(
            "delivery_failures",
            "Attempts at an alert or a mail that failed",
            node.exec.undelivered.failures.clone(),
        );

        let roster = node.cluster.consensus.roster();

        for (name, help, value) in [
            (
                "has_leader",
                "Whether this node is in touch with a leader",
                f64::from(node.cluster.consensus.in_touch()),
            ),
            (
                "is_leader",
                "Whether this node leads a majority",
                f64::from(node.cluster.consensus.leading().is_some()),
            ),
            ("raft_term", "Rises with each election", roster.term as f64),
            (
                "raft_applied_requests",
                "Requests that this node's replica has applied",
                state.revision() as f64,
            ),
            (
                "raft_voters",
                "Voters in the cluster",
                roster.voters.len() as f64,
            ),
            (
                "raft_voters_reachable",
                "Voters that answer this node, itself included",
                node.cluster.clock.reachable().len() as f64,
            ),
            (
                "clock_offset_seconds",
                "This node's wall clock minus cluster time",
                node.cluster.clock.offset().unwrap_or(0) as f64 / 1e6,
            ),
            (
                "unfit",
                "Whether this node takes no firings because it could not start them",
                f64::from(node.exec.fitness.handicap().is_some()),
            ),
            (
                "running",
                "Runs that are going on this node",
                node.exec.runner.active() as f64,
            ),
            (
                "leases",
                "Open leases of nodes and clients",
                state.leases().len() as f64,
            ),
            (
                "undeliverable",
                "URLs and recipients that this node's alerts or mail do not reach",
                node.exec.undelivered.problems(state).len() as f64,
            ),
        ] {
            add_gauge(all, name, help, value);
        }
    }
}

fn add_gauge(all: &mut Registry, name: &str, help: &str, value: f64) {
    let gauge = Real::default();
    gauge.set(value);
    all.register(name, help, gauge);
}

fn add_jobs(all: &mut Registry, mut view: View) {
    let mut health = view.health();
    let count =
        |matches: fn(&JobHealth) -> bool| health.iter().filter(|job| matches(job)).count() as f64;
    for (name, help, value) in [
        ("jobs", "Jobs in the cluster", count(|_| true)),
        (
            "jobs_failing",
            "Jobs whose last verdict was trouble",
            count(|job| job.failing),
        ),
        (
            "jobs_overdue",
            "Jobs with a firing that has waited for over a minute",
            count(|job| job.overdue > OVERDUE),
        ),
    ] {
        add_gauge(all, name, help, value);
    }

    health.sort_by_key(|job| !job.failing && job.overdue <= OVERDUE);
    let mut by_job = |name, help, value: &dyn Fn(&JobHealth) -> Option<f64>| {
        let family = Labelled::<Real>::default();
        for (job, value) in health
            .iter()
            .take(JOB_SERIES)
            .filter_map(|job| Some((job, value(job)?)))
        {
            // `job` is the label that Prometheus gives to the scrape. A name has no character that needs escaping.
            family
                .get_or_create(&[("name", job.name.to_string())])
                .set(value);
        }
        all.register(name, help, family);
    };

    by_job(
        "job_last_success_timestamp_seconds",
        "When a firing last succeeded",
        &|job| Some(job.last_success?.secs() as f64),
    );
    by_job(
        "job_last_duration_seconds",
        "How long the job's last run that has ended took",
        &|job| Some(view.last_duration(job.id)?.as_secs_f64()),
    );
    by_job(
        "job_failing",
        "Whether the job's last verdict was trouble",
        &|job| Some(job.failing.into()),
    );
    by_job(
        "job_overdue_seconds",
        "How long its oldest waiting firing has been due",
        &|job| Some(job.overdue.as_secs() as f64),
    );
}
