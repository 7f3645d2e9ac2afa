//! Where a running `onecron dev` keeps its files, so that other commands find it.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use nix::unistd::Uid;
use onecron_link::Secret;
use tempfile::TempDir;

/// Locked for as long as its cluster runs.
const ADDRESSES: &str = "addresses";
const SECRET: &str = "secret";

/// This user's directory. Another user's, put there under the same name, would get our commands.
fn home() -> io::Result<PathBuf> {
    let path = std::env::temp_dir().join(format!("onecron-dev-{}", Uid::effective()));
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&path)?;
    let found = path.symlink_metadata()?;
    if !found.is_dir() || found.uid() != Uid::effective().as_raw() || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!(
            "{} is not private to this user; remove it, or set TMPDIR",
            path.display()
        )));
    }
    Ok(path)
}

/// The clusters' directories, each with whether its cluster is running, newest last.
fn clusters() -> io::Result<Vec<(PathBuf, bool)>> {
    let describe = |entry: fs::DirEntry| {
        let file = File::open(entry.path().join(ADDRESSES)).ok()?;
        let running = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        Some((
            file.metadata().ok()?.modified().ok()?,
            entry.path(),
            running,
        ))
    };
    let mut all: Vec<_> = home()?.read_dir()?.flatten().filter_map(describe).collect();
    all.sort();
    Ok(all
        .into_iter()
        .map(|(_, path, running)| (path, running))
        .collect())
}

/// The addresses and the secret file of the newest cluster that is running.
pub fn find() -> Option<(Vec<String>, PathBuf)> {
    let (dir, _) = clusters()
        .ok()?
        .into_iter()
        .rfind(|(_, running)| *running)?;
    Some((
        fs::read_to_string(dir.join(ADDRESSES))
            .ok()?
            .lines()
            .map(str::to_owned)
            .collect(),
        dir.join(SECRET),
    ))
}

/// Removed when dropped.
pub struct DevDir {
    dir: TempDir,
    _running: File,
}

impl DevDir {
    /// Also removes what clusters that were killed have left.
    pub fn create(addresses: &[String], secret: &Secret) -> io::Result<Self> {
        clusters()?
            .into_iter()
            .filter(|(_, running)| !running)
            .for_each(|(dir, _)| drop(fs::remove_dir_all(dir)));
        let dir = TempDir::with_prefix_in("cluster-", home()?)?;
        fs::write(dir.path().join(SECRET), secret.expose())?;
        let mut file = tempfile::NamedTempFile::new_in(dir.path())?;
        file.as_file().lock()?;
        file.write_all(addresses.join("\n").as_bytes())?;
        Ok(Self {
            _running: file.persist(dir.path().join(ADDRESSES))?,
            dir,
        })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn secret_file(&self) -> PathBuf {
        self.path().join(SECRET)
    }
}
