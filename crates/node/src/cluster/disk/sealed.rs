//! A file that is replaced whole or not at all, and checked when it is read.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use bytes::Bytes;
use onecron_core::stored::seal::{seal_of, unseal};

const DESCRIPTOR_PAUSE: Duration = Duration::from_millis(50);

/// Writes the parts and their checksum. Durable when it returns.
pub fn write(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    replace(path, &[parts, &[&seal_of(parts)]].concat())
}

/// Replaces a file whole or not at all. Durable when it returns.
pub fn replace(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let draft = path.with_extension("new");
    // A snapshot holds the jobs' variables.
    let create = || {
        File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&draft)
    };

    let mut file = when_a_descriptor_is_free(create)?;
    for part in parts {
        file.write_all(part)?;
    }
    file.sync_all()?;
    drop(file);

    fs::rename(&draft, path)?;
    when_a_descriptor_is_free(|| File::open(path.parent().unwrap_or(path)))?.sync_all()
}

/// A want of descriptors passes, and is no failure of the store.
fn when_a_descriptor_is_free<T>(open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    loop {
        match open() {
            Err(error) if crate::base::host::lacks_descriptors(&error) => {
                std::thread::sleep(DESCRIPTOR_PAUSE)
            }
            result => return result,
        }
    }
}

/// The parts, joined. `None` if there is no such file.
pub fn read(path: &Path) -> io::Result<Option<Bytes>> {
    let bytes = match when_a_descriptor_is_free(|| fs::read(path)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => Bytes::from(read?),
    };
    match unseal(&bytes) {
        Some(body) => Ok(Some(bytes.slice_ref(body))),
        None => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("{} is damaged", path.display()),
        )),
    }
}
