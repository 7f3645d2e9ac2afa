//! Feeds committed entries to the state machine, and keeps its snapshot.
//!
//! The state lives in memory. After a restart it is the snapshot plus the log.

use std::{io, path::PathBuf, sync::Arc};

use bytes::{Buf, Bytes};
use futures_util::{Stream, TryStreamExt};
use onecron_core::{Event, State, request::Response, stored};
use openraft::{
    EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership,
    storage::{EntryResponder, RaftStateMachine},
    type_config::alias::{EntryOf, SnapshotMetaOf, SnapshotOf},
};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::Types;
use crate::{
    base::{blocking, heavy},
    cluster::{disk::sealed, replica::Replica},
};

type Meta = SnapshotMetaOf<Types>;

/// A file of its own, so that writing a large one does not hold up the log's syncs.
struct SnapshotFile {
    path: PathBuf,
    /// The log index that it reaches.
    index: Mutex<Option<u64>>,
}

impl SnapshotFile {
    fn save(&self, meta: &Meta, state: &[u8]) -> io::Result<()> {
        let (mut saved, index) = (self.index.lock(), meta.last_log_id.map(|id| id.index));
        // One that was being built must not replace a newer one that has arrived meanwhile.
        if index >= *saved {
            let meta = stored::encode(meta);
            sealed::write(
                &self.path,
                &[&(meta.len() as u32).to_be_bytes(), &meta, state],
            )?;
            *saved = index;
        }
        Ok(())
    }

    fn load(&self) -> io::Result<Option<SnapshotOf<Types, Bytes>>> {
        let Some(mut bytes) = sealed::read(&self.path)? else {
            return Ok(None);
        };
        let length = (bytes.try_get_u32()? as usize).min(bytes.len());
        Ok(Some(Snapshot {
            meta: stored::decode(&bytes.split_to(length))?,
            snapshot: bytes,
        }))
    }
}

#[derive(Clone)]
pub struct Machine {
    state: State,
    applied: Meta,
    file: Arc<SnapshotFile>,
    replica: Arc<Replica>,
}

impl Machine {
    pub fn open(path: PathBuf, replica: Arc<Replica>) -> io::Result<Self> {
        let file = Arc::new(SnapshotFile {
            path,
            index: Mutex::default(),
        });
        let mut machine = Self {
            state: State::default(),
            applied: Meta::default(),
            file,
            replica,
        };
        if let Some(Snapshot { meta, snapshot }) = machine.file.load()? {
            *machine.file.index.lock() = meta.last_log_id.map(|id| id.index);
            machine.reset(meta, stored::decode(&snapshot)?);
        }
        Ok(machine)
    }

    /// Of the last entry that it has applied.
    pub(super) fn index(&self) -> Option<u64> {
        self.applied.last_log_id.map(|id| id.index)
    }

    pub(super) fn into_state(self) -> State {
        self.state
    }

    pub(super) fn save(&self, meta: &Meta, state: &[u8]) -> io::Result<()> {
        self.file.save(meta, state)
    }

    pub(super) fn apply_entry(
        &mut self,
        entry: &EntryOf<Types>,
        events: &mut Vec<Event>,
    ) -> Vec<Response> {
        self.applied.last_log_id = Some(entry.log_id);
        match &entry.payload {
            EntryPayload::Normal(stamped) => {
                if stamped.process != 0 {
                    self.state
                        .enter_reign(stamped.process ^ entry.log_id.leader_id.term);
                }
                let is_checkpoint = stamped.is_checkpoint(self.state.last_stamp());
                let apply = |(term, request): &(Option<u64>, Arc<_>)| {
                    if term.is_none_or(|term| term == entry.log_id.leader_id.term) {
                        self.state.apply(stamped.now, request, events)
                    } else {
                        Response::Done
                    }
                };
                let responses = stamped.requests.iter().map(apply).collect();
                if is_checkpoint {
                    self.replica.digests.offer(&self.state);
                }
                return responses;
            }
            EntryPayload::Membership(members) => {
                self.applied.last_membership =
                    StoredMembership::new(Some(entry.log_id), members.clone());
            }
            EntryPayload::Blank => {}
        }
        Vec::new()
    }

    fn reset(&mut self, meta: Meta, state: State) {
        (self.applied, self.state) = (meta, state);
        self.replica.publish(&self.state, vec![Event::Reset]);
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(
        Option<openraft::type_config::alias::LogIdOf<Types>>,
        openraft::type_config::alias::StoredMembershipOf<Types>,
    )> {
        Ok((
            self.applied.last_log_id,
            self.applied.last_membership.clone(),
        ))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send>(
        &mut self,
        mut entries: S,
    ) -> io::Result<()> {
        let (mut events, mut responses, mut effort) = (Vec::new(), Vec::new(), 0);
        while let Some((entry, responder)) = entries.try_next().await? {
            // Added up, since a follower that is catching up gets many entries at once.
            if let EntryPayload::Normal(stamped) = &entry.payload {
                effort += stamped
                    .requests
                    .iter()
                    .map(|(_, request)| self.state.effort(request))
                    .sum::<usize>();
            }
            let response = heavy(effort, || self.apply_entry(&entry, &mut events));
            responses.extend(responder.map(|responder| (responder, response)));
        }

        // Published first, so that whoever gets an answer finds its effect in the replica.
        heavy(effort, || self.replica.publish(&self.state, events));
        responses
            .into_iter()
            .for_each(|(responder, response)| responder.send(response));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &Meta, snapshot: Bytes) -> io::Result<()> {
        let (file, saved_meta) = (self.file.clone(), meta.clone());
        let install = move || {
            let state = stored::decode(&snapshot)?;
            file.save(&saved_meta, &snapshot).map(|()| state)
        };
        let state = spawn_blocking(install).await??;
        blocking(|| self.reset(meta.clone(), state));
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Bytes>>> {
        let file = self.file.clone();
        spawn_blocking(move || file.load()).await?
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Bytes>> {
        let Self {
            state,
            applied: meta,
            file,
            ..
        } = self.clone();
        let build = move || {
            let snapshot = Bytes::from(stored::encode(&state));
            file.save(&meta, &snapshot)
                .map(|()| Snapshot { meta, snapshot })
        };
        spawn_blocking(build).await?
    }
}
