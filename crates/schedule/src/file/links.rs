//! What jobs say about each other, checked over a whole job set.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{CronFile, JobSpec};
use crate::{Problem, limits, nearest};

/// Checks names, `after` chains, groups and size across the files of a job set.
pub fn check_links<'a>(files: impl IntoIterator<Item = &'a Arc<CronFile>>) -> Vec<Problem> {
    let files: Vec<_> = files.into_iter().collect();
    let jobs: Vec<JobSpec> = files.iter().flat_map(|file| file.jobs()).collect();
    if jobs.len() > limits::JOBS
        || files.iter().map(|file| file.text.len()).sum::<usize>() > limits::FILE_BYTES
    {
        let hint = format!(
            "a cluster holds at most {} jobs in {} MiB",
            limits::JOBS,
            limits::FILE_BYTES >> 20
        );
        return vec![Problem::new("the job set is too large", hint)];
    }

    let mut problems = Vec::new();
    let mut report = |job: &JobSpec, message: String, hint: String| {
        problems.push(
            Problem::new(message, hint)
                .at(job.line)
                .in_file(&job.file().name),
        );
    };
    let place = |job: &JobSpec| format!("{}:{}", job.file().name, job.line);

    let mut by_name: BTreeMap<&str, &JobSpec> = BTreeMap::new();
    let mut groups = BTreeMap::new();
    for job in &jobs {
        if let Some(other) = by_name
            .insert(&job.name, job)
            .filter(|other| other.named || job.named)
        {
            let message = format!(
                "the name `{}` is already used at {}",
                job.name,
                place(other)
            );
            report(job, message, "give each job its own name".into());
        }

        if let Some(group) = &job.options().group {
            let (limit, first) = *groups.entry(&group.name).or_insert((group.limit, job));
            if limit != group.limit {
                let message = format!(
                    "group `{}` has the limit {limit} at {}",
                    group.name,
                    place(first)
                );
                report(
                    job,
                    message,
                    "give a group the same limit everywhere".into(),
                );
            }
        }
    }

    let mut visited = BTreeSet::new();
    for job in &jobs {
        let Some(after) = &job.options().after else {
            continue;
        };
        match by_name.get(&**after) {
            None => {
                let near = nearest(
                    after,
                    jobs.iter()
                        .filter(|job| job.named)
                        .take(1000)
                        .map(|job| &*job.name),
                );
                let hint = near.map_or(
                    "name the job with `name=`; if it is in another file, check the directory"
                        .into(),
                    |near| format!("did you mean `{near}`?"),
                );
                report(job, format!("`after={after}` names no job"), hint);
            }
            Some(first) if first.runs_everywhere() => {
                report(
                    job,
                    format!("`{after}` runs on every node, so it has no single success"),
                    "follow another job".into(),
                );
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
            let message = format!(
                "`after` forms a cycle: {} after {}",
                path[start..].join(" after "),
                path[start]
            );
            report(job, message, "give one of these jobs a schedule".into());
        }
    }
    problems
}
