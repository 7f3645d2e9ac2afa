//! Noticing that a node's cron files have changed, and that whoever changed them is done.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use notify::{
    EventKind, RecursiveMode, Watcher,
    event::{AccessKind, AccessMode, ModifyKind},
};
use onecron_protocol::TeamName;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::read::paths;
use crate::{base::blocking, cluster::Cluster};

/// inotify misses network file systems and files behind links, so the files are also looked at this often.
const POLL: Duration = Duration::from_secs(2);

/// How long files must stay the same before they are read.
const SETTLE: Duration = Duration::from_millis(150);

/// A file that has been written to and not closed is waited for this long after the last write.
const OPEN_WRITER: Duration = Duration::from_secs(60);

/// What tells one version of the files from another without reading them. It follows links, so a
/// Kubernetes volume's swap of one shows too.
type Stamps = Vec<(PathBuf, Option<(u64, u64, i64, i64)>)>;

#[derive(Default)]
struct Activity {
    seen: Notify,
    /// By file name: when a writer that has not closed it last wrote.
    writing: Mutex<BTreeMap<PathBuf, Instant>>,
}

pub struct Watch {
    path: PathBuf,
    activity: Arc<Activity>,
    read: Option<Stamps>,
    watcher: Option<notify::RecommendedWatcher>,
    cluster: Arc<Cluster>,
}

impl Watch {
    pub fn new(path: &Path, cluster: Arc<Cluster>) -> Self {
        let activity = Arc::<Activity>::default();
        let only = (!path.is_dir())
            .then(|| path.file_name().map(PathBuf::from))
            .flatten();
        let dir = if only.is_some() {
            path.parent()
                .filter(|dir| *dir != Path::new(""))
                .unwrap_or(Path::new("."))
        } else {
            path
        };

        let shared = activity.clone();
        let handle = move |event: notify::Result<notify::Event>| {
            let Ok(notify::Event { kind, paths, .. }) = event else {
                return;
            };
            for name in paths
                .iter()
                .filter_map(|path| path.file_name())
                .map(PathBuf::from)
            {
                match kind {
                    EventKind::Modify(ModifyKind::Name(_))
                        if only.as_ref().is_some_and(|only| *only != name) => {}
                    _ if only.as_ref().is_some_and(|only| *only != name) => continue,
                    EventKind::Modify(ModifyKind::Data(_)) => {
                        shared.writing.lock().insert(name, Instant::now());
                    }
                    EventKind::Access(AccessKind::Close(AccessMode::Write))
                    | EventKind::Remove(_)
                    | EventKind::Modify(ModifyKind::Name(_)) => {
                        shared.writing.lock().remove(&name);
                    }
                    EventKind::Access(_) => continue,
                    _ => {}
                }
                shared.seen.notify_one();
            }
        };

        let watcher = notify::recommended_watcher(handle).and_then(|mut watcher| {
            watcher
                .watch(dir, RecursiveMode::NonRecursive)
                .map(|()| watcher)
        });
        Self {
            path: path.to_owned(),
            activity,
            read: None,
            watcher: watcher.ok(),
            cluster,
        }
    }

    /// Returns when the files differ from what they were at the last return, and are at rest.
    pub async fn changed(&mut self) {
        loop {
            let seen = self.stamps();
            if self.read.as_ref() == Some(&seen) {
                drop(timeout(POLL, self.activity.seen.notified()).await);
                continue;
            }
            // An editor may move a file away before it writes the new one.
            let vanished = self
                .read
                .iter()
                .flatten()
                .filter(|(_, stamp)| stamp.is_some())
                .any(|(path, _)| seen.binary_search_by(|(other, _)| other.cmp(path)).is_err());
            sleep(if vanished { SETTLE * 7 } else { SETTLE }).await;
            if self.stamps() == seen && !self.is_being_written(&seen) {
                self.watch_folders_of_teams();
                self.read = Some(seen);
                return;
            }
        }
    }

    /// Whether what was read after the last [`changed`](Self::changed) can have been half of a newer version.
    pub fn has_moved_on(&self) -> bool {
        self.read.as_ref() != Some(&self.stamps())
    }

    /// Makes the next [`changed`](Self::changed) return as soon as the files are at rest.
    pub fn forget(&mut self) {
        self.read = None;
    }

    /// Their folders count too. A new team changes the stamps, and so has its folder read.
    pub fn teams(&self) -> Vec<TeamName> {
        self.cluster.replica.state().team_names().cloned().collect()
    }

    fn watch_folders_of_teams(&mut self) {
        for team in self.teams() {
            if let Some(watcher) = &mut self.watcher {
                drop(watcher.watch(&self.path.join(&*team), RecursiveMode::NonRecursive));
            }
        }
    }

    fn is_being_written(&self, files: &Stamps) -> bool {
        let mut writing = self.activity.writing.lock();
        writing.retain(|_, last| last.elapsed() < OPEN_WRITER);
        files
            .iter()
            .filter(|(_, stamp)| stamp.is_some())
            .filter_map(|(path, _)| path.file_name())
            .any(|name| writing.contains_key(Path::new(name)))
    }

    fn stamps(&self) -> Stamps {
        let describe = |path: PathBuf| {
            let metadata = path.metadata().ok();
            (
                path,
                metadata.map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())),
            )
        };

        blocking(|| {
            // Mending a directory's owner or mode changes none of the files, and yet they must be read again.
            if crate::base::trusted::check(&self.path).is_err() {
                return Stamps::new();
            }
            let (files, ignored) = paths(&self.path, &self.teams()).unwrap_or_default();
            // An ignored file is reported as soon as it is there. What it holds does not matter.
            let ignored = ignored.into_iter().map(|path| (path, None));
            let mut stamps = Vec::from_iter(files.into_iter().map(describe).chain(ignored));
            stamps.sort();
            stamps
        })
    }
}
