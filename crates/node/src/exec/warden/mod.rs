//! The warden: a small process, one per node, that gives each command to a [keeper](crate::exec::keeper).
//!
//! Being small, it forks a keeper cheaply however large the node has grown. When the node dies, so does
//! the warden, and each keeper then kills its command. This file is the node's side.

mod pool;
mod process;
mod protocol;
mod run;

use std::{
    collections::BTreeMap,
    io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use onecron_core::{Problem, fitness::Probed, model::Handicap, view::Containment};
use onecron_link::{
    Uptime,
    session::Standing,
    wire::{self, Frames},
};
use onecron_protocol::codec;
use parking_lot::Mutex;
use protocol::{Setup, WardenOrder, WardenReport};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use crate::{
    base::config::Config,
    exec::{
        fitness::{Fitness, PROBE_PAUSE},
        keeper::{self, Exit, Launch, Status},
    },
};
pub use process::main;

/// A warden that has been silent for longer is pinged before it is given a launch. If it is stuck,
/// the run then has certainly not started, and can be handed back.
const RECENTLY: Duration = Duration::from_millis(100);

/// How long the answer to that may take.
const PING_TIME: Duration = Duration::from_secs(1);

/// Probes in a row that a warden may leave unanswered before it is replaced, which costs its runs.
const UNANSWERED_PROBES: u32 = 10;

type Orders = mpsc::Sender<(u64, Vec<u8>)>;

/// The connection to one warden.
struct WardenChannel {
    orders: Orders,
    last_call: u64,
    waiting: BTreeMap<u64, oneshot::Sender<Exit>>,
}

pub(crate) struct Warden {
    setup: Setup,
    fitness: Arc<Fitness>,
    /// `None` between one warden and the next.
    line: Mutex<Option<WardenChannel>>,
    last_heard: watch::Sender<Uptime>,
    containment: Mutex<Option<Containment>>,
}

async fn send(orders: &Orders, call: u64, order: &WardenOrder) {
    // If the warden is gone, `attend` notices.
    drop(orders.send((call, codec::encode(order))).await);
}

impl Warden {
    /// Kills whatever an earlier node and its warden left running.
    pub(crate) async fn new(
        config: &Config,
        data: &Path,
        fitness: Arc<Fitness>,
    ) -> Result<Self, Problem> {
        // The node needs a descriptor for each connection, and the warden one for each run. Jobs get
        // the limit that the node was started with.
        let limit = getrlimit(Resource::Nofile);
        if config.profile.max_running > 0 {
            let _ = setrlimit(
                Resource::Nofile,
                Rlimit {
                    current: limit.maximum,
                    ..limit
                },
            );
        }

        let records = data.join("keepers");
        let warden = Self {
            setup: Setup {
                records,
                open_files: limit.current,
                use_cgroups: config.use_cgroups,
            },
            fitness,
            line: Mutex::default(),
            last_heard: watch::Sender::default(),
            containment: Mutex::default(),
        };

        warden.kill_leftovers().await.map_err(|error| {
            let message = format!("cannot stop the runs that were left behind: {error}");
            Problem::new(message, "kill them, and start the node again")
        })?;
        Ok(warden)
    }

    /// `None` until the warden has forked a keeper.
    pub(crate) fn containment(&self) -> Option<Containment> {
        *self.containment.lock()
    }

    /// Keeps a warden running, and tells it of each renewal.
    pub(crate) async fn supervise(&self, mut standing: watch::Receiver<Standing>) {
        loop {
            if let Err(error) = self.attend(&mut standing).await {
                tracing::error!(%error, "cannot start the warden");
                self.fitness
                    .found(Probed::Warden, Some(pool::handicap(error)));
                sleep(PROBE_PAUSE).await;
                continue;
            }

            tracing::error!("the warden died or was stuck; stopping its runs and starting another");
            self.fitness
                .found(Probed::Warden, Some(Handicap::StuckWarden));
            let line = self.line.lock().take();
            while let Err(error) = self.kill_leftovers().await {
                tracing::error!(%error, "cannot stop the warden's runs yet");
                sleep(PROBE_PAUSE).await;
            }
            // Only now do the runs hear of it, and free their locks.
            drop(line);
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn kill_leftovers(&self) -> io::Result<()> {
        let records = self.setup.records.clone();
        remove_records(spawn_blocking(move || keeper::kill_recorded(&records)).await??);
        Ok(())
    }

    /// Starts a warden, and returns when it is gone. An error means that it was not started.
    async fn attend(&self, standing: &mut watch::Receiver<Standing>) -> io::Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (reader, writer) = tokio::net::UnixStream::from_std(ours)?.into_split();

        // This path still leads to the running program after an upgrade has replaced its file.
        let mut child = tokio::process::Command::new("/proc/self/exe")
            .arg0("onecron")
            .arg("warden")
            .env_clear()
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;

        let (orders, queue) = mpsc::channel(wire::CALLS);
        drop(orders.send((0, codec::encode(&self.setup))).await);
        *self.line.lock() = Some(WardenChannel {
            orders: orders.clone(),
            last_call: 0,
            waiting: BTreeMap::new(),
        });

        let renewals = async {
            loop {
                let deadline = standing.borrow_and_update().safe_until;
                send(&orders, 0, &WardenOrder::Lease(deadline)).await;
                if standing.changed().await.is_err() {
                    return;
                }
            }
        };

        tokio::select! {
            () = self.listen(Frames::new(reader)) => {}
            () = renewals => {}
            () = self.probe_until_stuck(&orders) => {}
            _ = wire::write_frames(writer, queue) => {}
        }
        drop(child.kill().await);
        Ok(())
    }

    async fn listen(&self, mut frames: Frames<tokio::net::unix::OwnedReadHalf>) {
        while let Some((call, body)) = frames.next().await {
            let Ok(report) = codec::decode(&body) else {
                return;
            };
            self.last_heard.send_replace(Uptime::now());

            match report {
                WardenReport::Ended(exit) => {
                    let waiting = self
                        .line
                        .lock()
                        .as_mut()
                        .and_then(|line| line.waiting.remove(&call));
                    if let Some(caller) = waiting {
                        drop(caller.send(exit));
                    }
                }
                WardenReport::Probed {
                    handicap,
                    containment,
                } => {
                    self.fitness.found(Probed::Warden, handicap);
                    *self.containment.lock() = containment;
                }
                WardenReport::StaleRecord(path) => remove_records(vec![path]),
                WardenReport::Awake => {}
            }
        }
    }

    /// Probes are counted, not seconds: a node that was itself suspended must not blame its warden.
    async fn probe_until_stuck(&self, orders: &Orders) {
        let mut heard = self.last_heard.subscribe();
        let mut unanswered = 0;
        while unanswered < UNANSWERED_PROBES {
            heard.mark_unchanged();
            self.fitness.asked(Probed::Warden);
            drop(orders.try_send((0, codec::encode(&WardenOrder::Probe))));

            sleep(PROBE_PAUSE).await;
            unanswered = if heard.has_changed().unwrap_or(false) {
                0
            } else {
                unanswered + 1
            };
        }
    }

    async fn is_awake(&self) -> bool {
        let mut heard = self.last_heard.subscribe();
        if heard.borrow().elapsed() < RECENTLY {
            return true;
        }
        if let Some(line) = &*self.line.lock() {
            drop(line.orders.try_send((0, codec::encode(&WardenOrder::Ping))));
        }
        timeout(PING_TIME, heard.changed()).await.is_ok()
    }

    /// Carries out a launch until it ends or `stop` resolves. After a stop, none of it is left when this returns.
    pub(crate) async fn run(&self, launch: Launch, stop: impl Future<Output = ()>) -> Exit {
        let (exited, mut exit) = oneshot::channel();
        let booked = if self.is_awake().await {
            self.book(exited)
        } else {
            None
        };

        let Some((call, orders)) = booked else {
            return Exit::new(Status::Unable(Handicap::StuckWarden));
        };

        let started = Uptime::now();
        send(&orders, call, &WardenOrder::Start(Box::new(launch))).await;
        let exit = tokio::select! {
            exit = &mut exit => exit,
            () = stop => {
                send(&orders, call, &WardenOrder::Stop).await;
                exit.await
            }
        };

        exit.unwrap_or_else(|_| Exit {
            started,
            ..Exit::new(Status::WardenDied)
        })
    }

    /// Returns a new call number, and the way to the warden that will answer it.
    fn book(&self, exited: oneshot::Sender<Exit>) -> Option<(u64, Orders)> {
        let mut line = self.line.lock();
        let line = line.as_mut()?;
        line.last_call += 1;
        line.waiting.insert(line.last_call, exited);
        Some((line.last_call, line.orders.clone()))
    }
}

/// In the background, since the disk may have stalled.
fn remove_records(paths: Vec<PathBuf>) {
    spawn_blocking(move || {
        paths
            .iter()
            .for_each(|path| drop(std::fs::remove_file(path)))
    });
}
