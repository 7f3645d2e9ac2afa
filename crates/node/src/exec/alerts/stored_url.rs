//! A webhook's URL that stands in an `env-file`. It is read for each attempt, and never stored.
//!
//! The leader sends the alerts, and the file may be only on the nodes that run the job.

use std::time::Duration;

use onecron_core::Problem;
use onecron_link::Uptime;
use onecron_schedule::{UrlInFile, limits, parse_env_file, parse_targets};

use crate::{
    cluster::peers::{Internal, Lane},
    exec::{
        Executor,
        keeper::{Launch, Status, Task},
    },
};

const READ_TIME: Duration = Duration::from_secs(2);

/// Any other target is a URL already.
pub(super) async fn resolve(exec: &Executor, target: &str) -> Result<String, String> {
    if UrlInFile::of(target).is_none() {
        return Ok(target.to_owned());
    }
    let own_problem = match read_here(exec, target).await {
        Ok(url) => return Ok(url),
        Err(problem) => problem,
    };

    let (roster, state) = (
        exec.cluster.consensus.roster(),
        exec.cluster.replica.state(),
    );
    let question = Internal::UrlInFile(target.to_owned());
    for (id, peer) in roster
        .nodes
        .iter()
        .filter(|(id, _)| **id != exec.cluster.id)
    {
        let is_up = state
            .members()
            .get(peer.name.as_str())
            .is_some_and(|member| member.lease.is_some());
        if is_up
            && let Ok(url) = exec
                .cluster
                .peers
                .call(*id, peer, Lane::Bulk, 2 * READ_TIME, &question)
                .await
        {
            return Ok(url);
        }
    }
    Err(format!(
        "no node has it, and on {}: {own_problem}",
        exec.config.name
    ))
}

/// With the rights that a run of the job would read the file with. No problem quotes the value.
pub async fn read_here(exec: &Executor, target: &str) -> Result<String, Problem> {
    let problem = |message: String| Problem::new(message, "");
    let in_file = UrlInFile::of(target).filter(|_| exec.config.profile.max_running > 0);
    let UrlInFile {
        variable,
        user,
        path,
    } = in_file.ok_or_else(|| problem("the node reads no env-files".into()))?;

    let lease = exec.session.standing().borrow().safe_until;
    let launch = Launch {
        task: Task::Read {
            path: path.into(),
            bytes: limits::ENV_BYTES as u64 + 1,
        },
        user: exec
            .runner
            .host
            .account(user)
            .ok()
            .and_then(|account| account.switch.clone()),
        timeout_at: Uptime::now() + READ_TIME,
        lease,
        stop_by: lease,
    };
    let exit = exec.warden.run(launch, std::future::pending()).await;
    match exit.status {
        Status::CannotStart { error, .. } => {
            return Err(problem(format!("cannot read the file: {error}")));
        }
        Status::Code(0) if exit.stopped.is_none() => {}
        _ => return Err(problem("the file could not be read in time".into())),
    }

    let value = parse_env_file(&exit.returned)?
        .into_iter()
        .rfind(|(name, _)| name == variable);
    let (_, value) = value.ok_or_else(|| problem("the file does not set it".into()))?;
    match &parse_targets(&value)?[..] {
        [url] => Ok(url.clone()),
        _ => Err(problem("it holds more than one URL".into())),
    }
}
