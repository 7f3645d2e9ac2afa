//! How each job stands: its state for people, and its figures for monitoring.

use std::time::Duration;

use onecron_schedule::JobSpec;

use super::{JobState, View, obstacle::Obstacle};
use crate::{
    JobName, Time, limits,
    model::{
        Job, JobId, Lateness, Outcome, Part, Pause, Reason, Record, Run, Task, Token, Trigger,
    },
    timeline,
};

/// Records that are looked through for the latest of some kind. A firing may have one for each node.
const RECORDS_SEARCHED: usize = 2 * limits::MEMBERS;

pub struct JobHealth {
    pub id: JobId,
    pub name: JobName,
    pub last_success: Option<Time>,
    /// Its last verdict was trouble. Unlike the state `failing`, this waits for the last retry, and takes in all
    /// other trouble that an alert is sent for.
    pub failing: bool,
    /// How long its oldest firing that has neither started nor been recorded has been due.
    pub overdue: Duration,
}

/// Why a job needs attention.
pub(super) enum Cause<'a> {
    Unreachable(Token, &'a Run),
    Failed(&'a Record),
    /// It has had trouble and no success since, and history does not say more.
    NotRecovered,
    NoNode(String),
    Waiting {
        due: Time,
        scheduled: Time,
        obstacle: Option<Obstacle<'a>>,
    },
    /// This run holds the lock, and later firings are skipped.
    Overrunning(Token, &'a Run),
    Late(Lateness),
    Paused(&'a Pause),
}

impl Cause<'_> {
    pub(super) fn state(&self) -> JobState {
        match self {
            Self::Unreachable(..) => JobState::Unreachable,
            Self::Failed(_) | Self::NotRecovered => JobState::Failing,
            Self::NoNode(_)
            | Self::Overrunning(..)
            | Self::Waiting {
                obstacle: Some(_), ..
            } => JobState::Blocked,
            Self::Late(_) | Self::Waiting { obstacle: None, .. } => JobState::Overdue,
            Self::Paused(_) => JobState::Paused,
        }
    }
}

pub(super) fn state_with(job: &Job, cause: Option<&Cause>) -> JobState {
    match cause {
        Some(cause) => cause.state(),
        None if job.is_locked() => JobState::Running,
        None => JobState::Ok,
    }
}

impl<'a> View<'a> {
    pub fn health(&mut self) -> Vec<JobHealth> {
        let health = self.state.jobs().map(|(id, job, spec)| JobHealth {
            id,
            name: job.name.clone(),
            last_success: job.last_success,
            failing: job.troubled
                || self
                    .open_failure(id, job)
                    .is_some_and(|failure| !self.state.is_open(id, failure.scheduled)),
            overdue: self
                .longest_waiting(id, job, &spec)
                .map_or(Duration::ZERO, |(due, _)| self.now.since(due)),
        });
        health.collect()
    }

    pub(super) fn state_of(&mut self, id: JobId, job: &'a Job, spec: &JobSpec) -> JobState {
        state_with(job, self.cause(id, job, spec).as_ref())
    }

    pub(super) fn cause(&mut self, id: JobId, job: &'a Job, spec: &JobSpec) -> Option<Cause<'a>> {
        let state = self.state;
        if let Some((token, run)) = state.runs_of(job).find(|(_, run)| run.lease.is_none()) {
            return Some(Cause::Unreachable(token, run));
        }
        if let Some(record) = self.open_failure(id, job) {
            // For as long as it has no node, that is why its firings are missed.
            let lack = self
                .lack_of_node(job, spec)
                .filter(|_| record.outcome == Outcome::Missed);
            return Some(lack.unwrap_or(Cause::Failed(record)));
        }

        let pause = state.pause_at(job, self.now);
        if pause.is_none()
            && let Some(cause) = self.hold_up(id, job, spec)
        {
            return Some(cause);
        }

        let last_lateness = job
            .expected
            .as_ref()
            .and_then(|expected| expected.late.last());
        if let Some(late) =
            last_lateness.filter(|late| job.troubled && job.newest_success() < Some(late.scheduled))
        {
            return Some(Cause::Late(*late));
        }
        if job.troubled && !job.is_locked() {
            return Some(Cause::NotRecovered);
        }
        pause.map(Cause::Paused)
    }

    fn lack_of_node(&self, job: &Job, spec: &JobSpec) -> Option<Cause<'a>> {
        let why = self
            .state
            .lacks_node(spec)
            .or(job.stranded.as_deref().map(str::to_owned));
        why.map(Cause::NoNode)
    }

    /// What keeps the job's firings from starting on time.
    fn hold_up(&mut self, id: JobId, job: &'a Job, spec: &JobSpec) -> Option<Cause<'a>> {
        if let Some(lack) = self.lack_of_node(job, spec) {
            return Some(lack);
        }
        if let Some((due, task)) = self.longest_waiting(id, job, spec)
            && self.now.since(due) > limits::OVERDUE
        {
            let obstacle = self.obstacle(job, spec, &task);
            return Some(Cause::Waiting {
                due,
                scheduled: task.scheduled,
                obstacle,
            });
        }

        if job.runs.is_empty() {
            self.stuck_work(id, job, spec)
        } else {
            self.overrun(id, job)
        }
    }

    /// A run by hand, a retry or a part that cannot start. While other runs of the job are going, such a wait is
    /// only its turn.
    fn stuck_work(&self, id: JobId, job: &Job, spec: &JobSpec) -> Option<Cause<'a>> {
        let (_, work) = self.state.work_of(id).next()?;
        if self.now.since(work.not_before) <= limits::OVERDUE {
            return None;
        }
        let obstacle = self.obstacle(job, spec, &work.task)?;
        Some(Cause::Waiting {
            due: work.not_before,
            scheduled: work.task.scheduled,
            obstacle: Some(obstacle),
        })
    }

    /// A run that is still going, and for which a firing was skipped over a minute ago.
    fn overrun(&self, id: JobId, job: &Job) -> Option<Cause<'a>> {
        let state = self.state;
        let earlier = state
            .history
            .newest(id, (self.now - limits::OVERDUE).just_before());
        earlier
            .take(RECORDS_SEARCHED)
            .find_map(|record| match record.reason {
                Some(Reason::Overlap { token, .. }) if job.runs.contains(&token) => {
                    Some(Cause::Overrunning(token, state.runs.get(&token)?))
                }
                _ => None,
            })
    }

    /// The job's oldest firing that has neither started nor been recorded, and when it fell due or will.
    fn longest_waiting(&mut self, id: JobId, job: &Job, spec: &JobSpec) -> Option<(Time, Task)> {
        let state = self.state;
        let queued = state
            .queue_of(id, job)
            .find_map(|(_, work)| Some((work.due(spec)?, work.task.clone())));
        let scheduled = queued.or_else(|| {
            let at = self.first_open_firing(id, job)?;
            Some((
                timeline::due(id, spec, at),
                Task::new(id, at, Trigger::Schedule),
            ))
        });

        let booked = state
            .book_of(id)
            .and_then(|book| book.waiting.get_min())
            .filter(|_| state.pause_at(job, self.now).is_none())
            .map(|(at, booking)| (*at, booking.task(id, *at)));
        scheduled
            .into_iter()
            .chain(booked)
            .min_by_key(|(due, _)| *due)
    }

    /// The job's first firing that has been neither granted, queued nor recorded.
    pub(super) fn first_open_firing(&mut self, id: JobId, job: &Job) -> Option<Time> {
        if let Some(known) = self.known.and_then(|all| all.get(id, job, self.now)) {
            return known.first;
        }
        let timeline = self.calendars.timeline(self.state, job).ok()?;
        let first = timeline.next_at(job.fence);
        if let Some(all) = self.known {
            all.note(id, job, &timeline, first, self.now);
        }
        first
    }

    /// How long the job's last run that has ended took. For a firing in parts, that is from the start of the
    /// first to the end of the last.
    pub fn last_duration(&self, id: JobId) -> Option<Duration> {
        let history = &self.state.history;
        let mut newest = history.newest(id, Time::MAX).take(RECORDS_SEARCHED);
        let last = newest.find(|record| record.known_end().is_some())?;
        if last.part == Part::Whole {
            return Some(last.ended.since(last.started?));
        }

        let parts = history.between(id, last.scheduled..=last.scheduled);
        let parts = || parts.iter().filter(|part| part.trigger == last.trigger);
        let start = parts().filter_map(|part| part.started).min()?;
        let end = parts().filter_map(|part| part.known_end()).max()?;
        Some(end.since(start))
    }
}
