//! The routes with which an administrator changes something.

use std::collections::BTreeSet;

use onecron_client::api::{Control, Done, Upload};
use onecron_core::{JobName, Time, model::Scope, request::Effect, view::Preview};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::routes::{ADMIN, Answer, Asked, Nothing, Period, Reply, Routes};
use crate::api::server::{apply, control};

pub(super) fn add(routes: &mut Routes) {
    let period = |pause: Pause| pause.period.map(|period| period.0);
    order(routes, "POST /v1/jobs/{job}/run", "Start a job now", |job, Nothing {}| Control::Run { job });
    order(
        routes,
        "POST /v1/jobs/{job}/kill",
        "Stop a job's runs, and drop those that wait",
        |job, Nothing {}| Control::Kill { job },
    );
    order(routes, "POST /v1/jobs/{job}/pause", "Skip a job's firings", move |job, pause| Control::Pause {
        job: Some(job),
        period: period(pause),
    });
    order(routes, "POST /v1/jobs/{job}/resume", "End a job's pause", |job, Nothing {}| Control::Resume {
        job: Some(job),
    });
    order(
        routes,
        "POST /v1/jobs/{job}/backfill",
        "Run the firings of a period that did not run",
        |job, Backfill { from, to, force }| Control::Backfill {
            job,
            from,
            to: to.unwrap_or("now".into()),
            force,
        },
    );
    order(routes, "POST /v1/pause", "Skip the firings of all jobs", move |_, pause| Control::Pause {
        job: None,
        period: period(pause),
    });
    order(routes, "POST /v1/resume", "End the pause of all jobs", |_, Nothing {}| Control::Resume {
        job: None,
    });
    order(
        routes,
        "POST /v1/locks/{name}/release",
        "Take a lock from its holder",
        |lock, Release { force }| Control::Release { lock, force },
    );
    order(
        routes,
        "POST /v1/locks/{name}/reset",
        "Lift a fence that lies in the future, and the interval check",
        |lock, Nothing {}| Control::Reset { lock },
    );
    order(routes, "POST /v1/nodes/{node}/drain", "Give a node no new work", |node, Nothing {}| {
        Control::Drain { node, drained: true }
    });
    order(routes, "POST /v1/nodes/{node}/resume", "Give a drained node work again", |node, Nothing {}| {
        Control::Drain { node, drained: false }
    });
    order(routes, "DELETE /v1/nodes/{node}", "Take a node out of the cluster", |node, Nothing {}| {
        Control::Remove { node }
    });
    order(
        routes,
        "DELETE /v1/programs/{program}",
        "Remove a program's in-process jobs",
        |program, Nothing {}| Control::Forget { program },
    );
    order(routes, "DELETE /v1/tokens/{name}", "Revoke an API token", |name, Nothing {}| {
        Control::RevokeToken { name }
    });
    routes.json(
        "POST /v1/tokens",
        ADMIN,
        "Create an API token, which is shown only now",
        |asked: Asked, NewToken { name, scopes }| async move {
            // Never the id of an Idempotency-Key: used again, that would bring a revoked token back.
            Ok(Reply::of(
                control::create_token(&asked.node, fastrand::u64(..), asked.by(), name, scopes).await?,
            ))
        },
    );
    routes.json("POST /v1/apply", ADMIN, "Replace the jobs of one cron file, or only check it", apply_file);
}

#[derive(Serialize, JsonSchema)]
struct Changed {
    /// The job that was meant.
    job: Option<JobName>,
    /// How many jobs, runs or firings it touched.
    count: u32,
    /// The instant by which a run that was started is known.
    scheduled: Option<Time>,
}

fn order<I>(
    routes: &mut Routes,
    route: &'static str,
    summary: &str,
    make: impl Fn(String, I) -> Control + Clone + Send + Sync + 'static,
) where
    I: DeserializeOwned + JsonSchema + Send + 'static,
{
    routes.json(route, ADMIN, summary, move |asked: Asked, input| {
        let order = make(asked.name.clone(), input);
        perform(asked, order)
    });
}

async fn perform(asked: Asked, order: Control) -> Answer<Changed> {
    // A task of its own: a change of members must not be left half made because its caller has gone.
    let task = tokio::spawn(async move { control::perform(&asked.node, asked.id, asked.by(), order).await });
    let Done { job, effect } = task.await.map_err(onecron_protocol::Error::unavailable)??;
    Ok(Reply::of(match effect {
        Effect::Count(count) => Changed { job, count, scheduled: None },
        Effect::Started(at) => Changed { job, count: 1, scheduled: Some(at) },
        Effect::Files { .. } => Changed { job, count: 1, scheduled: None },
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Pause {
    /// It resumes by itself after this long.
    #[serde(rename = "for")]
    period: Option<Period>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Backfill {
    from: String,
    /// By default now.
    to: Option<String>,
    /// Also the firings that have run, or may have.
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Release {
    /// At once. With this you vouch that the holder's machine is dead.
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewToken {
    name: String,
    scopes: BTreeSet<Scope>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct File {
    /// The file of the job set that it replaces.
    name: String,
    text: String,
    /// The cluster need not have a file of that name.
    #[serde(default)]
    new: bool,
    /// It has a user column.
    #[serde(default)]
    system: bool,
    #[serde(default)]
    allow_empty: bool,
    #[serde(default)]
    dry_run: bool,
}

async fn apply_file(
    asked: Asked,
    File { name, text, new, system, allow_empty, dry_run }: File,
) -> Answer<Preview> {
    let text = onecron_schedule::decode(text.as_bytes()).map_err(|problem| problem.in_file(&name))?;
    let name = crate::exec::files::name_of(name.as_ref());
    let upload = Upload { path: name.clone(), name, may_be_new: new, system, text, allow_empty, dry_run };
    Ok(Reply::of(apply::apply(&asked.node, asked.id, asked.by(), upload).await?))
}
