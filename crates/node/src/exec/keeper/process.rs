//! The keeper's own process, from its fork to its end.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use nix::{
    libc,
    sys::{
        signal::{self, SigHandler, SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
};
use onecron_link::Uptime;
use rustix::process::{self, Resource, Rlimit};

use super::{
    Exit, KeeperOrder, KeeperReport, Launch, Program, Remains, Role, Status, Task, cgroup::Cgroup,
    protocol, start, streams::Streams, watch::Watch,
};
use crate::exec::output::Recording;

/// Signals that are meant for a command or for a node, and must not end or suspend a keeper.
const NOT_FOR_A_KEEPER: [Signal; 10] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGTSTP,
    Signal::SIGTTIN,
    Signal::SIGTTOU,
];

/// What a keeper has for all its life.
pub(super) struct Life {
    pub(super) owner: UnixStream,
    pub(super) remains: Remains,
    /// Readable when a child has ended.
    pub(super) child_ended: SignalFd,
}

/// What a keeper does after a task.
enum Next {
    Serve,
    /// It ends, but first reads on from the pipes that the command's background children still have.
    End(Streams),
}

/// Never returns, since the stack above it is a copy of the owner's.
pub(super) fn main(owner: UnixStream, role: &Role, id: u64, cgroup: Option<Cgroup>) -> ! {
    let live = || {
        let streams =
            Life::begin(owner, role, id, cgroup.clone()).and_then(|life| life.serve(role));
        drop(let_go_of_standard_streams());
        cgroup.inspect(|cgroup| cgroup.dissolve());
        streams.map(Streams::drain)
    };
    let ended_well = matches!(catch_unwind(AssertUnwindSafe(live)), Ok(Ok(())));

    // SAFETY: it only ends the process, without running the exit handlers that belong to the owner.
    unsafe { libc::_exit(if ended_well { 0 } else { 1 }) }
}

/// Whether the process was started with a signal ignored, as `nohup` does it. It is ignored afterwards.
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: ignoring a signal runs no code of ours.
    let before = unsafe { signal::signal(signal, SigHandler::SigIgn) };
    matches!(before, Ok(SigHandler::SigIgn))
}

fn let_go_of_standard_streams() -> io::Result<()> {
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing)?;
    rustix::stdio::dup2_stdout(&nothing)?;
    Ok(rustix::stdio::dup2_stderr(&nothing)?)
}

/// A handler, unlike ignoring a signal, is not passed on to the command.
fn shrug_off_signals(role: &Role) -> nix::Result<()> {
    extern "C" fn do_nothing(_: libc::c_int) {}

    for signal in NOT_FOR_A_KEEPER {
        let stays_ignored = matches!(role, Role::Command) && is_ignored(signal);
        if !stays_ignored {
            // SAFETY: the handler does nothing.
            unsafe { signal::signal(signal, SigHandler::Handler(do_nothing)) }?;
        }
    }
    // SAFETY: the default action runs no code of ours.
    unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }.map(drop)
}

impl Life {
    fn begin(owner: UnixStream, role: &Role, id: u64, cgroup: Option<Cgroup>) -> io::Result<Self> {
        shrug_off_signals(role)?;
        rustix::thread::set_name(c"onecron-keeper")?;
        process::set_child_subreaper(Some(process::getpid()))?;

        match role {
            Role::Command => process::setpgid(None, None)?,
            Role::Jobs { open_files, .. } => {
                process::setsid()?;
                // SAFETY: all that owns these descriptors is on the owner's stack, to which `main` never returns.
                unsafe { close_fds::close_open_fds(3, &[owner.as_raw_fd()]) };
                let limit = Rlimit {
                    current: *open_files,
                    ..process::getrlimit(Resource::Nofile)
                };
                process::setrlimit(Resource::Nofile, limit)?;
                let_go_of_standard_streams()?;
            }
        }

        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let child_ended = SignalFd::with_flags(&Signal::SIGCHLD.into(), flags)?;
        Ok(Self {
            owner,
            remains: Remains::of_this_keeper(id, cgroup)?,
            child_ended,
        })
    }

    /// Returns when the owner is gone, or the keeper is of no further use.
    fn serve(self, role: &Role) -> io::Result<Streams> {
        let Role::Jobs { records, .. } = role else {
            return Ok(self.take_orders());
        };

        // It is on file before it starts anything, and until nothing is left that must be killed.
        self.remains.record(records)?;
        let streams = self.take_orders();
        drop(fs::remove_file(self.remains.path(records)));
        Ok(streams)
    }

    fn take_orders(&self) -> Streams {
        self.report(&KeeperReport::Ready(self.remains.clone()));

        while let Ok(order) = protocol::read_order(&self.owner) {
            // Any other order was meant for a command that has ended meanwhile.
            if let KeeperOrder::Start(launch) = order
                && let Next::End(streams) = self.carry_out(&launch)
            {
                return streams;
            }
        }
        Streams::default()
    }

    /// An owner that is gone is noticed at the next read.
    pub(super) fn report(&self, report: &KeeperReport) {
        drop((&self.owner).write_all(&protocol::frame(report)));
    }

    fn carry_out(&self, launch: &Launch) -> Next {
        // The owner may have been suspended since it sent this, and the lock be someone else's.
        if Uptime::now() >= launch.lease {
            return self.answer(Exit::new(Status::NoLease));
        }

        match &launch.task {
            Task::Run(program) => self.run(program, launch),
            Task::Read { path, bytes } => match start::read(path, *bytes, launch.user.as_ref()) {
                Ok(returned) => self.answer(Exit {
                    returned,
                    ..Exit::new(Status::Code(0))
                }),
                Err(error) => self.answer(Exit::new(error.into())),
            },
        }
    }

    /// Ends a task for which no process was started.
    fn answer(&self, exit: Exit) -> Next {
        self.report(&KeeperReport::Ended {
            exit,
            is_idle: true,
        });
        Next::Serve
    }

    fn run(&self, program: &Program, launch: &Launch) -> Next {
        // The descriptor hears of a signal only while it is blocked, and a command would inherit that.
        let child_signal = SigSet::from(Signal::SIGCHLD);
        let _ = child_signal.thread_unblock();
        let began = Uptime::now();
        let spawned = start::spawn(program, launch.user.as_ref(), &self.remains.mark);
        let _ = child_signal.thread_block();

        let started = match spawned {
            Ok(started) => started,
            Err(error) => return self.answer(Exit::new(error.into())),
        };
        self.report(&KeeperReport::Started);

        let mut streams = Streams::new(started.output, started.apart, program.place.as_ref());
        let watched = Watch::new(self, launch, started.pid, started.group).until_over(&mut streams);
        let ended = Uptime::now();

        let (recording, returned) = streams.finish();
        let is_written = recording.wait(Recording::PATIENCE);
        let exit = Exit {
            status: watched.status,
            stopped: watched.stopped,
            started: began,
            ended,
            printed: recording.printed,
            tail: recording.tail.clone().into(),
            returned,
        };
        let is_idle = watched.is_as_new && is_written;
        self.report(&KeeperReport::Ended { exit, is_idle });

        recording.wait(Duration::MAX);
        if is_idle {
            Next::Serve
        } else {
            Next::End(streams)
        }
    }
}
