//! The warden's own process. It has one thread, so that it can fork keepers, and it never touches a disk.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    io,
    os::{fd::AsFd, unix::net::UnixStream},
    rc::Rc,
};

use onecron_link::{
    Uptime,
    wire::{self, Frames},
};
use onecron_protocol::codec;
use rustix::process::{self, Signal, WaitOptions};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
    task::spawn_local,
};
use tokio_util::sync::CancellationToken;

use super::{
    pool::Pool,
    protocol::{WardenOrder, WardenReport},
    run,
};

/// What the warden's tasks share.
pub(super) struct Shared {
    pub(super) pool: Pool,
    pub(super) lease: watch::Sender<Uptime>,
    reports: mpsc::Sender<(u64, Vec<u8>)>,
    stops: RefCell<BTreeMap<u64, CancellationToken>>,
}

impl Shared {
    pub(super) async fn report(&self, call: u64, report: &WardenReport) {
        drop(self.reports.send((call, codec::encode(report))).await);
    }
}

/// Serves the node at the other end of standard input until that is gone.
pub fn main() -> io::Result<()> {
    // Out of the node's session, so that neither Ctrl-C nor a signal to its group reaches the jobs.
    process::setsid()?;
    // What jobs leave in the background comes here to be reaped.
    process::set_child_subreaper(Some(process::getpid()))?;
    rustix::thread::set_name(c"onecron-warden")?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    tokio::task::LocalSet::new().block_on(&runtime, serve())
}

async fn serve() -> io::Result<()> {
    let kinds = [
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::hangup(),
        SignalKind::quit(),
    ];
    let _handled = kinds
        .into_iter()
        .map(signal)
        .collect::<io::Result<Vec<_>>>()?;
    let mut child_changed = signal(SignalKind::child())?;

    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let (reader, writer) = tokio::net::UnixStream::from_std(socket)?.into_split();
    let mut frames = Frames::new(reader);
    let Some((_, setup)) = frames.next().await else {
        return Ok(());
    };

    let (reports, queue) = mpsc::channel(wire::CALLS);
    let shared = Rc::new(Shared {
        pool: Pool::new(codec::decode(&setup)?),
        lease: watch::Sender::default(),
        reports,
        stops: RefCell::default(),
    });

    let orders = async {
        while let Some((call, body)) = frames.next().await {
            obey(shared.clone(), call, codec::decode(&body)?);
        }
        Ok(())
    };

    let reaping = async {
        while child_changed.recv().await.is_some() {
            reap();
        }
    };
    // When this process ends, each keeper sees that, and kills its command.
    tokio::select! {
        result = orders => result,
        _ = wire::write_frames(writer, queue) => Ok(()),
        () = reaping => Ok(()),
    }
}

fn reap() {
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
        // A keeper that is suspended could not stop its command.
        if status.stopped() && process::getsid(Some(pid)) == Ok(pid) {
            let _ = process::kill_process(pid, Signal::CONT);
        }
    }
}

fn obey(shared: Rc<Shared>, call: u64, order: WardenOrder) {
    match order {
        WardenOrder::Lease(until) => {
            // The leader never goes back on a deadline that it has given, so the latest one counts.
            if until > *shared.lease.borrow() {
                shared.lease.send_replace(until);
            }
        }
        WardenOrder::Stop => {
            if let Some(stop) = shared.stops.borrow().get(&call) {
                stop.cancel();
            }
        }
        WardenOrder::Start(launch) => {
            let stop = CancellationToken::new();
            shared.stops.borrow_mut().insert(call, stop.clone());
            spawn_local(async move {
                let exit = run::run(&shared, *launch, &stop).await;
                shared.stops.borrow_mut().remove(&call);
                shared.report(call, &WardenReport::Ended(exit)).await;
            });
        }
        WardenOrder::Ping => {
            spawn_local(async move { shared.report(call, &WardenReport::Awake).await });
        }
        WardenOrder::Probe => {
            spawn_local(async move {
                let probed = WardenReport::Probed {
                    handicap: shared.pool.probe(),
                    containment: shared.pool.containment(),
                };
                shared.report(call, &probed).await;
                shared.pool.tidy().await;
            });
        }
    }
}
