//! A shell job: cron's environment, and the warden to run it.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf};

use onecron_core::{
    model::{Outcome, Part, Reason},
    request::Ending,
};
use onecron_schedule::{Script, to_bytes, unknown_first_word};

use super::{
    Executed, LocalRun,
    env::{Variables, as_written},
};
use crate::{
    base::host::{self, Account},
    exec::keeper::{Place, Program, Status, Task},
};

/// A shell's exit code for a command that it cannot find.
const NOT_FOUND: i32 = 127;

/// An error is the result of a run that did not start.
pub(super) async fn run(run: &LocalRun<'_>, variables: Variables) -> Result<Executed, Ending> {
    let spec = &run.claim.spec;
    let account = run.exec.runner.host.account_for(spec);
    let account = account.map_err(|lack| Ending::error(format!("the node {lack}")))?;

    let home = variables
        .get("HOME")
        .map(|home| PathBuf::from(as_written(home)));
    let program = program(run, &account, home.clone(), variables)?;
    let exit = run
        .launch(Task::Run(program), account.switch.clone())
        .await?;

    let ending = run
        .interruption(&exit)
        .unwrap_or_else(|| match &exit.status {
            Status::Code(code) if spec.options().is_success(*code) => Ending::new(Outcome::Succeeded, None),
            Status::Code(NOT_FOUND) => {
                let as_user = |word| Reason::error(format!("`{word}` was not found; if it is a user, write `# onecron file: system` in the file"));
                Ending::new(Outcome::Failed, unknown_first_word(spec, &run.exec.runner.host).map(as_user))
            }
            Status::Signal(signal) => Ending::new(Outcome::Failed, Some(Reason::Signal(*signal))),
            Status::CannotStart { error, .. } => {
                let directory = home.as_ref().unwrap_or(&account.home).display();
                Ending::error(format!(
                    "cannot start {} in {directory}: {error}",
                    host::shell(spec)
                ))
            }
            _ => Ending::new(Outcome::Failed, None),
        });
    let exit_code = if let Status::Code(code) = exit.status {
        Some(code)
    } else {
        None
    };

    let ending = run.completed(
        Ending {
            exit_code,
            ..ending
        },
        exit.started,
        exit.ended,
        &exit.returned,
    );
    Ok(Executed {
        ending,
        printed: exit.printed,
        tail: exit.tail,
        is_left_to_service: false,
    })
}

fn program(
    run: &LocalRun<'_>,
    account: &Account,
    home: Option<PathBuf>,
    variables: Variables,
) -> Result<Program, Ending> {
    let LocalRun {
        exec, claim, guard, ..
    } = run;
    let (spec, shell) = (&claim.spec, host::shell(&claim.spec));

    let mut env: BTreeMap<OsString, OsString> =
        exec.runner.environment_of(account, spec.team().is_none());
    env.insert("SHELL".into(), shell.into());
    env.extend(
        variables
            .into_iter()
            .map(|(name, value)| (name.into(), as_written(&value))),
    );
    // As under cron, a crontab cannot change this one.
    env.insert("LOGNAME".into(), account.name.clone().into());

    // An item reaches its command only as a variable, so that no shell ever reads it as code.
    let Script { command, stdin } = match (&claim.task.part, &spec.options().each) {
        (Part::Item { .. }, Some(each)) => Script {
            command: each.clone(),
            stdin: None,
        },
        (Part::Item { .. }, None) => return Err(Ending::error(Reason::JobChanged)),
        _ => spec.script(),
    };

    // System accounts often name a home that does not exist. cron runs their jobs all the same.
    let directories = vec![home.unwrap_or_else(|| account.home.clone()), "/".into()];

    Ok(Program {
        path: shell.into(),
        arguments: vec!["-c".into(), as_written(&command)],
        variables: env.into_iter().collect(),
        place: Some(Place {
            directories,
            input: to_bytes(&stdin.unwrap_or_default()).into_owned().into(),
            output: Some(exec.outputs.path(guard.token())),
            lists_items: run.lists_items(),
            keeps_streams: exec.config.log_output,
        }),
    })
}
