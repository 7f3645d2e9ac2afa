//! Job control for a command that runs in a process group of its own.
//!
//! The command is given the terminal only when it asks for it, so that a pager further down the pipe
//! keeps it otherwise.

use std::{cell::Cell, fs::File};

use nix::sys::signal::{self, SigSet};
use rustix::{
    process::{self, Pid, Signal, kill_process_group},
    termios::{tcgetpgrp, tcsetpgrp},
};

/// Dropping it takes the terminal back.
pub struct Terminal {
    group: Pid,
    is_lent: Cell<bool>,
}

impl Terminal {
    pub fn for_group(group: Pid) -> Self {
        Self {
            group,
            is_lent: Cell::new(false),
        }
    }

    /// The command was suspended by a signal. Lets it go on when it can.
    pub fn follow_suspension(&self, signal: i32) {
        let wants_terminal = [Signal::TTIN, Signal::TTOU]
            .map(Signal::as_raw)
            .contains(&signal);
        if !wants_terminal && signal != Signal::TSTP.as_raw() {
            return;
        }

        if !(wants_terminal && self.lend()) {
            // Suspending this process too lets the user's shell see it. This goes on after `fg` or `bg`.
            self.take_back();
            let _ = process::kill_process(process::getpid(), Signal::STOP);
        }
        let _ = kill_process_group(self.group, Signal::CONT);
    }

    /// Returns whether this process had the terminal to lend.
    fn lend(&self) -> bool {
        let Some(terminal) = open() else { return false };
        let is_lent = tcgetpgrp(&terminal) == Ok(process::getpgrp())
            && tcsetpgrp(&terminal, self.group).is_ok();
        self.is_lent.set(is_lent);
        is_lent
    }

    /// A shell under the lock may have passed it on to one of its own jobs, so it is taken from whoever has it.
    fn take_back(&self) {
        if self.is_lent.take()
            && let Some(terminal) = open()
        {
            let _ = tcsetpgrp(&terminal, process::getpgrp());
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.take_back();
    }
}

fn open() -> Option<File> {
    // Unless this is blocked, a process in the background is suspended for changing the terminal.
    let _ = SigSet::from(signal::Signal::SIGTTOU).thread_block();
    File::open("/dev/tty").ok()
}
