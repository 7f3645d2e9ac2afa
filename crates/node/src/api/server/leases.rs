//! A client's lease: what it may submit, and the news that it waits for.

use onecron_client::api::Routed;
use onecron_core::{
    limits,
    model::{LeaseId, News},
    request::{Applicant, Command, Request, Response},
};
use onecron_protocol::Error;
use onecron_schedule::check_name;
use tokio::time::timeout;

use super::Caller;
use crate::api::Node;

pub async fn submit(node: &Node, caller: &Caller, mut request: Request) -> Result<Response, Error> {
    let forbidden =
        || Err(super::access::forbidden("a client cannot submit this", "it is for nodes, or past a limit"));
    let lease = match &mut request {
        Request::Open(open) => {
            match &mut open.applicant {
                Applicant::Node { .. } => return forbidden(),
                Applicant::Client { label } => (*label, open.held) = (caller.signature(label), Vec::new()),
                Applicant::Program { name, profile, serves, .. } => {
                    let tags = profile
                        .tags
                        .iter()
                        .flat_map(|(key, value)| [key, value])
                        .filter(|text| !text.is_empty());
                    let texts = tags.chain(&profile.zone).chain([&serves.file]).map(String::as_str);
                    let names = serves.jobs.iter().map(|job| &**job).chain([&**name]);
                    texts.chain(names).try_for_each(|text| check_name("job, tag or zone", text))?;
                    // Beside its runs, it may hold those whose results are on their way.
                    let runs = (profile.max_running as usize).max(open.held.len() / 2);
                    // Under the name of another program's process, it could report results for that one's runs.
                    let is_named_after_program = name.starts_with(&format!("{}/", serves.file));
                    if !is_named_after_program
                        || profile.tags.len() > 256
                        || serves.jobs.len() > onecron_schedule::limits::JOBS
                        || runs > limits::RUNNING as usize
                        || profile.weight > limits::WEIGHT
                    {
                        return forbidden();
                    }
                }
            }
            open.owner = caller.owner();
            None
        }
        Request::Batch(batch)
            if batch.commands.len() <= limits::BATCH && batch.commands.iter().all(Command::is_bounded) =>
        {
            Some(batch.lease)
        }
        Request::Close(lease) => Some(*lease),
        _ => return forbidden(),
    };
    match lease {
        Some(lease) if !caller.holds(node, lease).await? => Ok(Response::LeaseEnded),
        _ => node.cluster.submit(request.into()).await,
    }
}

pub async fn renew(node: &Node, caller: &Caller, lease: LeaseId) -> Result<bool, Error> {
    Ok(caller.holds(node, lease).await? && node.cluster.renew(lease).await?)
}

pub async fn news(
    node: &Node,
    caller: &Caller,
    lease: LeaseId,
    after: u64,
) -> Result<Vec<(u64, News)>, Error> {
    if !caller.holds(node, lease).await? {
        return Err(Error::unavailable("the lease has ended"));
    }
    Ok(timeout(onecron_client::api::POLL, node.cluster.replica.news(lease, after)).await.unwrap_or_default())
}

/// Tells a client where it would be served without a detour.
pub fn routed<T>(node: &Node, result: Result<T, Error>) -> Result<Routed<T>, Error> {
    let roster = node.cluster.consensus.roster();
    let leader = roster
        .leader
        .filter(|leader| *leader != node.cluster.id)
        .and_then(|leader| roster.nodes.get(&leader));
    Ok(Routed { reply: result?, leader: leader.map(|peer| peer.address.clone()) })
}
