//! One run, inside the warden: start the shell, take its output, and stop its group when it is time.

use std::{
    io::{self, PipeReader, Seek, Write},
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{Command, Stdio},
    time::Duration,
};

use onecron_client::Uptime;
use onecron_core::{limits, model::Token};
use rustix::{
    fs::MemfdFlags,
    io::Errno,
    process::{Gid, Pid, Signal, Uid, WaitStatus, kill_process_group, test_kill_process_group},
    thread,
};
use tokio::{io::AsyncReadExt, net::unix::pipe, sync::oneshot, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    process::Shared,
    protocol::{Cause, Exit, Launch, Status},
};
use crate::output::Recorder;

/// From TERM to KILL.
const TERM_GRACE: Duration = Duration::from_secs(5);

pub(super) async fn run(shared: &Shared, token: Token, launch: Launch, stop: &CancellationToken) -> Exit {
    // The node may have been stopped since it sent this, and the lock be someone else's.
    let started = Uptime::now();
    if started >= *shared.lease.borrow() {
        return Exit::new(Status::NotYet);
    }
    let (slot, pid, [output, listed]) = match spawn(shared, &launch) {
        Ok(spawned) => spawned,
        Err(error) => return Exit::new(Status::CannotStart(error.to_string())),
    };
    let (shell_ended, status) = oneshot::channel();
    shared.children.borrow_mut().insert(pid.as_raw_pid(), Some(shell_ended));

    let recorder = Recorder::new(&shared.output, token);
    let (over, mut listing) = (CancellationToken::new(), Vec::new());
    let ending = async {
        let (status, stopped) = watch_over(shared, pid, status, &launch, started, stop).await;
        // What the shell put in the background is no longer the warden's to kill.
        shared.children.borrow_mut().remove(&pid.as_raw_pid());
        shared.groups.borrow_mut().end(slot);
        over.cancel();
        (status, stopped, Uptime::now())
    };
    let list = |bytes: &[u8]| {
        recorder.push(bytes);
        listing.extend_from_slice(&bytes[..bytes.len().min((limits::ITEMS_BYTES + 1) - listing.len())]);
    };
    let taking = async {
        tokio::join!(ending, take(output, &over, |bytes| recorder.push(bytes)), take(listed, &over, list)).0
    };
    let ((status, stopped, ended), printed) = recorder.while_running(taking).await;
    Exit { status, stopped, started, ended, printed, listing: listing.into() }
}

/// Returns the group's slot and id, and the pipes with the output and the items.
fn spawn(shared: &Shared, launch: &Launch) -> io::Result<(u64, Pid, [Option<PipeReader>; 2])> {
    let mut command = Command::new(&launch.shell);
    command
        .arg("-c")
        .arg(&launch.command)
        .env_clear()
        .envs(launch.env.iter().map(|(name, value)| (name, value)));
    command.current_dir(&launch.directory).process_group(0).stdin(input(launch.stdin.as_deref())?);
    let (output, printing) = io::pipe()?;
    let (listed, listing) = match launch.lists_items {
        true => io::pipe().map(|(reader, writer)| (Some(reader), writer))?,
        false => (None, printing.try_clone()?),
    };
    command.stdout(listing).stderr(printing);
    // Only a job with another user pays for this: it turns `posix_spawn` into `fork`.
    if let Some((uid, gid, groups)) = &launch.ids {
        let (uid, gid, groups) = (
            Uid::from_raw(*uid),
            Gid::from_raw(*gid),
            Vec::from_iter(groups.iter().map(|id| Gid::from_raw(*id))),
        );
        let become_user = move || {
            thread::set_thread_groups(&groups)?;
            thread::set_thread_res_gid(gid, gid, gid)?;
            Ok(thread::set_thread_res_uid(uid, uid, uid)?)
        };
        // SAFETY: the closure makes three system calls and neither allocates nor locks. After the
        // fork there is one thread, so changing its ids changes the process's.
        unsafe { command.pre_exec(become_user) };
    }
    let (slot, pid) =
        shared.groups.borrow_mut().start(|| command.spawn().map(|child| Pid::from_child(&child)))?;
    Ok((slot, pid, [Some(output), listed]))
}

/// A file in memory, since a pipe would need feeding.
fn input(text: Option<&str>) -> io::Result<Stdio> {
    let Some(text) = text else { return Ok(Stdio::null()) };
    let mut file = std::fs::File::from(rustix::fs::memfd_create("stdin", MemfdFlags::CLOEXEC)?);
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file.into())
}

/// Waits for the shell to end. If it has to be stopped, waits until its whole group is gone.
async fn watch_over(
    shared: &Shared,
    group: Pid,
    mut status: oneshot::Receiver<WaitStatus>,
    launch: &Launch,
    started: Uptime,
    stop: &CancellationToken,
) -> (Status, Option<Cause>) {
    let read = |status: Result<WaitStatus, _>| match status {
        Ok(status) => status
            .exit_status()
            .map_or(Status::Signal(status.terminating_signal().unwrap_or(0)), Status::Code),
        Err(_) => Status::WardenDied,
    };
    let lease_ended = || async {
        let mut lease = shared.lease.subscribe();
        loop {
            let deadline = launch.stop_by.max(*lease.borrow_and_update());
            tokio::select! {
                biased;
                _ = lease.changed() => {}
                () = deadline.reached() => return,
            }
        }
    };
    let cause = tokio::select! {
        biased;
        status = &mut status => return (read(status), None),
        () = lease_ended() => Cause::LeaseEnded,
        () = stop.cancelled() => Cause::Asked,
        () = (started + launch.timeout.unwrap_or(Duration::MAX)).reached() => Cause::Timeout,
    };
    let emptied = || async {
        while test_kill_process_group(group) != Err(Errno::SRCH) {
            sleep(Duration::from_millis(5)).await;
        }
    };
    let signal = |signal| _ = kill_process_group(group, signal);
    let mut gone = false;
    if cause != Cause::LeaseEnded {
        // A stopped process would not see the TERM.
        signal(Signal::TERM);
        signal(Signal::CONT);
        tokio::select! {
            () = emptied() => gone = true,
            () = sleep(TERM_GRACE) => {}
            () = lease_ended() => {}
        }
    }
    if !gone {
        signal(Signal::KILL);
        emptied().await;
    }
    (read(status.await), Some(cause))
}

/// Passes on what comes through a pipe until the run is over.
async fn take(pipe: Option<PipeReader>, over: &CancellationToken, mut sink: impl FnMut(&[u8])) {
    let Some(mut pipe) = pipe.and_then(|pipe| pipe::Receiver::from_owned_fd(OwnedFd::from(pipe)).ok()) else {
        return;
    };
    let mut buffer = Vec::with_capacity(4 << 10);
    while let Some(read) = over.run_until_cancelled(pipe.read_buf(&mut buffer)).await {
        if read.is_err() || buffer.is_empty() {
            return;
        }
        sink(&buffer);
        let filled = buffer.len();
        buffer.clear();
        buffer.reserve((filled * 2).min(64 << 10));
    }
    // What the shell wrote last is still in the pipe. What comes after that is not the run's.
    buffer.resize(rustix::io::ioctl_fionread(&pipe).unwrap_or(0) as usize, 0);
    let read = rustix::io::read(&pipe, &mut buffer[..]).unwrap_or(0);
    sink(&buffer[..read]);
    // A child in the background would die of SIGPIPE if nobody read on.
    tokio::task::spawn_local(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
}
