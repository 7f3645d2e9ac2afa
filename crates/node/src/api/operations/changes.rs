//! Turns an operator's request into an action on the state.

use onecron_core::{
    State, Time,
    model::Frozen,
    request::{Action, Effect, FileChange, Origin},
    view::{LockTarget, View},
};
use onecron_protocol::{Error, JobId, Problem, operation::*};
use onecron_schedule::{PROGRAM_PREFIX, Zone};

use super::{Asked, Handled, Table};
use crate::cluster::leader::LeaderCall;

pub fn add(table: &mut impl Table) {
    table.route(pause_job);
    table.route(resume_job);
    table.route(backfill_job);
    table.route(pause_all);
    table.route(resume_all);
    table.route(set_timezone);
    table.route(go_live);
    table.route(release_lock);
    table.route(reset_lock);
    table.route(drain_node);
    table.route(resume_node);
    table.route(remove_node);
    table.route(forget_program);
}

/// Commits the action that `decide` makes of the current state, as the caller sees it. It also says which job was meant.
pub(super) async fn change(
    asked: &Asked,
    decide: impl FnOnce(&State) -> Result<(Option<JobId>, Action), Error>,
) -> Handled<Changed> {
    let state = asked.caller.sight(asked.node.cluster.current().await?);
    commit(asked, &state, decide(&state)?).await
}

/// The same, where `decide` looks at no job but the one that is named.
pub(super) async fn change_one(
    asked: &Asked,
    name: &str,
    decide: impl FnOnce(&State, JobId) -> Result<Action, Error>,
) -> Handled<Changed> {
    let state = asked
        .caller
        .sight_of_job(asked.node.cluster.current().await?, name);
    let job = asked.find_job(&state, name)?;
    commit(asked, &state, (Some(job), decide(&state, job)?)).await
}

async fn commit(
    asked: &Asked,
    state: &State,
    (meant, action): (Option<JobId>, Action),
) -> Handled<Changed> {
    let cluster = &asked.node.cluster;
    let job = meant
        .and_then(|id| state.job(id))
        .map(|job| job.name.clone());

    let (count, scheduled) = match cluster.operate_signed(asked.sign(action)).await? {
        Effect::Count(count) => (count, None),
        Effect::Started(at) => (1, Some(at)),
        Effect::Booked { new, first } => (new, Some(first)),
        Effect::Files { .. } => (1, None),
    };

    Ok(Seen::of(Changed {
        job,
        count,
        scheduled,
    }))
}

async fn resume_job(asked: Asked, request: ResumeJob) -> Handled<Changed> {
    let mut seen = change_one(&asked, &request.job, |_, job| {
        Ok(Action::Resume { job: Some(job) })
    })
    .await?;

    let (state, now) = (
        asked.node.cluster.replica.state(),
        asked.node.cluster.clock.now(),
    );
    let job = seen
        .data
        .job
        .as_ref()
        .and_then(|name| state.job(state.find_job(name).ok()?));
    if let Some(pause) = job.and_then(|job| state.pause_at(job, now)) {
        let (whom, hint) = if pause.all {
            ("all jobs", "`onecron resume --all` ends that pause")
        } else {
            ("it with others", "`onecron status` shows that pause")
        };
        let message = format!(
            "{} still does not fire, because {} paused {whom}",
            request.job, pause.by
        );
        seen.warning = Some(Problem::new(message, hint));
    }
    Ok(seen)
}

async fn pause_job(asked: Asked, request: PauseJob) -> Handled<Changed> {
    let period = request.period.map(|period| period.0);
    change_one(&asked, &request.job, |_, job| {
        Ok(Action::Pause {
            job: Some(job),
            period,
        })
    })
    .await
}

async fn backfill_job(asked: Asked, request: BackfillJob) -> Handled<Changed> {
    let mut warning = None;
    let decide = |state: &State| {
        let job = asked.find_job(state, &request.job)?;
        let mut view = View::new(state, asked.node.cluster.clock.now());
        let firings = view.firings(job, &request.from, request.to.as_deref().unwrap_or("now"))?;
        warning = view.warn_of_backfill(job, &firings, request.force);
        Ok((
            Some(job),
            Action::Backfill {
                job,
                firings,
                force: request.force,
            },
        ))
    };
    let seen = change(&asked, decide).await?;
    Ok(Seen { warning, ..seen })
}

/// To a team, all jobs are its own.
async fn pause_all(asked: Asked, request: PauseAll) -> Handled<Changed> {
    let period = request.period.map(|period| period.0);
    let action = match asked.caller.team() {
        Some(team) => Action::Freeze {
            target: Frozen::Team(team.into()),
            from: None,
            until: period.map_or(Time::MAX, |period| asked.node.cluster.clock.now() + period),
            why: None,
        },
        None => Action::Pause { job: None, period },
    };
    change(&asked, |_| Ok((None, action))).await
}

async fn resume_all(asked: Asked, _: ResumeAll) -> Handled<Changed> {
    let action = match asked.caller.team() {
        Some(team) => Action::Thaw {
            target: Frozen::Team(team.into()),
            planned: false,
        },
        None => Action::Resume { job: None },
    };
    change(&asked, |_| Ok((None, action))).await
}

async fn set_timezone(asked: Asked, request: SetTimezone) -> Handled<Changed> {
    let zone = Zone::named(&request.timezone)?.name().into();
    change(&asked, |_| Ok((None, Action::SetTimezone(zone)))).await
}

async fn go_live(asked: Asked, _: GoLive) -> Handled<Changed> {
    change(&asked, |_| Ok((None, Action::GoLive))).await
}

async fn release_lock(asked: Asked, ReleaseLock { name, force }: ReleaseLock) -> Handled<Changed> {
    let decide = |state: &State| match state.find_lock(&name).map_err(Error::NotFound)? {
        LockTarget::Job(job) => Ok((Some(job), Action::Release { job, force })),
        LockTarget::Named(name) => Ok((None, Action::ReleaseNamed { name, force })),
    };
    change(&asked, decide).await
}

async fn reset_lock(asked: Asked, request: ResetLock) -> Handled<Changed> {
    let name = request.name.strip_prefix("lock:").unwrap_or(&request.name);
    let decide = |state: &State| match state.find_lock(&request.name) {
        Ok(LockTarget::Job(job)) => Ok((Some(job), Action::Reset(job))),
        Ok(LockTarget::Named(name)) => Ok((None, Action::ResetNamed(name))),
        Err(_) if state.past_grant(name).is_some() => Ok((None, Action::ResetNamed(name.into()))),
        Err(problem) => Err(Error::NotFound(problem)),
    };
    change(&asked, decide).await
}

async fn drain_node(asked: Asked, request: DrainNode) -> Handled<Changed> {
    set_drained(&asked, &request.node, true).await
}

async fn resume_node(asked: Asked, request: ResumeNode) -> Handled<Changed> {
    set_drained(&asked, &request.node, false).await
}

async fn set_drained(asked: &Asked, name: &str, drained: bool) -> Handled<Changed> {
    let decide = |state: &State| {
        let node = state.find_node(name).map_err(Error::NotFound)?;
        Ok((None, Action::Drain { node, drained }))
    };
    change(asked, decide).await
}

async fn remove_node(asked: Asked, request: RemoveNode) -> Handled<Changed> {
    let removal = async move {
        let cluster = &asked.node.cluster;
        let state = cluster.current().await?;
        let name = match cluster.consensus.roster().find(&request.node) {
            Some(_) => request.node.parse()?,
            None => state.find_node(&request.node).map_err(Error::NotFound)?,
        };
        state.may_forget(&name)?;

        cluster.to_leader(&LeaderCall::Remove(name.clone())).await?;
        cluster
            .operate_signed(asked.sign(Action::Forget(name)))
            .await?;
        Ok(Seen::of(Changed {
            job: None,
            count: 1,
            scheduled: None,
        }))
    };
    // A task of its own: a change of members must not be left half made because its caller has gone.
    tokio::spawn(removal).await.map_err(Error::unavailable)?
}

async fn forget_program(
    asked: Asked,
    ForgetProgram { program }: ForgetProgram,
) -> Handled<Changed> {
    let name = format!(
        "{PROGRAM_PREFIX}{}",
        asked
            .caller
            .whole_name(program.strip_prefix(PROGRAM_PREFIX).unwrap_or(&program))
    );
    let decide = |state: &State| {
        if state.file(&name).is_none() {
            let message = format!("no program named `{program}` has registered jobs");
            return Err(Error::NotFound(Problem::new(
                message,
                "`onecron jobs` shows them as app:PROGRAM/JOB",
            )));
        }

        let removal = FileChange {
            name,
            file: None,
            origin: Origin::Operator,
        };
        Ok((None, Action::SetFiles(vec![removal])))
    };
    change(&asked, decide).await
}
