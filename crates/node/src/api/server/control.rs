//! Turns an operator's command into an action on the state.

use std::{collections::BTreeSet, sync::Arc};

use onecron_client::api::{Control, Done};
use onecron_core::{
    Problem,
    model::Scope,
    request::{Action, FileChange, Origin},
    view::{LockTarget, View},
};
use onecron_protocol::Error;

use crate::{api::Node, cluster::leader::LeaderCall};

/// Returns the token, of which the cluster keeps only the hash.
pub async fn create_token(
    node: &Node,
    id: u64,
    by: Arc<str>,
    name: String,
    scopes: BTreeSet<Scope>,
) -> Result<String, Error> {
    onecron_protocol::check_name("token", &name)?;
    let token = node.config.secret.token_for(format!("{id} {name}").as_bytes())?;
    node.cluster
        .operate(
            id,
            by,
            Action::CreateToken {
                name: name.clone(),
                scopes,
                digest: token.digest(),
                authority: Some(token.authority),
            },
        )
        .await?;
    // A first attempt may have gone through a node with another secret.
    match node.cluster.current().await?.api_token(&token.digest()) {
        Some(_) => Ok(token.expose().to_owned()),
        None => Err(Problem::new(
            format!("the token {name} was made, but its text is lost"),
            "revoke it, and create it again",
        )
        .into()),
    }
}

pub async fn perform(node: &Node, id: u64, by: Arc<str>, control: Control) -> Result<Done, Error> {
    let state = node.cluster.current().await?;
    let mut meant = None;
    let mut found = |id| *meant.insert(id);
    let mut find = |text: String| state.find_job(&text).map(&mut found).map_err(Error::NotFound);
    let action = match control {
        Control::Run { job } => Action::Run(find(job)?),
        Control::Kill { job } => Action::Kill(find(job)?),
        Control::Pause { job, period } => Action::Pause { job: job.map(find).transpose()?, period },
        Control::Resume { job } => Action::Resume { job: job.map(find).transpose()? },
        Control::Backfill { job, from, to, force } => {
            let job = find(job)?;
            Action::Backfill {
                job,
                firings: View::new(&state, node.cluster.clock.now()).firings(job, &from, &to)?,
                force,
            }
        }
        Control::Release { lock, force } => match state.find_lock(&lock).map_err(Error::NotFound)? {
            LockTarget::Job(job) => Action::Release { job: found(job), force },
            LockTarget::Named(name) => Action::ReleaseNamed { name, force },
        },
        Control::Reset { lock } => match state.find_lock(&lock).map_err(Error::NotFound)? {
            LockTarget::Job(job) => Action::Reset(found(job)),
            LockTarget::Named(name) => Action::ResetNamed(name),
        },
        Control::Drain { node, drained } => {
            Action::Drain { node: state.find_node(&node).map_err(Error::NotFound)?, drained }
        }
        Control::RevokeToken { name } => Action::RevokeToken(name),
        Control::Forget { program } => {
            let prefix = onecron_schedule::PROGRAM_PREFIX;
            let name = format!("{prefix}{}", program.strip_prefix(prefix).unwrap_or(&program));
            let unknown = || {
                Problem::new(
                    format!("no program named `{program}` has registered jobs"),
                    "`onecron jobs` shows them as app:PROGRAM/JOB",
                )
            };
            state.file(&name).ok_or_else(unknown).map_err(Error::NotFound)?;
            Action::SetFiles(vec![FileChange { name, file: None, origin: Origin::Operator }])
        }
        Control::Remove { node: name } => {
            let name = if node.cluster.consensus.roster().find(&name).is_some() {
                name.parse()?
            } else {
                state.find_node(&name).map_err(Error::NotFound)?
            };
            state.may_forget(&name)?;
            node.cluster.to_leader(&LeaderCall::Remove(name.clone())).await?;
            Action::Forget(name)
        }
    };
    let job = meant.and_then(|id| state.job(id)).map(|job| job.name.clone());
    Ok(Done { job, effect: node.cluster.operate(id, by, action).await? })
}
