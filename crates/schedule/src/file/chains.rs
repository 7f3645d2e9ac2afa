//! Checking that the `after` links of a job set form chains that can run.

use std::collections::BTreeMap;

use super::JobSpec;
use crate::{Problem, Schedule, limits, nearest};

/// Takes a job, and a way to make the words for its problem.
type Report<'a> = &'a mut dyn FnMut(&JobSpec, &dyn Fn() -> Problem);

/// `by_name` has each job's index.
pub(super) fn check(jobs: &[JobSpec], by_name: &BTreeMap<&str, usize>, report: Report) {
    if !jobs.iter().any(|job| job.options().is_follower()) {
        return;
    }
    let links = find_links(jobs, by_name, report);
    if !report_cycles(jobs, &links, report) {
        check_joins(jobs, &links, report);
    }
}

/// For each job, the indexes of those that it follows.
fn find_links(
    jobs: &[JobSpec],
    by_name: &BTreeMap<&str, usize>,
    report: Report,
) -> Vec<Vec<usize>> {
    let named = Vec::from_iter(
        jobs.iter()
            .filter(|job| job.named)
            .take(1_000)
            .map(|job| &*job.name),
    );
    let mut links = vec![Vec::new(); jobs.len()];
    for (job, own) in jobs.iter().zip(&mut links) {
        for after in job.options().after() {
            match by_name.get(&**after) {
                None => report(job, &|| no_such_job(after, &named)),
                Some(first) if jobs[*first].runs_everywhere() => {
                    let message =
                        || format!("`{after}` runs on every node, so it has no single success");
                    report(job, &|| Problem::new(message(), "follow another job"));
                }
                Some(first) => own.push(*first),
            }
        }
    }
    links
}

fn no_such_job(name: &str, named: &[&str]) -> Problem {
    let hint = match nearest(name, named.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => "name the job with `name=`; if it is in another file, check the directory".into(),
    };
    Problem::new(format!("`after={name}` names no job"), hint)
}

/// Returns whether there are any. Each link is walked once, so a long chain costs no more than its length.
fn report_cycles(jobs: &[JobSpec], links: &[Vec<usize>], report: Report) -> bool {
    let (mut walked, mut is_on_path) = (vec![0; jobs.len()], vec![false; jobs.len()]);
    let mut has_cycle = false;
    for start in 0..jobs.len() {
        let mut path = vec![start];
        while let Some(&last) = path.last() {
            let Some(&next) = links[last].get(walked[last]) else {
                is_on_path[last] = false;
                path.pop();
                continue;
            };
            walked[last] += 1;
            is_on_path[last] = true;
            if !is_on_path[next] {
                path.push(next);
                continue;
            }

            has_cycle = true;
            report(&jobs[start], &|| {
                let cycle = path
                    .iter()
                    .skip_while(|index| **index != next)
                    .chain([&next]);
                let names = Vec::from_iter(cycle.map(|index| &*jobs[*index].name));
                Problem::new(
                    format!("`after` forms a cycle: {}", names.join(" after ")),
                    "give one of these jobs a schedule",
                )
            });
        }
    }
    has_cycle
}

fn check_joins(jobs: &[JobSpec], links: &[Vec<usize>], report: Report) {
    let mut seen_from = vec![usize::MAX; jobs.len()];
    let mut is_daily = BTreeMap::new();
    let joins = (0..jobs.len()).filter(|index| links[*index].len() > 1);
    for (count, join) in joins.enumerate() {
        if count == limits::JOINS {
            let hint = || format!("at most {} jobs may follow more than one", limits::JOINS);
            return report(&jobs[join], &|| {
                Problem::new("there are too many joins", hint())
            });
        }
        let Some(heads) = heads_before(join, links, &mut seen_from) else {
            let hint = || {
                format!(
                    "at most {} `after` links may lead to it",
                    limits::LINKS_BEFORE_A_JOIN
                )
            };
            report(&jobs[join], &|| {
                Problem::new("the chain before this join is too large", hint())
            });
            continue;
        };

        let first = &jobs[heads[0]];
        let shares_schedule = |head: &JobSpec| {
            let is_timed = !head.is_manual() && head.delay().is_none();
            is_timed && (head.expression(), &head.zone) == (first.expression(), &first.zone)
        };
        let mut fires_daily = |head: &usize| {
            let expression = jobs[*head].expression();
            *is_daily.entry(expression).or_insert_with(|| {
                Schedule::of_stored(expression).is_ok_and(|schedule| schedule.fires_at_most_daily())
            })
        };
        let other = heads[1..]
            .iter()
            .map(|head| &jobs[*head])
            .find(|head| !shares_schedule(head));
        if let Some(other) = other
            && !heads.iter().all(&mut fires_daily)
        {
            report(&jobs[join], &|| {
                Problem::new(
                    format!(
                        "the firings of `{}` ({}) and `{}` ({}) cannot be paired",
                        first.name, first.schedule, other.name, other.schedule
                    ),
                    "give them one schedule and zone, let each fire at most once a day, or let both follow one job",
                )
            });
        }
    }
}

/// The jobs whose schedules start a join. `None` if too many links lead to it.
fn heads_before(join: usize, links: &[Vec<usize>], seen_from: &mut [usize]) -> Option<Vec<usize>> {
    let (mut heads, mut ahead, mut walked) = (Vec::new(), vec![join], 0);
    while let Some(job) = ahead.pop() {
        walked += links[job].len();
        if walked > limits::LINKS_BEFORE_A_JOIN {
            return None;
        }
        if links[job].is_empty() {
            heads.push(job);
        }
        for &earlier in &links[job] {
            if seen_from[earlier] != join {
                seen_from[earlier] = join;
                ahead.push(earlier);
            }
        }
    }
    heads.sort_unstable();
    Some(heads)
}
