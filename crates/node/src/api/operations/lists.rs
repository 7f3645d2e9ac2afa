//! The lists of jobs, runs, files and changes, with their filters.

use onecron_core::view::{Cursor, JobCursor, JobFilter, RunFilter, View, Which};
use onecron_protocol::{
    Error, Problem,
    operation::{
        GetUpcoming, LatestRuns, ListChanges, ListFiles, ListJobs, ListRuns, MOST_DAYS, Period,
    },
    view::{Change, FileView, JobRow, RunView, Upcoming},
};

use super::{
    Asked, Handled, Table,
    look::look,
    reads::{page_size, paged},
};

/// Records that come with each job.
const RECENT: usize = 10;

pub fn add(table: &mut impl Table) {
    table.route(list_jobs);
    table.route(get_upcoming);
    table.route(list_files);
    table.route(list_changes);
    table.route(list_runs);
    table.call(latest_runs);
}

fn job_filter(
    asked: &Asked,
    text: String,
    file: Option<String>,
    team: Option<String>,
) -> JobFilter {
    let file = file.map(|name| asked.caller.whole_name(&name));
    JobFilter {
        text,
        state: None,
        file,
        team,
    }
}

async fn list_jobs(asked: Asked, request: ListJobs) -> Handled<Vec<JobRow>> {
    let size = page_size(request.limit)?;
    let recent = request.recent.unwrap_or(RECENT).min(RECENT);
    let after: Option<JobCursor> = request.after.as_deref().map(str::parse).transpose()?;
    if request
        .days
        .is_some_and(|days| !(1..=MOST_DAYS).contains(&days))
    {
        let hint = format!("ask for 1 to {MOST_DAYS}");
        return Err(Problem::new("the number of days is out of range", hint).into());
    }
    let filter = JobFilter {
        state: request.state,
        ..job_filter(&asked, request.matching, request.file, request.team)
    };

    let rows = |view: &mut View| {
        let dates = request
            .days
            .map(|count| view.last_dates(count, request.tz.as_deref()))
            .transpose()?;
        let order = request.sort.unwrap_or_default();
        let jobs = view
            .list_jobs(&filter, order, after.as_ref(), size + 1)
            .map_err(Error::NotFound)?;

        let rows = jobs.into_iter().map(|(cursor, id, job)| {
            let days = dates
                .as_ref()
                .map(|dates| view.days(id, dates))
                .unwrap_or_default();
            let recent = view.recent(&job.name, recent);
            (cursor.to_string(), JobRow { job, recent, days })
        });
        Ok(rows.collect())
    };
    Ok(paged(look(&asked, rows).await?, size))
}

async fn get_upcoming(asked: Asked, request: GetUpcoming) -> Handled<Upcoming> {
    let filter = job_filter(&asked, request.matching, request.file, request.team);
    look(&asked, |view| {
        view.upcoming(&filter).map_err(Error::NotFound)
    })
    .await
}

async fn list_files(asked: Asked, request: ListFiles) -> Handled<Vec<FileView>> {
    let size = page_size(request.limit)?;
    let rows = |view: &mut View| {
        let files = view.files_after(&request.after.unwrap_or_default(), size + 1);
        Ok(files
            .into_iter()
            .map(|file| (file.name.clone(), file))
            .collect())
    };
    Ok(paged(look(&asked, rows).await?, size))
}

async fn list_changes(asked: Asked, request: ListChanges) -> Handled<Vec<Change>> {
    let limit = page_size(request.limit)?;
    let changes = |view: &mut View| {
        let job = request
            .job
            .map(|name| asked.find_job(view.state(), &name))
            .transpose()?;
        Ok(view.changes(job, limit))
    };
    look(&asked, changes).await
}

fn run_filter(
    asked: &Asked,
    view: &View,
    job: Option<String>,
    only_trouble: bool,
    since: Option<Period>,
    node: Option<String>,
) -> Result<RunFilter, Error> {
    Ok(RunFilter {
        job: job
            .map(|name| asked.find_job(view.state(), &name))
            .transpose()?,
        only_trouble,
        since: since.map(|period| view.now() - period.0),
        node,
    })
}

async fn list_runs(asked: Asked, request: ListRuns) -> Handled<Vec<RunView>> {
    let size = page_size(request.limit)?;
    let before = request.after.as_deref().map(parse_cursor).transpose()?;
    let which = if request.going {
        Which::Going
    } else {
        Which::All
    };

    let rows = |view: &mut View| {
        let filter = run_filter(
            &asked,
            view,
            request.job,
            request.failed,
            request.since,
            request.node,
        )?;
        let runs = view
            .runs_before(&filter, before, size + 1, which)
            .into_iter();
        Ok(runs
            .map(|(cursor, run)| (cursor.map(|number| number.to_string()).join("-"), run))
            .collect())
    };
    Ok(paged(look(&asked, rows).await?, size))
}

fn parse_cursor(text: &str) -> Result<Cursor, Problem> {
    let numbers: Option<Vec<u64>> = text.split('-').map(|number| number.parse().ok()).collect();
    let cursor = numbers.and_then(|numbers| Cursor::try_from(numbers).ok());
    cursor.ok_or_else(|| Problem::new("`after` is not a cursor", "pass what `next` held"))
}

async fn latest_runs(asked: Asked, request: LatestRuns) -> Handled<Vec<RunView>> {
    let runs = |view: &mut View| {
        let filter = run_filter(
            &asked,
            view,
            request.job,
            request.failed,
            request.since,
            request.node,
        )?;
        Ok(view.latest_runs(&filter, request.limit as usize))
    };
    look(&asked, runs).await
}
