//! A keeper's descendants. Nothing here touches a disk.

use std::fs;

use rustix::process::{Pid, Signal, getpgid, getpid, kill_process, kill_process_group};

/// Asks all descendants to end. `group` is the process group that the command was started in.
pub fn terminate(group: Pid) {
    let all = descendants();

    // A process that is suspended would not see the TERM without the CONT.
    for signal in [Signal::TERM, Signal::CONT] {
        // A signal to a group also reaches a process that is being forked. None must get it twice.
        let _ = kill_process_group(group, signal);
        for pid in &all {
            if getpgid(Some(*pid)) != Ok(group) {
                let _ = kill_process(*pid, signal);
            }
        }
    }
}

/// Kills the descendants that there are now. One that forks meanwhile leaves a child for the next call.
pub fn kill() {
    for pid in descendants() {
        let _ = kill_process(pid, Signal::KILL);
    }
}

/// Parents come before their children.
fn descendants() -> Vec<Pid> {
    let mut found = children_of(getpid());
    let mut searched = 0;
    while let Some(parent) = found.get(searched) {
        found.extend(children_of(*parent));
        searched += 1;
    }
    found
}

/// Each thread has a list of its own.
fn children_of(parent: Pid) -> Vec<Pid> {
    let Ok(threads) = fs::read_dir(format!("/proc/{}/task", parent.as_raw_pid())) else {
        return Vec::new();
    };

    let mut children = Vec::new();
    for thread in threads.flatten() {
        let listed = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        children.extend(
            listed
                .split_whitespace()
                .filter_map(|pid| Pid::from_raw(pid.parse().ok()?)),
        );
    }
    children
}
