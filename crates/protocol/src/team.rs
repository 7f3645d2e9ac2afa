//! Teams. One owns the files, jobs, programs, groups and locks whose names start with its own and a slash.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Problem, excerpt, limits};

/// The names of a program's file, jobs and groups start with this. A team's name comes after it.
pub const PROGRAM_PREFIX: &str = "app:";

pub type TeamName = Arc<str>;

/// What a team's jobs may use.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Team {
    pub name: TeamName,
    /// A job that names none runs as the first. Without any, the team has no shell jobs.
    pub users: Vec<String>,
    /// The directories in which its jobs may name files for the node to read.
    pub env_dirs: Vec<String>,
    /// Its jobs run only on nodes that have one of these. Without any they run on all.
    pub tags: Vec<(String, String)>,
    /// They get the alerts of all its jobs.
    pub notify: Vec<String>,
    pub max_jobs: u32,
    pub max_running: Option<u32>,
}

impl Team {
    /// Whether a path lies in one of its directories, however it is spelled.
    pub fn may_read(&self, path: &str) -> bool {
        let path = std::path::Path::new(path);
        !path
            .components()
            .any(|part| part == std::path::Component::ParentDir)
            && self.env_dirs.iter().any(|dir| path.starts_with(dir))
    }
}

pub fn check_team_name(name: &str) -> Result<(), Problem> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
    if name.is_empty()
        || name.len() > limits::TEAM_NAME_BYTES
        || name.starts_with('-')
        || !name.chars().all(allowed)
    {
        let hint = format!(
            "use a to z, digits, - and _, up to {} of them",
            limits::TEAM_NAME_BYTES
        );
        return Err(Problem::new(
            format!("`{}` is not a valid team name", excerpt(name)),
            hint,
        ));
    }
    Ok(())
}

/// The team that would own a name, if there is such a team.
pub fn team_in(name: &str) -> Option<&str> {
    let (team, _) = name
        .strip_prefix(PROGRAM_PREFIX)
        .unwrap_or(name)
        .split_once('/')?;
    Some(team)
}

/// The whole name of what a team calls by this one. Whatever it starts with, the result is the team's.
pub fn in_team(team: &str, name: &str) -> String {
    match name.strip_prefix(PROGRAM_PREFIX) {
        _ if team_in(name) == Some(team) => name.to_owned(),
        Some(rest) => format!("{PROGRAM_PREFIX}{team}/{rest}"),
        None => format!("{team}/{name}"),
    }
}
