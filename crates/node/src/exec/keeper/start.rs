//! Starting a command, or reading a file, with no more rights than its user has.

use std::{
    fs::File,
    io::{self, PipeReader, Read, Seek, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use bytes::Bytes;
use rustix::{
    fs::MemfdFlags,
    process::{self, Gid, Pid, Uid},
    thread,
};

use super::{Place, Program, remains::MARK};
use crate::base::{host::Ids, trusted};

pub struct Started {
    pub pid: Pid,
    pub group: Pid,
    /// With its standard error, and with its standard output unless that is `apart`.
    pub output: Option<PipeReader>,
    pub apart: Option<PipeReader>,
}

pub fn spawn(program: &Program, user: Option<&Ids>, mark: &str) -> io::Result<Started> {
    let mut command = Command::new(&program.path);
    command.args(&program.arguments);

    let (mut output, mut apart) = (None, None);
    if let Some(place) = &program.place {
        command.env_clear().process_group(0);
        // Root may be unable to enter a home on a network disk. And a job can open /dev/stderr only
        // if the pipe behind it is its user's.
        (output, apart) = as_user(user, || {
            enter_first(&place.directories)?;
            connect_streams(&mut command, place)
        })?;
    }

    command
        .envs(program.variables.iter().map(|(name, value)| (name, value)))
        .env(MARK, mark);

    // Only a job with another user pays for this: it turns `posix_spawn` into `fork`.
    if let Some(ids) = user {
        let (uid, gid, groups) = ids.typed();
        let become_user = move || {
            thread::set_thread_groups(&groups)?;
            thread::set_thread_res_gid(gid, gid, gid)?;
            Ok(thread::set_thread_res_uid(uid, uid, uid)?)
        };
        // SAFETY: the closure makes three system calls and neither allocates nor locks. After the
        // fork there is one thread, so changing its ids changes the process's.
        unsafe { command.pre_exec(become_user) };
    }

    let spawned = command.spawn();
    // An idle keeper must not keep a file system from being unmounted.
    drop(std::env::set_current_dir("/"));

    let pid = Pid::from_child(&spawned?);
    // Without a place it stays in the keeper's group. As the leader of one, `setsid COMMAND` would
    // fork and return at once, and COMMAND would run without the lock.
    let group = if program.place.is_some() {
        pid
    } else {
        process::getpid()
    };

    Ok(Started {
        pid,
        group,
        output,
        apart,
    })
}

fn enter_first(directories: &[PathBuf]) -> io::Result<()> {
    let mut entered = Ok(());
    for directory in directories {
        entered = std::env::set_current_dir(directory);
        if entered.is_ok() {
            break;
        }
    }
    entered
}

/// One pipe keeps the two streams in order, so a second one is made only if they must be told apart.
fn connect_streams(
    command: &mut Command,
    place: &Place,
) -> io::Result<(Option<PipeReader>, Option<PipeReader>)> {
    command.stdin(input(&place.input)?);
    if place.output.is_none() {
        return Ok((None, None));
    }

    let (output, printing) = io::pipe()?;
    command.stderr(printing.try_clone()?);
    if !place.lists_items && !place.keeps_streams {
        command.stdout(printing);
        return Ok((Some(output), None));
    }

    let (apart, printing) = io::pipe()?;
    command.stdout(printing);
    Ok((Some(output), Some(apart)))
}

/// A file in memory, since a pipe would need feeding.
fn input(bytes: &[u8]) -> io::Result<Stdio> {
    if bytes.is_empty() {
        return Ok(Stdio::null());
    }
    let mut file = File::from(rustix::fs::memfd_create("stdin", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file.into())
}

/// Reads the start of a file for a user. Root's rights are used only if nobody else has a say in
/// where the path leads.
pub fn read(path: &Path, bytes: u64, user: Option<&Ids>) -> io::Result<Bytes> {
    let file = match (trusted::doubt_about(path), user) {
        (Ok(None), _) => File::open(path)?,
        (_, Some(_)) => as_user(user, || File::open(path))?,
        (Ok(Some(doubt)), None) => {
            return Err(io::Error::other(format!("{doubt} ({})", doubt.hint)));
        }
        (Err(error), None) => return Err(error),
    };

    let mut content = Vec::new();
    file.take(bytes).read_to_end(&mut content)?;
    Ok(content.into())
}

/// Does some work with a user's rights, and then takes the keeper's own back.
fn as_user<T>(user: Option<&Ids>, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let Some(ids) = user else { return work() };
    let (uid, gid, groups) = ids.typed();
    let (own_uid, own_gid, own_groups) = (
        process::geteuid(),
        process::getegid(),
        process::getgroups()?,
    );

    let lower_and_work = || {
        thread::set_thread_groups(&groups)?;
        thread::set_thread_res_gid(None, gid, None)?;
        thread::set_thread_res_uid(None, uid, None)?;
        work()
    };
    let result = lower_and_work();

    thread::set_thread_res_uid(None, own_uid, None)?;
    thread::set_thread_res_gid(None, own_gid, None)?;
    thread::set_thread_groups(&own_groups)?;
    result
}

impl Ids {
    fn typed(&self) -> (Uid, Gid, Vec<Gid>) {
        let groups = self
            .further_groups
            .iter()
            .map(|id| Gid::from_raw(*id))
            .collect();
        (Uid::from_raw(self.user), Gid::from_raw(self.group), groups)
    }
}
