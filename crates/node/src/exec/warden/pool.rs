//! The warden's keepers. One whose command has left nothing behind is used again, so most runs cost no fork.

use std::{
    cell::{Cell, RefCell},
    io,
    os::unix::net::UnixStream,
    path::PathBuf,
    time::Duration,
};

use nix::unistd::ForkResult;
use onecron_core::{model::Handicap, view::Containment};
use onecron_link::Uptime;
use tokio::{sync::Semaphore, time::timeout};

use super::protocol::Setup;
use crate::exec::keeper::{self, Keeper, Newborn, Role, Status};

/// Commands that are being started at once. A burst would otherwise fork a keeper for each of its
/// runs, before the first of them is free again.
const STARTING: usize = 2;

/// A keeper that takes longer to get ready is waiting for the disk, on which it records itself.
const BIRTH_TIME: Duration = Duration::from_secs(2);

/// How long a keeper is kept without work, unless it is the last one.
const IDLE_TIME: Duration = Duration::from_secs(10);

struct Idle {
    keeper: Keeper,
    since: Uptime,
}

pub(super) struct Pool {
    role: Role,
    pub(super) records: PathBuf,
    parent_cgroup: Option<PathBuf>,
    /// The one that was used last comes last.
    idle: RefCell<Vec<Idle>>,
    pub(super) starting: Semaphore,
    /// That of the newest keeper.
    containment: Cell<Option<Containment>>,
    /// Held while a spare keeper is on its way, so that a stalled disk does not collect them.
    tidying: Semaphore,
}

impl Pool {
    pub(super) fn new(
        Setup {
            records,
            open_files,
            use_cgroups,
        }: Setup,
    ) -> Self {
        Self {
            role: Role::Jobs {
                records: records.clone(),
                open_files,
            },
            records,
            parent_cgroup: if use_cgroups {
                keeper::own_cgroup()
            } else {
                None
            },
            idle: RefCell::default(),
            starting: Semaphore::new(STARTING),
            containment: Cell::new(None),
            tidying: Semaphore::new(1),
        }
    }

    pub(super) fn containment(&self) -> Option<Containment> {
        self.containment.get()
    }

    pub(super) async fn take(&self) -> Result<Keeper, Handicap> {
        let idle = self.idle.borrow_mut().pop();
        match idle {
            Some(Idle { keeper, .. }) => Ok(keeper),
            None => timeout(BIRTH_TIME, self.fork())
                .await
                .unwrap_or(Err(Handicap::StalledDisk)),
        }
    }

    pub(super) fn put_back(&self, keeper: Keeper) {
        self.idle.borrow_mut().push(Idle {
            keeper,
            since: Uptime::now(),
        });
    }

    async fn fork(&self) -> Result<Keeper, Handicap> {
        // SAFETY: the warden has only one thread.
        let newborn = unsafe { Newborn::fork(&self.role, self.parent_cgroup.as_deref()) };
        // A keeper ends before it is ready if it cannot write its record.
        let keeper = newborn
            .map_err(handicap)?
            .ready()
            .await
            .map_err(|_| Handicap::FullDisk)?;

        let containment = if keeper.remains.has_cgroup() {
            Containment::Cgroup
        } else {
            Containment::Session
        };
        self.containment.set(Some(containment));
        Ok(keeper)
    }

    /// Ends the keepers that are no longer needed, and has one ready for the next firing.
    pub(super) async fn tidy(&self) {
        let Ok(_alone) = self.tidying.try_acquire() else {
            return;
        };

        let is_empty = {
            let mut idle = self.idle.borrow_mut();
            let unneeded = idle
                .iter()
                .take_while(|idle| idle.since.elapsed() > IDLE_TIME)
                .count();
            let surplus = unneeded.min(idle.len().saturating_sub(1));
            idle.drain(..surplus);
            idle.is_empty()
        };

        if is_empty && let Ok(keeper) = self.fork().await {
            self.put_back(keeper);
        }
    }

    /// Tries what a run takes: descriptors, and a process.
    pub(super) fn probe(&self) -> Option<Handicap> {
        let attempt = || {
            let _descriptors = UnixStream::pair()?;
            // SAFETY: the warden has only one thread, and the child does nothing but end.
            match unsafe { nix::unistd::fork() }? {
                ForkResult::Parent { .. } => Ok(()),
                // SAFETY: it only ends the process, without running the warden's exit handlers.
                ForkResult::Child => unsafe { nix::libc::_exit(0) },
            }
        };
        attempt().err().map(handicap)
    }
}

/// What a failure to make a process says about the machine.
pub(super) fn handicap(error: io::Error) -> Handicap {
    match error.into() {
        Status::Unable(handicap) => handicap,
        _ => Handicap::NoProcesses,
    }
}
