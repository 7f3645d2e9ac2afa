//! Replacing files of the job set: an operator's `apply`, and a program's registration.

use std::{ffi::OsStr, path::Path, sync::Arc, time::Duration};

use onecron_core::{
    Problem, State, limits,
    model::Scope,
    request::{Action, FileChange, Origin, Request, Response},
    view::{Preview, View},
};
use onecron_protocol::{
    Error,
    operation::{APPLY, ApplyFile, PlanProgram, ProgramJob, ProgramPlan, RegisterProgram, Seen},
    team_in,
};
use onecron_schedule::{CronFile, FileKind, sections};
use tokio::time::{Instant, sleep_until};

use super::{Asked, Handled, Table};
use crate::{
    api::{
        Node,
        access::{Caller, forbidden},
    },
    base::blocking,
    exec::files,
};

pub fn add(table: &mut impl Table) {
    table.route(apply_file);
    table.call(plan_program);
    table.call(register_program);
}

pub(super) fn file_of_program(
    asked: &Asked,
    program: &str,
    jobs: &[ProgramJob],
) -> Result<Arc<CronFile>, Error> {
    let program = asked.caller.whole_name(program);
    let file = blocking(|| CronFile::of_program(&program, jobs)).map_err(Error::Refused)?;
    if !asked.caller.may_speak_for(&file.name) {
        return Err(forbidden(
            "a slash in a program's name makes it a team's",
            "use that team's token, or a name without one",
        ));
    }
    Ok(file)
}

async fn plan_program(
    asked: Asked,
    PlanProgram { program, jobs }: PlanProgram,
) -> Handled<ProgramPlan> {
    Ok(Seen::of(file_of_program(&asked, &program, &jobs)?.plan()))
}

async fn register_program(
    asked: Asked,
    RegisterProgram { program, jobs }: RegisterProgram,
) -> Handled<()> {
    register(&asked, file_of_program(&asked, &program, &jobs)?)
        .await
        .map(Seen::of)
}

/// `notify` and `ping` have the nodes call any address that the nodes can reach.
pub(super) fn check_urls(caller: &Caller, file: &Arc<CronFile>) -> Result<(), Error> {
    let calls_urls = file
        .jobs()
        .any(|job| job.options().notify.is_some() || job.options().ping.is_some());
    if calls_urls && !caller.has(Scope::Apply) {
        let hint = "leave them out, or use a token with that scope";
        return Err(forbidden("`notify` and `ping` need the scope apply", hint));
    }

    Ok(())
}

pub(super) async fn register(asked: &Asked, file: Arc<CronFile>) -> Result<(), Error> {
    let Asked { node, caller, .. } = asked;
    check_urls(caller, &file)?;

    let state = node.cluster.current().await?;
    let current = state.file(&file.name).and_then(|file| file.source.as_ref());
    if current.is_none() && state.programs() >= limits::PROGRAMS {
        return Err(Problem::new(
            "too many programs have jobs",
            "`onecron jobs forget` removes those that are gone",
        )
        .into());
    }

    state
        .may_run_program(&file.name, caller.owner())
        .map_err(Error::Forbidden)?;
    if !state.has_definition(&file.name, file.hash) {
        let origin = Origin::Program {
            token: caller.owner(),
        };

        let change = FileChange {
            name: file.name.clone(),
            file: Some(file),
            origin,
        };
        register_in_turn(asked, change).await?;
    }
    Ok(())
}

/// A `lock` token that registered large programs without a pause could keep the state machine busy.
/// So each registration is followed by a rest that grows with its size.
async fn register_in_turn(asked: &Asked, change: FileChange) -> Result<(), Error> {
    const REST_PER_JOB: Duration = Duration::from_micros(200);

    let cluster = &asked.node.cluster;
    let old_jobs = cluster
        .replica
        .state()
        .file(&change.name)
        .map_or(0, |file| file.jobs.len());
    let new_jobs = change.file.as_ref().map_or(0, |file| file.lines().len());
    take_turn(&asked.node, REST_PER_JOB * (old_jobs + new_jobs) as u32).await;

    // Not an id of the caller's choice, with which it could make an operator's change pass for a repeat.
    cluster
        .operate(
            fastrand::u64(..),
            asked.by(),
            Action::SetFiles(vec![change]),
        )
        .await
        .map(drop)
}

/// Waits until the rest after the last change by a program is over. `rest` is that after this one.
pub(super) async fn take_turn(node: &Node, rest: Duration) {
    let mut next_turn = node.next_registration.lock().await;
    sleep_until(*next_turn).await;
    *next_turn = Instant::now() + rest;
}

async fn apply_file(asked: Asked, mut upload: ApplyFile) -> Handled<Preview> {
    if !upload.dry_run {
        asked.caller.check(&asked.node, APPLY)?;
    }
    let text = blocking(|| onecron_schedule::decode(upload.text.as_bytes()));
    upload.text = text.map_err(|problem| problem.in_file(path_of(&upload)))?;

    let dry_run = upload.dry_run;
    let replacement = |state: &State| {
        upload.name = file_name(&asked, state, &upload.name, upload.new)?;
        let changes = changes(&asked, state, &upload).map_err(Error::Refused)?;
        Ok((changes, upload.message.clone()))
    };
    revise(&asked, dry_run, replacement).await
}

/// The cluster's name for the file at a path: its last part, after its team's name if it has a team. A path that
/// `is_exact` was typed as that name, so a folder in it is meant as a team.
pub(super) fn file_name(
    asked: &Asked,
    state: &State,
    path: &str,
    is_exact: bool,
) -> Result<String, Problem> {
    let path = Path::new(path);
    let (name, folder) = (
        files::name_of(path),
        path.parent()
            .and_then(Path::file_name)
            .and_then(OsStr::to_str),
    );
    let names_a_team =
        is_exact && path.components().count() == 2 && state.team_names().next().is_some();

    let in_folder = match folder.map(|folder| state.find_team(folder)) {
        Some(Ok(team)) => Some(&*team.name),
        // A mistyped team must not give its jobs the rights of no team.
        Some(Err(problem)) if names_a_team => return Err(problem),
        _ => None,
    };
    Ok(match asked.caller.team().or(in_folder) {
        Some(team) => format!("{team}/{name}"),
        None => name,
    })
}

/// `decide` returns the changes and their message. They are tried on a copy of the state, so that only
/// those enter the log that will be taken.
pub(super) async fn revise(
    asked: &Asked,
    dry_run: bool,
    decide: impl FnOnce(&State) -> Result<(Vec<FileChange>, Option<String>), Error>,
) -> Handled<Preview> {
    let cluster = &asked.node.cluster;
    let state = cluster.current().await?;
    // Whoever may read can ask for a dry run.
    let turn = if dry_run {
        Some(asked.node.readers.acquire().await)
    } else {
        None
    };
    let state = asked.caller.sight(state);
    let (request, mut preview) = blocking(|| {
        let (changes, message) = decide(&state)?;
        if message
            .as_ref()
            .is_some_and(|message| message.len() > limits::TEXT_BYTES)
        {
            let hint = format!("keep it within {} bytes", limits::TEXT_BYTES);
            return Err(Problem::new("the message is too long", hint).into());
        }

        let action = Action::Revise {
            changes,
            message: message.map(Into::into),
        };
        let request = Request::Operate(asked.sign(action));
        let preview = View::new(&state, cluster.clock.now()).preview(&request)?;
        Ok::<_, Error>((request, preview))
    })?;
    drop((state, turn));
    if !asked.caller.has(Scope::Apply) {
        preview.hide_secrets();
    }

    if !dry_run && let Response::Operated(Err(denial)) = cluster.submit(request.into()).await? {
        return Err(denial.into());
    }
    Ok(Seen::of(preview))
}

fn path_of(upload: &ApplyFile) -> &str {
    upload.path.as_deref().unwrap_or(&upload.name)
}

fn changes(
    Asked { node, .. }: &Asked,
    state: &State,
    upload: &ApplyFile,
) -> Result<Vec<FileChange>, Vec<Problem>> {
    let current = |name: &str| state.file(name).and_then(|file| file.source.as_ref());
    let kind = |name: &str| {
        if upload.system {
            FileKind::System
        } else {
            current(name).map_or(node.config.kind, |file| file.kind)
        }
    };

    let placed = |problems: Vec<Problem>| {
        problems
            .into_iter()
            .map(|problem| problem.in_file(path_of(upload)))
            .collect::<Vec<_>>()
    };
    let parsed = files::parse_text(
        &upload.text,
        &upload.name,
        team_in(&upload.name),
        kind,
        &node.exec.runner.host,
    )
    .map_err(placed)?;

    // A copy under another name would double every job in it.
    let known: Vec<_> = state
        .files()
        .iter()
        .filter(|file| file.team_name() == team_in(&upload.name))
        .take(8)
        .map(|file| file.name.as_str())
        .collect();
    let has_heading = sections(&upload.text)
        .is_ok_and(|sections| sections.iter().all(|section| section.name.is_some()));
    if !has_heading && !upload.new && !known.is_empty() && current(&upload.name).is_none() {
        return Err(vec![Problem::new(
            format!(
                "the cluster has no file named `{}`; it has {}",
                upload.name,
                known.join(", ")
            ),
            format!("to add it as a new file, use `--as {}`", upload.name),
        )]);
    }

    let empties = |file: &&Arc<onecron_schedule::CronFile>| {
        file.lines().is_empty() && current(&file.name).is_some_and(|old| !old.lines().is_empty())
    };
    if let Some(file) = parsed
        .iter()
        .find(empties)
        .filter(|_| !upload.allow_empty && !upload.dry_run)
    {
        let message = format!("it has no jobs, and would remove all of `{}`", file.name);
        return Err(placed(vec![Problem::new(
            message,
            "pass --allow-empty if that is meant",
        )]));
    }

    let change = |file: Arc<onecron_schedule::CronFile>| FileChange {
        name: file.name.clone(),
        file: Some(file).filter(|file| !file.text.trim().is_empty()),
        origin: Origin::Operator,
    };
    // An empty section for a file that is not there would stay in the state for good.
    let has_effect =
        |change: &FileChange| change.file.is_some() || state.file(&change.name).is_some();
    Ok(parsed.into_iter().map(change).filter(has_effect).collect())
}
