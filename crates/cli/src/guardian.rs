//! A process that kills a locked command when `onecron lock` itself cannot: it was killed, or is frozen.
//!
//! It leads the process group in which the command is started, so there is no moment at which the
//! command runs unguarded. It is sent each new deadline through a pipe.

use std::{
    io::{self, PipeReader, PipeWriter, Read, Write},
    time::Duration,
};

use nix::{
    sys::signal::{SigSet, SigmaskHow},
    unistd::{ForkResult, fork},
};
use onecron_client::Uptime;
use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{Pid, Signal, kill_current_process_group, kill_process, setpgid},
};

/// Dropping it kills the group.
pub struct Guardian {
    pub group: Pid,
    deadlines: PipeWriter,
}

impl Guardian {
    /// # Safety
    ///
    /// The process must have only one thread.
    pub unsafe fn start() -> io::Result<Self> {
        let (reader, deadlines) = io::pipe()?;
        // The guardian keeps this mask, so no signal that is meant for the command ends it.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: with one thread, no lock is held across the fork.
        let child = match unsafe { fork() }? {
            ForkResult::Parent { child } => child,
            ForkResult::Child => {
                drop(deadlines);
                if setpgid(None, None).is_ok() {
                    drop(watch(reader));
                    let _ = kill_current_process_group(Signal::KILL);
                }
                std::process::exit(1)
            }
        };
        mask.thread_set_mask()?;
        let group = Pid::from_raw(child.as_raw()).ok_or(io::ErrorKind::InvalidData)?;
        setpgid(Some(group), Some(group))?;
        Ok(Self { group, deadlines })
    }

    pub fn set_deadline(&mut self, deadline: Uptime) {
        drop(self.deadlines.write_all(&deadline.micros().to_le_bytes()));
    }

    /// Lets what the command left in the background live on, as under cron.
    pub fn dismiss(self) {
        let _ = kill_process(self.group, Signal::KILL);
    }
}

/// Returns when the deadline has passed or the pipe has closed.
fn watch(mut deadlines: PipeReader) -> io::Result<()> {
    let mut deadline = Duration::MAX;
    loop {
        let left = deadline.saturating_sub(Uptime::now().0);
        // Timers stop during a suspend, so the clock is read again every second.
        let wait = left.min(Duration::from_secs(1)).try_into().map_err(io::Error::other)?;
        if poll(&mut [PollFd::new(&deadlines, PollFlags::IN)], Some(&wait))? > 0 {
            let mut micros = [0; 8];
            deadlines.read_exact(&mut micros)?;
            deadline = Duration::from_micros(u64::from_le_bytes(micros));
        } else if left.is_zero() {
            return Ok(());
        }
    }
}
