//! The warden's own process. It has one thread for all that concerns children, so starting and
//! reaping never race.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    io,
    os::{fd::AsFd, unix::net::UnixStream},
    path::PathBuf,
    rc::Rc,
};

use onecron_client::{
    Uptime, codec,
    wire::{self, Frames},
};
use onecron_core::model::Token;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions, WaitStatus};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, oneshot, watch},
};
use tokio_util::sync::CancellationToken;

use super::{
    groups::Groups,
    protocol::{Order, Setup},
    run,
};

/// What the warden's tasks share.
pub(super) struct Shared {
    pub(super) output: PathBuf,
    pub(super) lease: watch::Sender<Uptime>,
    pub(super) groups: RefCell<Groups>,
    /// The runs whose groups may have processes, each with who waits for its shell.
    pub(super) children: RefCell<BTreeMap<i32, Option<oneshot::Sender<WaitStatus>>>>,
    stops: RefCell<BTreeMap<u64, CancellationToken>>,
}

/// Serves the node at the other end of standard input until that is gone.
pub fn main() -> io::Result<()> {
    // Out of the node's session, so that neither Ctrl-C nor a signal to its group reaches the jobs.
    process::setsid()?;
    // Orphans of a job come here to be reaped. A zombie would otherwise keep its group from ever being empty.
    process::set_child_subreaper(Some(process::getpid()))?;
    rustix::thread::set_name(c"onecron-warden")?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, serve());
    runtime.shutdown_background();
    result
}

async fn serve() -> io::Result<()> {
    // Handled, not ignored, so that jobs start with the default action.
    let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup(), SignalKind::quit()];
    let _handled = kinds.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    let mut child_ended = signal(SignalKind::child())?;

    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let (reader, writer) = tokio::net::UnixStream::from_std(socket)?.into_split();
    let mut frames = Frames::new(reader);
    let Some((_, setup)) = frames.next().await else { return Ok(()) };
    let setup: Setup = codec::decode(&setup)?;
    process::setrlimit(
        Resource::Nofile,
        Rlimit { current: setup.open_files, ..process::getrlimit(Resource::Nofile) },
    )?;
    let shared = Rc::new(Shared {
        output: setup.data.join("output"),
        lease: watch::Sender::default(),
        groups: RefCell::new(Groups::create(&setup.data)?),
        children: RefCell::default(),
        stops: RefCell::default(),
    });

    let (exits, queue) = mpsc::channel(wire::CALLS);
    let orders = async {
        while let Some((token, body)) = frames.next().await {
            obey(&shared, &exits, token, codec::decode(&body)?);
            // One start at a time, so that a burst does not keep exits and deadlines waiting.
            tokio::task::yield_now().await;
        }
        Ok(())
    };
    let reaping = async {
        while child_ended.recv().await.is_some() {
            while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
                let waiting = shared.children.borrow_mut().get_mut(&pid.as_raw_pid()).and_then(Option::take);
                waiting.map(|run| run.send(status));
            }
        }
    };
    let result = tokio::select! {
        result = orders => result,
        _ = wire::write_frames(writer, queue) => Ok(()),
        () = reaping => Ok(()),
    };
    for group in shared.children.borrow().keys().filter_map(|pid| Pid::from_raw(*pid)) {
        let _ = process::kill_process_group(group, Signal::KILL);
    }
    result
}

fn obey(shared: &Rc<Shared>, exits: &mpsc::Sender<(u64, Vec<u8>)>, token: u64, order: Order) {
    // The leader never goes back on a deadline that it has given, so the latest one counts.
    let extend = |until: Uptime| {
        shared.lease.send_if_modified(|lease| std::mem::replace(lease, until.max(*lease)) < until)
    };
    match order {
        Order::Lease(until) => drop(extend(until)),
        Order::Stop => drop(shared.stops.borrow().get(&token).map(CancellationToken::cancel)),
        Order::Start(launch) => {
            extend(launch.lease);
            let (shared, exits, stop) = (shared.clone(), exits.clone(), CancellationToken::new());
            shared.stops.borrow_mut().insert(token, stop.clone());
            tokio::task::spawn_local(async move {
                let exit = run::run(&shared, Token(token), *launch, &stop).await;
                shared.stops.borrow_mut().remove(&token);
                drop(exits.send((token, codec::encode(&exit))).await);
            });
        }
    }
}
