//! A team's files: their names, what their jobs may use, and what those get from the team.

use std::{collections::BTreeSet, sync::Arc};

use onecron_protocol::{Team, check_team_name, excerpt, in_team, team_in};
use serde::{Deserialize, Serialize};

use super::{CronFile, Group, JobSpec, JobType, Options, shown_tag};
use crate::{JobName, Problem, limits};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Binding {
    team: Team,
    /// Its `max_running`, as a group of all its jobs. No job can name that group.
    cap: Option<Group>,
}

/// Returns whether it is a team's.
pub(super) fn check_file_name(name: &str) -> Result<bool, Problem> {
    let Some(team) = team_in(name) else {
        return Ok(false);
    };
    if check_team_name(team).is_err()
        || name.matches('/').count() > 1
        || name.ends_with('/')
        || name.len() > limits::FILE_NAME_BYTES
    {
        return Err(Problem::new(
            format!("`{}` is not a valid name for a file", excerpt(name)),
            "use FILE, or TEAM/FILE for a team's",
        ));
    }
    Ok(true)
}

/// The whole name of a job or group that a team's file names.
pub(super) fn own_name(team: &str, name: &str) -> Result<JobName, Problem> {
    if team_in(name).is_some_and(|named| named != team) || name.ends_with('/') {
        return Err(Problem::new(
            format!("`{name}` is not a name inside the team {team}"),
            format!("use a name without a slash, or start it with {team}/"),
        ));
    }
    in_team(team, name).parse()
}

/// Moves what a job refers to into its team.
pub(super) fn confine(team: &str, options: &mut Options) -> Result<(), Problem> {
    let followed: Result<_, _> = options.after().map(|name| own_name(team, name)).collect();
    options.follow(followed?);
    if let Some(group) = &mut options.group {
        group.name = own_name(team, &group.name)?.to_string();
    }
    Ok(())
}

impl CronFile {
    pub fn team_name(&self) -> Option<&str> {
        team_in(&self.name).filter(|_| self.is_of_team)
    }

    /// A copy whose jobs have the team's user, nodes, cap and alert targets.
    pub fn bound_to(&self, team: &Team) -> Self {
        let cap = team.max_running.map(|limit| Group {
            name: format!("{}/", team.name),
            limit,
        });
        Self {
            binding: Some(Binding {
                team: team.clone(),
                cap,
            }),
            ..self.clone()
        }
    }

    /// What its jobs use that the team does not have. No message says whether anyone else has it.
    pub fn check_against(self: &Arc<Self>, team: &Team) -> Vec<Problem> {
        // What many jobs share is said once, at the first of them.
        let mut seen = BTreeSet::new();
        let jobs = self.jobs().filter(|job| {
            !job.is_in_process() && seen.insert((job.surroundings().1, job.user.clone()))
        });
        let problems = jobs.filter_map(|job| {
            Some(
                check_job(&job, team)
                    .err()?
                    .at(job.line)
                    .in_file(&self.name),
            )
        });
        problems.take(limits::PROBLEMS).collect()
    }
}

fn check_job(job: &JobSpec, team: &Team) -> Result<(), Problem> {
    let (options, name) = (job.options(), &team.name);
    let refuse = |message: String, what: &str, allowed: &[String]| {
        let hint = if allowed.is_empty() {
            format!("the team has no {what}; an operator can give it some")
        } else {
            format!("its {what} are {}", allowed.join(", "))
        };
        Err(Problem::new(message, hint))
    };

    match job.user.as_deref() {
        Some(user) if !team.users.iter().any(|own| own == user) => {
            return refuse(
                format!("the team {name} may not run jobs as `{user}`"),
                "users",
                &team.users,
            );
        }
        None if team.users.is_empty() && job.runs_commands() => {
            return refuse(
                format!("the team {name} may not run commands"),
                "users",
                &team.users,
            );
        }
        _ => {}
    }
    if let Some(path) = options
        .env_file
        .as_ref()
        .filter(|path| !team.may_read(path))
    {
        return refuse(
            format!("the team {name} may not read `{path}`"),
            "directories for env-files",
            &team.env_dirs,
        );
    }

    let is_allowed = |(key, value): &(String, String)| {
        team.tags
            .iter()
            .any(|(own_key, own)| own_key == key && (own.is_empty() || own == value))
    };
    match options.tags.iter().find(|tag| !is_allowed(tag)) {
        Some(tag) => refuse(
            format!("the team {name} may not use the tag `{}`", shown_tag(tag)),
            "tags",
            &Vec::from_iter(team.tags.iter().map(shown_tag)),
        ),
        None => Ok(()),
    }
}

impl JobSpec {
    /// `None` also for a team's job that the cluster has not taken yet.
    pub fn team(&self) -> Option<&Team> {
        Some(&self.file().binding.as_ref()?.team)
    }

    /// Whether a node starts a shell for it.
    pub fn runs_commands(&self) -> bool {
        !self.is_in_process()
            && (self.options().kind == JobType::Shell || self.options().each.is_some())
    }

    /// The user that it names, or else its team's. `None` leaves that to the node.
    pub fn run_as(&self) -> Option<&str> {
        let of_team = || {
            Some(
                self.team()
                    .filter(|_| !self.is_in_process())?
                    .users
                    .first()?
                    .as_str(),
            )
        };
        self.user.as_deref().or_else(of_team)
    }

    /// Whose rights read a file or send a mail for the job. A team that has no user must not get the node's.
    pub fn helper_user(&self) -> Option<&str> {
        self.run_as().or(self.team().map(|_| "nobody"))
    }

    /// A node must have one of these, if there are any. A program's processes are the team's own anyway.
    pub fn team_tags(&self) -> &[(String, String)] {
        self.team()
            .filter(|_| !self.is_in_process())
            .map_or(&[], |team| &team.tags)
    }

    pub fn team_cap(&self) -> Option<&Group> {
        self.file().binding.as_ref()?.cap.as_ref()
    }

    /// A run takes a slot of each.
    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.options().group.iter().chain(self.team_cap())
    }
}
