//! Watching over a command until it has ended, or until all of it has been stopped.
//!
//! Nothing here waits for a disk or for the owner, so a deadline is kept whatever happens to those.

use std::time::Duration;

use onecron_link::Uptime;
use rustix::{
    event::{PollFd, PollFlags},
    process::{self, Pid, WaitOptions},
};

use super::{
    Cause, KeeperOrder, KeeperReport, Launch, Status, family,
    process::Life,
    protocol,
    streams::{Streams, wait_for},
};

/// From TERM to KILL.
const TERM_GRACE: Duration = Duration::from_secs(5);

/// The pause before processes that have outlived a KILL are looked for again.
const KILL_PAUSE: Duration = Duration::from_millis(20);

/// Timers stop while the machine is suspended, so the clock is read again this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Going,
    Terminating { kill_at: Uptime },
    Killing,
}

pub(super) struct Watch<'a> {
    life: &'a Life,
    first_process: Pid,
    group: Pid,
    timeout_at: Uptime,
    deadline: Uptime,
    phase: Phase,
    /// Of the first process, once that has ended.
    status: Option<Status>,
    stopped: Option<Cause>,
    may_leave_children: bool,
    has_owner: bool,
}

pub(super) struct Watched {
    pub(super) status: Status,
    pub(super) stopped: Option<Cause>,
    /// The keeper has no children, and is still in its cgroup.
    pub(super) is_as_new: bool,
}

impl<'a> Watch<'a> {
    pub(super) fn new(life: &'a Life, launch: &Launch, first_process: Pid, group: Pid) -> Self {
        Self {
            life,
            first_process,
            group,
            timeout_at: launch.timeout_at,
            deadline: launch.deadline(),
            phase: Phase::Going,
            status: None,
            stopped: None,
            may_leave_children: true,
            has_owner: true,
        }
    }

    pub(super) fn until_over(mut self, streams: &mut Streams) -> Watched {
        let mut sleep = Duration::ZERO;
        loop {
            // Orders come first: a renewal that is waiting must count before the deadline is judged.
            self.listen(streams, sleep);

            let has_children = self.reap();
            let is_over = !has_children || self.has_ended_normally();
            if is_over && let Some(status) = self.status {
                let is_as_new = !has_children && self.phase != Phase::Killing;
                return Watched {
                    status,
                    stopped: self.stopped,
                    is_as_new,
                };
            }
            sleep = self.act();
        }
    }

    /// After a normal end, what the command put in the background lives on, as under cron.
    fn has_ended_normally(&self) -> bool {
        self.phase == Phase::Going
            && self.may_leave_children
            && matches!(self.status, Some(Status::Code(_)))
    }

    /// Stops the command if it is time. Returns how long nothing needs to be done.
    fn act(&mut self) -> Duration {
        let now = Uptime::now();
        if now >= self.deadline || !self.has_owner {
            if self.phase == Phase::Going {
                self.stopped = Some(Cause::LeaseEnded);
            }
            return self.kill();
        }

        if self.status.is_some() {
            self.terminate(None);
        } else if now >= self.timeout_at {
            self.terminate(Some(Cause::Timeout));
        }

        let next = match self.phase {
            Phase::Going => self.timeout_at,
            Phase::Terminating { kill_at } if now < kill_at => kill_at,
            Phase::Terminating { .. } | Phase::Killing => return self.kill(),
        };

        next.min(self.deadline)
            .0
            .saturating_sub(now.0)
            .min(LONGEST_SLEEP)
    }

    fn terminate(&mut self, cause: Option<Cause>) {
        if self.phase == Phase::Going {
            self.stopped = cause;
            self.phase = Phase::Terminating {
                kill_at: Uptime::now() + TERM_GRACE,
            };
            family::terminate(self.group);
        }
    }

    fn kill(&mut self) -> Duration {
        // This comes first, because leaving a cgroup takes many milliseconds.
        family::kill();

        if self.phase != Phase::Killing
            && let Some(cgroup) = &self.life.remains.cgroup
        {
            cgroup.leave();
            cgroup.kill();
        }
        self.phase = Phase::Killing;
        KILL_PAUSE
    }

    /// Collects the children that have ended. Returns whether any are left.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, status) = match process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(Some(changed)) => changed,
                Ok(None) => return true,
                Err(_) => return false,
            };
            if pid != self.first_process {
                continue;
            }

            if let Some(code) = status.exit_status() {
                self.status = Some(Status::Code(code));
            } else if let Some(signal) = status.terminating_signal() {
                self.status = Some(Status::Signal(signal));
            } else if let Some(signal) = status.stopping_signal()
                && self.shares_terminal()
            {
                self.life.report(&KeeperReport::Suspended(signal));
            }
        }
    }

    /// Only a command in the keeper's own process group has its owner's terminal.
    fn shares_terminal(&self) -> bool {
        self.group != self.first_process
    }

    /// Sleeps until something happens, and takes in the orders and the output that have come.
    fn listen(&mut self, streams: &mut Streams, sleep: Duration) {
        let mut waited_for = streams.to_poll();
        let pipes = waited_for.len();
        waited_for.push(PollFd::new(&self.life.child_ended, PollFlags::IN));
        if self.has_owner {
            waited_for.push(PollFd::new(&self.life.owner, PollFlags::IN));
        }
        let ready = wait_for(&mut waited_for, Some(sleep));

        streams.take(&ready[..pipes]);
        if ready[pipes] {
            let _ = self.life.child_ended.read_signal();
        }
        let mut has_order = ready.get(pipes + 1) == Some(&true);
        while has_order {
            self.obey();
            has_order =
                self.has_owner && rustix::io::ioctl_fionread(&self.life.owner).unwrap_or(0) > 0;
        }
    }

    fn obey(&mut self) {
        match protocol::read_order(&self.life.owner) {
            // The leader never goes back on a deadline that it has given, so the latest one counts.
            Ok(KeeperOrder::Lease(until)) => self.deadline = self.deadline.max(until),
            Ok(KeeperOrder::Stop) => self.terminate(Some(Cause::Asked)),
            Ok(KeeperOrder::LeaveNothing) => self.may_leave_children = false,
            Ok(KeeperOrder::Start(_)) | Err(_) => self.has_owner = false,
        }
    }
}
