//! Writing a file whole or not at all.

use std::{
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use onecron_core::Problem;

pub fn write(path: &Path, bytes: &[u8], mode: u32) -> Result<(), Problem> {
    replace(path, bytes, mode).map_err(|error| {
        let hint = "give a path in a directory that you may write to";
        Problem::new(format!("cannot write it: {error}"), hint).in_file(path.display())
    })
}

fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let dir = path.parent().unwrap_or(&path);
    let mut draft = tempfile::NamedTempFile::new_in(dir)?;
    draft.write_all(bytes)?;
    draft
        .as_file()
        .set_permissions(Permissions::from_mode(mode))?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    File::open(dir)?.sync_all()
}
