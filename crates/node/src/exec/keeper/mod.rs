//! A keeper: the process that starts one command at a time, and can end all that the command started.
//!
//! A command may change its process group or session, or fork twice. It cannot get away from a
//! keeper that way, because a keeper is a *subreaper*: the kernel gives it every orphan among its
//! descendants. So the command is gone exactly when the keeper has no children. Where it can, a keeper
//! also lives in a cgroup of its own, which the kernel kills in one step, whoever owns its processes.
//!
//! A keeper needs nobody in order to stop its command. It does so when the lease runs out, and when
//! its owner is gone. The owner is a node's warden, or `onecron lock`. This file is the owner's side.

mod cgroup;
mod family;
mod process;
mod protocol;
mod remains;
mod start;
mod streams;
mod watch;

use std::{io, os::unix::net::UnixStream, path::PathBuf};

pub use cgroup::own_cgroup;
use onecron_link::wire::Frames;
pub use process::is_ignored;
pub use protocol::{Cause, Exit, KeeperOrder, KeeperReport, Launch, Place, Program, Status, Task};
pub use remains::Remains;
pub(crate) use remains::kill_recorded;
use tokio::{
    io::AsyncWriteExt,
    net::unix::{OwnedReadHalf, OwnedWriteHalf},
};

/// What a keeper is for.
#[derive(Clone)]
pub enum Role {
    /// It runs a node's jobs, in a session of its own, and with none of its owner's descriptors.
    Jobs {
        /// Where it records its [`Remains`], for a node that finds it dead.
        records: PathBuf,
        /// The limit on open files that its commands get.
        open_files: Option<u64>,
    },
    /// It runs its owner's one command, which keeps the owner's terminal and descriptors.
    Command,
}

/// A keeper that has been forked, and may not be ready yet. Dropping it ends the keeper.
pub struct Newborn(UnixStream);

/// Dropping it kills the command that is going, and ends the keeper.
pub struct Keeper {
    pub remains: Remains,
    reports: Frames<OwnedReadHalf>,
    orders: OwnedWriteHalf,
}

impl Newborn {
    /// Forks a keeper. It gets a cgroup below `parent_cgroup`, if one can be made there.
    ///
    /// # Safety
    ///
    /// The process must have only one thread.
    pub unsafe fn fork(role: &Role, parent_cgroup: Option<&std::path::Path>) -> io::Result<Self> {
        let (owners_end, keepers_end) = UnixStream::pair()?;
        let id = fastrand::u64(..);

        // SAFETY: the caller has only one thread.
        match unsafe { cgroup::fork_into(parent_cgroup, id) }? {
            cgroup::Forked::Parent => Ok(Self(owners_end)),
            cgroup::Forked::Child(cgroup) => {
                drop(owners_end);
                process::main(keepers_end, role, id, cgroup)
            }
        }
    }

    /// Waits until the keeper can take an order.
    pub async fn ready(self) -> io::Result<Keeper> {
        self.0.set_nonblocking(true)?;
        let (reader, orders) = tokio::net::UnixStream::from_std(self.0)?.into_split();
        let mut reports = Frames::new(reader);

        match protocol::receive(&mut reports).await {
            Some(KeeperReport::Ready(remains)) => Ok(Keeper {
                remains,
                reports,
                orders,
            }),
            _ => Err(io::Error::other("the keeper ended before it was ready")),
        }
    }
}

impl Keeper {
    /// An error means that the keeper is dead, and has not had the whole order.
    pub async fn send(&mut self, order: &KeeperOrder) -> io::Result<()> {
        self.orders.write_all(&protocol::frame(order)).await
    }

    /// `None` if the keeper is dead. Its command may then still be going: see [`Remains::kill`].
    pub async fn report(&mut self) -> Option<KeeperReport> {
        protocol::receive(&mut self.reports).await
    }
}
