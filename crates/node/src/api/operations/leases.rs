//! A client's lease: what it may submit, and the news that it waits for.

use std::sync::Arc;

use futures_util::FutureExt;
use onecron_core::{
    limits,
    model::News,
    request::{Applicant, Command, RequestKey, Response},
};
use onecron_link::session::Link;
use onecron_protocol::{
    Error, LeaseId, in_team,
    lease::LeaseRequest,
    operation::{AnswerOffers, GetNews, GetOffers, LOCK, Offers, POLL, Renew, Seen, Submit},
};
use onecron_schedule::check_name;
use tokio::time::timeout;

use super::{Asked, Handled};
use crate::api::{
    Node,
    access::{self, Caller},
};

pub async fn submit(asked: Asked, Submit { request }: Submit) -> Handled<Response> {
    Ok(with_leader(
        &asked,
        vet_and_submit(&asked.node, &asked.caller, request, None).await?,
    ))
}

async fn vet_and_submit(
    node: &Node,
    caller: &Caller,
    mut request: LeaseRequest,
    key: Option<RequestKey>,
) -> Result<Response, Error> {
    let forbidden = || {
        Err(access::forbidden(
            "a client cannot submit this",
            "it is for nodes, or past a limit",
        ))
    };

    let lease = match &mut request {
        LeaseRequest::Open(open) => {
            match &mut open.applicant {
                Applicant::Node { .. } => return forbidden(),
                Applicant::Client { label } => {
                    (*label, open.held) = (caller.signature(label), Vec::new())
                }
                Applicant::Program {
                    name,
                    profile,
                    serves,
                    ..
                } => {
                    let tags = profile
                        .tags
                        .iter()
                        .flat_map(|(key, value)| [key, value])
                        .filter(|text| !text.is_empty());
                    let texts = tags
                        .chain(&profile.zone)
                        .chain([&serves.file])
                        .map(String::as_str);
                    let names = serves.versions.keys().map(|job| &**job).chain([&**name]);
                    texts
                        .chain(names)
                        .try_for_each(|text| check_name("job, tag or zone", text))?;
                    // Beside its runs, it may hold those whose results are on their way.
                    let runs = (profile.max_running as usize).max(open.held.len() / 2);
                    // Under the name of another program's process, it could report results for that one's runs.
                    let is_named_after_program = name
                        .rsplit_once('/')
                        .is_some_and(|(file, _)| file == serves.file);
                    if !is_named_after_program
                        || !caller.may_speak_for(&serves.file)
                        || profile.tags.len() > 256
                        || !serves.jobs.is_empty()
                        || serves.versions.len() > onecron_schedule::limits::JOBS
                        || runs > limits::RUNNING as usize
                        || profile.weight > limits::WEIGHT
                    {
                        return forbidden();
                    }
                }
            }
            (open.owner, open.key) = (caller.owner(), key);
            None
        }

        LeaseRequest::Batch(batch)
            if batch.commands.len() <= limits::BATCH
                && batch.commands.iter().all(Command::is_bounded) =>
        {
            if let Some(team) = caller.team() {
                move_locks_into(team, &mut batch.commands);
            }
            Some(batch.lease)
        }
        LeaseRequest::Close(lease) => Some(*lease),
        _ => return forbidden(),
    };

    match lease {
        Some(lease) if !caller.holds(node, lease).await? => Ok(Response::LeaseEnded),
        _ => node.cluster.submit(Arc::new(request.into())).await,
    }
}

fn move_locks_into(team: &str, commands: &mut [Command]) {
    for command in commands {
        if let Command::Acquire { name, .. } = command {
            *name = in_team(team, name).into();
        }
    }
}

pub async fn renew(asked: Asked, Renew { lease }: Renew) -> Handled<bool> {
    let goes_on =
        asked.caller.holds(&asked.node, lease).await? && asked.node.cluster.renew(lease).await?;
    Ok(with_leader(&asked, goes_on))
}

pub async fn get_news(
    asked: Asked,
    GetNews { lease, after }: GetNews,
) -> Handled<Vec<(u64, News)>> {
    if !asked.caller.holds(&asked.node, lease).await? {
        return Err(Error::unavailable("the lease has ended"));
    }
    let news = timeout(POLL, asked.node.cluster.replica.news(lease, after)).await;
    Ok(with_leader(&asked, news.unwrap_or_default()))
}

pub async fn get_offers(asked: Asked, GetOffers { lease }: GetOffers) -> Handled<Offers> {
    if !asked.caller.holds(&asked.node, lease).await? {
        return Err(Error::unavailable("the lease has ended"));
    }
    asked
        .agent
        .offers(&asked.node.cluster, lease)
        .await
        .map(Seen::of)
}

pub async fn answer_offers(asked: Asked, AnswerOffers { answers }: AnswerOffers) -> Handled<()> {
    asked.agent.take_answers(answers);
    Ok(Seen::of(()))
}

/// Tells a client where it would be served without a detour.
fn with_leader<T>(asked: &Asked, data: T) -> Seen<T> {
    let cluster = &asked.node.cluster;
    let roster = cluster.consensus.roster();
    let leader = roster
        .leader
        .filter(|leader| *leader != cluster.id)
        .and_then(|leader| roster.nodes.get(&leader));
    Seen {
        leader: leader.map(|peer| peer.address.clone()),
        ..Seen::of(data)
    }
}

/// The way to the leader for a session that the node keeps for a caller.
pub(super) struct OnBehalf {
    node: Arc<Node>,
    caller: Caller,
    key: Option<RequestKey>,
}

impl OnBehalf {
    pub(super) fn of(asked: &Asked) -> Self {
        Self {
            node: asked.node.clone(),
            caller: asked.caller.clone(),
            key: asked.key,
        }
    }
}

impl Link for OnBehalf {
    async fn submit(&self, request: &LeaseRequest) -> Result<Response, Error> {
        vet_and_submit(&self.node, &self.caller, request.clone(), self.key)
            .boxed()
            .await
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool, Error> {
        // A token that is revoked while it waits ends the wait.
        self.caller.check(&self.node, LOCK)?;
        self.node.cluster.renew(lease).boxed().await
    }

    async fn news(&self, lease: LeaseId, after: u64) -> Result<Vec<(u64, News)>, Error> {
        let replica = &self.node.cluster.replica;
        // The replica may not show the lease yet. If it has ended, the next renewal says so.
        replica
            .when(|state| state.leases().contains_key(&lease))
            .await;
        Ok(replica.news(lease, after).await)
    }
}
