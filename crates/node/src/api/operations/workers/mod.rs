//! The worker protocol's `claim`. The node keeps a lease and a scheduler for each worker, at a [`desk`].
//!
//! `heartbeat` and `finish` are in [`reports`](super::reports), and need no desk.

mod desk;

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

pub use desk::Desks;
use onecron_core::{State, limits, model::Run};
use onecron_protocol::{
    Error, NodeName, Part, Problem, Profile, Token,
    operation::{Assignment, ClaimRuns, Claimed, RunId, Seen},
    renewal_pause,
};
use onecron_schedule::CronFile;

use super::{Asked, Handled, files::file_of_program, locks::DEFAULT_TERM, waiting_time};
use crate::cluster::Cluster;
use desk::Worker;

/// Under the idle limit of common proxies.
const DEFAULT_WAIT: Duration = Duration::from_secs(20);

/// Which worker is asking, and the last run that it has been told of.
#[derive(Clone, Copy)]
struct Cursor {
    worker: u64,
    last_run: Token,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{}", self.worker, self.last_run)
    }
}

impl FromStr for Cursor {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let parse = || {
            let (worker, last_run) = text.split_once('-')?;
            Some(Self {
                worker: u64::from_str_radix(worker, 16).ok()?,
                last_run: Token(last_run.parse().ok()?),
            })
        };
        parse().ok_or_else(|| {
            Problem::new(
                "the cursor is not valid",
                "pass the one from the last answer, or none in a process's first claim",
            )
        })
    }
}

pub async fn claim_runs(asked: Asked, request: ClaimRuns) -> Handled<Claimed> {
    let file = file_of_program(&asked, &request.program, &request.jobs)?;
    let mut wait = waiting_time(request.wait, DEFAULT_WAIT)?;
    let mut cursor = match &request.cursor {
        Some(text) => text.parse()?,
        None => {
            // Runs that came with a first answer would be lost with it.
            wait = Duration::ZERO;
            Cursor {
                worker: fastrand::u64(..1 << 48),
                last_run: Token(0),
            }
        }
    };

    let worker = describe(&request, file, cursor.worker)?;
    let desk = asked.node.desks.desk_for(&asked, &worker).await?;
    let mut runs = Vec::new();
    if request.cursor.is_some() {
        let state = desk
            .wait_for_runs(&asked.node, cursor.last_run, wait)
            .await?;
        for (token, run) in state.runs_granted_after(&worker.name, cursor.last_run) {
            cursor.last_run = token;
            if let Some(safe_for) = safe_time(&asked.node.cluster, token, run).await? {
                runs.extend(assignment(&state, &worker, token, run, safe_for));
            }
        }
    }
    Ok(Seen::of(Claimed {
        cursor: cursor.to_string(),
        runs,
    }))
}

/// A run whose answer was lost may have little of its lease left, or none. `None` if it has ended.
async fn safe_time(cluster: &Cluster, token: Token, run: &Run) -> Result<Option<Duration>, Error> {
    let (mut renewed, now) = (run.granted, cluster.clock.now());
    if run.lease.is_none()
        || now.since(run.granted) > renewal_pause(run.own_term.unwrap_or_default())
    {
        if cluster
            .keep_run(RunId {
                job: run.task.job,
                token,
            })
            .await?
            .is_none()
        {
            return Ok(None);
        }
        renewed = now;
    }
    Ok(Some(run.safe_until(renewed).since(cluster.clock.now())))
}

fn describe(request: &ClaimRuns, file: Arc<CronFile>, id: u64) -> Result<Worker, Problem> {
    let label = request.worker.as_deref().unwrap_or("worker");
    if label.contains('/') {
        return Err(Problem::new(
            "`worker` has a slash",
            "use letters, digits and - _ .",
        ));
    }
    let name: NodeName = format!("{}/{label}-{id:x}", file.name).parse()?;

    let within = |what: &str, given: Option<u32>, most: u32| match given.unwrap_or(1) {
        number if (1..=most).contains(&number) => Ok(number),
        _ => Err(Problem::new(
            format!("`{what}` is out of range"),
            format!("use 1 to {most}"),
        )),
    };
    let profile = Profile {
        tags: request.tags.clone(),
        zone: request.zone.clone(),
        weight: within("weight", request.weight, limits::WEIGHT)?,
        max_running: within("max_running", request.max_running, limits::RUNNING)?,
    };
    Ok(Worker {
        name,
        id,
        file,
        profile,
        term: request.lease.map_or(DEFAULT_TERM, |term| term.0),
    })
}

/// `None` if the worker has no code for it, because its job has been removed since the grant. It is then lost.
fn assignment(
    state: &State,
    worker: &Worker,
    token: Token,
    run: &Run,
    safe_for: Duration,
) -> Option<Assignment> {
    let task = &run.task;
    let spec = match state.live(task.job) {
        Some((_, spec)) => spec,
        None => {
            let name = &state.job(task.job)?.name;
            worker.file.jobs().find(|own| own.name == *name)?
        }
    };
    let plan = spec.plan();
    let handler = plan
        .handler
        .as_ref()
        .unwrap_or(&plan.name)
        .strip_prefix(&worker.file.name)?
        .strip_prefix('/')?;
    let (shard, shards, item) = match &task.part {
        Part::Shard { index, of } => (Some(*index), Some(*of), None),
        Part::Item { text, .. } => (None, None, Some(text.clone())),
        Part::Whole | Part::Node(_) => (None, None, None),
    };

    Some(Assignment {
        run: RunId {
            job: task.job,
            token,
        }
        .to_string(),
        handler: handler.into(),
        job: spec.name.clone(),
        scheduled: task.scheduled,
        token,
        attempt: task.attempt,
        shard,
        shards,
        lists_items: plan.lists_items && task.part == Part::Whole,
        item,
        key: task.key().map(Into::into),
        payload: task.payload().map(Into::into),
        params: task.params(&plan.params).collect(),
        heartbeat_ms: renewal_pause(run.own_term?).as_millis() as u64,
        safe_for_ms: safe_for.as_millis() as u64,
    })
}
