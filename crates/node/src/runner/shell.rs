//! A shell job: cron's environment, and the warden to run it.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use onecron_core::{
    model::{Outcome, Part, Reason},
    request::Ending,
};
use onecron_schedule::Script;

use super::{Executed, Run, env::Variables};
use crate::{
    host,
    warden::{Cause, Launch, Status},
};

/// `None` if nothing was started, and it should be tried again.
pub(super) async fn run(run: &Run<'_>, variables: Variables) -> Option<Executed> {
    let launch = match prepare(run, variables) {
        Ok(launch) => launch,
        Err(error) => return Some(Ending::error(error).into()),
    };
    let what = format!("{} in {}", launch.shell, launch.directory.display());
    let exit = run.node.warden.run(run.guard.token(), launch, run.stop_wanted()).await;
    let exit_code = if let Status::Code(code) = exit.status { Some(code) } else { None };
    let ending = match (exit.status, exit.stopped) {
        (Status::NotYet, _) => return None,
        (Status::CannotStart(error), _) => Ending::error(format!("cannot start {what}: {error}")),
        (Status::WardenDied, _) => {
            Ending::new(Outcome::Lost, Some(Reason::Error("its node's warden died".into())))
        }
        (_, Some(Cause::Asked)) => run.stopped(),
        (_, Some(Cause::Timeout)) => Ending::new(Outcome::TimedOut, Some(Reason::Timeout)),
        (_, Some(Cause::LeaseEnded)) => Ending::new(Outcome::Lost, Some(Reason::CutOff)),
        (Status::Signal(signal), None) => Ending::new(Outcome::Failed, Some(Reason::Signal(signal))),
        (Status::Code(code), None) => {
            Ending::new(if code == 0 { Outcome::Succeeded } else { Outcome::Failed }, None)
        }
    };
    let ending = run.completed(Ending { exit_code, ..ending }, exit.started, exit.ended, &exit.listing);
    Some(Executed { ending, printed: exit.printed })
}

fn prepare(run: &Run<'_>, variables: Variables) -> Result<Launch, String> {
    let Run { node, claim, guard } = run;
    let (spec, shell) = (&claim.spec, host::shell(&claim.spec));
    let account =
        node.runner.host.account(spec.user.as_deref()).map_err(|lack| format!("the node {lack}"))?;
    let directory = match variables.get("HOME") {
        Some(home) => PathBuf::from(home),
        None if account.home.is_dir() => account.home.clone(),
        // System accounts often name a home that does not exist.
        None => Path::new("/").to_owned(),
    };

    let mut env: BTreeMap<OsString, OsString> = [("PATH".into(), "/usr/bin:/bin".into())].into();
    env.extend(node.runner.inherited.iter().cloned());
    let name = OsString::from(&account.name);
    env.extend([
        ("SHELL".into(), shell.into()),
        ("HOME".into(), account.home.clone().into()),
        ("USER".into(), name.clone()),
    ]);
    env.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
    // As under cron, a crontab cannot change this one.
    env.insert("LOGNAME".into(), name);

    // An item reaches its command only as a variable, so that no shell ever reads it as code.
    let Script { command, stdin } = match (&claim.task.part, &spec.options().each) {
        (Part::Item { .. }, Some(each)) => Script { command: each.clone(), stdin: None },
        (Part::Item { .. }, None) => return Err(Reason::JobChanged.to_string()),
        _ => spec.script(),
    };
    Ok(Launch {
        shell: shell.to_owned(),
        command,
        stdin,
        env: env.into_iter().collect(),
        directory,
        ids: account.switch.clone(),
        timeout: spec.options().timeout,
        lease: node.session.standing().borrow().safe_until,
        stop_by: guard.stop_by(),
        lists_items: run.lists_items(),
    })
}
