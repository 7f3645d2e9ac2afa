//! `onecron runs`.

use std::{cmp::Reverse, sync::Arc};

use onecron_protocol::operation::FiringResult;

use super::{Progress, RunView, View};
use crate::{
    Time, balance,
    model::{JobId, Part, Record, Token, Trigger},
};

/// A record's place in the history: its last firing, its token, its job, and what tells parts apart.
pub type Cursor = [u64; 4];

fn cursor(job: JobId, record: &Record) -> Cursor {
    let node = record.part.node().map_or(0, |node| balance::key(node));
    let part = (u64::from(record.part.index()) << 32 | u64::from(record.attempt)) ^ node;
    let (token, part) = record
        .token
        .map_or((0, part ^ record.ended.micros() as u64), |token| {
            (token.0, 0)
        });
    [record.through.micros() as u64, token, job.0, part]
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Which {
    All,
    Going,
    Ended,
}

#[derive(Debug, Clone, Default)]
pub struct RunFilter {
    pub job: Option<JobId>,
    pub only_trouble: bool,
    /// Only what was going or was recorded at this time or later.
    pub since: Option<Time>,
    pub node: Option<String>,
}

impl RunFilter {
    fn admits(&self, record: &Record) -> bool {
        (!self.only_trouble || record.outcome.is_trouble())
            && self.since.is_none_or(|since| record.ended >= since)
            && self
                .node
                .as_deref()
                .is_none_or(|node| record.node.as_deref() == Some(node))
    }
}

impl View<'_> {
    pub fn runs(&self, job: Option<JobId>, limit: usize) -> Vec<RunView> {
        self.latest_runs(
            &RunFilter {
                job,
                ..RunFilter::default()
            },
            limit,
        )
    }

    /// Newest first. Runs that are going are never the ones that the limit leaves out.
    pub fn latest_runs(&self, filter: &RunFilter, limit: usize) -> Vec<RunView> {
        let going = self.runs_before(filter, None, limit, Which::Going);
        let ended = self.runs_before(filter, None, limit - going.len(), Which::Ended);
        let mut all: Vec<_> = going.into_iter().chain(ended).map(|(_, run)| run).collect();
        all.sort_by_key(|run| Reverse(run.through.unwrap_or(run.scheduled)));
        all
    }

    /// Newest first, from a place in the history on. A run keeps its place when it ends.
    pub fn runs_before(
        &self,
        filter: &RunFilter,
        before: Option<Cursor>,
        limit: usize,
        which: Which,
    ) -> Vec<(Cursor, RunView)> {
        let before = before.unwrap_or([u64::MAX; 4]);
        let going = if which == Which::Ended {
            Vec::new()
        } else {
            self.going(filter.job)
                .filter(|(_, record)| filter.admits(record))
                .collect()
        };

        let mut all = if which == Which::Going {
            Vec::new()
        } else {
            self.newest(filter, before, limit)
        };
        all.extend(
            going
                .iter()
                .map(|(id, record)| (cursor(*id, record), *id, record))
                .filter(|(place, ..)| *place < before),
        );
        all.sort_by_key(|(place, ..)| Reverse(*place));
        all.into_iter()
            .take(limit)
            .filter_map(|(place, id, record)| Some((place, self.run(id, record)?)))
            .collect()
    }

    fn going(&self, job: Option<JobId>) -> impl Iterator<Item = (JobId, Record)> {
        let open = self
            .state
            .runs
            .iter()
            .rev()
            .filter(move |(_, run)| job.is_none_or(|id| run.task.job == id));
        open.map(|(token, run)| (run.task.job, Record::of_run(*token, run, self.now)))
    }

    fn newest(
        &self,
        filter: &RunFilter,
        before: Cursor,
        limit: usize,
    ) -> Vec<(Cursor, JobId, &Record)> {
        // A team's view has the whole history, and only its own jobs. One job's records come together.
        let mut last = (JobId(0), false);
        let is_in_sight = |(id, _): &(JobId, _)| {
            if last.0 != *id {
                last = (*id, self.state.jobs.contains_key(id));
            }
            last.1
        };
        let records = self
            .state
            .history
            .of(filter.job)
            .filter(|(_, record)| filter.admits(record))
            .filter(is_in_sight)
            .map(|(id, record)| (cursor(id, record), id, &**record));
        let mut ended: Vec<_> = records.filter(|(place, ..)| *place < before).collect();
        if ended.len() > limit {
            ended.select_nth_unstable_by_key(limit, |(place, ..)| Reverse(*place));
            ended.truncate(limit);
        }
        ended.sort_by_key(|(place, ..)| Reverse(*place));
        ended
    }

    /// A run that is going.
    pub fn started(&self, token: Token) -> Option<RunView> {
        let run = self.state.runs.get(&token)?;
        self.run(run.task.job, &Record::of_run(token, run, self.now))
    }

    /// All that is known of one firing, in the order of granting: what has ended and what is going.
    pub fn records_of(&self, id: JobId, scheduled: Time) -> Vec<Arc<Record>> {
        let Some(job) = self.state.job(id) else {
            return Vec::new();
        };
        let open = self
            .state
            .runs_of(job)
            .filter(|(_, run)| run.task.scheduled == scheduled);
        let open = open.map(|(token, run)| Arc::new(Record::of_run(token, run, self.now)));
        let mut all: Vec<_> = self
            .state
            .history
            .between(id, scheduled..=scheduled)
            .into_iter()
            .cloned()
            .chain(open)
            .collect();
        all.sort_by_key(|record| (record.started.unwrap_or(record.ended), record.token));
        all
    }

    /// The same, after the stretch that takes the firing in.
    pub(super) fn all_records_of(&self, id: JobId, scheduled: Time) -> Vec<Arc<Record>> {
        let stretch = self.state.history.stretch_over(id, scheduled).cloned();
        stretch
            .into_iter()
            .chain(self.records_of(id, scheduled))
            .collect()
    }

    /// The runs of one firing, and whether more may follow.
    pub fn firing(&self, id: JobId, scheduled: Time) -> (Vec<RunView>, bool) {
        let runs: Vec<_> = self
            .records_of(id, scheduled)
            .iter()
            .filter_map(|record| self.run(id, record))
            .collect();
        let waiting = self
            .state
            .work_of(id)
            .any(|(_, work)| work.task.scheduled == scheduled);
        let is_booked = self
            .state
            .book_of(id)
            .is_some_and(|book| book.waiting.contains_key(&scheduled));
        let open = waiting || is_booked || runs.iter().any(|run| run.outcome.is_open());
        (runs, open)
    }

    /// How a firing stands. `None` if it is past and not on record, or was cancelled.
    pub fn result(&self, id: JobId, scheduled: Time) -> Option<FiringResult> {
        let (runs, is_open) = self.firing(id, scheduled);
        let outcome = if is_open {
            None
        } else {
            Record::verdict(&self.state.history.of_firing(id, scheduled))
        };
        let may_come =
            scheduled > self.state.job(id)?.fence && scheduled == Time::from_secs(scheduled.secs());
        (is_open || may_come || outcome.is_some()).then_some(FiringResult {
            scheduled,
            outcome,
            runs,
        })
    }

    /// The runs of a firing since an operator last asked for it again.
    pub fn last_rerun(&self, id: JobId, scheduled: Time) -> Vec<RunView> {
        let records = self.records_of(id, scheduled);
        let waiting = self
            .state
            .work_of(id)
            .map(|(_, work)| &work.task)
            .filter(|task| task.scheduled == scheduled);
        let triggers = records
            .iter()
            .map(|record| &record.trigger)
            .chain(waiting.map(|task| &task.trigger));
        let asked = triggers.filter_map(Trigger::rerun_asked).max();
        let is_new =
            |record: &&Arc<Record>| asked.is_some() && record.trigger.rerun_asked() == asked;
        records
            .iter()
            .filter(is_new)
            .filter_map(|record| self.run(id, record))
            .collect()
    }

    /// The record of a job's run with a token, or without one of its latest run.
    pub fn find_run(&self, id: JobId, token: Option<Token>) -> Option<Arc<Record>> {
        let job = self.state.job(id)?;
        let token = token.or(job.runs.last().copied()).or(job.last_token)?;
        match self.state.runs.get(&token).filter(|run| run.task.job == id) {
            Some(run) => Some(Arc::new(Record::of_run(token, run, self.now))),
            None => self
                .state
                .history
                .newest(id, Time::MAX)
                .find(|record| record.token == Some(token))
                .cloned(),
        }
    }

    pub fn run(&self, id: JobId, record: &Record) -> Option<RunView> {
        let job = self.state.job(id)?;
        let spread = job
            .spreads
            .iter()
            .find(|spread| spread.scheduled == record.scheduled);
        Some(RunView {
            job: job.name.clone(),
            scheduled: record.scheduled,
            through: Some(record.through).filter(|through| *through != record.scheduled),
            node: record.node.clone(),
            token: record.token,
            attempt: record.attempt,
            outcome: record.outcome,
            exit_code: record.exit_code,
            reason: record.reason.as_ref().map(ToString::to_string),
            trigger: record.trigger.word().to_owned(),
            shard: if let Part::Shard { index, .. } = record.part {
                Some(index)
            } else {
                None
            },
            item: if let Part::Item { text, .. } = &record.part {
                Some(text.clone())
            } else {
                None
            },
            started: record.started,
            ended: record.known_end(),
            key: record.input.as_ref().and_then(|input| input.key.clone()),
            params: record
                .input
                .iter()
                .flat_map(|input| &input.params)
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect(),
            progress: spread.map(|spread| Progress {
                parts: spread.parts,
                succeeded: spread.succeeded,
                failed: spread.failed,
            }),
        })
    }
}
