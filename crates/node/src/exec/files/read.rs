//! Reading a cron file, or a directory of them.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use onecron_core::{
    Problem,
    files::{Listing, Source},
};
use onecron_protocol::{TeamName, in_team};
use onecron_schedule::{CronFile, FileKind, Host, decode, limits, sections};

pub const NAMING_RULE: &str = "name a cron file with letters, digits, _ and - only, or end it in .cron; a folder must have the name of a team";

/// The cron files at a path and in its folders that are named after teams, and the entries that are neither.
pub(super) fn paths(path: &Path, teams: &[TeamName]) -> io::Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    if !path.metadata()?.is_dir() {
        return Ok((vec![path.to_owned()], Vec::new()));
    }
    let mut entries = path
        .read_dir()?
        .take(limits::FILES + 1)
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    if entries.len() > limits::FILES {
        return Err(io::Error::other(format!(
            "it has more than {} entries",
            limits::FILES
        )));
    }

    entries.sort();
    // These are the workings of a Kubernetes volume, and nobody's mistake.
    entries.retain(|entry| !name_of(entry).starts_with(".."));
    let (mut files, mut ignored) = (Vec::new(), Vec::new());
    for entry in entries {
        let name = name_of(&entry);
        if !entry.is_dir() && is_cron_name(&name) {
            files.push(entry);
        } else if teams.iter().any(|team| **team == name) {
            let (own, not_own) = paths(&entry, &[])?;
            files.extend(own);
            ignored.extend(not_own);
        } else {
            ignored.push(entry);
        }
    }
    Ok((files, ignored))
}

/// cron.d's rule, which leaves out what editors and package managers drop there, or the ending `.cron`.
fn is_cron_name(name: &str) -> bool {
    name.chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        || (name.to_lowercase().ends_with(".cron") && !name.starts_with(['.', '#']))
}

pub fn name_of(path: &Path) -> String {
    path.file_name()
        .unwrap_or(path.as_os_str())
        .to_string_lossy()
        .replace(char::is_control, "?")
}

/// A file's bytes, up to just past the limit. `-` is standard input.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    let file = File::open(if path == Path::new("-") {
        Path::new("/dev/stdin")
    } else {
        path
    });
    file.and_then(|file| {
        file.take(limits::FILE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
    })
    .map_err(|error| unreadable(path, &error))?;
    Ok(bytes)
}

fn unreadable(path: &Path, error: &io::Error) -> Problem {
    Problem::new(
        format!("cannot read it: {error}"),
        "give the path of a cron file that this user may read",
    )
    .in_file(path.display())
}

/// Parses decoded text into one file for each of its sections. `kind` is asked for those that do not declare theirs.
/// With a team, no heading can name a file outside it.
pub fn parse_text(
    text: &str,
    name: &str,
    team: Option<&str>,
    kind: impl Fn(&str) -> FileKind,
    host: &dyn Host,
) -> Result<Vec<Arc<CronFile>>, Vec<Problem>> {
    let (mut files, mut problems) = (Vec::<Arc<CronFile>>::new(), Vec::new());
    for mut section in sections(text).map_err(|problem| vec![problem])? {
        if let Some((name, team)) = section.name.as_mut().zip(team) {
            *name = in_team(team, name);
        }
        match section.parse(name, kind(section.name.as_deref().unwrap_or(name)), host) {
            Ok(file) if files.iter().any(|earlier| earlier.name == file.name) => {
                let problem = Problem::new(
                    format!("there are two sections for `{}`", file.name),
                    "join them",
                );
                problems.push(problem.at(section.skipped_lines));
            }
            Ok(file) => files.push(file),
            Err(found) => problems.extend(found),
        }
        if problems.len() >= limits::PROBLEMS {
            break;
        }
    }

    if problems.is_empty() {
        Ok(files)
    } else {
        Err(problems)
    }
}

/// Reads files that are only to be looked at.
pub fn read(path: &Path, teams: &[TeamName], kind: FileKind, host: &dyn Host) -> Listing {
    read_vetted(path, teams, kind, host, |_| Ok(()))
}

/// Reads files whose jobs are to run. Root takes none that another user could have written.
pub(super) fn read_trusted(
    path: &Path,
    teams: &[TeamName],
    kind: FileKind,
    host: &dyn Host,
) -> Listing {
    read_vetted(path, teams, kind, host, crate::base::trusted::check)
}

fn read_vetted(
    path: &Path,
    teams: &[TeamName],
    kind: FileKind,
    host: &dyn Host,
    vet: fn(&Path) -> Result<(), Problem>,
) -> Listing {
    let mut listing = Listing::default();
    if let Err(problem) = vet(path) {
        return Listing {
            problems: vec![problem],
            ..listing
        };
    }

    let files;
    (files, listing.ignored) = match paths(path, teams) {
        Ok(found) => found,
        Err(_) if path == Path::new("-") => (vec![path.to_owned()], Vec::new()),
        Err(error) => {
            return Listing {
                problems: vec![unreadable(path, &error)],
                ..listing
            };
        }
    };

    let mut total = 0;
    let top = path;
    for path in files {
        let team = path
            .parent()
            .filter(|folder| path != top && *folder != top)
            .map(name_of);
        let name = match &team {
            Some(team) => format!("{team}/{}", name_of(&path)),
            None => name_of(&path),
        };
        let bytes = vet(&path).and_then(|()| read_bytes(&path));
        let parsed = bytes.map_err(|problem| vec![problem]).and_then(|bytes| {
            total += bytes.len();
            let unterminated = !bytes.ends_with(b"\n");
            let text = decode(&bytes).map_err(|problem| vec![problem]);
            let files =
                text.and_then(|text| parse_text(&text, &name, team.as_deref(), |_| kind, host));
            let placed = |problems: Vec<Problem>| {
                problems
                    .into_iter()
                    .map(|problem| problem.in_file(path.display()))
                    .collect()
            };
            Ok(files
                .map_err::<Vec<_>, _>(placed)?
                .into_iter()
                .map(|file| Source {
                    path: path.clone(),
                    file,
                    unterminated,
                })
                .collect::<Vec<_>>())
        });

        match parsed {
            Ok(sources) => listing.files.extend(sources),
            Err(problems) => listing.problems.extend(problems),
        }
        if total > 2 * limits::FILE_BYTES || listing.problems.len() >= limits::PROBLEMS {
            break;
        }
    }
    listing
}
