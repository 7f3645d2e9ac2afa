//! What a node finds in its data directory, checked before Raft is let near it.

use std::{io, sync::Arc};

use onecron_core::{Problem, State, membership::Peer, stored};
use openraft::{
    Membership, RaftLogReader, StoredMembership, Vote,
    type_config::alias::{LogIdOf, SnapshotMetaOf, VoteOf},
};

use super::{Types, log::Log, machine::Machine};
use crate::cluster::{
    disk::{Anchor, Dir, Disk, Identity, Meta},
    replica::Replica,
};

pub struct Stored {
    pub disk: Arc<Disk>,
    /// `None` in a new store.
    pub identity: Option<Identity>,
    pub replica: Arc<Replica>,
    /// The other voters of the cluster that an unfit store belonged to, until this one has joined it.
    pub former_peers: Vec<String>,
    pub(super) log: Log,
    pub(super) machine: Machine,
}

fn unfit<T>(why: &str) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::InvalidData, why))
}

impl Stored {
    /// A store that is damaged, or has lost something, is set aside: the node starts empty and under a new id.
    pub fn open_or_renew(dir: Arc<Dir>) -> Result<Self, Problem> {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof, Unsupported};
        let error = match Self::open(dir.clone()) {
            Err(error) if matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof) => {
                error
            }
            Err(error) if error.kind() == Unsupported => {
                let hint = "nothing was changed; run the release that wrote this directory, or a later one";
                return Err(Problem::new(error.to_string(), hint).in_file(dir.path.display()));
            }
            opened => {
                return opened
                    .and_then(|opened| dir.raise_format().map(|()| opened))
                    .map_err(|error| dir.failed(error));
            }
        };

        let others = Anchor::read(&dir.path)
            .map_err(|error| dir.failed(error))?
            .unwrap_or_default()
            .others;
        if others.is_empty() {
            let hint = "it knows no other voter to copy from: move the directory away, and use `onecron restore` if no other node is left";
            return Err(Problem::new(format!("the store is damaged: {error}"), hint)
                .in_file(dir.path.display()));
        }

        tracing::error!(%error, "the store is damaged or has gone back; it is set aside, and the node rejoins as a new member");
        let renew = || {
            dir.raise_format()?;
            Anchor {
                others,
                ..Anchor::default()
            }
            .write(&dir.path)?;
            dir.set_store_aside()?;
            Self::open(dir.clone())
        };
        renew().map_err(|error| dir.failed(error))
    }

    pub fn open(dir: Arc<Dir>) -> io::Result<Self> {
        let anchor = Anchor::read(&dir.path)?;
        let (disk, replica) = (Arc::new(Disk::open(dir)?), Arc::<Replica>::default());
        let identity: Option<Identity> = disk.get(Meta::Identity)?;
        let machine = Machine::open(disk.path.join("snapshot"), replica.clone())?;
        let found = super::log::Found::read(&disk)?;
        let (vote, last) = (
            found.vote.map_or((0, 0), super::log::rank),
            found.last.map(|last| last.index),
        );

        let former_peers = match &anchor {
            Some(Anchor {
                id: None, others, ..
            }) if found.vote.is_none() => others.clone(),
            Some(anchor)
                if anchor.id != identity.as_ref().map(|identity| identity.id)
                    || anchor.id.is_none() =>
            {
                return unfit("it is not the store that was here");
            }
            Some(anchor) if vote < anchor.vote || last.max(machine.index()) < anchor.index => {
                return unfit("it has lost its newest records");
            }
            _ => Vec::new(),
        };

        if machine.index() < found.purged.map(|purged| purged.index)
            || (identity.is_none() && machine.index().is_some())
        {
            return unfit("the snapshot does not go with the log");
        }
        let log = Log::open(disk.clone(), found)?;
        Ok(Self {
            disk,
            identity,
            replica,
            former_peers,
            log,
            machine,
        })
    }

    /// The state after all entries. The last of them may have been committed without this node hearing of it.
    pub async fn final_state(mut self) -> io::Result<State> {
        let entries = self
            .log
            .try_get_log_entries(self.machine.index().map_or(0, |index| index + 1)..)
            .await?;
        entries
            .iter()
            .for_each(|entry| drop(self.machine.apply_entry(entry, &mut Vec::new())));
        Ok(self.machine.into_state())
    }

    /// Makes an empty store that of a new cluster's only voter, with this state.
    pub fn seed(self, state: &State) -> io::Result<()> {
        let dry_run = state.accepts_mode(true);
        let identity = Identity {
            cluster: Some(fastrand::u64(..)),
            restored: true,
            ..Identity::new(dry_run)
        };

        let vote: VoteOf<Types> = Vote::new(1, identity.id);
        let last = Some(LogIdOf::<Types>::new(vote.leader_id, 1));
        // The node fills in its name and address when it starts.
        let members = Membership::new(
            vec![[identity.id].into()],
            std::collections::BTreeMap::from([(identity.id, Peer::default())]),
        );
        let meta = SnapshotMetaOf::<Types> {
            last_log_id: last,
            last_membership: StoredMembership::new(last, members.map_err(io::Error::other)?),
        };

        self.disk.raise_format()?;
        self.machine.save(&meta, &stored::encode(state))?;
        self.disk.set(Meta::Vote, &vote)?;
        self.disk.set(Meta::Identity, &identity)
    }
}
