//! Taking a data directory for one process, and checking whose it is and which format it has.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use onecron_core::{FORMAT, NodeName, Problem};

use crate::base::trusted;

pub struct Dir {
    pub path: PathBuf,
    _lock: File,
}

/// It holds the jobs' variables and output.
pub(super) fn create_private(dir: &Path) -> io::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
}

/// What a small file holds. If that is nothing, it is given the default.
fn read_or_set(file: &mut File, default: &str) -> io::Result<String> {
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    if text.is_empty() && !default.is_empty() {
        file.write_all(default.as_bytes())
            .and_then(|()| file.sync_all())?;
        text = default.into();
    }
    Ok(text)
}

impl Dir {
    /// Whether a node has run on a directory before.
    pub fn is_used(path: &Path) -> bool {
        path.join("store").exists()
    }

    /// Whoever can write to a node's directory can give it jobs, so root takes none that others can.
    pub fn lock_for_node(path: &Path, name: &NodeName) -> Result<Self, Problem> {
        // A directory that cannot be made is reported by `lock`.
        if create_private(path).is_ok() {
            trusted::guard_top_of_volume(&path.join(".."));
            trusted::check(path)?;
        }
        Self::lock(path, Some(name))
    }

    /// Without a name, it is taken whatever node it belongs to.
    pub fn lock(path: &Path, name: Option<&NodeName>) -> Result<Self, Problem> {
        let problem =
            |message: String, hint: &str| Problem::new(message, hint).in_file(path.display());
        let unusable = |error: io::Error| {
            problem(
                format!("cannot use the data directory: {error}"),
                "give --data a directory that this user may write to",
            )
        };

        let open = |name: &str| {
            File::options()
                .read(true)
                .append(true)
                .create(true)
                .open(path.join(name))
        };

        create_private(path).map_err(unusable)?;
        let mut lock = open("lock").map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => unusable(error),
            TryLockError::WouldBlock => problem(
                "the data directory is in use by another onecron process".into(),
                "stop that process, or give each node its own --data",
            ),
        })?;

        let format = open("format")
            .and_then(|mut file| read_or_set(&mut file, &FORMAT.to_string()))
            .map_err(unusable)?;
        if format
            .trim()
            .parse()
            .is_ok_and(|format: u64| format > FORMAT.into())
        {
            let message = format!(
                "the data directory has format {}, and this release reads up to {FORMAT}",
                format.trim()
            );
            return Err(problem(message, "run the newer release that wrote it"));
        }

        let owner = read_or_set(&mut lock, name.map_or("", |name| name)).map_err(unusable)?;
        if let Some(name) = name.filter(|name| owner != ***name) {
            let hint = format!("start it with --name {owner}, or give {name} its own --data");
            return Err(problem(
                format!("the data directory belongs to node {owner}, not {name}"),
                &hint,
            ));
        }

        for name in ["output", "keepers"] {
            create_private(&path.join(name)).map_err(unusable)?;
        }
        let path = path.canonicalize().map_err(unusable)?;
        if let Some(parent) = path.parent().and_then(|parent| File::open(parent).ok()) {
            parent.sync_all().map_err(unusable)?;
        }
        Ok(Self { path, _lock: lock })
    }

    /// Must come before anything is written in this release's format. An earlier release then refuses the
    /// directory, where it would take the new records for damage and set the store aside.
    pub fn raise_format(&self) -> io::Result<()> {
        let (path, format) = (self.path.join("format"), FORMAT.to_string());
        if fs::read_to_string(&path)? == format {
            return Ok(());
        }
        super::sealed::replace(&path, &[format.as_bytes()])
    }

    /// Moves the store and the snapshot into `damaged`, in place of what an earlier time left there.
    pub fn set_store_aside(&self) -> io::Result<()> {
        let aside = self.path.join("damaged");
        if aside.exists() {
            fs::remove_dir_all(&aside)?;
        }
        create_private(&aside)?;
        for name in ["snapshot", "store"]
            .into_iter()
            .filter(|name| self.path.join(name).exists())
        {
            fs::rename(self.path.join(name), aside.join(name))?;
        }
        File::open(&self.path)?.sync_all()
    }

    pub fn failed(&self, error: impl std::fmt::Display) -> Problem {
        let hint = "check the disk's space, health and permissions, and start the node again; the others carry on meanwhile";
        Problem::new(format!("the store failed: {error}"), hint).in_file(self.path.display())
    }
}
