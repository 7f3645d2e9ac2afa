//! What jobs say about each other, checked over a whole job set.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{CronFile, JobLine, JobSpec};
use crate::{Problem, limits, nearest};

/// Checks names, `after` chains, groups and size across the files of a job set.
pub fn check_links<'a>(files: impl IntoIterator<Item = &'a Arc<CronFile>>) -> Vec<Problem> {
    let files: Vec<_> = files.into_iter().collect();
    if let Err(problem) = check_size(files.iter().copied()) {
        return vec![problem];
    }
    let jobs: Vec<JobSpec> = files.iter().flat_map(|file| file.jobs()).collect();

    let mut problems = Vec::new();
    // The words for a problem are dear, so they are made only for those that are reported.
    let mut report = |job: &JobSpec, problem: &dyn Fn() -> Problem| {
        if problems.len() < limits::PROBLEMS {
            problems.push(problem().at(job.line).in_file(&job.file().name));
        }
    };
    let place = |job: &JobSpec| format!("{}:{}", job.file().name, job.line);

    let mut by_name: BTreeMap<&str, &JobSpec> = BTreeMap::new();
    let mut groups = BTreeMap::new();
    for job in &jobs {
        if let Some(other) = by_name.insert(&job.name, job)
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

    let named = Vec::from_iter(
        jobs.iter()
            .filter(|job| job.named)
            .take(1_000)
            .map(|job| &*job.name),
    );
    let mut visited = BTreeSet::new();
    for job in &jobs {
        let Some(after) = &job.options().after else {
            continue;
        };
        match by_name.get(&**after) {
            None => report(job, &|| no_such_job(after, &named)),
            Some(first) if first.runs_everywhere() => {
                let message =
                    || format!("`{after}` runs on every node, so it has no single success");
                report(job, &|| Problem::new(message(), "follow another job"));
            }
            Some(_) => {}
        }

        // Each job is walked once, so a long chain costs no more than its length.
        let mut path: Vec<&str> = Vec::new();
        let mut at = Some(job);
        while let Some(step) = at.filter(|step| visited.insert(&*step.name)) {
            path.push(&step.name);
            at = step
                .options()
                .after
                .as_ref()
                .and_then(|next| by_name.get(&**next).copied());
        }
        if let Some(start) = at.and_then(|again| path.iter().position(|name| *name == &*again.name))
        {
            let message = || {
                format!(
                    "`after` forms a cycle: {} after {}",
                    path[start..].join(" after "),
                    path[start]
                )
            };
            report(job, &|| {
                Problem::new(message(), "give one of these jobs a schedule")
            });
        }
    }
    problems
}

/// Checks that a job set is within its limits.
pub fn check_size<'a>(files: impl IntoIterator<Item = &'a Arc<CronFile>>) -> Result<(), Problem> {
    let (mut jobs, mut bytes) = (0, 0);
    for file in files {
        jobs += file.lines().len();
        bytes += file.text.len()
            + file
                .lines()
                .iter()
                .filter_map(JobLine::holidays)
                .map(str::len)
                .sum::<usize>();
    }
    if jobs > limits::JOBS || bytes > limits::FILE_BYTES {
        let hint = format!(
            "a cluster holds at most {} jobs in {} MiB",
            limits::JOBS,
            limits::FILE_BYTES >> 20
        );
        return Err(Problem::new("the job set is too large", hint));
    }
    Ok(())
}

fn no_such_job(name: &str, named: &[&str]) -> Problem {
    let hint = match nearest(name, named.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => "name the job with `name=`; if it is in another file, check the directory".into(),
    };
    Problem::new(format!("`after={name}` names no job"), hint)
}
