//! Requests that are ready together become one Raft entry. Nothing waits for an entry to fill.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use onecron_core::request::{Request, Response};
use onecron_link::wire::time_for;
use onecron_protocol::Error;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::majority_time;
use crate::cluster::Cluster;

/// While so many entries are on their way, the next one gathers requests. Where commits are quick, that saves more
/// than it costs.
const IN_FLIGHT: usize = 2;
/// Where they are slow, it gathers only for this long, until so many are on their way.
const GATHERING: Duration = Duration::from_micros(500);
const MOST_IN_FLIGHT: usize = 16;
/// An entry takes no further request past this size, so that applying one stays within milliseconds.
const ENTRY_BYTES: usize = 256 << 10;
/// Requests that may wait for an entry.
const WAITING: usize = 16_384;

pub struct Proposal {
    request: Arc<Request>,
    only_in_term: Option<u64>,
    answer: oneshot::Sender<Result<Response, Error>>,
}

pub struct Proposals(mpsc::Sender<Proposal>);

impl Proposals {
    pub fn new() -> (Self, mpsc::Receiver<Proposal>) {
        let (sender, queue) = mpsc::channel(WAITING);
        (Self(sender), queue)
    }

    /// The caller sets a time limit; after an error the outcome is unknown.
    pub async fn commit(
        &self,
        request: Arc<Request>,
        only_in_term: Option<u64>,
    ) -> Result<Response, Error> {
        let (answer, answered) = oneshot::channel();
        drop(
            self.0
                .send(Proposal {
                    request,
                    only_in_term,
                    answer,
                })
                .await,
        );
        answered
            .await
            .unwrap_or_else(|_| Err(Error::unavailable("the node is stopping")))
    }
}

pub async fn write_entries(cluster: &Cluster, mut queue: mpsc::Receiver<Proposal>) {
    let mut entries = FuturesUnordered::new();

    loop {
        let first = tokio::select! {
            biased;
            Some(()) = entries.next() => continue,
            Some(first) = queue.recv(), if entries.len() < MOST_IN_FLIGHT => first,
            else => return,
        };
        if entries.len() >= IN_FLIGHT {
            drop(timeout(GATHERING, entries.next()).await);
        }
        // What has reached the sockets by now is ready too.
        tokio::task::yield_now().await;
        let (mut bytes, mut ready) = (first.request.bytes(), vec![first]);
        while let Some(next) = (bytes < ENTRY_BYTES)
            .then(|| queue.try_recv().ok())
            .flatten()
        {
            bytes += next.request.bytes();
            ready.push(next);
        }
        entries.push(write(cluster, ready, bytes));
    }
}

async fn write(cluster: &Cluster, proposals: Vec<Proposal>, bytes: usize) {
    let wanted = proposals
        .into_iter()
        .filter(|proposal| !proposal.answer.is_closed());
    let (requests, answers): (Vec<_>, Vec<_>) = wanted
        .map(|proposal| ((proposal.only_in_term, proposal.request), proposal.answer))
        .unzip();
    if requests.is_empty() {
        return;
    }

    let written = async { cluster.consensus.write(cluster.stamp()?, requests).await };
    let late = |_| Err(Error::Unavailable(cluster.why_no_majority()));
    match timeout(majority_time() + time_for(bytes), written)
        .await
        .unwrap_or_else(late)
    {
        Ok(responses) => answers
            .into_iter()
            .zip(responses)
            .for_each(|(answer, response)| drop(answer.send(Ok(response)))),
        Err(error) => answers
            .into_iter()
            .for_each(|answer| drop(answer.send(Err(error.clone())))),
    }
}
