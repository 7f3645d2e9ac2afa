//! What jobs say about each other, checked over a whole job set.

use std::{collections::BTreeMap, sync::Arc};

use super::{CronFile, JobSpec, chains};
use crate::{Problem, limits};

/// Checks names, `after` chains, groups and size across the files of a job set.
pub fn check_links<'a>(files: impl IntoIterator<Item = &'a Arc<CronFile>>) -> Vec<Problem> {
    let files: Vec<_> = files.into_iter().collect();
    if let Err(problem) = Size::of(files.iter().copied()).check() {
        return vec![problem];
    }
    // No link leads out of a team or into one, so no problem of one team names another's job.
    let mut by_team = BTreeMap::<_, Vec<JobSpec>>::new();
    for file in files {
        by_team
            .entry(file.team_name())
            .or_default()
            .extend(file.jobs());
    }
    by_team
        .values()
        .flat_map(|jobs| check_jobs(jobs))
        .take(limits::PROBLEMS)
        .collect()
}

fn check_jobs(jobs: &[JobSpec]) -> Vec<Problem> {
    let mut problems = Vec::new();
    // The words for a problem are dear, so they are made only for those that are reported.
    let mut report = |job: &JobSpec, problem: &dyn Fn() -> Problem| {
        if problems.len() < limits::PROBLEMS {
            problems.push(problem().at(job.line).in_file(&job.file().name));
        }
    };
    let place = |job: &JobSpec| format!("{}:{}", job.file().name, job.line);

    let mut by_name: BTreeMap<&str, usize> = BTreeMap::new();
    let mut groups = BTreeMap::new();
    for (index, job) in jobs.iter().enumerate() {
        if let Some(other) = by_name.insert(&job.name, index).map(|other| &jobs[other])
            && (other.named || job.named)
        {
            let message = || {
                format!(
                    "the name `{}` is already used at {}",
                    job.name,
                    place(other)
                )
            };
            report(job, &|| {
                Problem::new(message(), "give each job its own name")
            });
        }
        if let Some(group) = &job.options().group {
            let (limit, first) = *groups.entry(&group.name).or_insert((group.limit, job));
            if limit != group.limit {
                let message = || {
                    format!(
                        "group `{}` has the limit {limit} at {}",
                        group.name,
                        place(first)
                    )
                };
                report(job, &|| {
                    Problem::new(message(), "give a group the same limit everywhere")
                });
            }
        }
    }

    chains::check(jobs, &by_name, &mut report);
    problems
}

/// What some files count towards the limits of a job set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    jobs: usize,
    bytes: usize,
}

impl Size {
    pub fn of<'a>(files: impl IntoIterator<Item = &'a Arc<CronFile>>) -> Self {
        let mut size = Self::default();
        for file in files {
            size.jobs += file.lines().len();
            size.bytes += file.bytes();
        }
        size
    }

    pub fn replacing(self, old: Self, new: Self) -> Self {
        Self {
            jobs: self.jobs - old.jobs + new.jobs,
            bytes: self.bytes - old.bytes + new.bytes,
        }
    }

    pub fn check(self) -> Result<(), Problem> {
        if self.jobs > limits::JOBS || self.bytes > limits::FILE_BYTES {
            let hint = format!(
                "a cluster holds at most {} jobs in {} MiB",
                limits::JOBS,
                limits::FILE_BYTES >> 20
            );
            return Err(Problem::new("the job set is too large", hint));
        }
        Ok(())
    }
}
