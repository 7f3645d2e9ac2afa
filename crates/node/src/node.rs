//! Puts a node together, and owns its tasks.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc};

use onecron_core::{
    FORMAT, Problem,
    deadlines::Deadlines,
    model::{Epoch, Settings},
    request::Applicant,
};
use onecron_link::{
    session::Session,
    trust::{self, Dialer},
};
use onecron_schedule::Zone;
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Config, alerts,
    clock::{self, Clock},
    disk::{Dir, Disk, Identity, Meta},
    files::{self, FileReport},
    fitness::Fitness,
    host,
    leader::{self, OwnLink, Proposal, Proposals},
    membership,
    metrics::Metrics,
    output::Outputs,
    peers::Peers,
    raft::{Consensus, Stored},
    replica::Replica,
    runner::Runner,
    scheduler, server,
    shutdown::{self, Controls},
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
    /// An API token counts only if it was made under one of these.
    pub authorities: Vec<onecron_protocol::Fingerprint>,
    pub disk: Arc<Disk>,
    pub peers: Arc<Peers>,
    pub consensus: Consensus,
    pub replica: Arc<Replica>,
    pub clock: Clock,
    pub session: Session,
    pub runner: Runner,
    pub warden: Warden,
    pub fitness: Arc<Fitness>,
    pub outputs: Arc<Outputs>,
    pub web: Web,
    pub deadlines: Mutex<Deadlines>,
    pub proposals: Proposals,
    pub metrics: Metrics,
    pub controls: Arc<Controls>,
    /// Queries that are worked on at once, so that they never take all the cores from the firings.
    pub readers: Semaphore,
    /// Its directory was filled from a backup, and this is the first start that gets to use it.
    pub restored: bool,
    /// The voters beside which it had a store that turned out unfit.
    pub former_peers: Vec<String>,
    pub files: Mutex<FileReport>,
    /// Fires once the leader has confirmed that the node is a member.
    pub admitted: CancellationToken,
    /// Why it is not a member yet.
    pub waiting_for: Mutex<Option<Problem>>,
    /// A node that called this one by the id of a data directory that it no longer has.
    pub former_peer: Mutex<Option<String>>,
    pub changing_members: tokio::sync::Mutex<()>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ended {
    Stopped,
    /// Its store has gone back in time. Started again, it rejoins as a new member.
    MustRestart,
}

/// Runs a node until it is told to stop, or cannot go on.
///
/// If the node runs commands, the program must run [`warden::main`](crate::warden::main) when its
/// first argument is `warden`.
pub async fn serve(config: Config, controls: &Arc<Controls>) -> Result<Ended, Vec<Problem>> {
    let one = |problem| vec![problem];
    // Everything that can be checked is checked before the first write.
    if let Err(lack) = host::LocalHost::with_default_user(config.user.clone()).account(None) {
        let hint = "create the user and start the node as root, or leave out --user";
        return Err(one(Problem::new(format!("--user: the node {lack}"), hint)));
    }
    if !Dir::is_used(&config.data) {
        files::check_at_first_start(&config)?;
    }
    let (node, listener, proposals) = start(config, controls.clone()).await.map_err(one)?;
    let tls = trust::server(&node.config.secret, &host_names(&node)).map_err(one)?;
    controls.progress.send_replace(Some((node.address.clone(), false)));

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
            node.consensus.keep_anchor().await.map_err(|error| node.disk.failed(error)),
    files::keep_in_step(&node).await,
            forever(leader::write_entries(&node, proposals)).await,
            forever(node.metrics.follow(&node)).await,
            Err(rejection(&node).await),
            forever(server::accept(&node, listener, tls)).await,
            forever(clock::keep_time(&node)).await,
            forever(leader::attend(&node)).await,
            forever(scheduler::drive(&node)).await,
            forever(alerts::deliver(&node)).await,
            forever(node.outputs.tidy()).await,
            forever(node.replica.digests.keep_taking()).await,
            node.fitness.watch(&node.disk.path).await.map_err(|error| node.disk.failed(error)),
            forever(follow_roster(&node)).await
        );
    if node.config.profile.max_running > 0 {
        spawn!(node => forever(node.warden.supervise(node.session.standing())).await);
    }
    let failure = async {
        while let Some(ended) = tasks.join_next().await {
            ended.map_err(|panic| {
                Problem::new(panic.to_string(), "this is a bug in onecron; please report it")
            })??;
        }
        Ok(Ended::Stopped)
    };
    let result = tokio::select! {
        failure = failure => failure,
        stopped = shutdown::when_told(&node) => stopped.map(|()| Ended::Stopped),
        condemned = node.consensus.went_back() => condemned.map(|()| Ended::MustRestart).map_err(|error| node.disk.failed(error)),
    };
    tasks.shutdown().await;
    node.consensus.stop().await;
    result.map_err(one)
}

async fn forever(task: impl Future<Output = ()>) -> Result<(), Problem> {
    task.await;
    Ok(())
}

/// The names under which curl and its like may reach the node.
fn host_names(node: &Node) -> Vec<String> {
    let of = |address: &str| {
        address.rsplit_once(':').map_or("", |(host, _)| host).trim_matches(['[', ']']).to_owned()
    };
    let names = [
        of(&node.address),
        of(&node.config.listen),
        host::hostname(),
        "localhost".into(),
        "127.0.0.1".into(),
        "::1".into(),
    ];
    BTreeSet::from(names).into_iter().filter(|name| name.is_ascii() && !name.is_empty()).collect()
}

async fn start(
    config: Config,
    controls: Arc<Controls>,
) -> Result<(Arc<Node>, TcpListener, mpsc::Receiver<Proposal>), Problem> {
    // A directory that is in use explains a port that is in use, so it is reported first.
    let lock = || Dir::lock_for_node(&config.data, &config.name);
    let used = Dir::is_used(&config.data).then(lock).transpose()?;
    let cannot_listen = |error| {
        let hint = "give --listen an address of this machine and a free port, such as 0.0.0.0:7700";
        Problem::new(format!("cannot listen on {}: {error}", config.listen), hint)
    };
    let listener = TcpListener::bind(&config.listen).await.map_err(cannot_listen)?;
    let address = advertised(&config, listener.local_addr().map_err(cannot_listen)?);
    let dir = used.map_or_else(lock, Ok)?;

    // Before the lease is opened, because that frees the locks of the last process's runs.
    let fitness = Arc::<Fitness>::default();
    let warden = Warden::new(&config, &dir.path, fitness.clone()).await?;
    // Before the store is opened, because output may have to make room for it.
    let outputs =
        Outputs::open(dir.path.join("output"), config.output_bytes).map_err(|error| dir.failed(error))?;

    let stored = Stored::open_or_renew(dir.into())?;
    let (disk, replica, former_peers) =
        (stored.disk.clone(), stored.replica.clone(), stored.former_peers.clone());
    let failed = |error| disk.failed(error);

    let mut identity = stored.identity.clone().unwrap_or_else(|| Identity::new(config.dry_run));
    if identity.cluster.is_some() && identity.dry_run != config.dry_run {
        return Err(Settings::mixed_modes().in_file(config.data.display()));
    }
    identity.starts += 1;
    disk.set(Meta::Identity, &identity).map_err(failed)?;
    let Identity { id, starts, cluster, restored, .. } = identity;

    let unreported = disk.get(Meta::Unreported).map_err(failed)?.unwrap_or_default();
    let peers = Arc::new(Peers::new(
        Dialer::new((&config.secret).into())?,
        address.clone(),
        config.seeds.peers(),
        cluster,
    ));
    let consensus = Consensus::start(id, stored, peers.clone()).await?;
    let authorities = config.secret.fingerprints()?;
    let (proposals, queue) = Proposals::new();

    let timezone = config.timezone.as_deref().unwrap_or(Zone::local().name()).into();
    let applicant = Applicant::Node {
        name: config.name.clone(),
        epoch: Epoch { store: id, start: starts, lease: 0 },
        profile: config.profile.clone(),
        settings: Settings { timezone, dry_run: config.dry_run },
        format: FORMAT,
        authorities: authorities.clone(),
    };
    tracing::info!(node = %config.name, address, data = %disk.path.display(), dry_run = config.dry_run, "started");
    let node = Arc::new_cyclic(|node| Node {
        id,
        starts,
        address,
        authorities,
        peers,
        consensus,
        replica,
        clock: Clock::new(config.clock_offset_file.clone()),
        session: Session::start(OwnLink(node.clone()), config.lease, applicant, unreported),
        runner: Runner::new(&config),
        warden,
        fitness,
        outputs: Arc::new(outputs),
        web: Web::default(),
        deadlines: Mutex::default(),
        proposals,
        metrics: Metrics::default(),
        controls,
        readers: Semaphore::new(2),
        restored,
        former_peers,
        files: Mutex::default(),
        admitted: CancellationToken::new(),
        waiting_for: Mutex::default(),
        former_peer: Mutex::default(),
        changing_members: Default::default(),
        disk: disk.clone(),
        config,
    });
    Ok((node, listener, queue))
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
    node.session.failure(false).await.problem()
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
