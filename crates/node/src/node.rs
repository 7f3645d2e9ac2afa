//! Puts a node together, and owns its tasks.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc};

use onecron_client::{Trust, session::Session};
use onecron_core::{
    Problem,
    model::{Epoch, Settings},
    request::Applicant,
};
use onecron_schedule::Zone;
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    Config, alerts,
    clock::{self, Clock},
    disk::{Disk, Identity, Meta},
    files::{self, FileReport},
    host,
    leader::{self, Deadlines, OwnLink},
    membership,
    output::Outputs,
    peers::Peers,
    raft::Consensus,
    replica::Replica,
    runner::Runner,
    scheduler, server,
    shutdown::{self, Signals},
    warden::Warden,
    web::Web,
};

/// What a node's tasks share.
pub struct Node {
    pub config: Config,
    /// Random per data directory.
    pub id: u64,
    /// Processes started on that directory, this one included.
    pub starts: u64,
    /// Where other nodes reach it.
    pub address: String,
    pub disk: Arc<Disk>,
    pub peers: Arc<Peers>,
    pub consensus: Consensus,
    pub replica: Arc<Replica>,
    pub clock: Clock,
    pub session: Session,
    pub runner: Runner,
    pub warden: Warden,
    pub outputs: Outputs,
    pub web: Web,
    pub deadlines: Deadlines,
    pub files: Mutex<FileReport>,
    /// Fires once the leader has confirmed that the node is a member.
    pub admitted: CancellationToken,
    /// Why it is not a member yet.
    pub waiting_for: Mutex<Option<Problem>>,
    /// A node that called this one by the id of a data directory that it no longer has.
    pub former_peer: Mutex<Option<String>>,
    pub changing_members: tokio::sync::Mutex<()>,
}

/// Runs a node until it is told to stop, or cannot go on.
///
/// The program must run [`warden::main`](crate::warden::main) when its first argument is `warden`.
pub async fn serve(config: Config) -> Result<(), Vec<Problem>> {
    let one = |problem| vec![problem];
    let Signals { stops, hangups } = Signals::install().map_err(one)?;
    // Everything that can be checked is checked before the first write.
    if !Disk::is_used(&config.data) {
        files::check_at_first_start(&config)?;
    }
    let trust = Trust::new(&config.secret).map_err(one)?;
    let tls = trust.server().map_err(one)?;
    let (node, listener) = start(config, &trust).await.map_err(one)?;

    let mut tasks = JoinSet::<Result<(), Problem>>::new();
    macro_rules! spawn {
        ($node:ident => $($task:expr),*) => {$({
            let $node = $node.clone();
            tasks.spawn(async move { $task });
        })*};
    }
    spawn!(node =>
        Err(node.disk.failed(node.consensus.watch().await)),
        membership::settle(&node).await,
        node.warden.supervise(node.session.standing()).await,
        files::keep_in_step(&node, hangups).await,
        Err(rejection(&node).await),
        forever(server::accept(&node, listener, tls)).await,
        forever(clock::keep_time(&node)).await,
        forever(leader::attend(&node)).await,
        forever(scheduler::drive(&node)).await,
        forever(alerts::deliver(&node)).await,
        forever(node.outputs.tidy()).await,
        forever(follow_roster(&node)).await
    );
    let failure = async {
        while let Some(ended) = tasks.join_next().await {
            ended.map_err(|panic| {
                Problem::new(panic.to_string(), "this is a bug in onecron; please report it")
            })??;
        }
        Ok(())
    };
    let result = tokio::select! {
        failure = failure => failure,
        stopped = shutdown::on_signal(&node, stops) => stopped,
    };
    tasks.shutdown().await;
    node.consensus.stop().await;
    result.map_err(one)
}

async fn forever(task: impl Future<Output = ()>) -> Result<(), Problem> {
    task.await;
    Ok(())
}

async fn start(config: Config, trust: &Trust) -> Result<(Arc<Node>, TcpListener), Problem> {
    // A directory that is in use explains a port that is in use, so it is reported first.
    let used = Disk::is_used(&config.data).then(|| Disk::open(&config.data, &config.name)).transpose()?;
    let cannot_listen = |error| {
        let hint = "give --listen an address of this machine and a free port, such as 0.0.0.0:7700";
        Problem::new(format!("cannot listen on {}: {error}", config.listen), hint)
    };
    let listener = TcpListener::bind(&config.listen).await.map_err(cannot_listen)?;
    let address = advertised(&config, listener.local_addr().map_err(cannot_listen)?);
    let disk = Arc::new(used.map_or_else(|| Disk::open(&config.data, &config.name), Ok)?);
    let failed = |error| disk.failed(error);

    let new = || Identity { id: fastrand::u64(..), cluster: None, dry_run: config.dry_run, starts: 0 };
    let mut identity = disk.get(Meta::Identity).map_err(failed)?.unwrap_or_else(new);
    if identity.cluster.is_some() && identity.dry_run != config.dry_run {
        return Err(Settings::mixed_modes().in_file(config.data.display()));
    }
    identity.starts += 1;
    disk.set(Meta::Identity, &identity).map_err(failed)?;
    let Identity { id, starts, cluster, .. } = identity;

    // Before the lease is opened, because that frees the locks of the last process's runs.
    let warden = Warden::new(&disk.path, config.profile.max_running).await?;
    let unreported = disk.get(Meta::Unreported).map_err(failed)?.unwrap_or_default();
    let peers = Arc::new(Peers::new(trust.client()?, address.clone(), config.seeds.peers(), cluster));
    let replica = Arc::<Replica>::default();
    let consensus = Consensus::start(id, disk.clone(), peers.clone(), replica.clone()).await?;

    let timezone = config.timezone.as_deref().unwrap_or(Zone::local().name()).into();
    let (name, profile, settings) =
        (config.name.clone(), config.profile.clone(), Settings { timezone, dry_run: config.dry_run });
    let applicant = move |lease| Applicant::Node {
        name: name.clone(),
        epoch: Epoch { store: id, start: starts, lease },
        profile: profile.clone(),
        settings: settings.clone(),
    };
    tracing::info!(node = %config.name, address, data = %disk.path.display(), dry_run = config.dry_run, "started");
    let node = Arc::new_cyclic(|node| Node {
        id,
        starts,
        address,
        peers,
        consensus,
        replica,
        clock: Clock::new(config.clock_offset_file.clone()),
        session: Session::start(OwnLink(node.clone()), config.lease, applicant, unreported),
        runner: Runner::new(config.inherit_env, &config.secret),
        warden,
        outputs: Outputs::new(disk.path.join("output")),
        web: Web::default(),
        deadlines: Deadlines::default(),
        files: Mutex::default(),
        admitted: CancellationToken::new(),
        waiting_for: Mutex::default(),
        former_peer: Mutex::default(),
        changing_members: Default::default(),
        disk: disk.clone(),
        config,
    });
    Ok((node, listener))
}

fn advertised(config: &Config, bound: SocketAddr) -> String {
    let listening = || match bound.ip().is_unspecified() {
        true => format!("{}:{}", host::hostname(), bound.port()),
        false => bound.to_string(),
    };
    config.advertise.clone().or_else(|| config.seeds.peers().remove(&config.name)).unwrap_or_else(listening)
}

/// Resolves when the cluster refuses this node a lease.
async fn rejection(node: &Node) -> Problem {
    let mut standing = node.session.standing();
    loop {
        if let Some(problem) = standing.borrow_and_update().rejected.clone() {
            return problem;
        }
        if standing.changed().await.is_err() {
            return Problem::new("the node's lease is gone", "start the node again");
        }
    }
}

/// Passes changes of the membership on to the connections and the log.
async fn follow_roster(node: &Node) {
    let mut changes = node.consensus.subscribe();
    let mut told = (None, BTreeSet::new());
    loop {
        let roster = changes.borrow_and_update().clone();
        node.peers.update(&roster.nodes);
        let leader = roster.leader.and_then(|id| roster.nodes.get(&id)).map(|peer| peer.name.clone());
        let members: BTreeSet<_> = roster.nodes.values().map(|peer| peer.name.clone()).collect();
        if members != told.1 {
            tracing::info!(members = Vec::from_iter(members.iter().cloned()).join(","), "members changed");
        }
        if let Some(leader) = leader.as_ref().filter(|_| leader != told.0) {
            tracing::info!(leader, term = roster.term, "leader changed");
        }
        told = (leader, members);
        if changes.changed().await.is_err() {
            return;
        }
    }
}
