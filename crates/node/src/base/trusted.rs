//! Whether root may rely on a path: could another user have chosen what it leads to?
//!
//! Whoever can write a cron file, the secret or the data directory of a root node can run commands as
//! root. So can whoever can replace a directory or a link on the way to one of them.

use std::{
    fs::{self, Metadata},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Component, Path, PathBuf},
};

use nix::unistd::{Uid, User};
use onecron_core::Problem;
use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, StatxAttributes, StatxFlags};

/// The bits of a mode that let the group and others write.
const OTHERS_WRITE: u32 = 0o022;

/// In a directory with this bit, such as /tmp, only an entry's owner can replace it.
const STICKY: u32 = 0o1000;

const MOVE_IT: &str = "move it to a place that only root can write to, such as /etc/onecron";

/// The kernel's own limit on the links in one path.
const LINKS: usize = 40;

/// Why root must not rely on a path, if it must not. A process that is not root has no doubts.
///
/// Without a doubt nobody else can change the path, so it is still safe to open afterwards.
pub fn doubt_about(path: &Path) -> io::Result<Option<Problem>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }

    let mut reached = PathBuf::from("/");
    let mut ahead = std::path::absolute(path)?;
    let mut links = 0;
    loop {
        let mut components = ahead.components();
        let Some(component) = components.next() else {
            return Ok(doubt_about_entry(
                &reached,
                &reached.metadata()?,
                Use::Content,
            ));
        };
        let rest = components.as_path().to_owned();

        match component {
            Component::RootDir => reached = "/".into(),
            Component::ParentDir => drop(reached.pop()),
            Component::CurDir | Component::Prefix(_) => {}
            Component::Normal(name) => {
                let entry = reached.join(name);
                let metadata = match entry.symlink_metadata() {
                    // A link such as /dev/fd/3 may lead to a pipe, which has no name.
                    Err(_) if reached.starts_with("/proc") && links > 0 => return Ok(None),
                    found => found?,
                };
                if let Some(doubt) = doubt_about_entry(&entry, &metadata, Use::Passage) {
                    return Ok(Some(doubt));
                }
                if let Some(doubt) = doubt_about_second_name(&entry, &metadata, &reached)? {
                    return Ok(Some(doubt));
                }

                if metadata.is_symlink() {
                    links += 1;
                    if links > LINKS {
                        return Err(rustix::io::Errno::LOOP.into());
                    }
                    ahead = fs::read_link(&entry)?.join(rest);
                    continue;
                }
                reached = entry;
            }
        }
        ahead = rest;
    }
}

/// Refuses a path that root must not rely on.
pub fn check(path: &Path) -> Result<(), Problem> {
    let doubt = doubt_about(path).unwrap_or_else(|error| {
        Some(Problem::new(
            format!("cannot read it: {error}"),
            "check the path",
        ))
    });
    doubt.map_or(Ok(()), |doubt| Err(doubt.in_file(path.display())))
}

/// Kubernetes often leaves the top of a volume open to all, and sets that again at each mount. The
/// sticky bit keeps others from replacing root's entries there. Any other directory is left as it is.
pub(crate) fn guard_top_of_volume(directory: &Path) {
    let Ok(found) = rustix::fs::statx(CWD, directory, AtFlags::empty(), StatxFlags::BASIC_STATS)
    else {
        return;
    };
    let mode = u32::from(found.stx_mode);

    let is_top = found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
    if is_top && found.stx_uid == 0 && mode & OTHERS_WRITE != 0 {
        drop(fs::set_permissions(
            directory,
            fs::Permissions::from_mode(mode | STICKY),
        ));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    /// It lies on the way.
    Passage,
    /// It is the file or directory that is read.
    Content,
}

fn doubt_about_entry(entry: &Path, metadata: &Metadata, used_for: Use) -> Option<Problem> {
    let shown = entry.display();
    let protects_entries =
        used_for == Use::Passage && metadata.is_dir() && metadata.mode() & STICKY != 0;
    // The mode of a link means nothing, and that of a device says nothing about what is read from it.
    let is_open = (metadata.is_file() || metadata.is_dir()) && metadata.mode() & OTHERS_WRITE != 0;

    let (cause, cure) = if metadata.uid() != 0 {
        let owner = User::from_uid(metadata.uid().into()).ok().flatten();
        let owner = owner.map_or(metadata.uid().to_string(), |user| user.name);
        (
            format!("{shown} belongs to {owner}"),
            format!("chown -h root {shown}"),
        )
    } else if is_open && !protects_entries {
        (
            format!("other users can write to {shown}"),
            format!("chmod go-w {shown}"),
        )
    } else {
        return None;
    };

    // Compose and Kubernetes mount files with the host's owners, or a directory with mode 0777.
    let holder = if metadata.is_symlink() {
        entry.parent()?
    } else {
        entry
    };

    if rustix::fs::statvfs(holder)
        .is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
    {
        return None;
    }

    // Changing a directory on the way, such as someone's home, would do more than was asked for.
    let hint = if used_for == Use::Passage && metadata.is_dir() {
        format!("{MOVE_IT}; or, if that directory is only for onecron, run `{cure}`")
    } else {
        format!("check what it holds, and run `{cure}`")
    };

    Some(Problem::new(
        format!("root cannot trust it, because {cause}"),
        hint,
    ))
}

/// In a directory such as /tmp, any user may have given one of root's files a second name.
fn doubt_about_second_name(
    entry: &Path,
    metadata: &Metadata,
    parent: &Path,
) -> io::Result<Option<Problem>> {
    if metadata.is_dir() || metadata.nlink() == 1 || parent.metadata()?.mode() & STICKY == 0 {
        return Ok(None);
    }
    let message = format!(
        "root cannot trust it, because any user may have made the link {}",
        entry.display()
    );
    Ok(Some(Problem::new(message, MOVE_IT)))
}
