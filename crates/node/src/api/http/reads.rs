//! The routes that change nothing.

use onecron_client::api::{FoundRun, Seen};
use onecron_core::{
    Problem, Time,
    model::{Scope, Token},
    view::{Cursor, Edge, JobView, LockView, Recent, RunView, View, parse_moment},
};
use onecron_protocol::Error;
use onecron_schedule::{Schedule, Zone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::routes::{ADMIN, ANY, Answer, Asked, Nothing, Period, READ, Reply, Routes};
use crate::{
    api::server::{
        calls::fetch_output,
        queries::{self, job, look},
    },
    base::blocking,
    cluster::backup,
};

/// Rows of a page: by default, and at most.
const PAGE: (usize, usize) = (100, 10_000);
/// Records that come with each job.
const RECENT: usize = 10;

pub(super) fn add(routes: &mut Routes) {
    routes.json("GET /v1/status", READ, "The cluster's health, leader, nodes and clocks", |asked: Asked, Nothing {}| async move {
        Ok(queries::status(&asked.node, &asked.caller).await?.into())
    });
    routes.json("GET /v1/jobs", READ, "The jobs, by name", jobs);
    routes.json("GET /v1/runs", READ, "The history, newest first", runs);
    routes.json(
        "GET /v1/jobs/{job}/why",
        READ,
        "What became of a firing",
        |asked: Asked, When { time }| async move {
            Ok(look(&asked.node, |view| Ok(view.why(job(view, &asked.name)?, time.as_deref())?))
                .await?
                .into())
        },
    );
    routes.json("GET /v1/jobs/{job}/output", READ, "A piece of a run's output", output);
    routes.json(
        "GET /v1/audit",
        READ,
        "The history, checked against the schedules",
        |asked: Asked, Since { since }| async move {
            let period = since.map_or(std::time::Duration::from_secs(86_400), |since| since.0);
            Ok(look(&asked.node, |view| Ok(view.audit(period))).await?.into())
        },
    );
    routes.json("GET /v1/locks", ANY, "The lock map: the jobs' locks, then the programs'", locks);
    routes.json("GET /v1/locks/{name}", ANY, "One lock", |asked: Asked, Nothing {}| async move {
        let find = |view: &mut View| Ok(view.locks(Some(&asked.name)).map_err(Error::NotFound)?.remove(0));
        Ok(look(&asked.node, find).await?.into())
    });
    routes.json("GET /v1/next", READ, "The next firings of an expression", next);
    routes.json("GET /v1/scopes", ANY, "What the caller may do", |asked: Asked, Nothing {}| async move {
        Ok(Reply::of(Vec::from_iter(
            [Scope::Read, Scope::Lock, Scope::Admin].into_iter().filter(|scope| asked.caller.has(*scope)),
        )))
    });
    routes.json("GET /v1/export", ADMIN, "The job set as text", |asked: Asked, Which { file }| async move {
        Ok(look(&asked.node, |view| view.export(file.as_deref()).map_err(Error::NotFound)).await?.into())
    });
    routes.json("GET /v1/tokens", ADMIN, "The API tokens", |asked: Asked, Nothing {}| async move {
        Ok(look(&asked.node, |view| Ok(view.state().api_tokens(&asked.node.authorities))).await?.into())
    });
    routes.raw("GET /v1/backup", ADMIN, "A backup file", "application/octet-stream", |asked| async move {
        let Seen { data, stale } = look(&asked.node, |view| Ok(backup::encode(view.state()))).await?;
        Ok(stale.map_or(Ok(data), |why| Err(Error::Unavailable(why)))?)
    });
    routes.raw(
        "GET /v1/ca",
        ANY,
        "The certificate of the cluster's authority",
        "application/x-pem-file",
        |asked| async move { Ok(asked.node.config.secret.authorities()?) },
    );
    let open_metrics = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    routes.raw("GET /metrics", READ, "This node's metrics", open_metrics, |Asked { node, .. }| async move {
        let _turn = node.readers.acquire().await;
        Ok(blocking(|| node.metrics.render(&node, &node.cluster.replica.state())))
    });
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct When {
    /// The last firing up to this time. Without an offset it is in the job's zone. By default now.
    time: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Since {
    /// By default `24h`.
    since: Option<Period>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Which {
    /// By default all, each under a heading.
    file: Option<String>,
}

fn page_size(limit: Option<usize>) -> Result<usize, Problem> {
    let out_of_range =
        || Problem::new("the limit is out of range", format!("ask for 1 to {} at a time", PAGE.1));
    Some(limit.unwrap_or(PAGE.0)).filter(|limit| (1..=PAGE.1).contains(limit)).ok_or_else(out_of_range)
}

/// Makes a page of up to one row more than its size, each with its cursor.
fn paged<T>(seen: Seen<Vec<(String, T)>>, size: usize) -> Reply<Vec<T>> {
    let Reply { data: rows, stale, .. } = seen.into();
    let next = (rows.len() > size).then(|| rows[size - 1].0.clone());
    Reply { data: rows.into_iter().take(size).map(|(_, row)| row).collect(), next, stale }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct JobsWanted {
    limit: Option<usize>,
    #[serde(default)]
    after: String,
    /// Only those with this text in their name or command.
    #[serde(default)]
    matching: String,
}

#[derive(Serialize, JsonSchema)]
struct JobRow {
    #[serde(flatten)]
    job: JobView,
    /// Newest first.
    recent: Vec<Recent>,
}

async fn jobs(asked: Asked, JobsWanted { limit, after, matching }: JobsWanted) -> Answer<Vec<JobRow>> {
    let size = page_size(limit)?;
    let rows = |view: &mut View| {
        let jobs: Vec<_> = view.jobs_after(&after, &matching).take(size + 1).collect();
        Ok(jobs
            .into_iter()
            .map(|job| (job.name.to_string(), JobRow { recent: view.recent(&job.name, RECENT), job }))
            .collect())
    };
    Ok(paged(look(&asked.node, rows).await?, size))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunsWanted {
    limit: Option<usize>,
    after: Option<String>,
    /// A job's exact name.
    job: Option<String>,
    /// Only the runs that have not ended.
    #[serde(default)]
    going: bool,
}

async fn runs(
    asked: Asked,
    RunsWanted { limit, after, job: name, going }: RunsWanted,
) -> Answer<Vec<RunView>> {
    let size = page_size(limit)?;
    let read = |text: String| {
        let numbers = text.split('-').map(|number| number.parse().ok()).collect::<Option<Vec<u64>>>();
        numbers
            .and_then(|numbers| Cursor::try_from(numbers).ok())
            .ok_or(Problem::new("`after` is not a cursor", "pass what `next` held"))
    };
    let before = after.map(read).transpose()?;
    let rows = |view: &mut View| {
        let runs = view.runs_before(name.map(|name| job(view, &name)).transpose()?, before, size + 1, going);
        Ok(runs
            .into_iter()
            .map(|(cursor, run)| (cursor.map(|number| number.to_string()).join("-"), run))
            .collect())
    };
    Ok(paged(look(&asked.node, rows).await?, size))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LocksWanted {
    limit: Option<usize>,
    #[serde(default)]
    after: String,
    /// Only the locks that are not free.
    #[serde(default)]
    held: bool,
}

async fn locks(asked: Asked, LocksWanted { limit, after, held }: LocksWanted) -> Answer<Vec<LockView>> {
    let size = page_size(limit)?;
    let rows = |view: &mut View| {
        let wanted = view.locks_after(&after).filter(|lock| !held || lock.state != "free");
        Ok(wanted.take(size + 1).map(|lock| (format!("{}:{}", lock.kind, lock.name), lock)).collect())
    };
    Ok(paged(look(&asked.node, rows).await?, size))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OutputWanted {
    /// The run's token. By default the latest run.
    run: Option<u64>,
    #[serde(default)]
    offset: u64,
}

#[derive(Serialize, JsonSchema)]
struct OutputPiece {
    run: RunView,
    /// Bytes before `text` that were not kept.
    dropped: u64,
    /// What is not UTF-8 is replaced.
    text: String,
    /// Where the next piece starts.
    offset: u64,
    /// The run has ended, and this is the end of its output.
    complete: bool,
}

async fn output(asked: Asked, OutputWanted { run, offset }: OutputWanted) -> Answer<OutputPiece> {
    let Reply { data: found, stale, .. } =
        queries::find_run(&asked.node, &asked.name, run.map(Token)).await?.into();
    let no_run = || Error::NotFound(Problem::new("there is no such run on record", "/v1/runs lists them"));
    let FoundRun { run, tail } = found.ok_or_else(no_run)?;
    let (node, token) = run.node.as_ref().zip(run.token).ok_or_else(no_run)?;
    let piece = match (fetch_output(&asked.node, node, token, offset).await, tail) {
        // The cluster keeps the end of a failed run's output.
        (Err(_), Some(tail)) => {
            OutputPiece { run, dropped: 0, text: tail.to_string(), offset, complete: true }
        }
        (fetched, _) => {
            let output = fetched?;
            // A character that is cut in two comes whole with the next piece.
            let cut = output.bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
            let bytes = &output.bytes
                [..output.bytes.len() - if output.complete || cut == output.bytes.len() { 0 } else { cut }];
            let (text, offset) = (
                String::from_utf8_lossy(bytes).into(),
                offset.saturating_add(output.dropped + bytes.len() as u64),
            );
            OutputPiece { run, dropped: output.dropped, text, offset, complete: output.complete }
        }
    };
    Ok(Reply { data: piece, next: None, stale })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NextWanted {
    expression: String,
    /// By default UTC.
    tz: Option<String>,
    /// Firings strictly after this time. By default now.
    after: Option<String>,
    limit: Option<usize>,
}

async fn next(asked: Asked, NextWanted { expression, tz, after, limit }: NextWanted) -> Answer<Vec<Time>> {
    let (schedule, size) = (expression.parse::<Schedule>()?, page_size(limit)?);
    let zone = tz.as_deref().map_or(Ok(Zone::utc()), Zone::named)?;
    let after =
        parse_moment(after.as_deref().unwrap_or("now"), &zone, asked.node.cluster.clock.now(), Edge::Start)?;
    let firings = |_: &mut View| {
        Ok(schedule
            .firings(&zone, after.secs())
            .take(size)
            .map(|firing| Time::from_secs(firing.at))
            .collect())
    };
    Ok(look(&asked.node, firings).await?.into())
}
