//! Connections to the other nodes, and what nodes say to each other.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use onecron_core::{
    Lineage, NodeName,
    membership::{Peer, Roster},
    model::Token,
};
use onecron_link::{
    trust::Dialer,
    wire::{Connection, Hello},
};
use onecron_protocol::{Error, codec};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::{
    base::heavy,
    cluster::{
        leader::LeaderCall,
        raft::{RaftCall, allowance},
    },
};

/// Each variant names the type of its reply.
#[derive(Debug, Serialize, Deserialize)]
pub enum Internal {
    /// With the caller's lineage.
    Raft(RaftCall, Lineage),
    /// For the leader. With `forward`, a node that does not lead passes it on.
    Lead { call: LeaderCall, forward: bool },
    /// `clock::Reading`.
    Clock,
    /// `server::Report`.
    Report,
    /// `membership::Card`.
    Introduce,
    /// `Output`.
    Output { token: Token, offset: u64 },
    /// `String`, the URL.
    UrlInFile(String),
    /// `()`.
    AppendOutput {
        run: onecron_protocol::operation::RunId,
        bytes: bytes::Bytes,
    },
}

impl Internal {
    fn encoded(&self) -> Vec<u8> {
        let bytes = match self {
            Self::Raft(call, _) => call.bytes(),
            Self::Lead { call, .. } => call.bytes(),
            _ => 0,
        };
        heavy(bytes, || codec::encode(self))
    }
}

/// Each lane is a connection, so that small urgent messages never queue behind large ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Control,
    Log,
    Bulk,
}

type Slot = Arc<tokio::sync::Mutex<Option<Arc<Connection>>>>;

pub struct Peers {
    dialer: Dialer,
    own_address: String,
    /// From `--peers`. They win over stored addresses, so that a whole cluster can move.
    overrides: BTreeMap<NodeName, String>,
    pub cluster: Mutex<Option<u64>>,
    slots: Mutex<BTreeMap<(u64, Lane), Slot>>,
    /// The latest from the Raft membership.
    known: Mutex<Arc<Roster>>,
}

impl Peers {
    pub fn new(
        dialer: Dialer,
        own_address: String,
        overrides: BTreeMap<NodeName, String>,
        cluster: Option<u64>,
    ) -> Self {
        Self {
            dialer,
            own_address,
            overrides,
            cluster: Mutex::new(cluster),
            slots: Mutex::default(),
            known: Mutex::default(),
        }
    }

    /// Takes the present members, and hangs up on the others.
    pub fn update(&self, roster: &Arc<Roster>) {
        self.slots
            .lock()
            .retain(|(id, _), _| roster.nodes.contains_key(id));
        *self.known.lock() = roster.clone();
    }

    pub fn is_voter(&self, id: u64) -> bool {
        self.known.lock().voters.contains(&id)
    }

    pub fn address_of(&self, id: u64, peer: &Peer) -> String {
        let given = self.overrides.get(peer.name.as_str()).cloned();
        given.unwrap_or_else(|| {
            self.known
                .lock()
                .nodes
                .get(&id)
                .unwrap_or(peer)
                .address
                .clone()
        })
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        id: u64,
        peer: &Peer,
        lane: Lane,
        time: Duration,
        message: &Internal,
    ) -> Result<T, Error> {
        let slot = self.slots.lock().entry((id, lane)).or_default().clone();
        let mut used = None;
        let call = async {
            used.insert(self.connect(slot.clone(), id, peer).await?)
                .call_encoded(message.encoded())
                .await
        };

        let result = timeout(time + allowance(), call).await;
        if let (Err(_), Some(used), Ok(mut slot)) = (&result, used, slot.try_lock())
            && time >= Duration::from_secs(1)
        {
            // After a partition TCP would take its time to try again. A new connection does not.
            slot.take_if(|current| Arc::ptr_eq(current, &used));
        }

        result.unwrap_or_else(|_| {
            Err(Error::unavailable(format!(
                "{} did not answer in time",
                peer.name
            )))
        })
    }

    async fn connect(&self, slot: Slot, id: u64, peer: &Peer) -> Result<Arc<Connection>, Error> {
        let mut slot = slot.lock_owned().await;
        if let Some(open) = slot.clone().filter(|open| !open.is_broken()) {
            return Ok(open);
        }
        let cluster = (*self.cluster.lock())
            .ok_or_else(|| Error::unavailable("this node is in no cluster yet"))?;
        // A node that was restored from a backup has no name in the roster at first. That passes.
        let to_name = peer
            .name
            .parse()
            .map_err(|_| Error::unavailable("a restored node has not given its name yet"))?;
        let hello = Hello::Peer {
            cluster,
            to: id,
            to_name,
            from_address: self.own_address.clone(),
        };

        let (address, dialer) = (self.address_of(id, peer), self.dialer.clone());
        // A task of its own, since a handshake may take longer than any one heartbeat waits.
        let open = async move {
            // Whatever a peer's reason to refuse, to the caller it is a node that cannot be reached.
            let connection = Connection::open(&address, &dialer, hello)
                .await
                .map_err(Error::unavailable)?;
            Ok::<_, Error>((slot.insert(Arc::new(connection)).clone(), slot))
        };
        // The slot is let go only here, so that the calls that wait for it stay behind this one.
        let (connection, _slot) = tokio::spawn(open).await.map_err(Error::unavailable)??;
        Ok(connection)
    }

    /// One call to whichever node has an address, member or not.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        address: &str,
        time: Duration,
        message: &Internal,
    ) -> Result<T, Error> {
        Connection::open(address, &self.dialer, Hello::Newcomer)
            .await?
            .call_within(time + 2 * allowance(), message)
            .await
    }
}
