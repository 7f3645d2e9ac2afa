//! How many jobs fire in each minute of the coming day.

use std::{collections::BTreeMap, sync::Arc};

use onecron_schedule::JobSpec;

use super::{JobFilter, Minute, Upcoming, View};
use crate::{
    Problem, Time,
    model::{Job, JobId},
    timeline,
};

const MINUTES: usize = 24 * 60;

/// Jobs that are named for each minute.
const NAMED: usize = 8;

/// Firings that are worked out for one answer. It is enough for 350 different schedules that fire every minute.
const STEPS: usize = 500_000;

/// Jobs that agree in all of this fire together, so their schedule is walked once.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rhythm {
    first: Time,
    expression: Arc<str>,
    zone: Option<Arc<str>>,
    pauses: Vec<(Option<Time>, Time)>,
    /// Jitter moves each job in its own way.
    jittered: Option<JobId>,
}

impl View<'_> {
    pub fn upcoming(&mut self, filter: &JobFilter) -> Result<Upcoming, Problem> {
        let from = start_of_minute(self.now);
        let end = Time::from_secs(from.secs() + 60 * MINUTES as i64);

        let mut together: BTreeMap<Rhythm, Vec<_>> = BTreeMap::new();
        for (id, job, spec) in self.jobs_matching(filter, None)? {
            if let Some(rhythm) = self
                .rhythm(id, job, &spec)
                .filter(|rhythm| rhythm.first < end)
            {
                together.entry(rhythm).or_default().push((id, job, spec));
            }
        }

        let mut minutes = BTreeMap::new();
        let (mut steps, mut uncounted) = (0, 0);
        for jobs in together.values() {
            if steps >= STEPS {
                uncounted += jobs.len();
                continue;
            }
            let (id, job, spec) = &jobs[0];
            let firings = self.one_firing_a_minute(job, spec, end);
            steps += firings.len();

            let going_ahead = firings
                .into_iter()
                .filter(|at| self.state.pause_at(job, *at).is_none());
            let mut starts =
                Vec::from_iter(going_ahead.map(|at| start_of_minute(timeline::due(*id, spec, at))));
            starts.sort_unstable();
            starts.dedup();
            for at in starts.into_iter().filter(|at| (from..end).contains(at)) {
                let minute = minutes.entry(at).or_insert(Minute {
                    at,
                    jobs: 0,
                    names: Vec::new(),
                });
                let room = NAMED - minute.names.len();
                minute.jobs += jobs.len();
                minute
                    .names
                    .extend(jobs.iter().take(room).map(|(_, job, _)| job.name.clone()));
            }
        }
        Ok(Upcoming {
            from,
            minutes: minutes.into_values().collect(),
            uncounted,
        })
    }

    /// `None` for a job that has no firing ahead.
    fn rhythm(&mut self, id: JobId, job: &Job, spec: &JobSpec) -> Option<Rhythm> {
        let state = self.state;
        let era = job.eras.last()?;
        let first = self.first_open_firing(id, job)?;
        let pauses = job
            .own_pause_at(self.now)
            .into_iter()
            .chain(state.freezes_of(job));
        Some(Rhythm {
            first,
            expression: era.expression.clone(),
            zone: era.zone.clone(),
            pauses: pauses.map(|pause| (pause.from, pause.until)).collect(),
            jittered: spec.options().jitter.map(|_| id),
        })
    }

    /// The job's first firing in each minute until `end`, from the earliest that its jitter may still hold back.
    fn one_firing_a_minute(&mut self, job: &Job, spec: &JobSpec, end: Time) -> Vec<Time> {
        let start = (self.now - spec.options().jitter.unwrap_or_default()).max(job.fence);
        let Ok(timeline) = self.calendars.timeline(self.state, job) else {
            return Vec::new();
        };
        let in_a_later_minute =
            |at: &Time| timeline.next_to_run(Time::from_secs(start_of_minute(*at).secs() + 59));
        let firings = std::iter::successors(timeline.next_to_run(start), in_a_later_minute);
        firings.take_while(|at| *at < end).collect()
    }
}

fn start_of_minute(at: Time) -> Time {
    Time::from_secs(at.secs() - at.secs().rem_euclid(60))
}
