//! One job as a resource: `GET`, `PUT` and `DELETE`.

use std::sync::Arc;

use onecron_core::{
    request::{Action, Precondition},
    view::View,
};
use onecron_protocol::{
    Error, JobName, Problem, Scope,
    operation::{APPLY, DeleteJob, GetJob, JobDefinition, JobVersion, PutJob, Seen},
    view::JobDetail,
};
use onecron_schedule::{CronFile, FileKind};

use super::{
    Asked, Handled, Table,
    files::{check_urls, take_turn},
    look::{best_state, work_on},
};

const REST_PER_JOB: std::time::Duration = std::time::Duration::from_nanos(250);

pub fn add(table: &mut impl Table) {
    table.route(get_job);
    table.route(put_job);
    table.route(delete_job);
}

async fn get_job(asked: Asked, request: GetJob) -> Handled<JobDetail> {
    let Asked { node, caller, .. } = &asked;
    let (whole, stale) = best_state(node).await;
    let _turn = node.readers.acquire().await;

    let show = |view: &mut View| {
        let job = asked.find_job(view.state(), &request.job)?;
        let may_change = caller.has(Scope::Apply) || caller.owns_job(&whole, job);
        if !may_change {
            caller.check(node, &[Scope::Read])?;
        }
        let mut detail = view.show(job).map_err(Error::NotFound)?;
        if let Some(file) = view.state().resource(&detail.job.name) {
            detail.version = Some(file.version());
            // It may hold passwords.
            if may_change {
                detail.definition = file.definition().cloned();
            }
        }
        Ok(detail)
    };
    let seen = work_on(node, &caller.sight(whole.clone()), stale, show)?;
    Ok(Seen {
        version: seen.data.version.clone(),
        ..seen
    })
}

/// The values of `If-Match` and `If-None-Match`.
fn precondition(
    if_match: Option<&str>,
    if_none_match: Option<&str>,
) -> Result<Precondition, Problem> {
    let version = |tag: &str| tag.trim().trim_matches('"').to_owned();
    match (if_match.map(str::trim), if_none_match.map(str::trim)) {
        (None, None) => Ok(Precondition::None),
        (None, Some("*")) => Ok(Precondition::Absent),
        (Some("*"), None) => Ok(Precondition::Present),
        (Some(tags), None) => Ok(Precondition::Version(
            tags.split(',').map(version).collect(),
        )),
        (_, Some(_)) => Err(Problem::new(
            "the request's condition is not valid",
            "use either If-Match with a version, or If-None-Match with *",
        )),
    }
}

/// A `lock` token is enough for a job that runs the code of its own program.
fn check_right(asked: &Asked, file: &CronFile) -> Result<(), Error> {
    let state = asked.node.cluster.replica.state();
    let has_owner = state
        .file(file.program())
        .is_some_and(|program| program.owner.is_some());
    if file.kind == FileKind::Program
        && has_owner
        && asked.caller.owns_program(&state, file.program())
    {
        return Ok(());
    }
    asked.caller.check(&asked.node, APPLY)
}

async fn set_job(
    asked: &Asked,
    job: JobName,
    file: Option<Arc<CronFile>>,
    precondition: Precondition,
) -> Result<(), Error> {
    // One with a group or in a chain makes the state machine and the schedulers look at every job, so a `lock` token
    // has to pause in between.
    if !asked.caller.has(Scope::Apply) {
        let jobs = asked.node.cluster.replica.state().jobs_remembered() as u32;
        take_turn(&asked.node, REST_PER_JOB * jobs).await;
    }

    let action = Action::SetJob {
        job,
        file,
        precondition,
    };
    asked
        .node
        .cluster
        .operate_signed(asked.sign(action))
        .await
        .map(drop)
}

async fn put_job(asked: Asked, request: PutJob) -> Handled<JobVersion> {
    let PutJob {
        job,
        schedule,
        timezone,
        options,
        command,
        http,
        handler,
        params,
        if_match,
        if_none_match,
    } = request;
    let precondition = precondition(if_match.as_deref(), if_none_match.as_deref())?;
    let job: JobName = asked.caller.whole_name(&job).parse()?;
    let definition = JobDefinition {
        schedule,
        timezone,
        options,
        command,
        http,
        handler,
        params,
    };
    let file = CronFile::of_resource(&job, definition).map_err(Error::Refused)?;

    let cluster = &asked.node.cluster;
    let state = cluster.current().await?;
    check_right(&asked, &file)?;
    check_urls(&asked.caller, &file)?;
    // A mistyped handler would never run.
    if let Some(handler) = file.jobs().find_map(|job| job.handler()) {
        let is_registered =
            |program: &Arc<CronFile>| program.lines().iter().any(|line| line.name == handler);
        if !state
            .file(file.program())
            .and_then(|program| program.source.as_ref())
            .is_some_and(is_registered)
        {
            return Err(Problem::new(
                format!("there is no handler {handler}"),
                "start a process of the program that has a job of that name",
            )
            .into());
        }
    }

    let version = file.version();
    set_job(&asked, job.clone(), Some(file), precondition).await?;
    let state = cluster.current().await?;
    let next = state
        .find_job(&job)
        .ok()
        .and_then(|id| View::new(&state, cluster.clock.now()).next_firing(state.job(id)?));
    Ok(Seen {
        version: Some(version.clone()),
        ..Seen::of(JobVersion { job, version, next })
    })
}

async fn delete_job(asked: Asked, request: DeleteJob) -> Handled<()> {
    let precondition = precondition(request.if_match.as_deref(), None)?;
    let job: JobName = asked
        .caller
        .whole_name(&request.job)
        .parse()
        .map_err(Error::NotFound)?;
    let state = asked.node.cluster.current().await?;
    let Some(file) = state.resource(&job) else {
        let message = format!("no job named `{job}` was made through the API");
        return Err(Error::NotFound(Problem::new(
            message,
            "a job of a cron file or a program is removed there",
        )));
    };

    check_right(&asked, file)?;
    set_job(&asked, job, None, precondition).await.map(Seen::of)
}
