//! A job's firings over all the schedules that it has had.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use onecron_schedule::{self as schedule, Schedule, Zone};

use crate::{
    Problem, State, Time,
    model::{Era, Job, JobId},
};

/// Parsed schedules and loaded zones. Replace it now and then, to pick up new zone data.
#[derive(Default)]
pub struct Calendars {
    known: rustc_hash::FxHashMap<ExpressionInZone, Arc<Calendar>>,
    zones: BTreeMap<Arc<str>, Result<Zone, Problem>>,
}

type ExpressionInZone = (Arc<str>, Option<Arc<str>>);

/// A schedule in a zone.
struct Calendar {
    schedule: Schedule,
    zone: Zone,
    /// The last answers, each with the second that was asked about. Many jobs ask the same.
    recent: Mutex<[Option<(i64, schedule::Firing)>; 4]>,
}

impl Calendar {
    fn next(&self, after: i64) -> Option<schedule::Firing> {
        let mut recent = self
            .recent
            .lock()
            .unwrap_or_else(|poison| poison.into_inner());
        if let Some((_, firing)) = recent
            .iter()
            .flatten()
            .find(|(asked, firing)| (*asked..firing.at).contains(&after))
        {
            return Some(*firing);
        }
        let firing = self.schedule.next(&self.zone, after)?;
        recent.rotate_right(1);
        recent[0] = Some((after, firing));
        Some(firing)
    }
}

impl Calendars {
    /// Fails if this machine lacks the job's zone.
    pub(crate) fn timeline(&mut self, state: &State, job: &Job) -> Result<Timeline, Problem> {
        let eras = job
            .eras
            .iter()
            .map(|era| Ok((self.calendar(state, era)?, era.from, era.until)));
        let eras: Vec<_> = eras.collect::<Result<_, Problem>>()?;
        let delay = eras
            .last()
            .filter(|(.., until)| *until == Time::MAX)
            .and_then(|(calendar, ..)| calendar.schedule.delay());
        Ok(Timeline {
            delayed: delay.and_then(|delay| job.delayed_firing(delay)),
            eras,
        })
    }

    /// The job's present schedule, as if it had always had it.
    pub(crate) fn extended(&mut self, state: &State, job: &Job) -> Result<Timeline, Problem> {
        let last = self.timeline(state, job)?.eras.pop();
        let eras =
            Vec::from_iter(last.map(|(calendar, ..)| (calendar, Time::default(), Time::MAX)));
        Ok(Timeline {
            eras,
            delayed: None,
        })
    }

    fn calendar(&mut self, state: &State, era: &Era) -> Result<Arc<Calendar>, Problem> {
        let zone = era
            .zone
            .as_ref()
            .or(state.settings().map(|settings| &settings.timezone));
        let key = (era.expression.clone(), zone.cloned());
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }

        // A parsed schedule is large, and parsing is quick.
        if self.known.len() >= 1_024 {
            self.known.clear();
        }
        let calendar = Calendar {
            schedule: Schedule::of_stored(&era.expression)?,
            zone: self.zone(state, zone)?,
            recent: Mutex::default(),
        };
        Ok(self.known.entry(key).or_insert(calendar.into()).clone())
    }

    /// The named zone, or else the cluster's.
    pub fn zone(&mut self, state: &State, name: Option<&Arc<str>>) -> Result<Zone, Problem> {
        let Some(name) = name.or(state.settings().map(|settings| &settings.timezone)) else {
            return Ok(Zone::utc());
        };
        self.zones
            .entry(name.clone())
            .or_insert_with(|| Zone::named(name))
            .clone()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct NextFiring {
    pub(crate) at: Time,
    pub(crate) wall: Option<i64>,
    /// The end of the holiday that it is on.
    pub(crate) holiday_until: Option<Time>,
}

pub(crate) struct Timeline {
    /// Each calendar, with the instants after which and up to which it held.
    eras: Vec<(Arc<Calendar>, Time, Time)>,
    /// The one firing that an `@delay` job has ahead.
    delayed: Option<Time>,
}

impl Timeline {
    pub(crate) fn next(&self, after: Time) -> Option<NextFiring> {
        let delayed = || {
            let at = self.delayed.filter(|at| *at > after)?;
            Some(NextFiring {
                at,
                wall: None,
                holiday_until: None,
            })
        };
        self.eras
            .iter()
            .filter(|(.., until)| *until > after)
            .find_map(|(calendar, from, until)| {
                let firing = calendar.next(after.max(*from).secs())?;
                Some(NextFiring {
                    at: Time::from_secs(firing.at),
                    wall: firing.wall,
                    holiday_until: firing
                        .holiday_until
                        .map(|end| Time::from_secs(end).min(until.just_after())),
                })
                .filter(|firing| firing.at <= *until)
            })
            .or_else(delayed)
    }

    /// The last firing of the present schedule, if it has had none since it became the job's.
    pub(crate) fn last_before_its_era(&self) -> Option<NextFiring> {
        let (calendar, from, _) = self.eras.last()?;
        if calendar.next(from.secs()).is_some() {
            return None;
        }
        let always = Self {
            eras: vec![(calendar.clone(), Time::default(), Time::MAX)],
            delayed: None,
        };
        always.next(always.last(Time::default(), *from)?.just_before())
    }

    /// Whether its next firing depends on when the last run ended.
    pub(crate) fn depends_on_runs(&self) -> bool {
        self.eras
            .last()
            .is_some_and(|(calendar, ..)| calendar.schedule.delay().is_some())
    }

    pub(crate) fn fires_at_most_daily(&self) -> bool {
        self.eras
            .last()
            .is_some_and(|(calendar, ..)| calendar.schedule.fires_at_most_daily())
    }

    pub(crate) fn next_at(&self, after: Time) -> Option<Time> {
        self.next(after).map(|firing| firing.at)
    }

    /// The next firing that is not on a holiday.
    pub(crate) fn next_to_run(&self, after: Time) -> Option<Time> {
        let mut next = self.next(after)?;
        while let Some(end) = next.holiday_until {
            next = self.next(next.at.max(end.just_before()))?;
        }
        Some(next.at)
    }

    pub(crate) fn after(&self, after: Time) -> impl Iterator<Item = Time> {
        std::iter::successors(self.next_at(after), |last| self.next_at(*last))
    }

    /// The last firing after `after` and not after `until`. A year of seconds takes 25 steps.
    pub(crate) fn last(&self, after: Time, until: Time) -> Option<Time> {
        self.last_by(Self::next_at, after, until)
    }

    /// The same, of those that are not on a holiday.
    pub(crate) fn last_to_run(&self, after: Time, until: Time) -> Option<Time> {
        self.last_by(Self::next_to_run, after, until)
    }

    fn last_by(
        &self,
        next: fn(&Self, Time) -> Option<Time>,
        after: Time,
        until: Time,
    ) -> Option<Time> {
        let mut found = next(self, after).filter(|at| *at <= until)?;
        let mut limit = until.secs();
        while found.secs() < limit {
            let middle = found.secs().midpoint(limit).min(limit - 1);
            match next(self, Time::from_secs(middle)).filter(|at| *at <= until) {
                Some(later) => found = later,
                None => limit = middle,
            }
        }
        Some(found)
    }

    /// The last firing before the newest `count` that are not after `until`, if there are more than those.
    ///
    /// The search goes back from `until` in growing stretches, and does not count again what it has passed.
    /// The node answers no peer meanwhile, so a slow search would cost the cluster its leader.
    pub(crate) fn before_newest(&self, count: usize, after: Time, until: Time) -> Option<Time> {
        if until.since(after).as_secs() < count as u64
            || self.count_up_to(count, after, until).is_some()
        {
            return None;
        }

        let (mut low, mut high) = (after.secs(), until.secs());
        let mut left = count;
        let mut stretch = count.max(1) as i64;
        while low + 1 < high {
            let middle = low.midpoint(high).max(high - stretch);
            match self.count_up_to(left, Time::from_secs(middle), Time::from_secs(high)) {
                Some(passed) => {
                    left -= passed;
                    high = middle;
                    stretch = (2 * stretch).min(high - low);
                }
                None => low = middle,
            }
        }
        self.next_at(Time::from_secs(low))
    }

    /// How many firings are after `after` and not after `until`, unless there are more than `most`.
    fn count_up_to(&self, most: usize, after: Time, until: Time) -> Option<usize> {
        let firings = self.after(after).take_while(|at| *at <= until);
        Some(firings.take(most + 1).count()).filter(|count| *count <= most)
    }
}

/// When a firing is to start: its instant plus its jitter, which is the same on every node.
pub(crate) fn due(id: JobId, spec: &schedule::JobSpec, at: Time) -> Time {
    let millis = spec
        .options()
        .jitter
        .map_or(0, |jitter| jitter.as_millis() as u64);
    if millis == 0 {
        at
    } else {
        at + Duration::from_millis(schedule::digest((id.0, at.micros())) % millis)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeline(expression: &str) -> Timeline {
        let calendar = Calendar {
            schedule: Schedule::of_stored(expression).unwrap(),
            zone: Zone::utc(),
            recent: Mutex::default(),
        };
        Timeline {
            eras: vec![(calendar.into(), Time::default(), Time::MAX)],
            delayed: None,
        }
    }

    #[test]
    fn the_firing_before_the_newest_is_the_one_that_a_full_list_shows() {
        let after = Time::from_secs(1_800_000_000);
        for expression in ["* * * * * *", "*/7 * * * *", "* 0-2 * * * *", "0 9 * * *"] {
            let timeline = timeline(expression);
            for millis in [500, 10_000, 101_500, 3_600_000, 20_000_250] {
                let until = after + Duration::from_millis(millis);
                let all: Vec<_> = timeline
                    .after(after)
                    .take_while(|at| *at <= until)
                    .collect();
                for count in [1, 2, 10, 100, 101, 500] {
                    assert_eq!(
                        timeline.before_newest(count, after, until),
                        all.iter().rev().nth(count).copied(),
                        "{expression}, {millis} ms, {count}"
                    );
                }
            }
        }
    }
}
