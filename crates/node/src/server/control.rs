//! Turns an operator's command into an action on the state.

use std::sync::Arc;

use onecron_client::{
    Error,
    api::{Control, Done},
};
use onecron_core::{
    request::Action,
    view::{LockTarget, View},
};

use crate::{leader::LeaderCall, node::Node};

pub(super) async fn perform(node: &Node, id: u64, by: Arc<str>, control: Control) -> Result<Done, Error> {
    let state = node.current().await?;
    let mut meant = None;
    let mut found = |id| *meant.insert(id);
    let mut find = |text: String| state.find_job(&text).map(&mut found);
    let action = match control {
        Control::Run { job } => Action::Run(find(job)?),
        Control::Kill { job } => Action::Kill(find(job)?),
        Control::Pause { job, period } => Action::Pause { job: job.map(find).transpose()?, period },
        Control::Resume { job } => Action::Resume { job: job.map(find).transpose()? },
        Control::Backfill { job, from, to, force } => {
            let job = find(job)?;
            Action::Backfill {
                job,
                firings: View::new(&state, node.clock.now()).firings(job, &from, &to)?,
                force,
            }
        }
        Control::Release { lock, force } => match state.find_lock(&lock)? {
            LockTarget::Job(job) => Action::Release { job: found(job), force },
            LockTarget::Named(name) => Action::ReleaseNamed { name, force },
        },
        Control::Reset { lock } => match state.find_lock(&lock)? {
            LockTarget::Job(job) => Action::Reset(found(job)),
            LockTarget::Named(name) => Action::ResetNamed(name),
        },
        Control::Drain { node, drained } => Action::Drain { node: state.find_node(&node)?, drained },
        Control::Remove { node: name } => {
            let name = if node.consensus.roster().find(&name).is_some() {
                name.parse()?
            } else {
                state.find_node(&name)?
            };
            state.may_forget(&name)?;
            node.to_leader(&LeaderCall::Remove(name.clone())).await?;
            Action::Forget(name)
        }
    };
    let job = meant.and_then(|id| state.job(id)).map(|job| job.name.clone());
    Ok(Done { job, effect: node.operate(id, by, action).await? })
}
