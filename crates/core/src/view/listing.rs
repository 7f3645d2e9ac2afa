//! Choosing and sorting the jobs and files of a list.

use std::{fmt, ops::Bound, str::FromStr};

use onecron_protocol::team_in;
use onecron_schedule::JobSpec;

use super::{FileView, JobOrder, JobState, JobView, View};
use crate::{
    Problem, Time,
    model::{Job, JobId},
};

#[derive(Debug, Clone, Default)]
pub struct JobFilter {
    /// In its name or command, in any letter case.
    pub text: String,
    pub state: Option<JobState>,
    pub file: Option<String>,
    pub team: Option<String>,
}

/// A job's place in a list. By name, all jobs have the rank 0.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobCursor {
    rank: i64,
    name: String,
}

/// No name has this.
const AFTER_RANK: char = '~';

impl fmt::Display for JobCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rank != 0 {
            write!(f, "{}{AFTER_RANK}", self.rank)?;
        }
        f.write_str(&self.name)
    }
}

impl FromStr for JobCursor {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let (rank, name) = text.split_once(AFTER_RANK).unwrap_or(("0", text));
        let rank = rank
            .parse()
            .map_err(|_| Problem::new("`after` is not a cursor", "pass what `next` held"))?;
        Ok(Self {
            rank,
            name: name.into(),
        })
    }
}

impl<'a> View<'a> {
    /// The first jobs after a place in the list.
    pub fn list_jobs(
        &mut self,
        filter: &JobFilter,
        order: JobOrder,
        after: Option<&JobCursor>,
        limit: usize,
    ) -> Result<Vec<(JobCursor, JobId, JobView)>, Problem> {
        // By name the list is in order already, so only one page of it has to be looked at.
        let is_by_name = order == JobOrder::Name;
        let start = is_by_name.then(|| after.map_or("", |cursor| &cursor.name));

        let mut chosen = Vec::new();
        for (id, job, spec) in self.jobs_matching(filter, start)? {
            if filter
                .state
                .is_some_and(|wanted| self.state_of(id, job, &spec) != wanted)
            {
                continue;
            }
            let place = (self.rank(order, id, job, &spec), &*job.name);
            if after.is_none_or(|cursor| place > (cursor.rank, &cursor.name)) {
                chosen.push((place, id, job, spec));
            }
            if is_by_name && chosen.len() == limit {
                break;
            }
        }

        if chosen.len() > limit {
            chosen.select_nth_unstable_by_key(limit, |(place, ..)| *place);
            chosen.truncate(limit);
        }
        chosen.sort_unstable_by_key(|(place, ..)| *place);
        let rows = chosen
            .into_iter()
            .take(limit)
            .map(|((rank, name), id, job, spec)| {
                (
                    JobCursor {
                        rank,
                        name: name.into(),
                    },
                    id,
                    self.job(id, job, &spec),
                )
            });
        Ok(rows.collect())
    }

    /// By name from after a name on, or without one in no useful order. It does not look at the filter's state.
    ///
    /// A file or a team that is not there is an error, so that a typing mistake does not read as "nothing is failing".
    pub(super) fn jobs_matching<'f>(
        &self,
        filter: &'f JobFilter,
        after: Option<&str>,
    ) -> Result<impl Iterator<Item = (JobId, &'a Job, JobSpec)> + use<'a, 'f>, Problem> {
        let state = self.state;
        if let Some(team) = &filter.team {
            state.find_team(team)?;
        }
        if let Some(name) = &filter.file
            && state.file(name).is_none()
        {
            state.find_file(name)?;
        }

        let text = filter.text.to_lowercase();
        let matches = move |(_, job, spec): &(JobId, &Job, JobSpec)| {
            let has_text = |whole: &str| whole.to_lowercase().contains(&text);
            filter
                .team
                .as_deref()
                .is_none_or(|team| job.team.as_deref() == Some(team))
                && filter
                    .file
                    .as_ref()
                    .is_none_or(|file| spec.file().name == *file)
                && (text.is_empty() || has_text(&job.name) || has_text(&spec.shown_command()))
        };
        let all: Box<dyn Iterator<Item = _>> = match after {
            Some(name) => {
                let later = state
                    .names
                    .range::<_, str>((Bound::Excluded(name), Bound::Unbounded));
                Box::new(
                    later.filter_map(|(_, id)| state.live(*id).map(|(job, spec)| (*id, job, spec))),
                )
            }
            None => Box::new(state.jobs_as_added()),
        };
        Ok(all.filter(matches))
    }

    /// The lowest comes first. A job that has no value comes last.
    fn rank(&mut self, order: JobOrder, id: JobId, job: &'a Job, spec: &JobSpec) -> i64 {
        let rank = match order {
            JobOrder::Name => Some(0),
            JobOrder::State => Some(self.state_of(id, job, spec) as i64),
            JobOrder::Next => self.next_run(id, job, spec).map(Time::micros),
            JobOrder::Last => {
                let last = self.state.history.newest(id, Time::MAX).next();
                last.map(|record| -record.through.micros())
            }
            JobOrder::Took => self
                .last_duration(id)
                .map(|took| -(took.as_millis() as i64)),
        };
        rank.unwrap_or(i64::MAX)
    }

    /// By name, from after a name on. A job that `PUT` has made is in no file.
    pub fn files_after(&self, after: &str, limit: usize) -> Vec<FileView> {
        let mut files = Vec::new();
        for file in self.state.files.values() {
            let Some(source) = file
                .source
                .as_ref()
                .filter(|source| source.definition().is_none())
            else {
                continue;
            };
            if source.name.as_str() > after {
                files.push(FileView {
                    name: source.name.clone(),
                    team: team_in(&source.name).map(str::to_owned),
                    jobs: file.jobs.len(),
                    revision: file.revisions.last().map(|revision| revision.number),
                });
            }
        }
        files.sort_by(|one, other| one.name.cmp(&other.name));
        files.truncate(limit);
        files
    }
}
