//! The replicated state, and this node's part in keeping it: Raft, the disk, the peers and cluster time.
//!
//! Nothing here knows how a job is run, or how a client is answered.

pub mod backup;
pub mod clock;
pub mod digests;
pub mod disk;
pub mod leader;
pub mod membership;
pub mod peers;
pub mod raft;
pub mod replica;
pub mod rivalry;

use std::{collections::BTreeSet, sync::Arc};

use clock::Clock;
use disk::{Dir, Disk, Identity, Meta};
use leader::{Proposal, Proposals};
use membership::Standing;
use onecron_core::{NodeName, Problem, deadlines::Deadlines, model::Settings};
use onecron_link::trust::Dialer;
use parking_lot::Mutex;
use peers::Peers;
use prometheus_client::metrics::{counter::Counter, family::Family};
use raft::{Consensus, Stored};
use replica::Replica;
use tokio::sync::mpsc;

use crate::base::config::Config;

/// The cluster, as one of its nodes takes part in it.
pub struct Cluster {
    /// Random per data directory.
    pub id: u64,
    pub name: NodeName,
    /// Where other nodes reach this one.
    pub address: String,
    pub disk: Arc<Disk>,
    pub peers: Arc<Peers>,
    pub consensus: Consensus,
    pub replica: Arc<Replica>,
    pub clock: Clock,
    /// The commands that were submitted through this node and refused, by reason.
    pub refusals: Family<[(&'static str, String); 1], Counter>,
    admission: Standing,
    deadlines: Mutex<Deadlines>,
    proposals: Proposals,
}

impl Cluster {
    /// Opens the store and starts Raft. The queue is for [`leader::write_entries`].
    pub async fn open(
        config: &Config,
        dir: Dir,
        address: String,
    ) -> Result<(Self, mpsc::Receiver<Proposal>), Problem> {
        let stored = Stored::open_or_renew(dir.into())?;
        let (disk, replica) = (stored.disk.clone(), stored.replica.clone());

        let mut identity = stored
            .identity
            .clone()
            .unwrap_or_else(|| Identity::new(config.dry_run));
        // The other way round, the cluster may have gone live. Only its state can tell.
        if identity.cluster.is_some() && config.dry_run && !identity.dry_run {
            return Err(Settings::mixed_modes().in_file(config.data.display()));
        }

        identity.starts += 1;
        disk.set(Meta::Identity, &identity)
            .map_err(|error| disk.failed(error))?;

        let dialer = Dialer::new((&config.secret).into())?;
        let peers = Arc::new(Peers::new(
            dialer,
            address.clone(),
            config.seeds.peers(),
            identity.cluster,
        ));
        let admission = Standing::new(config, &identity, stored.former_peers.clone());
        let consensus = Consensus::start(identity.id, stored, peers.clone()).await?;
        let (proposals, queue) = Proposals::new();

        let cluster = Self {
            id: identity.id,
            name: config.name.clone(),
            address,
            disk,
            peers,
            consensus,
            replica,
            clock: Clock::new(config.clock_offset_file.clone()),
            refusals: Family::default(),
            admission,
            deadlines: Mutex::default(),
            proposals,
        };
        for refusal in onecron_core::request::Refusal::ALL {
            drop(
                cluster
                    .refusals
                    .get_or_create(&[("reason", refusal.to_string())]),
            );
        }
        Ok((cluster, queue))
    }
}

/// Passes changes of the membership on to the connections and the log.
pub async fn follow_roster(cluster: &Cluster) {
    let mut changes = cluster.consensus.subscribe();
    let mut told = (None, BTreeSet::new());
    loop {
        let roster = changes.borrow_and_update().clone();
        cluster.peers.update(&roster);
        let leader = roster
            .leader
            .and_then(|id| roster.nodes.get(&id))
            .map(|peer| peer.name.clone());
        let members: BTreeSet<_> = roster
            .nodes
            .values()
            .map(|peer| peer.name.clone())
            .collect();
        if members != told.1 {
            tracing::info!(
                members = Vec::from_iter(members.iter().cloned()).join(","),
                "members changed"
            );
        }

        if leader != told.0
            && let Some(leader) = &leader
        {
            tracing::info!(leader, term = roster.term, "leader changed");
        }
        told = (leader, members);
        if changes.changed().await.is_err() {
            return;
        }
    }
}
