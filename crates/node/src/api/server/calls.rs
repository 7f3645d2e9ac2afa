//! From a frame to whatever answers it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use onecron_client::api::{Call, Output};
use onecron_core::{NodeName, Problem, model::Token};
use onecron_protocol::{Error, codec};
use serde::Serialize;

use super::{
    Caller, access, apply, control,
    leases::{self, routed},
    queries, status,
};
use crate::{
    api::Node,
    base::heavy,
    cluster::peers::{Internal, Lane},
    exec::scheduler::Agent,
};

pub(super) fn reply(result: Result<impl Serialize, Error>) -> Vec<u8> {
    codec::encode(&result)
}

fn refuse(error: impl Into<Error>) -> Vec<u8> {
    reply(Err::<(), _>(error.into()))
}

pub(super) fn unreadable(error: &std::io::Error) -> Problem {
    Problem::new(format!("cannot read the request: {error}"), "use the same version of onecron on both sides")
}

/// What the calls on one connection share.
pub(super) struct Line {
    pub(super) caller: Caller,
    pub(super) is_peer: bool,
    pub(super) agent: Agent,
}

pub(super) async fn answer(node: &Arc<Node>, Line { caller, is_peer, agent }: &Line, body: Bytes) -> Vec<u8> {
    let call = match heavy(body.len(), move || codec::decode(&body)) {
        Ok(call) => call,
        Err(error) => return refuse(unreadable(&error)),
    };
    if let Err(problem) = caller.check(node, access::scopes_for(&call)) {
        return refuse(problem);
    }
    if matches!(call, Call::Internal(_)) && caller.owner().is_some() {
        return refuse(access::forbidden("a token cannot speak as a node", "nodes use the secret"));
    }
    match call {
        Call::Submit(request) => reply(routed(node, leases::submit(node, caller, request).await)),
        Call::Renew(lease) => reply(routed(node, leases::renew(node, caller, lease).await)),
        Call::News { lease, after } => reply(routed(node, leases::news(node, caller, lease, after).await)),
        Call::Offers(lease) => {
            let offers = async {
                caller.holds(node, lease).await?;
                agent.offers(&node.cluster, lease).await
            };
            reply(Box::pin(offers).await)
        }
        Call::Answers(answers) => {
            agent.take_answers(answers);
            reply(Ok(()))
        }
        Call::Register { by, program, jobs } => {
            reply(Box::pin(apply::register(node, caller, &by, &program, &jobs)).await)
        }
        Call::Query(query) => Box::pin(queries::answer(node, caller, query)).await,
        Call::Control { id, by, control } => {
            reply(Box::pin(control::perform(node, id, caller.signature(&by), control)).await)
        }
        Call::CreateToken { id, by, name, scopes } => {
            reply(Box::pin(control::create_token(node, id, caller.signature(&by), name, scopes)).await)
        }
        Call::Apply { id, by, upload } => {
            reply(Box::pin(apply::apply(node, id, caller.signature(&by), upload)).await)
        }
        Call::Output { node: name, token, offset } => {
            reply(Box::pin(fetch_output(node, &name, token, offset)).await)
        }
        Call::Internal(bytes) => match heavy(bytes.len(), move || codec::decode(&bytes)) {
            Ok(message) => Box::pin(internal(node, *is_peer, message)).await,
            Err(error) => refuse(unreadable(&error)),
        },
    }
}

async fn internal(node: &Node, is_peer: bool, message: Internal) -> Vec<u8> {
    match message {
        Internal::Introduce => reply(Ok(node.cluster.card())),
        Internal::Lead { call, forward: true } => reply(node.cluster.to_leader(&call).await),
        _ if !is_peer => refuse(Problem::new("only a member of this cluster may ask that", "join it first")),
        Internal::Lead { call, forward: false } => {
            let answer = tokio::time::timeout(call.time(), node.cluster.lead(&call)).await;
            reply(answer.unwrap_or_else(|_| Err(Error::Unavailable(node.cluster.why_no_majority()))))
        }
        Internal::Raft(call) => node.cluster.consensus.answer(call).await,
        Internal::Clock => reply(Ok(node.cluster.clock.reading())),
        Internal::Report => reply(Ok(status::Report::of(node))),
        Internal::Output { token, offset } => reply(Ok(own_output(node, token, offset).await)),
    }
}

pub async fn fetch_output(node: &Node, name: &NodeName, token: Token, offset: u64) -> Result<Output, Error> {
    if *name == node.config.name {
        return Ok(own_output(node, token, offset).await);
    }
    if name.starts_with(onecron_schedule::PROGRAM_PREFIX) {
        // What an in-process job prints is its program's own.
        return Ok(Output {
            complete: !node.cluster.replica.state().runs().contains_key(&token),
            ..Output::default()
        });
    }
    let roster = node.cluster.consensus.roster();
    let away = || {
        Problem::new(
            format!("the output is on {name}, which cannot be reached"),
            "try again when that node is up",
        )
    };
    let (id, peer) = roster.find(name).ok_or_else(away)?;
    let fetched = node
        .cluster
        .peers
        .call(id, peer, Lane::Bulk, Duration::from_secs(3), &Internal::Output { token, offset })
        .await;
    fetched.map_err(|_| away().into())
}

async fn own_output(node: &Node, token: Token, offset: u64) -> Output {
    // Looked at before the file is read, so that nothing can be written after what counts as the end.
    let state = node.cluster.replica.state();
    let ended = state.is_revoked(token)
        && !state.runs().contains_key(&token)
        && node.exec.runner.going_since(token).is_none();
    let piece = node.exec.outputs.read(token, offset).await;
    let complete = ended && piece.as_ref().is_none_or(|piece| piece.is_last);
    let piece = piece.unwrap_or_default();
    Output { dropped: piece.dropped, bytes: piece.bytes.into(), complete }
}
