//! An expression of five, six or seven fields, and its firings in a zone.

use std::{collections::BTreeSet, str::FromStr, sync::OnceLock, time::Duration};

use chrono::{DateTime, Datelike, Days as DayCount, NaiveDate, NaiveTime};

use super::{
    Firing,
    days::Days,
    field::{Dialect, Field, Unit},
    holidays::Holidays,
};
use crate::{Problem, Zone};

#[derive(Debug, Clone)]
pub(crate) struct Calendar {
    pub(crate) seconds: Vec<u32>,
    pub(crate) minutes: Vec<u32>,
    pub(crate) hours: Vec<u32>,
    pub(crate) days: Days,
    pub(crate) months: Vec<u32>,
    pub(crate) years: Option<Vec<u32>>,
    /// Neither minute nor hour is a wildcard, so the job keeps to the wall clock across DST.
    fixed_time: bool,
    pub(crate) holidays: Holidays,
    /// The days that firings on holidays have moved to.
    substitutes: BTreeSet<NaiveDate>,
    /// Built on first use: checking a large file needs none.
    walker: OnceLock<Option<cron::Schedule>>,
}

impl Calendar {
    pub(crate) fn parse(fields: &[&str]) -> Result<Self, Problem> {
        let (dialect, [second, minute, hour, day, month, weekday, year]) = match *fields {
            [m, h, d, mo, w] => (Dialect::Debian, ["0", m, h, d, mo, w, "*"]),
            [s, m, h, d, mo, w] => (Dialect::Spring, [s, m, h, d, mo, w, "*"]),
            [s, m, h, d, mo, w, y] => (Dialect::Quartz, [s, m, h, d, mo, w, y]),
            _ => {
                return Err(Problem::new(
                    format!(
                        "a schedule has five, six or seven fields, and this has {}",
                        fields.len()
                    ),
                    "write minute, hour, day of month, month and day of week, as in `30 2 * * *`",
                ));
            }
        };

        let values = |unit, text| Field { unit, dialect }.values(text);
        let calendar = Self {
            seconds: values(Unit::Second, second)?,
            minutes: values(Unit::Minute, minute)?,
            hours: values(Unit::Hour, hour)?,
            days: Days::parse(day, weekday, dialect)?,
            months: values(Unit::Month, month)?,
            years: (year != "*")
                .then(|| values(Unit::Year, year))
                .transpose()?,
            fixed_time: !is_wild(minute, Unit::Minute, dialect)
                && !is_wild(hour, Unit::Hour, dialect),
            holidays: Holidays::default(),
            substitutes: BTreeSet::new(),
            walker: OnceLock::new(),
        };

        if !calendar.has_a_date() {
            return Err(Problem::new(
                format!("`{}` never fires", fields.join(" ")),
                "no date matches its day and month; L stands for the last day of a month",
            ));
        }
        Ok(calendar)
    }

    pub(crate) fn observe(&mut self, holidays: Holidays) {
        let is_firing_day = |date: &&NaiveDate| {
            let is_in_year = self
                .years
                .as_ref()
                .is_none_or(|years| years.contains(&(date.year() as u32)));
            is_in_year
                && self.months.contains(&date.month())
                && self.days.include(**date, &holidays)
        };
        let moved = holidays
            .dates
            .iter()
            .filter(is_firing_day)
            .filter_map(|date| holidays.substitute_for(*date));
        (self.substitutes, self.holidays) = (moved.collect(), holidays);
    }

    /// The finest field that has several values decides it.
    pub(crate) fn shortest_gap(&self) -> Duration {
        let fields = [
            (&self.seconds, 60, 1),
            (&self.minutes, 60, 60),
            (&self.hours, 24, 3_600),
        ];
        let Some((values, size, seconds)) =
            fields.into_iter().find(|(values, ..)| values.len() > 1)
        else {
            return Duration::from_hours(24);
        };
        let around = values[0] + size - values[values.len() - 1];
        let steps = values
            .array_windows()
            .map(|[one, next]| next - one)
            .fold(around, u32::min);
        Duration::from_secs(u64::from(steps) * seconds)
    }

    fn has_a_date(&self) -> bool {
        let in_year = |year: u32| {
            self.months.iter().any(|&month| {
                (1..=31)
                    .filter_map(|day| NaiveDate::from_ymd_opt(year as i32, month, day))
                    .any(|date| self.days.include(date, &self.holidays))
            })
        };
        match &self.years {
            Some(years) => years.iter().copied().any(in_year),
            // Any 28 years of this century hold every layout that a year can have.
            None => (2000..2028).any(in_year),
        }
    }

    /// The `cron` crate skips or repeats times when given a zone, so it only ever walks wall-clock
    /// time as if it were UTC, over fields that are spelled out as plain lists.
    fn walker(&self) -> Option<&cron::Schedule> {
        let list = |values: &[u32], unit: Unit| {
            let (min, max) = unit.bounds();
            if values.len() as u32 == max - min + 1 {
                return "*".to_owned();
            }
            values
                .iter()
                .map(u32::to_string)
                .collect::<Vec<_>>()
                .join(",")
        };

        let build = || {
            let text = format!(
                "{} {} {} * {} * {}",
                list(&self.seconds, Unit::Second),
                list(&self.minutes, Unit::Minute),
                list(&self.hours, Unit::Hour),
                list(&self.months, Unit::Month),
                self.years
                    .as_ref()
                    .map_or("*".to_owned(), |years| list(years, Unit::Year)),
            );
            cron::Schedule::from_str(&text).ok()
        };
        self.walker.get_or_init(build).as_ref()
    }

    /// The first matching wall-clock time after `wall`.
    fn next_wall(&self, wall: i64) -> Option<i64> {
        self.next_regular(wall)
            .into_iter()
            .chain(self.next_substitute(wall))
            .min()
    }

    fn next_substitute(&self, wall: i64) -> Option<i64> {
        let from = DateTime::from_timestamp(wall, 0)?.date_naive();
        self.substitutes.range(from..).find_map(|date| {
            let midnight = date.and_time(NaiveTime::MIN).and_utc().timestamp();
            let hours = self
                .hours
                .iter()
                .map(|hour| midnight + i64::from(hour * 3_600))
                .filter(|hour| hour + 3_600 > wall);
            let minutes = hours.flat_map(|hour| {
                self.minutes
                    .iter()
                    .map(move |minute| hour + i64::from(minute * 60))
            });
            let minutes = minutes.filter(|minute| minute + 60 > wall);
            minutes
                .flat_map(|minute| {
                    self.seconds
                        .iter()
                        .map(move |second| minute + i64::from(*second))
                })
                .find(|time| *time > wall)
        })
    }

    /// If the wall-clock time is on a holiday, the instant at which that day ends.
    fn end_of_holiday(&self, zone: &Zone, wall: i64) -> Option<i64> {
        let date = DateTime::from_timestamp(wall, 0)?.date_naive();
        let midnight = date
            .succ_opt()?
            .and_time(NaiveTime::MIN)
            .and_utc()
            .timestamp();
        self.holidays
            .dates
            .contains(&date)
            .then(|| zone.first_instant(midnight))
    }

    fn next_regular(&self, mut wall: i64) -> Option<i64> {
        loop {
            let found = self
                .walker()?
                .after(&DateTime::from_timestamp(wall.max(0), 0)?)
                .next()?;
            if self.days.include(found.date_naive(), &self.holidays) {
                return Some(found.timestamp());
            }
            let tomorrow = found.date_naive().checked_add_days(DayCount::new(1))?;
            let date = tomorrow
                .iter_days()
                .take(366)
                .find(|date| self.days.include(*date, &self.holidays))
                .unwrap_or(tomorrow);
            wall = date.and_time(NaiveTime::MIN).and_utc().timestamp() - 1;
        }
    }

    pub(crate) fn next(&self, zone: &Zone, after: i64) -> Option<Firing> {
        if self.fixed_time {
            self.next_by_wall_clock(zone, after)
        } else {
            self.next_in_real_time(zone, after)
        }
    }

    /// A time in a skipped hour fires when the gap ends, and one in a repeated hour the first time round.
    fn next_by_wall_clock(&self, zone: &Zone, after: i64) -> Option<Firing> {
        let mut wall = after + zone.offset_at(after);
        loop {
            wall = self.next_wall(wall)?;
            let at = zone.first_instant(wall);
            if at > after {
                return Some(Firing {
                    at,
                    wall: Some(wall),
                    holiday_until: self.end_of_holiday(zone, wall),
                });
            }
        }
    }

    /// Fires whenever the wall clock matches: never in a skipped hour, and twice in a repeated one.
    fn next_in_real_time(&self, zone: &Zone, after: i64) -> Option<Firing> {
        let mut from = after + 1;
        loop {
            let offset = zone.offset_at(from);
            let at = self.next_wall(from + offset - 1)? - offset;
            match zone.next_change(from) {
                Some(change) if change <= at => from = change,
                _ => {
                    return Some(Firing {
                        at,
                        wall: None,
                        holiday_until: self.end_of_holiday(zone, at + offset),
                    });
                }
            }
        }
    }
}

/// Debian looks only for a star. To Spring and Quartz, `0/2` and `0-23/2` are other spellings of `*/2`.
fn is_wild(field: &str, unit: Unit, dialect: Dialect) -> bool {
    let whole_range = format!("0-{}", unit.bounds().1);
    let is_spelled_out = field.starts_with("0/") || field.split('/').next() == Some(&whole_range);
    field.starts_with('*') || (is_spelled_out && dialect != Dialect::Debian)
}
