//! What another node may ask.

use bytes::Bytes;
use onecron_protocol::{Error, Problem};

use super::calls::{decode, refuse, reply};
use crate::{
    api::{
        Node,
        operations::{output::own_output, status},
    },
    cluster::peers::Internal,
    exec::alerts::stored_url,
};

pub async fn answer(node: &Node, is_member: bool, body: Bytes) -> Vec<u8> {
    let message = match decode(body) {
        Ok(message) => message,
        Err(error) => return refuse(error),
    };

    match message {
        Internal::Introduce => reply(Ok(node.cluster.card())),
        Internal::Lead {
            call,
            forward: true,
        } => reply(node.cluster.to_leader(&call).await),
        _ if !is_member => refuse(Problem::new(
            "only a member of this cluster may ask that",
            "join it first",
        )),
        Internal::Lead {
            call,
            forward: false,
        } => {
            let answer = tokio::time::timeout(call.time(), node.cluster.lead(&call)).await;
            reply(
                answer.unwrap_or_else(|_| Err(Error::Unavailable(node.cluster.why_no_majority()))),
            )
        }
        Internal::Raft(call, lineage) => node.cluster.consensus.answer(call, &lineage).await,
        Internal::Clock => reply(Ok(node
            .cluster
            .clock
            .reading(node.cluster.disk.kv.sync_time()))),
        Internal::UrlInFile(target) => reply(
            stored_url::read_here(&node.exec, &target)
                .await
                .map_err(Error::from),
        ),
        Internal::AppendOutput { run, bytes } => {
            node.exec.outputs.append(run, bytes).await;
            reply(Ok(()))
        }
        Internal::Report => reply(Ok(status::Report::of(node))),
        Internal::Output { token, offset } => reply(Ok(own_output(node, token, offset).await)),
    }
}
