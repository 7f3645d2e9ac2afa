//! Teams: setting them up, and holding their files to what they may use.

use std::{collections::BTreeMap, sync::Arc};

use onecron_protocol::team_in;
use onecron_schedule::{self as schedule, CronFile, JobSpec, digest};

use super::{Apply, Event, State};
use crate::{
    Problem, limits,
    model::*,
    request::{Denial, FileChange},
    view::TeamView,
};

/// The names that a job gives out: its own, and its group's.
fn names_of(job: &JobSpec) -> impl Iterator<Item = &str> {
    std::iter::once(&*job.name).chain(job.options().group.iter().map(|group| group.name.as_str()))
}

impl State {
    pub fn team_names(&self) -> impl Iterator<Item = &TeamName> {
        self.teams.keys()
    }

    pub fn find_team(&self, name: &str) -> Result<&Team, Problem> {
        let unknown = || {
            Problem::new(
                format!("there is no team `{name}`"),
                "an operator makes one with `onecron team create`",
            )
        };
        self.teams.get(name).ok_or_else(unknown)
    }

    /// Also those that have been removed.
    pub fn files_of(&self, team: &str) -> impl Iterator<Item = &File> {
        self.files
            .values()
            .filter(move |file| team_in(&file.name) == Some(team))
    }

    pub fn teams(&self) -> Vec<TeamView> {
        let view = |team: &Team| {
            let jobs = || self.files_of(&team.name).flat_map(|file| file.jobs.iter());
            TeamView {
                name: team.name.clone(),
                users: team.users.clone(),
                env_dirs: team.env_dirs.clone(),
                tags: team.tags.iter().map(schedule::shown_tag).collect(),
                notify: schedule::origins_of(&team.notify),
                jobs: jobs().count(),
                max_jobs: team.max_jobs,
                running: jobs()
                    .filter_map(|id| self.job(*id))
                    .map(|job| job.runs.len())
                    .sum(),
                max_running: team.max_running,
            }
        };
        self.teams.values().map(view).collect()
    }

    pub(super) fn usage_of(&self, job: JobId) -> Usage {
        match self.job(job).and_then(|job| job.team.as_ref()) {
            Some(team) => self.team_usage.get(team).copied().unwrap_or_default(),
            None => Usage {
                work: self.work_weight,
                ..self.usage
            },
        }
    }

    /// Checks that some changes keep each team to what it may use, and others out of its names.
    pub(super) fn check_teams(
        &self,
        changes: &BTreeMap<u64, &FileChange>,
    ) -> Result<(), Vec<Problem>> {
        let mut new_files = BTreeMap::<&str, Vec<&Arc<CronFile>>>::new();
        for file in changes.values().flat_map(|change| &change.file) {
            match file.team_name() {
                Some(team) => new_files.entry(team).or_default().push(file),
                None => self.check_outsider(file).map_err(|problem| vec![problem])?,
            }
        }

        for (name, new) in new_files {
            let team = self
                .find_team(name)
                .map_err(|problem| vec![problem.in_file(&new[0].name)])?;
            let kept = Vec::from_iter(
                self.files_of(name)
                    .filter(|file| !changes.contains_key(&digest(&file.name))),
            );
            // The cap on jobs bounds those that are made through the API.
            let sources = kept
                .iter()
                .flat_map(|file| &file.source)
                .chain(new.iter().copied());
            let resources = sources.filter(|file| file.definition().is_some()).count();
            if kept.len() + new.len() - resources > schedule::limits::FILES {
                let hint = format!("a team may use {} names for files", schedule::limits::FILES);
                return Err(vec![Problem::new(
                    format!("the team {name} has too many files"),
                    hint,
                )]);
            }
            check_files(team, &new, kept.iter().flat_map(|file| &file.source))?;
        }
        Ok(())
    }

    fn check_outsider(&self, file: &Arc<CronFile>) -> Result<(), Problem> {
        if self.teams.is_empty() {
            return Ok(());
        }
        for job in file.jobs() {
            for name in names_of(&job) {
                if let Some(team) = team_in(name).filter(|team| self.teams.contains_key(*team)) {
                    let hint = format!("choose another name, or put the job in a file {team}/FILE");
                    return Err(Problem::new(
                        format!("the name `{name}` belongs to the team {team}"),
                        hint,
                    )
                    .at(job.line)
                    .in_file(&file.name));
                }
            }
        }
        Ok(())
    }

    /// A file as it is stored.
    pub(super) fn bound(&self, file: &Arc<CronFile>) -> Arc<CronFile> {
        match file.team_name().and_then(|team| self.teams.get(team)) {
            Some(team) => file.bound_to(team).into(),
            None => file.clone(),
        }
    }
}

/// `kept` are the team's other files, which have been checked before.
fn check_files<'a>(
    team: &Team,
    new: &[&'a Arc<CronFile>],
    kept: impl Iterator<Item = &'a Arc<CronFile>>,
) -> Result<(), Vec<Problem>> {
    let problems = new.iter().flat_map(|file| file.check_against(team));
    let problems = Vec::from_iter(problems.take(schedule::limits::PROBLEMS));
    if !problems.is_empty() {
        return Err(problems);
    }

    let (mut jobs, mut bytes) = (0, 0);
    for file in kept.chain(new.iter().copied()) {
        jobs += file.lines().len();
        bytes += file.bytes();
    }
    let most_bytes = limits::TEAM_BYTES.max(team.max_jobs as usize * limits::TEAM_BYTES_PER_JOB);
    if jobs > team.max_jobs as usize || bytes > most_bytes {
        let message = format!(
            "the team {} would have {jobs} jobs in {} KiB",
            team.name,
            bytes.div_ceil(1 << 10)
        );
        let hint = format!(
            "it may have {} in {} KiB; an operator can raise its --max-jobs",
            team.max_jobs,
            most_bytes >> 10
        );
        return Err(vec![Problem::new(message, hint)]);
    }
    Ok(())
}

impl Apply<'_> {
    pub(super) fn set_team(&mut self, team: &Team, may_replace: bool) -> Result<(), Denial> {
        let name = &team.name;
        if !self.state.teams.contains_key(name) {
            self.check_new_team(name)?;
        } else if !may_replace {
            return Err(Problem::new(
                format!("there is a team `{name}`"),
                "pass --replace with all its settings to change it",
            )
            .into());
        }

        let files = Vec::from_iter(
            self.state
                .files_of(name)
                .filter_map(|file| file.source.clone()),
        );
        check_files(team, &Vec::from_iter(&files), std::iter::empty()).map_err(Denial::Invalid)?;
        self.state.teams.insert(name.clone(), team.clone());
        for file in files {
            let key = digest(&file.name);
            self.state.files[&key].source = Some(file.bound_to(team).into());
            // A claim that is on its way would run with the old settings.
            for id in self.state.files[&key].jobs.clone().iter() {
                self.edit(*id, |job| {
                    (job.version, job.stranded) = (job.version + 1, None)
                });
            }
        }
        self.events.push(Event::Files);
        Ok(())
    }

    /// What a team's name would take in must not be anyone else's.
    fn check_new_team(&self, team: &str) -> Result<(), Problem> {
        if self.state.teams.len() >= limits::TEAMS {
            return Err(Problem::new(
                "there are too many teams",
                format!("a cluster has at most {}", limits::TEAMS),
            ));
        }
        let of_job = self.state.jobs().find_map(|(.., spec)| {
            names_of(&spec)
                .find(|name| team_in(name) == Some(team))
                .map(str::to_owned)
        });
        let of_file = || {
            Some(
                self.state
                    .files_of(team)
                    .find(|file| file.source.is_some())?
                    .name
                    .clone(),
            )
        };
        match of_job.or_else(of_file) {
            Some(taken) => Err(Problem::new(
                format!("`{taken}` would become the team's"),
                "rename that first, or choose another name for the team",
            )),
            None => Ok(()),
        }
    }

    pub(super) fn remove_team(&mut self, name: &TeamName) -> Result<(), Problem> {
        self.state.find_team(name)?;
        if let Some(file) = self.state.files_of(name).find(|file| file.source.is_some()) {
            return Err(Problem::new(
                format!("the team {name} still has {}", file.name),
                "remove its files with `onecron apply --delete`, and its programs with `onecron jobs forget`",
            ));
        }
        self.state.teams.remove(name);
        self.state.freezes.remove(&Frozen::Team(name.clone()));
        self.revoke_tokens(|token| token.team.as_ref() == Some(name));
        Ok(())
    }

    /// For a job that is new.
    pub(super) fn assign_to_team(&mut self, id: JobId, team: Option<&str>) {
        let Some(team) = team
            .and_then(|team| self.state.teams.get(team))
            .map(|team| team.name.clone())
        else {
            return;
        };
        self.state.history.assign(id, team.clone());
        self.edit(id, |job| job.team = Some(team));
    }

    /// Its `work` is not what counts for a job of no team.
    pub(super) fn usage(&mut self, job: JobId) -> &mut Usage {
        match self.state.jobs.get(&job).and_then(|job| job.team.clone()) {
            Some(team) => self.state.team_usage.entry(team).or_default(),
            None => &mut self.state.usage,
        }
    }

    pub(super) fn work_weight(&mut self, job: JobId) -> &mut u64 {
        if self.state.job(job).is_some_and(|job| job.team.is_some()) {
            &mut self.usage(job).work
        } else {
            &mut self.state.work_weight
        }
    }

    pub(super) fn free_slot(&mut self, group: &str) {
        let used = self.state.groups.remove(group).unwrap_or(1) - 1;
        self.state
            .groups
            .extend((used > 0).then(|| (group.to_owned(), used)));
    }
}
