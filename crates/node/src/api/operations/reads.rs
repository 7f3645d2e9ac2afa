//! The operations that change nothing.

use std::time::Duration;

use bytes::Bytes;
use onecron_core::view::{Edge, Search, View, parse_moment};
use onecron_protocol::{
    Error, JobName, Problem, Scope, Time, Token,
    operation::*,
    view::{Audit, CallerView, LockView, Why},
};
use onecron_schedule::{Schedule, Zone};

use super::{Asked, Handled, Table, look::look, status};
use crate::{base::blocking, cluster::backup};

const DEFAULT_PAGE_ROWS: usize = 100;

pub fn add(table: &mut impl Table) {
    table.route(status::get_status);
    table.route(explain_firing);
    table.route(get_audit);
    table.route(list_locks);
    table.route(get_lock);
    table.route(check_fence);
    table.route(list_next_firings);
    table.route(list_scopes);
    table.route(get_caller);
    table.route(export_jobs);

    table.download("application/octet-stream", get_backup);
    table.download("application/x-pem-file", get_authority);
    table.download(
        "application/openmetrics-text; version=1.0.0; charset=utf-8",
        get_metrics,
    );

    table.call(get_firing);
    table.route(preview_backfill);
    table.call(search_job);
}

pub(super) fn page_size(limit: Option<usize>) -> Result<usize, Problem> {
    let size = limit.unwrap_or(DEFAULT_PAGE_ROWS);
    if !(1..=PAGE_ROWS).contains(&size) {
        return Err(Problem::new(
            "the limit is out of range",
            format!("ask for 1 to {PAGE_ROWS} at a time"),
        ));
    }
    Ok(size)
}

/// Makes a page of up to one row more than its size, each with its cursor.
pub(super) fn paged<T>(mut seen: Seen<Vec<(String, T)>>, size: usize) -> Seen<Vec<T>> {
    if seen.data.len() > size {
        seen.next = Some(seen.data[size - 1].0.clone());
    }
    seen.map(|rows| rows.into_iter().take(size).map(|(_, row)| row).collect())
}

async fn get_firing(asked: Asked, request: GetFiring) -> Handled<FiringRuns> {
    let firing = |view: &mut View| {
        let job = asked.find_job(view.state(), &request.job)?;
        let (mut runs, open) = view.firing(job, request.scheduled);
        if request.only_last_rerun {
            runs = view.last_rerun(job, request.scheduled);
        }
        Ok(FiringRuns { runs, open })
    };
    look(&asked, firing).await
}

async fn explain_firing(asked: Asked, request: ExplainFiring) -> Handled<Why> {
    let why = |view: &mut View| {
        Ok(view.why(
            asked.find_job(view.state(), &request.job)?,
            request.time.as_deref(),
        )?)
    };
    look(&asked, why).await
}

async fn get_audit(asked: Asked, request: GetAudit) -> Handled<Audit> {
    let period = request
        .since
        .map_or(Duration::from_secs(86_400), |since| since.0);
    look(&asked, |view| Ok(view.audit(period))).await
}

async fn list_locks(asked: Asked, request: ListLocks) -> Handled<Vec<LockView>> {
    let size = page_size(request.limit)?;
    let after = request.after.unwrap_or_default();

    let rows = |view: &mut View| {
        let wanted = view
            .locks_after(&after)
            .filter(|lock| !request.held || lock.state != "free");
        Ok(wanted
            .take(size + 1)
            .map(|lock| (format!("{}:{}", lock.kind, lock.name), lock))
            .collect())
    };
    Ok(paged(look(&asked, rows).await?, size))
}

async fn get_lock(asked: Asked, request: GetLock) -> Handled<LockView> {
    look(&asked, |view| {
        let name = match request.name.strip_prefix("lock:") {
            Some(name) => format!("lock:{}", asked.caller.whole_name(name)),
            None => asked.caller.whole_name(&request.name),
        };
        view.lock(&name).map_err(Error::NotFound)
    })
    .await
}

async fn check_fence(asked: Asked, request: CheckFence) -> Handled<bool> {
    let state = asked.node.cluster.current().await?;
    Ok(Seen::of(state.is_held_by(
        &asked.caller.whole_name(&request.name),
        Token(request.token),
    )))
}

async fn list_next_firings(asked: Asked, request: ListNextFirings) -> Handled<Vec<Time>> {
    let schedule: Schedule = request.expression.parse()?;
    let size = page_size(request.limit)?;
    let zone = request.tz.as_deref().map_or(Ok(Zone::utc()), Zone::named)?;
    let now = asked.node.cluster.clock.now();
    let after = parse_moment(
        request.after.as_deref().unwrap_or("now"),
        &zone,
        now,
        Edge::Start,
    )?;

    let firings = |_: &mut View| {
        let firings = schedule.firings(&zone, after.secs()).take(size);
        Ok(firings.map(|firing| Time::from_secs(firing.at)).collect())
    };
    look(&asked, firings).await
}

async fn preview_backfill(asked: Asked, request: PreviewBackfill) -> Handled<Vec<Time>> {
    let mut warning = None;
    let firings = |view: &mut View| {
        let job = asked.find_job(view.state(), &request.job)?;
        let all = view.firings(job, &request.from, request.to.as_deref().unwrap_or("now"))?;
        warning = view.warn_of_backfill(job, &all, request.force);
        Ok(view.state().backfillable(job, &all, request.force))
    };
    let seen = look(&asked, firings).await?;
    Ok(Seen { warning, ..seen })
}

async fn search_job(asked: Asked, request: SearchJob) -> Handled<JobName> {
    let search = if asked.caller.has(Scope::Read) {
        Search::NamesAndCommands
    } else {
        Search::Names
    };
    let find = |view: &mut View| {
        let whole_name = asked.caller.whole_name(&request.text);
        let text = if view.state().find_job(&whole_name).is_ok() {
            &whole_name
        } else {
            &request.text
        };
        view.state()
            .search_job(text, search)
            .map_err(Error::NotFound)
    };
    look(&asked, find).await
}

async fn list_scopes(asked: Asked, _: ListScopes) -> Handled<Vec<Scope>> {
    Ok(Seen::of(asked.caller.scopes()))
}

async fn get_caller(asked: Asked, _: GetCaller) -> Handled<CallerView> {
    let cluster = &asked.node.cluster;
    let state = cluster.replica.state();
    Ok(Seen::of(CallerView {
        time: cluster.clock.now(),
        timezone: state
            .settings()
            .map(|settings| settings.timezone.to_string()),
        name: asked.by().to_string(),
        team: asked.caller.team().map(str::to_owned),
        scopes: asked.caller.scopes(),
        signed_in: asked.session.is_some(),
    }))
}

async fn export_jobs(asked: Asked, request: ExportJobs) -> Handled<String> {
    look(&asked, |view| {
        let file = request.file.map(|name| asked.caller.whole_name(&name));
        view.export(file.as_deref()).map_err(Error::NotFound)
    })
    .await
}

async fn get_backup(asked: Asked, _: GetBackup) -> Handled<Bytes> {
    look(&asked, |view| Ok(backup::encode(view.state()).into())).await
}

async fn get_authority(asked: Asked, _: GetAuthority) -> Handled<String> {
    Ok(Seen::of(crate::api::certificates::authorities(
        &asked.node.config.secret,
    )?))
}

async fn get_metrics(Asked { node, caller, .. }: Asked, _: GetMetrics) -> Handled<String> {
    let _turn = node.readers.acquire().await;
    let state = caller.sight(node.cluster.replica.state());
    Ok(Seen::of(blocking(|| {
        node.metrics.render(&node, &state, caller.team().is_none())
    })))
}
