//! A webhook's URL that stands in an `env-file`. It is read for each attempt, and never stored.
//!
//! The leader sends the alerts, and the file may be only on the nodes that run the job.

use std::time::Duration;

use onecron_core::{Problem, model::Alert};
use onecron_link::Uptime;
use onecron_protocol::Error;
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
pub(super) async fn resolve(exec: &Executor, alert: &Alert) -> Result<String, String> {
    if UrlInFile::of(&alert.url).is_none() {
        return Ok(alert.url.clone());
    }
    let (roster, state) = (
        exec.cluster.consensus.roster(),
        exec.cluster.replica.state(),
    );
    let may_ask = |node: &str| {
        state
            .members()
            .get(node)
            .is_some_and(|member| member.lease.is_some() && state.is_node_of(member, &alert.job))
    };

    let mut last_problem = "none of the job's nodes is up".to_owned();
    // The node itself comes first.
    let mut nodes = Vec::from_iter(roster.nodes.iter().filter(|(_, peer)| may_ask(&peer.name)));
    nodes.sort_by_key(|(id, _)| **id != exec.cluster.id);
    for (id, peer) in nodes {
        let found = if *id == exec.cluster.id {
            read_here(exec, &alert.url).await.map_err(Error::from)
        } else {
            exec.cluster
                .peers
                .call(
                    *id,
                    peer,
                    Lane::Bulk,
                    2 * READ_TIME,
                    &Internal::UrlInFile(alert.url.clone()),
                )
                .await
        };
        match found {
            Ok(url) => return Ok(url),
            Err(error) => last_problem = format!("no node has it, and on {}: {error}", peer.name),
        }
    }
    Err(last_problem)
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
