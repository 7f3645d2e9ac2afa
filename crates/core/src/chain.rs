//! Which firings of a chain's jobs belong together.
//!
//! If each job that starts the chain fires at most once a day, those of one date do, each in its job's zone.
//! Otherwise, and for a run by hand, those of one instant do. A follower has the latest instant of the jobs that
//! it follows, so that is the same whichever of them ends last.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{NaiveDate, NaiveTime};
use onecron_schedule::Zone;

use crate::{
    Calendars, Problem, State, Time,
    model::{Job, JobId},
    timeline::Timeline,
    view::date_in,
};

/// Each job's instant in one firing of a chain. A job that has none is left out.
pub(crate) type Instants = BTreeMap<JobId, Time>;

pub(crate) struct Chain<'a> {
    state: &'a State,
    /// Each comes after those that it follows.
    pub(crate) steps: Vec<Step<'a>>,
    heads: Vec<Head>,
}

pub(crate) struct Step<'a> {
    pub(crate) id: JobId,
    pub(crate) job: &'a Job,
    pub(crate) after: Vec<JobId>,
    open: BTreeSet<Time>,
}

/// A job whose schedule starts the chain.
struct Head {
    id: JobId,
    zone: Zone,
    timeline: Timeline,
    /// When it was added, and its schedule for the time before that, which a backfill may have run.
    added: Time,
    extended: Timeline,
}

impl Head {
    /// The first, if it has any up to `until`.
    fn firing_after(&self, after: Time, until: Time) -> Option<Time> {
        let early = self.extended.next_at(after).filter(|at| *at <= self.added);
        early
            .or_else(|| self.timeline.next_at(after))
            .filter(|at| *at <= until)
    }

    fn firing_on(&self, date: NaiveDate) -> Option<Time> {
        let midnight = |date: NaiveDate| {
            Time::from_secs(
                self.zone
                    .first_instant(date.and_time(NaiveTime::MIN).and_utc().timestamp()),
            )
        };
        self.firing_after(
            midnight(date).just_before(),
            midnight(date.succ_opt()?).just_before(),
        )
    }
}

impl<'a> Chain<'a> {
    /// Some jobs, and all before them.
    pub(crate) fn up_to(
        jobs: &[JobId],
        state: &'a State,
        calendars: &mut Calendars,
    ) -> Result<Self, Problem> {
        let (mut steps, mut heads) = (Vec::new(), Vec::new());
        for id in state.with_ancestors(jobs) {
            let Some(job) = state.job(id) else { continue };
            let after = state.predecessors(id);
            if after.is_empty() {
                heads.push(Head {
                    id,
                    zone: calendars
                        .zone(state, job.eras.last().and_then(|era| era.zone.as_ref()))?,
                    timeline: calendars.timeline(state, job)?,
                    added: job.eras.first().map_or(Time::MIN, |era| era.from),
                    extended: calendars.extended(state, job)?,
                });
            }
            steps.push(Step {
                id,
                job,
                after,
                open: state.open_instants(id, job).collect(),
            });
        }
        Ok(Self {
            state,
            steps,
            heads,
        })
    }

    /// The firing in which a job has an instant.
    pub(crate) fn firing_with(&self, job: JobId, at: Time) -> Instants {
        if self.heads.len() > 1
            && self
                .heads
                .iter()
                .all(|head| head.timeline.fires_at_most_daily())
        {
            let dates = BTreeSet::from_iter(self.heads.iter().map(|head| date_in(at, &head.zone)));
            let mut candidates = dates
                .into_iter()
                .map(|date| self.instants(|head| head.firing_on(date)));
            if let Some(firing) = candidates.find(|firing| firing.get(&job) == Some(&at)) {
                return firing;
            }
        }

        // A run by hand, or a booked one, is on no schedule. It may also have started in the middle of the chain.
        let has_had = |step: &&Step| {
            step.id == job
                || step.open.contains(&at)
                || !self.state.history.between(step.id, at..=at).is_empty()
        };
        let mut firing =
            Instants::from_iter(self.steps.iter().filter(has_had).map(|step| (step.id, at)));
        firing.extend(
            self.heads
                .iter()
                .filter_map(|head| Some((head.id, head.firing_after(at.just_before(), at)?))),
        );
        self.with_followers(firing)
    }

    fn instants(&self, of_head: impl Fn(&Head) -> Option<Time>) -> Instants {
        self.with_followers(
            self.heads
                .iter()
                .filter_map(|head| Some((head.id, of_head(head)?)))
                .collect(),
        )
    }

    fn with_followers(&self, mut firing: Instants) -> Instants {
        for step in &self.steps {
            let latest = step
                .after
                .iter()
                .filter_map(|earlier| firing.get(earlier).copied())
                .max();
            firing.extend(latest.map(|at| (step.id, at)));
        }
        firing
    }

    /// The last instant that the schedules have given a job, up to `until`.
    pub(crate) fn last_instant(&self, job: JobId, until: Time) -> Option<Time> {
        let mut until = until;
        // The firing of each other head may lie in between, and be part of a firing that the job has only later.
        for _ in 0..=self.heads.len() {
            let at = self
                .heads
                .iter()
                .filter_map(|head| head.timeline.last(Time::MIN, until))
                .max()?;
            let head = self
                .heads
                .iter()
                .find(|head| head.timeline.next_at(at.just_before()) == Some(at))?;
            if self.firing_with(head.id, at).get(&job) == Some(&at) {
                return Some(at);
            }
            until = at.just_before();
        }
        None
    }

    /// Whether something of the step's own is going, waiting or still to fire.
    pub(crate) fn is_busy(&self, step: &Step, firing: &Instants) -> bool {
        let Some(at) = firing.get(&step.id) else {
            return false;
        };
        let is_to_fire = |head: &Head| {
            head.id == step.id
                && *at > step.job.fence
                && head.timeline.next_at(at.just_before()) == Some(*at)
        };
        step.open.contains(at)
            || self.heads.iter().any(is_to_fire)
            || step
                .job
                .arrivals
                .iter()
                .any(|arrival| firing.get(&arrival.from) == Some(&arrival.scheduled))
    }

    /// The first step before the last that has yet to end.
    pub(crate) fn awaited(&self, firing: &Instants) -> Option<&Step<'a>> {
        let (_, earlier) = self.steps.split_last()?;
        earlier.iter().find(|step| self.is_busy(step, firing))
    }
}
