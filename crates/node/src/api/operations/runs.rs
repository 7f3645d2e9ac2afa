//! Starting and stopping runs on demand.

use onecron_core::{
    State, limits,
    model::Input,
    request::{Action, Wish},
    view::{Edge, View},
};
use onecron_protocol::{
    Problem, Scope,
    operation::{Changed, KillJob, NewTask, RerunJob, RunJob},
};

use super::{
    Asked, Handled, Table,
    changes::{change, change_one},
    tasks::{check_key, wish},
};

pub fn add(table: &mut impl Table) {
    table.route(run_job);
    table.route(kill_job);
    table.route(rerun_job);
}

async fn run_job(asked: Asked, request: RunJob) -> Handled<Changed> {
    let now = asked.node.cluster.clock.now();
    let mut warning = None;

    let decide = |state: &State, id| {
        let Some((job, spec)) = state.live(id) else {
            return Ok(Action::Run(id));
        };
        let at = request
            .at
            .as_deref()
            .map(|text| View::new(state, now).moment(id, text, Edge::Ahead))
            .transpose()?;
        let task = NewTask {
            at,
            key: request.key.clone(),
            params: request.params.clone(),
            ..NewTask::default()
        };
        let Wish { at, input } = wish(&spec, task, now)?;
        if at.is_none() && input == Input::default() {
            return Ok(Action::Run(id));
        }

        let is_booked = at.is_some() || input.key.is_some();
        if is_booked
            && state
                .pause_at(job, at.map_or(now, |at| at.max(now)))
                .is_some()
        {
            warning = Some(Problem::new(
                format!("{} is paused at that time", job.name),
                "the run waits until the pause ends",
            ));
        } else if let Some(past) = at.filter(|at| *at + limits::JUST_LATE < now) {
            warning = Some(Problem::new(
                format!("{past} is in the past, so the run starts now"),
                "",
            ));
        }
        Ok(Action::Book {
            job: id,
            runs: vec![Wish { at, input }],
        })
    };
    let mut seen = change_one(&asked, &request.job, decide).await?;
    seen.warning = warning;
    Ok(seen)
}

async fn kill_job(asked: Asked, request: KillJob) -> Handled<Changed> {
    request.key.as_deref().map(check_key).transpose()?;
    let mut warning = None;

    let decide = |state: &State, job| {
        asked.check_own_or(Scope::Operate, job)?;
        if request.key.is_some() || request.booked {
            return Ok(Action::Cancel {
                job,
                key: request.key.as_deref().map(Into::into),
            });
        }
        if let Some(book) = state.book_of(job).filter(|book| !book.waiting.is_empty()) {
            let message = format!("the runs that are booked stay: {}", book.waiting.len());
            warning = Some(Problem::new(
                message,
                "--key drops one of them, and --booked all",
            ));
        }
        Ok(Action::Kill(job))
    };
    let mut seen = change_one(&asked, &request.job, decide).await?;
    seen.warning = warning;
    Ok(seen)
}

async fn rerun_job(asked: Asked, request: RerunJob) -> Handled<Changed> {
    let decide = |state: &State| {
        let job = asked.find_job(state, &request.job)?;
        let mut view = View::new(state, asked.node.cluster.clock.now());
        let scheduled = view.firing_to_rerun(job, &request.time, request.force)?;
        Ok((Some(job), Action::Rerun { job, scheduled }))
    };
    change(&asked, decide).await
}
