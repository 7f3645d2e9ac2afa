//! Puts a node together, and owns its tasks.

use std::{
    collections::BTreeSet,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use onecron_core::{Problem, membership::Seeds};
use onecron_schedule::Zone;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::mpsc,
    task::JoinSet,
};

use crate::{
    api,
    base::{
        config::Config,
        controls::{Controls, Progress},
        host,
        public_url::PublicUrl,
    },
    cluster::{
        Cluster, clock,
        disk::Dir,
        follow_roster,
        leader::{self, Proposal},
        membership, rivalry,
    },
    exec::{Executor, Groundwork, alerts, files, runner::mail, scheduler},
    shutdown,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ended {
    Stopped,
    /// It has given up its store. Started again, it rejoins as a new member.
    MustRestart,
}

/// Runs a node until it is told to stop, or cannot go on.
///
/// If the node runs commands, the program must run [`warden::main`](crate::exec::warden::main) when its
/// first argument is `warden`.
pub async fn serve(config: Config, controls: &Arc<Controls>) -> Result<Ended, Vec<Problem>> {
    let one = |problem| vec![problem];
    // Everything that can be checked is checked before the first write.
    if let Err(lack) = host::LocalHost::with_default_user(config.user.clone()).account(None) {
        let hint = "create the user and start the node as root, or leave out --user";
        return Err(one(Problem::new(format!("--user: the node {lack}"), hint)));
    }
    if config.tls_files.is_some() {
        api::certificates::server(&config, Vec::new()).map_err(one)?;
    }
    if !Dir::is_used(&config.data) {
        if config.timezone.is_none() && !matches!(config.seeds, Seeds::Join(_)) {
            Zone::local().map_err(one)?;
        }
        files::check_at_first_start(&config)?;
    }
    run(Arc::new(config), controls).await.map_err(one)
}

async fn run(config: Arc<Config>, controls: &Arc<Controls>) -> Result<Ended, Problem> {
    let (dir, listeners, address) = take_directory_and_ports(&config).await?;
    let tls = api::certificates::server(&config, host_names(&config, &address))?;

    let groundwork = Groundwork::lay(&config, &dir).await?;
    let (cluster, proposals) = Cluster::open(&config, dir, address.clone()).await?;
    let cluster = Arc::new(cluster);
    let exec = Arc::new(Executor::start(
        groundwork,
        cluster.clone(),
        config.clone(),
        controls.clone(),
    )?);
    let node = Arc::new(api::Node::new(exec.clone())?);
    let data = cluster.disk.path.display();
    tracing::info!(node = %config.name, address, %data, dry_run = config.dry_run, "started");
    controls.report(Progress::Listening);

    let mut tasks = Tasks::default();
    keep_the_cluster(&mut tasks, &cluster, proposals);
    run_jobs(&mut tasks, &exec);
    tasks.add(&node, |node| async move {
        forever(api::accept(&node, listeners, tls)).await
    });

    tasks.add(
        &node,
        |node| async move { forever(node.count_runs()).await },
    );

    tasks.add(&node, |node| async move {
        forever(api::trouble::watch(&node)).await
    });

    let result = tokio::select! {
        failure = tasks.first_failure() => failure.map(|()| Ended::Stopped),
        stopped = shutdown::when_told(&exec) => stopped.map(|()| Ended::Stopped),
        condemned = cluster.consensus.until_disowned() => condemned.map(|()| Ended::MustRestart).map_err(|error| cluster.disk.failed(error)),
    };

    tasks.0.shutdown().await;
    cluster.consensus.stop().await;
    result
}

/// A task that fails stops the node.
#[derive(Default)]
struct Tasks(JoinSet<Result<(), Problem>>);

impl Tasks {
    fn add<T, F>(&mut self, part: &Arc<T>, task: impl FnOnce(Arc<T>) -> F)
    where
        F: Future<Output = Result<(), Problem>> + Send + 'static,
    {
        self.0.spawn(task(part.clone()));
    }

    async fn first_failure(&mut self) -> Result<(), Problem> {
        while let Some(ended) = self.0.join_next().await {
            ended.map_err(|panic| {
                Problem::new(
                    panic.to_string(),
                    "this is a bug in onecron; please report it",
                )
            })??;
        }
        Ok(())
    }
}

fn keep_the_cluster(
    tasks: &mut Tasks,
    cluster: &Arc<Cluster>,
    proposals: mpsc::Receiver<Proposal>,
) {
    tasks.add(cluster, |cluster| async move {
        Err(cluster.disk.failed(cluster.consensus.watch().await))
    });
    tasks.add(cluster, |cluster| async move {
        cluster
            .consensus
            .keep_anchor()
            .await
            .map_err(|error| cluster.disk.failed(error))
    });

    tasks.add(cluster, |cluster| async move {
        membership::settle(&cluster).await
    });
    tasks.add(cluster, |cluster| async move {
        forever(leader::write_entries(&cluster, proposals)).await
    });

    tasks.add(cluster, |cluster| async move {
        forever(leader::attend(&cluster)).await
    });
    tasks.add(cluster, |cluster| async move {
        forever(clock::keep_time(&cluster)).await
    });

    tasks.add(cluster, |cluster| async move {
        forever(cluster.replica.digests.keep_taking()).await
    });
    tasks.add(cluster, |cluster| async move {
        forever(follow_roster(&cluster)).await
    });
    tasks.add(cluster, |cluster| async move {
        forever(rivalry::watch(&cluster)).await
    });
}

fn run_jobs(tasks: &mut Tasks, exec: &Arc<Executor>) {
    tasks.add(exec, |exec| async move {
        Err(exec.session.failure(false).await.problem())
    });
    tasks.add(exec, |exec| async move {
        forever(files::keep_in_step(&exec)).await
    });
    tasks.add(exec, |exec| async move {
        forever(scheduler::drive(&exec)).await
    });

    tasks.add(
        exec,
        |exec| async move { forever(alerts::deliver(&exec)).await },
    );
    tasks.add(
        exec,
        |exec| async move { forever(exec.outputs.tidy()).await },
    );
    tasks.add(exec, |exec| async move {
        let disk = &exec.cluster.disk;
        exec.fitness
            .watch(&disk.path)
            .await
            .map_err(|error| disk.failed(error))
    });

    if exec.config.profile.max_running > 0 {
        tasks.add(
            exec,
            |exec| async move { forever(mail::retry(&exec)).await },
        );
        tasks.add(exec, |exec| async move {
            forever(exec.warden.supervise(exec.session.standing())).await
        });
    }
}

async fn forever(task: impl Future<Output = ()>) -> Result<(), Problem> {
    task.await;
    Ok(())
}

/// Also returns the address at which other nodes reach this one.
async fn take_directory_and_ports(
    config: &Config,
) -> Result<(Dir, api::Listeners, String), Problem> {
    // A directory that is in use explains a port that is in use, so it is reported first.
    let lock = || Dir::lock_for_node(&config.data, &config.name);
    let used = Dir::is_used(&config.data).then(lock).transpose()?;

    let cannot_listen = |flag: &str, address: &str, error: io::Error| {
        let hint =
            format!("give {flag} an address of this machine and a free port, such as 0.0.0.0:7700");
        Problem::new(format!("cannot listen on {address}: {error}"), hint)
    };
    let own_failed = |error| cannot_listen("--listen", &config.listen, error);
    let own = listen(&config.listen).await.map_err(own_failed)?;
    let address = advertised(config, own.local_addr().map_err(own_failed)?);

    let mut dashboard = None;
    if let Some(shared) = &config.dashboard {
        let failed = |error| cannot_listen("--ui-listen", &shared.listen, error);
        dashboard = Some(listen(&shared.listen).await.map_err(failed)?);
    }

    Ok((
        used.map_or_else(lock, Ok)?,
        api::Listeners { own, dashboard },
        address,
    ))
}

/// Listening everywhere takes in IPv6, since the other nodes may know this one by a name that has nothing else.
async fn listen(address: &str) -> io::Result<TcpListener> {
    let Some(port) = address.strip_prefix(':').and_then(|port| port.parse().ok()) else {
        return TcpListener::bind(address).await;
    };
    let Ok(socket) = TcpSocket::new_v6() else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await;
    };

    rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(1_024)
}

/// The names under which curl and its like may reach the node.
fn host_names(config: &Config, address: &str) -> Vec<String> {
    let of = |address: &str| {
        address
            .rsplit_once(':')
            .map_or("", |(host, _)| host)
            .trim_matches(['[', ']'])
            .to_owned()
    };

    let names = [
        of(address),
        of(&config.listen),
        config
            .dashboard
            .as_ref()
            .map(|shared| of(&shared.listen))
            .unwrap_or_default(),
        config
            .public_url
            .as_ref()
            .and_then(PublicUrl::host)
            .unwrap_or_default(),
        host::hostname(),
        "localhost".into(),
        "127.0.0.1".into(),
        "::1".into(),
    ];
    BTreeSet::from_iter(names.into_iter().chain(config.tls_names.clone()))
        .into_iter()
        .filter(|name| name.is_ascii() && !name.is_empty())
        .collect()
}

fn advertised(config: &Config, bound: SocketAddr) -> String {
    let listening = || {
        if bound.ip().is_unspecified() {
            format!("{}:{}", host::hostname(), bound.port())
        } else {
            bound.to_string()
        }
    };
    config
        .advertise
        .clone()
        .or_else(|| config.seeds.peers().remove(&config.name))
        .unwrap_or_else(listening)
}
