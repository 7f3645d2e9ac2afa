//! Delayed tasks in batches, and waiting for a result.

use std::time::Duration;

use onecron_core::{
    Event, State, limits,
    request::{Action, Wish},
    view::View,
};
use onecron_protocol::{
    Error, Input, JobId, Problem, Scope, Time,
    operation::{BookTasks, Changed, FiringResult, GetResult, NewTask, Seen},
};
use onecron_schedule::JobSpec;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Asked, Handled, Table, changes::change_one, waiting_time};
use crate::{base::heavy, cluster::replica::Feed};

/// A job may change thousands of times a second, and many callers may wait for it.
const LOOKING_PAUSE: Duration = Duration::from_millis(20);

pub fn add(table: &mut impl Table) {
    table.route(book_tasks);
    table.route(get_result);
}

pub(super) fn check_key(key: &str) -> Result<(), Problem> {
    if key.is_empty() || key.len() > limits::KEY_BYTES || key.contains(char::is_control) {
        let hint = format!("use 1 to {} bytes of text on one line", limits::KEY_BYTES);
        return Err(Problem::new("the key is not valid", hint));
    }
    Ok(())
}

/// Checks what a run on demand is given.
pub(super) fn wish(spec: &JobSpec, task: NewTask, now: Time) -> Result<Wish, Problem> {
    task.key.as_deref().map(check_key).transpose()?;
    spec.check_params(&task.params, task.payload.as_deref())?;
    if task.at.is_some() && task.delay.is_some() {
        return Err(Problem::new(
            "it has both `at` and `delay`",
            "keep one of the two",
        ));
    }
    let at = task.at.or(task.delay.map(|delay| now + delay.0));
    if at > Some(now + limits::DURATION) {
        return Err(Problem::new(
            "the time is too far ahead",
            "a run is booked for at most ten years",
        ));
    }

    let payload = task
        .payload
        .map(|payload| (Input::PAYLOAD.to_owned(), payload));
    let params = task
        .params
        .into_iter()
        .chain(payload)
        .map(|(name, value)| (name.into(), value.into()));
    Ok(Wish {
        at,
        input: Input {
            key: task.key.map(Into::into),
            params: params.collect(),
        },
    })
}

async fn book_tasks(asked: Asked, BookTasks { job, tasks }: BookTasks) -> Handled<Changed> {
    if !(1..=limits::TASKS_AT_ONCE).contains(&tasks.len()) {
        let hint = format!("send 1 to {} at a time", limits::TASKS_AT_ONCE);
        return Err(Problem::new(format!("there are {} tasks", tasks.len()), hint).into());
    }
    let now = asked.node.cluster.clock.now();

    let decide = |state: &State, id| {
        asked.check_own_or(Scope::Operate, id)?;
        let (_, spec) = state.existing(id)?;
        let booked = |(index, task)| {
            let wish = wish(&spec, task, now)
                .map_err(|problem| problem.in_file(format_args!("tasks[{index}]")))?;
            // Without a time, a single one would be a run by hand, which a pause does not hold back.
            Ok(Wish {
                at: wish.at.or(Some(now)),
                ..wish
            })
        };
        let runs: Result<_, Problem> = heavy(tasks.len() * 64, || {
            tasks.into_iter().enumerate().map(booked).collect()
        });
        Ok(Action::Book {
            job: id,
            runs: runs?,
        })
    };
    change_one(&asked, &job, decide).await
}

async fn get_result(asked: Asked, request: GetResult) -> Handled<FiringResult> {
    let cluster = &asked.node.cluster;
    let until = Instant::now() + waiting_time(request.wait, Duration::ZERO)?;
    let mut feed = cluster.replica.feed();
    let state = asked
        .caller
        .sight_of_job(cluster.current().await?, &request.job);
    let job = asked.find_job(&state, &request.job)?;
    if !asked.caller.has(Scope::Operate) {
        asked.check_own_or(Scope::Read, job)?;
    }

    let scheduled = match (&request.key, request.scheduled) {
        (Some(key), None) => state.book_of(job).and_then(|book| book.instant_of(key)),
        (None, Some(scheduled)) => Some(scheduled),
        _ => {
            return Err(Problem::new(
                "it needs either `key` or `scheduled`",
                "pass one of the two",
            )
            .into());
        }
    };
    let unknown = || {
        Error::NotFound(Problem::new(
            "there is no such run on record",
            "it was cancelled, or is older than the history that is kept",
        ))
    };

    loop {
        let state = cluster.replica.state();
        let view = View::new(&state, cluster.clock.now());
        let result = scheduled
            .and_then(|scheduled| view.result(job, scheduled))
            .ok_or_else(unknown)?;
        if result.outcome.is_some() || timeout_at(until, change_of(job, &mut feed)).await.is_err() {
            return Ok(Seen::of(result));
        }
    }
}

async fn change_of(job: JobId, feed: &mut Feed) {
    sleep(LOOKING_PAUSE).await;
    loop {
        feed.changed().await;
        let concerns_it = |event: &Event| match event {
            Event::Job(id) | Event::Recorded(id, _) => *id == job,
            _ => *event == Event::Reset,
        };
        if feed
            .drain()
            .iter()
            .any(|events| events.iter().any(concerns_it))
        {
            return;
        }
    }
}
