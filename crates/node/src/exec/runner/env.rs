//! The variables that a job itself brings, and those that tell it about its run.

use std::{collections::BTreeMap, ffi::OsString, os::unix::ffi::OsStringExt};

use bytes::Bytes;
use onecron_core::{Calendars, Problem, model::Part, request::Ending, view::date_in};
use onecron_link::Secret;
use onecron_schedule::{limits, parse_env_file, to_bytes};

use super::LocalRun;
use crate::exec::keeper::{Status, Task};

pub type Variables = BTreeMap<String, String>;

pub(super) fn as_written(text: &str) -> OsString {
    OsString::from_vec(to_bytes(text).into_owned())
}

/// The node's own environment, without onecron's settings or anything that holds the secret.
pub fn inheritable(secret: &Secret) -> Vec<(OsString, OsString)> {
    let private = |name: &OsString, value: &OsString| {
        name.to_string_lossy().starts_with("ONECRON_")
            || secret
                .lines()
                .any(|line| value.to_string_lossy().contains(line))
    };
    std::env::vars_os()
        .filter(|(name, value)| !private(name, value))
        .collect()
}

/// The assignments above the job's line, then its `env-file`, its parameters and `ONECRON_*`. Later ones win.
pub(super) async fn variables(run: &LocalRun<'_>) -> Result<Variables, Ending> {
    let LocalRun {
        exec, claim, guard, ..
    } = run;
    let mut all: Variables = claim
        .spec
        .env()
        .into_iter()
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    if let Some(path) = &claim.spec.options().env_file {
        all.extend(read_env_file(run, path).await?);
    }

    for param in &claim.spec.options().params {
        let value = claim.task.param(param).ok_or_else(|| {
            Ending::error(format!("it was not given the parameter {}", param.name))
        })?;
        all.insert(param.name.clone(), value.to_owned());
    }

    let mut set = |name: &str, value: String| drop(all.insert(format!("ONECRON_{name}"), value));
    set("JOB", claim.name.to_string());
    set("SCHEDULED", format!("{:#}", claim.task.scheduled));
    set("DATE", date_of(run)?);
    set("FENCE", guard.token().to_string());
    set("NODE", exec.config.name.to_string());
    set("ATTEMPT", claim.task.attempt.to_string());
    if let Some(payload) = claim.task.payload() {
        set("PAYLOAD", payload.into());
    }
    match &claim.task.part {
        Part::Shard { index, of } => {
            set("SHARD", index.to_string());
            set("SHARDS", of.to_string());
        }
        Part::Item { text, .. } => set("ITEM", text.to_string()),
        Part::Whole | Part::Node(_) => {}
    }
    Ok(all)
}

/// The firing's date in the job's zone.
fn date_of(LocalRun { exec, claim, .. }: &LocalRun<'_>) -> Result<String, Ending> {
    let zone = Calendars::default().zone(&exec.cluster.replica.state(), claim.spec.zone.as_ref());
    Ok(date_in(claim.task.scheduled, &zone.map_err(Ending::error)?).to_string())
}

async fn read_env_file(run: &LocalRun<'_>, path: &str) -> Result<Vec<(String, String)>, Ending> {
    let content = read_file(run, "env-file", path).await?;
    parse_env_file(&content).map_err(|problem| bad_file("env-file", path, problem))
}

pub(super) fn bad_file(what: &str, path: &str, problem: Problem) -> Ending {
    let problem = problem.in_file(format!("{what} {path}"));
    Ending::error(format!("{problem}; {}", problem.hint))
}

/// Reads a file that a job names, with no more rights than its user has. `what` is the setting that names it.
pub(super) async fn read_file(run: &LocalRun<'_>, what: &str, path: &str) -> Result<Bytes, Ending> {
    if run
        .claim
        .spec
        .team()
        .is_some_and(|team| !team.may_read(path))
    {
        return Err(bad_file(
            what,
            path,
            Problem::new(
                "the job's team may not read it",
                "put it in one of the team's directories for env-files",
            ),
        ));
    }

    // An HTTP job needs no account. Without one, a root node reads only a file that is root's alone.
    let account = run.exec.runner.host.account_for(&run.claim.spec).ok();
    let user = account.and_then(|account| account.switch.clone());

    let read = Task::Read {
        path: path.into(),
        bytes: limits::ENV_BYTES as u64 + 1,
    };
    let exit = run.launch(read, user).await?;
    if let Some(ending) = run.interruption(&exit) {
        return Err(run.completed(ending, exit.started, exit.ended, &[]));
    }

    if let Status::CannotStart { error, .. } = exit.status {
        let hint = "it must be on every node that may run the job, and be root's alone or readable by the job's user";
        return Err(bad_file(
            what,
            path,
            Problem::new(format!("cannot read it: {error}"), hint),
        ));
    }
    Ok(exit.returned)
}
