//! A keeper's cgroup. It needs cgroup v2, Linux 5.14, and the right to write to the owner's own cgroup.

use std::{
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use nix::{libc, unistd::ForkResult};
use procfs::process::Process;
use serde::{Deserialize, Serialize};

/// From linux/sched.h, as is the struct below. `libc` has neither for every architecture.
const CLONE_INTO_CGROUP: u64 = 1 << 33;

#[derive(Default)]
#[repr(C, align(8))]
struct CloneArguments {
    flags: u64,
    pidfd_and_thread_ids: [u64; 3],
    exit_signal: u64,
    stack_tls_and_chosen_ids: [u64; 5],
    cgroup: u64,
}

/// How often the processes are moved out before a cgroup is left standing. They may fork meanwhile.
const MOVING_ROUNDS: usize = 10;

/// The directory of this process's cgroup, if cgroup v2 is mounted.
pub fn own_cgroup() -> Option<PathBuf> {
    let myself = Process::myself().ok()?;
    let own = myself
        .cgroups()
        .ok()?
        .into_iter()
        .find(|cgroup| cgroup.hierarchy == 0)?;
    let mount = myself
        .mountinfo()
        .ok()?
        .into_iter()
        .find(|mount| mount.fs_type == "cgroup2")?;

    let below_mount = Path::new(&own.pathname).strip_prefix(&mount.root).ok()?;
    Some(mount.mount_point.join(below_mount))
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cgroup(PathBuf);

pub enum Forked {
    Parent,
    Child(Option<Cgroup>),
}

/// Forks. The child starts in a new cgroup below `parent`, if one can be had.
///
/// # Safety
///
/// The process must have only one thread.
pub unsafe fn fork_into(parent: Option<&Path>, id: u64) -> io::Result<Forked> {
    if let Some(parent) = parent {
        let cgroup = Cgroup(parent.join(format!("onecron-{id:016x}")));
        // SAFETY: the caller has only one thread.
        match unsafe { cgroup.create_and_fork() } {
            Ok(forked) => return Ok(forked),
            Err(_) => drop(fs::remove_dir(&cgroup.0)),
        }
    }

    // SAFETY: with one thread, no lock is held across the fork.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { .. } => Ok(Forked::Parent),
        ForkResult::Child => Ok(Forked::Child(None)),
    }
}

impl Cgroup {
    /// Moving a process into a cgroup takes many milliseconds, so the child is born there.
    unsafe fn create_and_fork(&self) -> io::Result<Forked> {
        fs::create_dir(&self.0)?;
        // Kernels before 5.14 lack this file, and a cgroup is of no use without it.
        fs::metadata(self.0.join("cgroup.kill"))?;
        let directory = File::open(&self.0)?;

        let mut arguments = CloneArguments {
            flags: CLONE_INTO_CGROUP,
            exit_signal: libc::SIGCHLD as u64,
            cgroup: directory.as_raw_fd() as u64,
            ..CloneArguments::default()
        };

        // SAFETY: with these flags the call is a plain fork, and with one thread no lock is held across it.
        match unsafe {
            libc::syscall(
                libc::SYS_clone3,
                &raw mut arguments,
                size_of_val(&arguments),
            )
        } {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(Forked::Child(Some(self.clone()))),
            _ => Ok(Forked::Parent),
        }
    }

    /// Kills every process in it and below it.
    pub fn kill(&self) {
        drop(fs::write(self.0.join("cgroup.kill"), "1"));
    }

    /// Whether a process that is not a zombie is in it or below it.
    pub fn is_populated(&self) -> bool {
        fs::read_to_string(self.0.join("cgroup.events"))
            .is_ok_and(|events| events.contains("populated 1"))
    }

    /// Moves the calling process out, so that it outlives a [`kill`](Self::kill).
    pub fn leave(&self) {
        self.move_out("0");
    }

    /// Moves whatever is still in it to the cgroup above, and removes it.
    pub fn dissolve(&self) {
        for _ in 0..MOVING_ROUNDS {
            match self.dissolve_part(&self.0) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
                _ => return,
            }
        }
    }

    /// A command may have made cgroups of its own, as `onecron lock` does.
    fn dissolve_part(&self, directory: &Path) -> io::Result<()> {
        for entry in directory.read_dir()? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                self.dissolve_part(&entry.path())?;
            }
        }
        for pid in fs::read_to_string(directory.join("cgroup.procs"))?.lines() {
            self.move_out(pid);
        }
        fs::remove_dir(directory)
    }

    fn move_out(&self, pid: &str) {
        drop(fs::write(self.0.with_file_name("cgroup.procs"), pid));
    }
}
