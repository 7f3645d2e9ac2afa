//! `onecron jobs` and `onecron export`.

use std::sync::Arc;

use onecron_schedule::{self as schedule, Section};

use super::{Edge, JobView, Recent, View, parse_moment};
use crate::{
    Problem, Time, limits,
    model::{Job, JobId, Record},
};

impl<'a> View<'a> {
    pub fn jobs(&mut self) -> Vec<JobView> {
        let all = self.state.jobs();
        all.map(|(id, job, spec)| self.job(id, job, &spec))
            .collect()
    }

    /// Newest first.
    pub fn recent(&self, job: &str, count: usize) -> Vec<Recent> {
        let records = self
            .state
            .names
            .get(job)
            .into_iter()
            .flat_map(|id| self.state.history.newest(*id, Time::MAX));
        let recent = |record: &Arc<Record>| Recent {
            scheduled: record.scheduled,
            outcome: record.outcome,
            took_ms: record
                .started
                .zip(record.known_end())
                .map(|(started, ended)| ended.since(started).as_millis() as u64),
        };
        records.take(count).map(recent).collect()
    }

    pub(super) fn job(&mut self, id: JobId, job: &'a Job, spec: &schedule::JobSpec) -> JobView {
        let pause = self.state.pause_at(job, self.now);
        let last = self.state.history.newest(id, Time::MAX).next();
        let booked = self.state.book_of(id).map(|book| &book.waiting);
        let cluster_zone = self
            .state
            .settings()
            .map_or("UTC", |settings| &settings.timezone);
        JobView {
            name: job.name.clone(),
            schedule: spec.schedule.to_string(),
            timezone: spec.zone.as_deref().unwrap_or(cluster_zone).to_owned(),
            command: spec.shown_command(),
            user: spec.run_as().map(str::to_owned),
            file: spec.file().name.clone(),
            line: spec.line,
            paused: pause.is_some(),
            paused_by: pause.map(|pause| pause.by.to_string()),
            paused_until: pause
                .map(|pause| pause.until)
                .filter(|until| *until != Time::MAX),
            paused_for: pause
                .and_then(|pause| pause.why.as_deref())
                .map(str::to_owned),
            next: self.next_run(id, job, spec),
            state: self.state_of(id, job, spec),
            team: job.team.as_deref().map(str::to_owned),
            last_took_ms: self.last_duration(id).map(|took| took.as_millis() as u64),
            forgotten_until: self.state.history.forgotten(id),
            booked: booked.map_or(0, |all| all.len()),
            running: job.runs.len() as u32,
            last_scheduled: last.map(|record| record.through),
            last_outcome: last.map(|record| record.outcome),
            unreachable: self
                .state
                .runs_of(job)
                .filter(|(_, run)| run.lease.is_none())
                .count() as u32,
        }
    }

    /// Its next firing, or a booked run if that is sooner.
    pub(super) fn next_run(
        &mut self,
        id: JobId,
        job: &Job,
        spec: &schedule::JobSpec,
    ) -> Option<Time> {
        let may_be_skipped =
            spec.options().holidays.is_some() || self.state.freezes_of(job).next().is_some();
        let firing = match self.first_open_firing(id, job) {
            Some(first) if may_be_skipped || first <= self.now => self.next_firing(job),
            first => first,
        };
        let booked = self
            .state
            .book_of(id)
            .and_then(|book| Some(book.waiting.get_min()?.0));
        firing.into_iter().chain(booked).min()
    }

    pub fn next_firing(&mut self, job: &Job) -> Option<Time> {
        self.next_firing_after(job, self.now)
    }

    /// It leaves out the firings in freezes that have an end.
    pub(super) fn next_firing_after(&mut self, job: &Job, after: Time) -> Option<Time> {
        let timeline = self.calendars.timeline(self.state, job).ok()?;
        let mut next = timeline.next_to_run(after.max(job.fence))?;
        let ends_after = |at: Time| {
            self.state
                .freezes_of(job)
                .find(|freeze| freeze.covers(at) && freeze.until != Time::MAX)
        };
        while let Some(freeze) = ends_after(next) {
            next = timeline.next_to_run(freeze.until.just_before())?;
        }
        Some(next)
    }

    /// One file as it was written, or all of them, each under a heading that `apply` reads back.
    pub fn export(&self, name: Option<&str>) -> Result<String, Problem> {
        let files = self.state.files();
        let Some(name) = name else {
            return Ok(files
                .iter()
                .map(|file| Section::heading(&file.name, file.kind) + &file.text)
                .collect());
        };

        files
            .iter()
            .find(|file| file.name == name)
            .map(|file| file.text.clone())
            .ok_or_else(|| {
                Problem::new(
                    format!("the cluster has no file `{name}`"),
                    "`onecron export` prints all that it has",
                )
            })
    }

    /// Says so if a backfill leaves out what its caller may expect it to run.
    pub fn warn_of_backfill(&self, id: JobId, firings: &[Time], force: bool) -> Option<Problem> {
        if !self.state.predecessors(id).is_empty() {
            let heads = Vec::from_iter(
                self.state
                    .heads_of(id)
                    .into_iter()
                    .map(|head| &*self.state.jobs[&head].name),
            );
            let hint = format!(
                "backfill {}, and it follows by itself; `onecron rerun` runs one step",
                heads.join(" and ")
            );
            return Some(Problem::new("the job has no schedule of its own", hint));
        }

        let forgotten = self.state.history.forgotten(id)?;
        let count = firings.iter().filter(|at| **at <= forgotten).count();
        if force || count == 0 {
            return None;
        }
        Some(Problem::new(
            format!(
                "history up to {forgotten} is no longer kept, so it is not known whether {count} of these firings ran"
            ),
            "they are left out; --force runs them",
        ))
    }

    /// Reads a moment in the cluster's zone.
    pub fn moment_of_cluster(&mut self, text: &str, edge: Edge) -> Result<Time, Problem> {
        parse_moment(
            text,
            &self.calendars.zone(self.state, None)?,
            self.now,
            edge,
        )
    }

    /// Reads a moment in a job's zone.
    pub fn moment(&mut self, id: JobId, text: &str, edge: Edge) -> Result<Time, Problem> {
        let era = self.state.job(id).and_then(|job| job.eras.last());
        parse_moment(
            text,
            &self
                .calendars
                .zone(self.state, era.and_then(|era| era.zone.as_ref()))?,
            self.now,
            edge,
        )
    }

    /// The firings of a job's present schedule between two moments, both included, that are past.
    pub fn firings(&mut self, id: JobId, from: &str, to: &str) -> Result<Vec<Time>, Problem> {
        let (from, to) = (
            self.moment(id, from, Edge::Start)?,
            self.moment(id, to, Edge::End)?,
        );
        if from > to {
            return Err(Problem::new(
                format!("{from} is after {to}"),
                "--from is the earlier of the two",
            ));
        }

        let Some(job) = self.state.job(id) else {
            return Ok(Vec::new());
        };
        let timeline = self.calendars.extended(self.state, job)?;
        let firings = std::iter::successors(timeline.next_to_run(from.just_before()), |last| {
            timeline.next_to_run(*last)
        })
        .take_while(|at| *at <= to.min(self.now));
        let firings: Vec<_> = firings.take(limits::QUEUE + 1).collect();
        if firings.len() > limits::QUEUE {
            let hint = format!("backfill at most {} at a time", limits::QUEUE);
            return Err(Problem::new(
                "there are too many firings in that range",
                hint,
            ));
        }
        Ok(firings)
    }
}
