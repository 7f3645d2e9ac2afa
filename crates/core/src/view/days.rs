//! How a job fared on each of the last days.

use chrono::{NaiveDate, NaiveTime};
use onecron_schedule::Zone;

use super::{Day, View, date_in};
use crate::{
    Problem, Time,
    model::{JobId, Outcome, Record},
};

/// Some dates up to today, each with its first instant in one zone.
pub struct Dates(Vec<(NaiveDate, Time)>);

impl Dates {
    /// `None` before the first. The last takes in all that is later.
    fn index_of(&self, at: Time) -> Option<usize> {
        self.0
            .partition_point(|(_, start)| *start <= at)
            .checked_sub(1)
    }
}

/// One day's records, so far.
struct Tally<'a> {
    worst: &'a Record,
    worst_at: Time,
    last: &'a Record,
    records: u32,
    troubles: u32,
}

/// Trouble goes before all else, so that no success can hide it.
fn severity(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::Skipped => 0,
        Outcome::Succeeded => 1,
        Outcome::Running => 2,
        Outcome::Killed => 3,
        Outcome::Missed => 4,
        Outcome::Failed | Outcome::TimedOut | Outcome::Lost => 5,
        Outcome::Unreachable => 6,
    }
}

impl View<'_> {
    /// Without a zone, the dates are those of the cluster's.
    pub fn last_dates(&mut self, count: u32, zone: Option<&str>) -> Result<Dates, Problem> {
        let zone = match zone {
            Some(name) => Zone::named(name)?,
            None => self.calendars.zone(self.state, None)?,
        };
        let start = |date: NaiveDate| {
            let midnight = date.and_time(NaiveTime::MIN).and_utc().timestamp();
            (date, Time::from_secs(zone.first_instant(midnight)))
        };

        let backwards = std::iter::successors(Some(date_in(self.now, &zone)), NaiveDate::pred_opt);
        let mut dates = Vec::from_iter(backwards.take(count as usize).map(start));
        dates.reverse();
        Ok(Dates(dates))
    }

    /// The dates on which the job fired, oldest first.
    pub fn days(&mut self, id: JobId, dates: &Dates) -> Vec<Day> {
        let state = self.state;
        let going = state.job(id).into_iter().flat_map(|job| state.runs_of(job));
        let going = Vec::from_iter(going.map(|(token, run)| Record::of_run(token, run, self.now)));
        let ended = state.history.between(id, Time::MIN..=Time::MAX);

        let mut tallies = Vec::from_iter(dates.0.iter().map(|_| None));
        for record in ended.into_iter().map(|record| &**record).chain(&going) {
            for (index, at) in self.days_of(id, record, dates) {
                let tally = tallies[index].get_or_insert(Tally {
                    worst: record,
                    worst_at: at,
                    last: record,
                    records: 0,
                    troubles: 0,
                });
                if severity(record.outcome) >= severity(tally.worst.outcome) {
                    (tally.worst, tally.worst_at) = (record, at);
                }
                tally.last = record;
                tally.records += 1;
                tally.troubles += u32::from(record.outcome.is_trouble());
            }
        }

        let day = |((date, _), tally): (&(NaiveDate, Time), Option<Tally>)| {
            let tally = tally?;
            Some(Day {
                date: date.to_string(),
                outcome: tally.worst.outcome,
                scheduled: tally.worst_at,
                token: tally.worst.token,
                records: tally.records,
                troubles: tally.troubles,
                recovered: tally.troubles > 0 && self.has_succeeded(id, tally.last),
            })
        };
        dates.0.iter().zip(tallies).filter_map(day).collect()
    }

    /// Whether the firing that a record belongs to has succeeded in all its parts.
    fn has_succeeded(&self, id: JobId, record: &Record) -> bool {
        Record::verdict(&self.records_of(id, record.scheduled)) == Some(Outcome::Succeeded)
    }

    /// Each date that a record is about, with one of its firings. A stretch may take in many, and need not have a
    /// firing on each.
    fn days_of(&mut self, id: JobId, record: &Record, dates: &Dates) -> Vec<(usize, Time)> {
        let Some(last) = dates.index_of(record.through) else {
            return Vec::new();
        };
        let first = dates.index_of(record.scheduled);
        let mut days = Vec::from_iter(first.map(|first| (first, record.scheduled)));
        if first == Some(last) {
            return days;
        }

        if let Ok(chain) = self.chain_up_to(id) {
            for index in first.map_or(0, |first| first + 1)..last {
                let (start, end) = (dates.0[index].1, dates.0[index + 1].1);
                let firing = chain.last_instant(id, end.just_before());
                days.extend(firing.filter(|at| *at >= start).map(|at| (index, at)));
            }
        }
        days.push((last, record.through));
        days
    }
}
