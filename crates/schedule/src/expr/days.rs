//! Which dates a schedule fires on.
//!
//! The `cron` crate numbers weekdays from Sunday = 1, always ANDs the two day fields and knows no
//! `L`, `W` or `#`, so days are decided here.

use chrono::{Datelike, NaiveDate};

use super::{
    field::{Dialect, Field, Unit, number},
    holidays::Holidays,
};
use crate::Problem;

/// One item of the day-of-month field.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MonthDay {
    On(u32),
    /// `L` and `L-3`.
    BeforeLast(u32),
    /// `LW`.
    LastWorkday,
    /// `15W`.
    WorkdayNearest(u32),
}

/// One item of the day-of-week field. Sunday is 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WeekDay {
    Every(u32),
    /// `5L`.
    Last(u32),
    /// `FRI#2`.
    Nth(u32, u32),
}

#[derive(Debug, Clone)]
pub(crate) struct Days {
    /// `None` allows every day.
    pub(crate) of_month: Option<Vec<MonthDay>>,
    pub(crate) of_week: Option<Vec<WeekDay>>,
    /// Whether one of the two fields is enough.
    pub(crate) either: bool,
}

impl Days {
    pub(crate) fn parse(of_month: &str, of_week: &str, dialect: Dialect) -> Result<Self, Problem> {
        let starred = |field: &str| field.starts_with(['*', '?']);
        Ok(Self {
            of_month: items(of_month, |item| {
                month_days(
                    item,
                    Field {
                        unit: Unit::Day,
                        dialect,
                    },
                )
            })?,
            of_week: items(of_week, |item| {
                week_days(
                    item,
                    Field {
                        unit: Unit::Weekday,
                        dialect,
                    },
                )
            })?,
            // Debian looks at the first character only, so `*/2` counts as a star.
            either: dialect == Dialect::Debian && !starred(of_month) && !starred(of_week),
        })
    }

    pub(crate) fn include(&self, date: NaiveDate, holidays: &Holidays) -> bool {
        let (day, weekday) = (date.day(), date.weekday().num_days_from_sunday());
        let last = u32::from(date.num_days_in_month());
        let is_nearest_to = |target: u32| holidays.business_day_nearest(date, target) == Some(date);

        let by_month = self.of_month.as_ref().is_none_or(|items| {
            items.iter().any(|item| match *item {
                MonthDay::On(wanted) => day == wanted,
                MonthDay::BeforeLast(before) => day + before == last,
                MonthDay::LastWorkday => is_nearest_to(last),
                MonthDay::WorkdayNearest(target) => target <= last && is_nearest_to(target),
            })
        });

        let by_week = self.of_week.as_ref().is_none_or(|items| {
            items.iter().any(|item| match *item {
                WeekDay::Every(wanted) => weekday == wanted,
                WeekDay::Last(wanted) => weekday == wanted && day + 7 > last,
                WeekDay::Nth(wanted, n) => weekday == wanted && day.div_ceil(7) == n,
            })
        });

        if self.either {
            by_month || by_week
        } else {
            by_month && by_week
        }
    }
}

fn items<T: Ord>(
    field: &str,
    read: impl Fn(&str) -> Result<Vec<T>, Problem>,
) -> Result<Option<Vec<T>>, Problem> {
    if matches!(field, "*" | "?") {
        return Ok(None);
    }
    let mut all = Vec::new();
    for item in field.split(',') {
        all.extend(read(item)?);
    }
    all.sort_unstable();
    all.dedup();
    Ok(Some(all))
}

fn month_days(item: &str, field: Field) -> Result<Vec<MonthDay>, Problem> {
    let upper = item.to_ascii_uppercase();
    let special = if upper == "L" {
        MonthDay::BeforeLast(0)
    } else if upper == "LW" {
        MonthDay::LastWorkday
    } else if let Some(before) = upper
        .strip_prefix("L-")
        .and_then(number)
        .filter(|n| (1..=30).contains(n))
    {
        MonthDay::BeforeLast(before)
    } else if let Some(day) = upper.strip_suffix('W').filter(|day| number(day).is_some()) {
        MonthDay::WorkdayNearest(field.value(day)?)
    } else {
        return Ok(field.item(item)?.map(MonthDay::On).collect());
    };
    Ok(vec![special])
}

fn week_days(item: &str, field: Field) -> Result<Vec<WeekDay>, Problem> {
    if let Some((day, nth)) = item.split_once('#') {
        let nth = number(nth).filter(|n| (1..=5).contains(n)).ok_or_else(|| {
            Problem::new(
                format!("`{item}` names no week of the month"),
                "after # comes 1 to 5, as in FRI#2",
            )
        })?;
        return Ok(vec![WeekDay::Nth(field.value(day)? % 7, nth)]);
    }

    match item.strip_suffix(['L', 'l']) {
        Some("") => Err(Problem::new(
            "`L` alone is not a day of week",
            "write SAT for the week's last day, or FRIL for the month's last Friday",
        )),
        Some(day) => Ok(vec![WeekDay::Last(field.value(day)? % 7)]),
        None => Ok(field
            .item(item)?
            .map(|day| WeekDay::Every(day % 7))
            .collect()),
    }
}
