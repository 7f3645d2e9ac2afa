//! A run's output, which is on the node that ran it.

use std::time::Duration;

use bytes::Bytes;
use onecron_core::view::View;
use onecron_protocol::{
    Error, NodeName, PROGRAM_PREFIX, Problem, Token,
    operation::{FindRun, FoundRun, GetOutput, Output, OutputPiece, ReadOutput, RunId, Seen},
};
use serde::de::DeserializeOwned;

use super::{Asked, Handled, Table, look::look};
use crate::{
    api::Node,
    cluster::peers::{Internal, Lane},
};

const READ_TIME: Duration = Duration::from_secs(3);
/// Short, since a heartbeat or a result waits for it.
const APPEND_TIME: Duration = Duration::from_millis(500);

pub fn add(table: &mut impl Table) {
    table.route(get_output);
    table.call(async |asked: Asked, request: FindRun| find_run(&asked, request).await);
    table.call(read_output);
}

fn no_run() -> Error {
    Error::NotFound(Problem::new(
        "there is no such run on record",
        "/v1/runs lists them",
    ))
}

async fn find_run(asked: &Asked, request: FindRun) -> Handled<Option<FoundRun>> {
    let find = |view: &mut View| {
        let job = asked.find_job(view.state(), &request.job)?;
        let Some(record) = view.find_run(job, request.token) else {
            return Ok(None);
        };
        Ok(view.run(job, &record).map(|run| FoundRun {
            run,
            tail: record.tail.clone(),
        }))
    };
    look(asked, find).await
}

async fn read_output(asked: Asked, request: ReadOutput) -> Handled<Output> {
    if asked.caller.team().is_some() {
        let own = FindRun {
            job: request.job,
            token: Some(request.token),
        };
        find_run(&asked, own).await?.data.ok_or_else(no_run)?;
    }
    fetch_output(&asked.node, &request.node, request.token, request.offset)
        .await
        .map(Seen::of)
}

async fn get_output(
    asked: Asked,
    GetOutput { job, run, offset }: GetOutput,
) -> Handled<OutputPiece> {
    let Seen {
        data: found, stale, ..
    } = find_run(
        &asked,
        FindRun {
            job,
            token: run.map(Token),
        },
    )
    .await?;

    let FoundRun { run, tail } = found.ok_or_else(no_run)?;
    let (ran_on, token) = run.node.as_ref().zip(run.token).ok_or_else(no_run)?;

    let fetched = fetch_output(&asked.node, ran_on, token, offset).await;
    let is_at_hand = fetched
        .as_ref()
        .is_ok_and(|output| offset > 0 || output.dropped > 0 || !output.bytes.is_empty());

    // The cluster keeps the end of a failed run's output.
    let piece = if let Some(tail) = tail.filter(|_| !is_at_hand) {
        OutputPiece {
            run,
            dropped: 0,
            text: tail.to_string(),
            offset,
            complete: true,
        }
    } else {
        let output = fetched?;
        let bytes = whole_characters(&output);
        OutputPiece {
            run,
            dropped: output.dropped,
            text: String::from_utf8_lossy(bytes).into(),
            offset: offset.saturating_add(output.dropped + bytes.len() as u64),
            complete: output.complete,
        }
    };

    Ok(Seen {
        stale,
        ..Seen::of(piece)
    })
}

/// A character that is cut in two comes whole with the next piece.
fn whole_characters(output: &Output) -> &[u8] {
    let cut = output
        .bytes
        .utf8_chunks()
        .last()
        .map_or(0, |chunk| chunk.invalid().len());
    if output.complete || cut == output.bytes.len() {
        return &output.bytes;
    }
    &output.bytes[..output.bytes.len() - cut]
}

/// The nodes that may have the output of a member's run, in the order in which they are tried. A program has no
/// disk here, so its runs are spread over the nodes.
fn keepers(node: &Node, member: &NodeName, token: Token) -> Vec<String> {
    if !member.starts_with(PROGRAM_PREFIX) {
        return vec![member.to_string()];
    }
    let mut all = Vec::from_iter(
        node.cluster
            .consensus
            .roster()
            .nodes
            .values()
            .map(|peer| peer.name.clone()),
    );
    let first = token.0 as usize % all.len().max(1);
    all.rotate_left(first);
    all
}

async fn ask_peer<T: DeserializeOwned>(
    node: &Node,
    name: &str,
    time: Duration,
    message: &Internal,
) -> Option<T> {
    let roster = node.cluster.consensus.roster();
    let (id, peer) = roster.find(name)?;
    node.cluster
        .peers
        .call(id, peer, Lane::Bulk, time, message)
        .await
        .ok()
}

/// Keeps what a run has printed elsewhere. If no node takes it, that costs the output and not the run.
pub(super) async fn append(node: &Node, member: &NodeName, run: RunId, bytes: Bytes) {
    if bytes.is_empty() {
        return;
    }
    for keeper in keepers(node, member, run.token) {
        if *keeper == *node.config.name {
            return node.exec.outputs.append(run, bytes).await;
        }
        let message = Internal::AppendOutput {
            run,
            bytes: bytes.clone(),
        };
        if ask_peer::<()>(node, &keeper, APPEND_TIME, &message)
            .await
            .is_some()
        {
            return;
        }
    }
}

async fn fetch_output(
    node: &Node,
    member: &NodeName,
    token: Token,
    offset: u64,
) -> Result<Output, Error> {
    let (mut nothing, mut away) = (None, None);
    for (rank, keeper) in keepers(node, member, token).into_iter().enumerate() {
        let fetched = if *keeper == *node.config.name {
            Some(own_output(node, token, offset).await)
        } else {
            ask_peer(
                node,
                &keeper,
                READ_TIME,
                &Internal::Output { token, offset },
            )
            .await
        };
        match fetched {
            Some(output) if output.dropped > 0 || !output.bytes.is_empty() => return Ok(output),
            Some(output) => nothing = nothing.or(Some(output)),
            // The others have it only if the first was away then too.
            None if rank == 0 => away = Some(keeper),
            None => {}
        }
    }

    let Some(away) = away.filter(|_| offset == 0 || nothing.is_none()) else {
        return Ok(nothing.unwrap_or_default());
    };
    Err(Problem::new(
        format!("the output is on {away}, which cannot be reached"),
        "try again when that node is up",
    )
    .into())
}

pub async fn own_output(node: &Node, token: Token, offset: u64) -> Output {
    // Looked at before the file is read, so that nothing can be written after what counts as the end.
    let state = node.cluster.replica.state();
    let ended = state.is_revoked(token)
        && !state.runs().contains_key(&token)
        && node.exec.runner.going_since(token).is_none();
    let piece = node.exec.outputs.read(token, offset).await;
    let complete = ended && piece.as_ref().is_none_or(|piece| piece.is_last);
    let piece = piece.unwrap_or_default();
    Output {
        dropped: piece.dropped,
        bytes: piece.bytes.into(),
        complete,
    }
}
