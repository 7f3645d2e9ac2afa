//! A file of the process groups that are running, for whoever has to kill them when the warden is gone.
//!
//! It is never synced: it only has to outlive processes, not the machine. It consists of slots of two
//! numbers. The first names the boot, the second the warden, and each further one a group, with the
//! time before which none of its processes started.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::Path,
    time::{Duration, Instant},
};

use onecron_client::Uptime;
use procfs::process::{Process, all_processes};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::host;

/// Stands for the group of a process that is being started.
const UNKNOWN: u64 = u64::MAX;

fn boot() -> u64 {
    onecron_schedule::digest(host::boot_id())
}

pub struct Groups {
    file: File,
    slots: u64,
    free: Vec<u64>,
}

impl Groups {
    pub fn create(data: &Path) -> io::Result<Self> {
        let own = Process::myself().and_then(|process| process.stat()).map_err(io::Error::other)?;
        let groups = Self { file: File::create(data.join("groups"))?, slots: 2, free: Vec::new() };
        groups.write(0, boot(), 0)?;
        groups.write(1, own.pid as u64, own.starttime)?;
        Ok(groups)
    }

    /// Starts a group. Its slot is written first, so that there is no moment at which it is not on file.
    pub fn start(&mut self, spawn: impl FnOnce() -> io::Result<Pid>) -> io::Result<(u64, Pid)> {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots += 1;
            self.slots - 1
        });
        let ticks = Uptime::now().0.as_millis() as u64 * procfs::ticks_per_second() / 1_000;
        let pid = self.write(slot, UNKNOWN, ticks).and_then(|()| spawn()).inspect_err(|_| self.end(slot))?;
        drop(self.write(slot, pid.as_raw_pid() as u64, ticks));
        Ok((slot, pid))
    }

    pub fn end(&mut self, slot: u64) {
        drop(self.write(slot, 0, 0));
        self.free.push(slot);
    }

    fn write(&self, slot: u64, id: u64, ticks: u64) -> io::Result<()> {
        self.file.write_all_at([id.to_le_bytes(), ticks.to_le_bytes()].as_flattened(), slot * 16)
    }
}

/// Kills the warden and the groups that the file names, and waits until they are gone.
///
/// A process id may have been given out again, so a process counts only if it is of the same boot,
/// in the warden's session, and no older than its slot.
pub fn kill_leftovers(data: &Path) -> io::Result<()> {
    let patience = Instant::now() + Duration::from_secs(30);
    loop {
        // Read anew each round: a warden that is still alive may be starting what it was last sent.
        let bytes = match std::fs::read(data.join("groups")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            read => read?,
        };
        let numbers: Vec<_> = bytes.as_chunks().0.iter().map(|number| u64::from_le_bytes(*number)).collect();
        let [[boot_then, _], [warden, warden_start], groups @ ..] = numbers.as_chunks().0 else {
            return Ok(());
        };
        let processes =
            all_processes().map_err(io::Error::other)?.filter_map(|process| process.ok()?.stat().ok());
        let session: Vec<_> =
            processes.filter(|process| process.session as u64 == *warden && process.state != 'Z').collect();
        let leader = session.iter().find(|process| process.pid as u64 == *warden);
        if *boot_then != boot() || leader.is_some_and(|leader| leader.starttime != *warden_start) {
            return Ok(());
        }
        let is_left = |group: i32, start: u64| {
            groups.iter().any(|[id, ticks]| (*id == group as u64 || *id == UNKNOWN) && start + 1 >= *ticks)
        };
        let left: Vec<_> =
            session.iter().filter(|process| is_left(process.pgrp, process.starttime)).collect();
        let Some(example) = leader.or(left.first().copied()) else { return Ok(()) };
        if Instant::now() > patience {
            return Err(io::Error::other(format!("process {} ({}) does not die", example.pid, example.comm)));
        }
        leader.and_then(|leader| Pid::from_raw(leader.pid)).map(|pid| kill_process(pid, Signal::KILL));
        left.iter()
            .filter_map(|process| Pid::from_raw(process.pgrp))
            .for_each(|group| _ = kill_process_group(group, Signal::KILL));
        std::thread::sleep(Duration::from_millis(5));
    }
}
