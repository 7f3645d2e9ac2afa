//! What PID 1 owes a container: it starts the node as a child, passes signals on, and reaps every orphan.

use std::{os::unix::process::CommandExt, process::Command};

use futures_util::StreamExt;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, wait};

use crate::{
    failure::{CliResult, Failure},
    signals,
};

/// This program with the arguments that it was given.
pub fn own_command() -> Command {
    // After an upgrade its file is gone, and only the kernel's link still leads to it. With the link, `ps` calls it `exe`.
    let file = std::env::current_exe().ok().filter(|path| path.exists());
    let mut command = Command::new(file.unwrap_or("/proc/self/exe".into()));
    command.arg0("onecron").args(std::env::args_os().skip(1));
    command
}

/// Ends as a child did, the way a shell reports it.
fn exit_like(status: WaitStatus) -> CliResult {
    let code = status
        .exit_status()
        .or(status.terminating_signal().map(|signal| 128 + signal));
    Err(Failure::code(code.unwrap_or(1) as u8))
}

pub async fn run() -> CliResult {
    let mut signals = signals::of([
        Signal::CHILD,
        Signal::TERM,
        Signal::INT,
        Signal::HUP,
        Signal::QUIT,
    ])?;

    // A group of its own, so that Ctrl-C reaches it once, through this process.
    let node = own_command()
        .process_group(0)
        .spawn()
        .map(|child| Pid::from_child(&child))?;
    while let Some(signal) = signals.next().await {
        if signal != Signal::CHILD {
            let _ = kill_process(node, signal);
        }
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == node {
                return exit_like(status);
            }
        }
    }
    Ok(())
}
