//! Finding and killing a command whose keeper is dead, or is not to be relied on.
//!
//! The command's processes are those in the keeper's cgroup, session or process group, those that
//! have the keeper's mark in their environment, and all descendants of these.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use onecron_protocol::codec;
use procfs::process::{Process, Stat, all_processes};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::cgroup::Cgroup;
use crate::base::host;

/// The variable that holds a keeper's mark.
pub(super) const MARK: &str = "ONECRON_KEEPER";

/// The pause between two searches.
const PAUSE: Duration = Duration::from_millis(5);

/// How long a node waits for the processes of its last start to die.
const PATIENCE: Duration = Duration::from_secs(30);

/// What it takes to find a keeper's processes without its help.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Remains {
    pub(super) mark: String,
    pub(super) cgroup: Option<Cgroup>,
    keeper: i32,
    /// With the boot, this tells the keeper from a later process with the same id.
    born: u64,
    boot: String,
}

impl Remains {
    pub(super) fn of_this_keeper(id: u64, cgroup: Option<Cgroup>) -> io::Result<Self> {
        let own = Process::myself()
            .and_then(|process| process.stat())
            .map_err(io::Error::other)?;
        let mark = format!("{id:016x}");
        Ok(Self {
            mark,
            cgroup,
            keeper: own.pid,
            born: own.starttime,
            boot: host::boot_id(),
        })
    }

    /// The keeper's process id, which is also that of its process group.
    pub fn keeper(&self) -> Pid {
        Pid::from_raw(self.keeper).expect("it was read from the keeper's own entry in /proc")
    }

    pub fn has_cgroup(&self) -> bool {
        self.cgroup.is_some()
    }

    /// The file in which it is recorded.
    pub(crate) fn path(&self, records: &Path) -> PathBuf {
        records.join(&self.mark)
    }

    /// The file is never synced: it only has to outlive processes, not the machine.
    pub(super) fn record(&self, records: &Path) -> io::Result<()> {
        fs::write(self.path(records), codec::encode(self))
    }

    /// Kills the keeper and all of its command, and waits until they are gone.
    pub async fn kill(&self) {
        while !matches!(kill_once(std::slice::from_ref(self)), Ok(None)) {
            tokio::time::sleep(PAUSE * 4).await;
        }
    }
}

/// Kills the keepers that are recorded in a directory, with their commands, and waits until they are gone.
/// Returns the records, which the caller removes when the disk lets it.
pub(crate) fn kill_recorded(records: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = records
        .read_dir()?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    let boot = host::boot_id();

    let mut all = Vec::new();
    for path in &paths {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            read => read?,
        };
        // A keeper that has not finished its record has not started anything.
        all.extend(
            codec::decode::<Remains>(&bytes)
                .ok()
                .filter(|remains| remains.boot == boot),
        );
    }

    let began = Instant::now();
    while let Some(survivor) = kill_once(&all)? {
        if began.elapsed() > PATIENCE {
            return Err(io::Error::other(format!("{survivor} does not die")));
        }
        std::thread::sleep(PAUSE);
    }
    Ok(paths)
}

/// Kills all that it finds, and names something that was still alive.
fn kill_once(all: &[Remains]) -> io::Result<Option<String>> {
    if all.is_empty() {
        return Ok(None);
    }

    // The search comes first, while the processes still have their parents.
    let found = find(all);
    for process in found.iter().flatten() {
        if let Some(pid) = Pid::from_raw(process.pid) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }

    let cgroups: Vec<_> = all
        .iter()
        .filter_map(|remains| remains.cgroup.as_ref())
        .collect();
    cgroups.iter().for_each(|cgroup| cgroup.kill());

    if let Some(process) = found?.first() {
        return Ok(Some(format!("process {} ({})", process.pid, process.comm)));
    }
    if let Some(cgroup) = cgroups.iter().find(|cgroup| cgroup.is_populated()) {
        return Ok(Some(format!("a process in {cgroup:?}")));
    }
    cgroups.iter().for_each(|cgroup| cgroup.dissolve());
    Ok(None)
}

fn find(all: &[Remains]) -> io::Result<Vec<Stat>> {
    let marks: BTreeSet<_> = all
        .iter()
        .map(|remains| OsStr::new(&remains.mark))
        .collect();
    let mut keepers: BTreeMap<_, _> = all
        .iter()
        .map(|remains| (remains.keeper, remains.born))
        .collect();
    let oldest = keepers.values().copied().min().unwrap_or_default();

    let mut candidates = Vec::new();
    for process in all_processes().map_err(io::Error::other)? {
        let (process, stat) =
            match process.and_then(|process| process.stat().map(|stat| (process, stat))) {
                Ok(found) => found,
                // For want of a descriptor, a process would be overlooked.
                Err(procfs::ProcError::Io(error, _)) if host::lacks_descriptors(&error) => {
                    return Err(error);
                }
                Err(_) => continue,
            };
        if keepers
            .get(&stat.pid)
            .is_some_and(|born| *born != stat.starttime)
        {
            // Its id has been given out again, so its session and group were empty.
            keepers.remove(&stat.pid);
        }

        // A process whose first thread has ended shows as a zombie, although its others go on.
        let is_dead = stat.state == 'Z' && stat.num_threads <= 1;
        if !is_dead && stat.starttime >= oldest {
            let variables = process.environ().unwrap_or_default();
            let is_marked = variables
                .get(OsStr::new(MARK))
                .is_some_and(|mark| marks.contains(&**mark));
            candidates.push((stat, is_marked));
        }
    }

    let mut found = Vec::new();
    let mut children = BTreeMap::<i32, Vec<Stat>>::new();
    for (stat, is_marked) in candidates {
        if is_marked || keepers.contains_key(&stat.session) || keepers.contains_key(&stat.pgrp) {
            found.push(stat);
        } else {
            children.entry(stat.ppid).or_default().push(stat);
        }
    }

    let mut searched = 0;
    while let Some(parent) = found.get(searched) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        searched += 1;
    }
    Ok(found)
}
