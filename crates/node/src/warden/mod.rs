//! The warden: a small process, one per node, that starts the jobs and outlives the node to stop them.
//!
//! It kills every job's process group when the node's end of their socket closes (`kill -9`), or
//! when the lease runs out (a node that is stopped or cut off). Being small, it also starts a process
//! cheaply however large the node has grown. This file is the node's side.

mod groups;
mod process;
mod protocol;
mod run;

use std::{
    collections::BTreeMap,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use onecron_client::{
    Uptime, codec,
    session::Standing,
    wire::{self, Frames},
};
use onecron_core::{Problem, model::Token};
use parking_lot::Mutex;
pub use process::main;
pub(crate) use protocol::{Cause, Exit, Launch, Status};
use protocol::{Order, Setup};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{mpsc, oneshot, watch};

struct Line {
    orders: mpsc::Sender<(u64, Vec<u8>)>,
    waiting: BTreeMap<Token, oneshot::Sender<Exit>>,
}

pub(crate) struct Warden {
    setup: Setup,
    /// `None` between one warden and the next.
    line: Mutex<Option<Line>>,
}

impl Warden {
    /// Kills whatever an earlier node and its warden left running.
    pub(crate) async fn new(data: &Path, max_running: u32) -> Result<Self, Problem> {
        if max_running == 0 {
            return Ok(Self {
                setup: Setup { data: data.to_owned(), open_files: None },
                line: Mutex::default(),
            });
        }
        // The node needs a descriptor for each connection. Jobs get the limit that it was started with.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let needed = u64::from(max_running) * 3 + 64;
        let open_files =
            limit.current.map(|current| current.max(needed).min(limit.maximum.unwrap_or(u64::MAX)));
        let warden = Self { setup: Setup { data: data.to_owned(), open_files }, line: Mutex::default() };
        sweep(warden.setup.data.clone()).await.map(|()| warden)
    }

    /// Keeps a warden running, and tells it of each renewal.
    pub(crate) async fn supervise(&self, mut standing: watch::Receiver<Standing>) -> Result<(), Problem> {
        loop {
            self.attend(&mut standing).await.map_err(|error| {
                Problem::new(
                    format!("cannot start the warden: {error}"),
                    "check that /proc is mounted, and the limit on processes",
                )
            })?;
            tracing::error!("the warden died; stopping its runs and starting another");
            let line = self.line.lock().take();
            sweep(self.setup.data.clone()).await?;
            // Only now do the runs hear of it, and free their locks.
            drop(line);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Starts a warden, and returns when it is gone.
    async fn attend(&self, standing: &mut watch::Receiver<Standing>) -> std::io::Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        // This path still leads to the running program after an upgrade has replaced its file.
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command
            .arg0("onecron")
            .arg("warden")
            .env_clear()
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null());
        let mut child = command.spawn()?;
        drop(command);
        ours.set_nonblocking(true)?;
        let (reader, writer) = tokio::net::UnixStream::from_std(ours)?.into_split();

        let (orders, queue) = mpsc::channel(wire::CALLS);
        drop(orders.send((0, codec::encode(&self.setup))).await);
        *self.line.lock() = Some(Line { orders: orders.clone(), waiting: BTreeMap::new() });
        let renewals = async {
            loop {
                let deadline = standing.borrow_and_update().safe_until;
                if orders.send((0, codec::encode(&Order::Lease(deadline)))).await.is_err()
                    || standing.changed().await.is_err()
                {
                    return;
                }
            }
        };
        let exits = async {
            let mut frames = Frames::new(reader);
            while let Some((token, body)) = frames.next().await {
                let Ok(exit) = codec::decode(&body) else { return };
                let waiting = self.line.lock().as_mut().and_then(|line| line.waiting.remove(&Token(token)));
                waiting.map(|run| run.send(exit));
            }
        };
        tokio::select! {
            () = exits => {}
            () = renewals => {}
            _ = wire::write_frames(writer, queue) => {}
        }
        child.kill().await
    }

    /// Runs a command until it ends or `stop` resolves. When this returns, the command is not going.
    pub(crate) async fn run(&self, token: Token, launch: Launch, stop: impl Future<Output = ()>) -> Exit {
        let (exited, mut exit) = oneshot::channel();
        let orders = self.line.lock().as_mut().map(|line| {
            line.waiting.insert(token, exited);
            line.orders.clone()
        });
        let Some(orders) = orders else { return Exit::new(Status::NotYet) };
        let started = Uptime::now();
        drop(orders.send((token.0, codec::encode(&Order::Start(Box::new(launch))))).await);
        let exit = tokio::select! {
            exit = &mut exit => exit,
            () = stop => {
                drop(orders.send((token.0, codec::encode(&Order::Stop))).await);
                exit.await
            }
        };
        exit.unwrap_or_else(|_| Exit { started, ..Exit::new(Status::WardenDied) })
    }
}

async fn sweep(data: PathBuf) -> Result<(), Problem> {
    let swept = tokio::task::spawn_blocking(move || groups::kill_leftovers(&data)).await;
    swept.map_err(std::io::Error::other).flatten().map_err(|error| {
        Problem::new(
            format!("cannot stop the runs that were left behind: {error}"),
            "kill them, and start the node again",
        )
    })
}
