//! Raft's messages between nodes.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, future::BoxFuture, stream::BoxStream};
use onecron_core::{Lineage, membership::Peer};
use onecron_link::wire::time_for;
use onecron_protocol::{Error, codec};
use openraft::{
    RaftNetworkFactory, RaftNetworkV2, Snapshot,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, StreamAppendResult,
        TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
    },
    type_config::alias::{SnapshotMetaOf, SnapshotOf, VoteOf},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Consensus, Types, size_of_entry};
use crate::cluster::{
    peers::{Internal, Lane, Peers},
    replica::Replica,
};

const SNAPSHOT_CHUNK: usize = 1 << 20;

/// How long a small message may take. A node that has stopped answering gets a new connection after it.
const MESSAGE_TIME: Duration = Duration::from_secs(2);

/// Messages that may be on their way to one voter, before the first of them is answered.
const PIPELINE: usize = 16;

/// Storing and decoding the largest snapshot.
pub(super) const INSTALL_TIME: Duration = Duration::from_secs(600);

#[derive(Debug, Serialize, Deserialize)]
pub enum RaftCall {
    /// With a committed index that the recipient has acknowledged, and so must still have.
    Append(AppendEntriesRequest<Types>, Option<u64>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// `transfer` tells the pieces of one snapshot from those of another.
    SnapshotChunk {
        transfer: u64,
        offset: u64,
        bytes: Bytes,
    },
    SnapshotEnd {
        transfer: u64,
        vote: VoteOf<Types>,
        meta: SnapshotMetaOf<Types>,
    },
}

impl RaftCall {
    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        if let Self::Append(request, _) = self {
            request.entries.iter().map(size_of_entry).sum()
        } else {
            0
        }
    }
}

/// A committed index that a node has acknowledged.
type Floor = Arc<Mutex<Option<u64>>>;

pub(super) struct Network {
    replica: Arc<Replica>,
    peers: Arc<Peers>,
    floors: BTreeMap<u64, Floor>,
}

impl Network {
    pub(super) fn new(peers: Arc<Peers>, replica: Arc<Replica>) -> Self {
        Self {
            replica,
            peers,
            floors: BTreeMap::new(),
        }
    }
}

pub(super) struct Link {
    replica: Arc<Replica>,
    /// The last call was answered, so the peer shares this node's history.
    is_compared: AtomicBool,
    /// Of the entries that are on their way. A small message may have to wait behind them all.
    bytes_under_way: AtomicUsize,
    floor: Floor,
    peers: Arc<Peers>,
    id: u64,
    peer: Peer,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, id: u64, peer: &Peer) -> Link {
        Link {
            replica: self.replica.clone(),
            is_compared: AtomicBool::new(false),
            bytes_under_way: AtomicUsize::new(0),
            floor: self.floors.entry(id).or_default().clone(),
            peers: self.peers.clone(),
            id,
            peer: peer.clone(),
        }
    }
}

impl Link {
    async fn call<T: DeserializeOwned>(
        &self,
        lane: Lane,
        time: Duration,
        call: RaftCall,
    ) -> Result<T, Unreachable<Types>> {
        let mut lineage = self.replica.state().lineage();
        if self.is_compared.load(Relaxed) && matches!(call, RaftCall::Append(..)) {
            lineage = lineage.latest();
        }

        let message = Internal::Raft(call, lineage);
        let reply = self
            .peers
            .call(self.id, &self.peer, lane, time, &message)
            .await;
        self.is_compared.store(reply.is_ok(), Relaxed);
        reply.map_err(|error| Unreachable::new(&error))
    }

    /// Takes the next request only when the pipeline has a place for it. No commit waits for a node without a vote, so
    /// that gets one message at a time, with all that has gathered meanwhile. Many workers would else keep the leader busy.
    fn paced<'a, T: Send + 'a>(
        &'a self,
        requests: BoxStream<'a, T>,
    ) -> BoxStream<'a, (T, OwnedSemaphorePermit)> {
        let places = Arc::new(Semaphore::new(PIPELINE));
        let next = move |mut requests: BoxStream<'a, T>| {
            let needed = if self.peers.is_voter(self.id) {
                1
            } else {
                PIPELINE
            };
            let place = places.clone().acquire_many_owned(needed as u32);
            async move {
                let place = place.await.ok()?;
                Some(((requests.next().await?, place), requests))
            }
        };
        futures_util::stream::unfold(requests, next).boxed()
    }

    async fn append(
        &self,
        lane: Lane,
        request: AppendEntriesRequest<Types>,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let committed = if request.entries.is_empty() {
            None
        } else {
            request.leader_commit
        };
        let call = RaftCall::Append(request, *self.floor.lock());
        let bytes = call.bytes();
        let ahead = self.bytes_under_way.fetch_add(bytes, Relaxed);
        let result = self
            .call(lane, MESSAGE_TIME + time_for(ahead + bytes), call)
            .await;
        self.bytes_under_way.fetch_sub(bytes, Relaxed);

        let result: StreamAppendResult<Types> = result?;
        if let Ok(matching) = &result {
            let mut floor = self.floor.lock();
            *floor = (*floor).max(
                matching
                    .map(|id| id.index)
                    .min(committed.map(|id| id.index)),
            );
        }
        Ok(result.map_err(Into::into))
    }
}

/// Halves the messages of a busy cluster, and delays none in a quiet one: after a streak of entries,
/// news of a commit waits a moment for the next entry to carry it.
fn without_needless_commits(
    requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
) -> impl Stream<Item = AppendEntriesRequest<Types>> {
    const STREAK: u32 = 8;
    const MOMENT: Duration = Duration::from_millis(2);
    futures_util::stream::unfold(
        (requests.fuse(), 0_u32),
        |(mut requests, streak)| async move {
            let asked = std::time::Instant::now();
            let mut request = requests.next().await?;
            let carrier = async {
                while request.entries.is_empty()
                    && let Some(next) = requests.next().await
                {
                    request = next;
                }
            };
            let busy = asked.elapsed() < MOMENT
                && (streak < STREAK || tokio::time::timeout(MOMENT, carrier).await.is_ok());
            let streak = if busy {
                streak.saturating_add(u32::from(!request.entries.is_empty()))
            } else {
                0
            };
            Some((request, (requests, streak)))
        },
    )
}

type Appended = Result<AppendResult<Types>, RPCError<Types>>;

/// Each message of a stream continues the one before it. If a follower accepts one and finds a later one at odds with
/// its log, the two have changed places on the way. Raft would take that for a log that has gone back.
fn without_false_conflicts(answers: impl Stream<Item = Appended>) -> impl Stream<Item = Appended> {
    let mut has_matched = false;
    answers.map(move |answer| match answer {
        Ok(Err(AppendError::Conflict { .. })) if has_matched => {
            Err(Unreachable::new(&Error::unavailable("messages arrived out of order")).into())
        }
        answer => {
            has_matched |= matches!(answer, Ok(Ok(_)));
            answer
        }
    })
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Bytes;

    /// The messages go out in order on one connection, and their answers are passed on in that order. Raft
    /// ends the stream at the first error or conflict. What is still under way then is safe to arrive late.
    fn stream_append<'s, S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<
        's,
        Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>,
    > {
        *self.bytes_under_way.get_mut() = 0;
        let link = &*self;
        // Each heartbeat is a stream without entries, and must not wait behind a large one, or there would be an
        // election. News of a commit must not overtake the entries before it.
        let mut lane = Lane::Control;
        let send = move |(request, place): (AppendEntriesRequest<Types>, OwnedSemaphorePermit)| {
            if !request.entries.is_empty() {
                lane = Lane::Log;
            }
            async move {
                let _place = place;
                link.append(lane, request).await
            }
        };
        let answers = link
            .paced(without_needless_commits(requests).boxed())
            .map(send)
            .buffered(PIPELINE);
        Box::pin(std::future::ready(Ok(
            without_false_conflicts(answers).boxed()
        )))
    }

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.append(Lane::Log, request).await
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self
            .call(Lane::Control, MESSAGE_TIME, RaftCall::Vote(request))
            .await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self
            .call(Lane::Control, MESSAGE_TIME, RaftCall::PreVote(request))
            .await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self
            .call(Lane::Control, MESSAGE_TIME, RaftCall::Transfer(request))
            .await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot }: SnapshotOf<Types, Bytes>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let transfer = fastrand::u64(..);
        let send = async {
            for (chunk, offset) in snapshot
                .chunks(SNAPSHOT_CHUNK)
                .zip((0..).step_by(SNAPSHOT_CHUNK))
            {
                let call = RaftCall::SnapshotChunk {
                    transfer,
                    offset,
                    bytes: snapshot.slice_ref(chunk),
                };
                self.call::<()>(Lane::Bulk, MESSAGE_TIME * 5, call).await?;
            }

            let time = (MESSAGE_TIME * 5 + time_for(snapshot.len())).min(INSTALL_TIME);
            self.call(
                Lane::Bulk,
                time,
                RaftCall::SnapshotEnd {
                    transfer,
                    vote,
                    meta,
                },
            )
            .await
        };

        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = send => Ok(sent?),
        }
    }
}

impl Consensus {
    /// The encoded reply to a peer's message.
    pub async fn answer(&self, call: RaftCall, lineage: &Lineage) -> Vec<u8> {
        fn reply(result: Result<impl Serialize, impl ToString>) -> Vec<u8> {
            codec::encode(&result.map_err(Error::unavailable))
        }
        // Its entries would be applied on top of others, and its vote could overturn a history that has a majority.
        if lineage.contradicts(&self.replica.state().lineage()) {
            self.rival_seen.notify_one();
            return reply(Err::<(), _>("its history contradicts the caller's"));
        }

        let raft = &self.raft;
        match call {
            RaftCall::Append(_, floor) if self.log.is_short_of(floor) => {
                self.give_up_store(
                    "the leader shows that this node's store has gone back in time",
                    None,
                );
                reply(Err::<(), _>("its log has gone back"))
            }
            _ if self.disowned.borrow().is_some() => reply(Err::<(), _>("its log has gone back")),
            RaftCall::Append(request, _) => reply(
                raft.append_entries(request)
                    .await
                    .map(|result| -> StreamAppendResult<Types> { result.map_err(Into::into) }),
            ),
            RaftCall::Vote(request) => reply(raft.vote(request).await),
            RaftCall::PreVote(request) => reply(raft.pre_vote(request).await),
            RaftCall::Transfer(request) => reply(raft.handle_transfer_leader(request).await),
            RaftCall::SnapshotChunk {
                transfer,
                offset,
                bytes,
            } => {
                let mut incoming = self.incoming.lock();
                if offset == 0 {
                    *incoming = (transfer, Vec::new());
                }
                let fits = (incoming.0, incoming.1.len() as u64) == (transfer, offset);
                reply(
                    fits.then(|| incoming.1.extend_from_slice(&bytes))
                        .ok_or("another snapshot is arriving"),
                )
            }

            RaftCall::SnapshotEnd {
                transfer,
                vote,
                meta,
            } => {
                let (arrived, bytes) = std::mem::take(&mut *self.incoming.lock());
                if arrived != transfer {
                    return reply(Err::<(), _>("another snapshot is arriving"));
                }
                reply(
                    raft.install_full_snapshot(
                        vote,
                        Snapshot {
                            meta,
                            snapshot: bytes.into(),
                        },
                    )
                    .await,
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use openraft::testing::log_id;

    use super::*;

    #[test]
    fn a_conflict_counts_only_at_the_start_of_a_stream() {
        let at = log_id::<Types>(1, 1, 7);
        let conflict = || {
            Ok(Err(AppendError::Conflict {
                log_id: at,
                hint: None,
            }))
        };
        let answers = stream::iter([conflict(), Ok(Ok(Some(at))), conflict()]);
        let passed_on = without_false_conflicts(answers)
            .collect::<Vec<_>>()
            .now_or_never();
        assert!(matches!(
            passed_on.unwrap()[..],
            [
                Ok(Err(AppendError::Conflict { .. })),
                Ok(Ok(_)),
                Err(RPCError::Unreachable(_))
            ]
        ));
    }
}
