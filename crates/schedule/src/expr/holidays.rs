//! The days off of a job's calendar, and what becomes of a firing on one.
//!
//! They stand behind the job's expression, as in `0 9 * * * | skip 2027-05-31 2027-12-24..2027-12-26`. So each
//! schedule that a job has had keeps the holidays that it had.

use std::{collections::BTreeSet, fmt::Write};

use chrono::{Datelike, NaiveDate, Weekday};
use onecron_protocol::excerpt;
use serde::{Deserialize, Serialize};

use crate::{Problem, limits};

/// Between an expression and its holidays.
pub(crate) const MARK: &str = " | ";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnHoliday {
    #[default]
    Skip,
    /// It moves to the business day before.
    Before,
    After,
}

impl OnHoliday {
    pub(crate) const WORDS: [(&str, Self); 3] = [
        ("skip", Self::Skip),
        ("before", Self::Before),
        ("after", Self::After),
    ];

    pub(crate) fn word(self) -> &'static str {
        Self::WORDS[self as usize].0
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Holidays {
    pub(crate) dates: BTreeSet<NaiveDate>,
    pub(crate) rule: OnHoliday,
}

impl Holidays {
    /// Reads what [`Self::behind`] wrote after the mark.
    pub(crate) fn parse(text: &str) -> Result<Self, Problem> {
        let (word, dates) = text.split_once(' ').unwrap_or((text, ""));
        let rule = OnHoliday::WORDS
            .into_iter()
            .find(|(known, _)| *known == word)
            .map(|(_, rule)| rule);
        let mut holidays = Self {
            dates: BTreeSet::new(),
            rule: rule.unwrap_or_default(),
        };
        holidays.add(dates)?;
        Ok(holidays)
    }

    /// Takes dates and ranges of dates, with spaces or commas between them.
    pub(crate) fn add(&mut self, list: &str) -> Result<(), Problem> {
        for item in list
            .split(|c: char| c.is_whitespace() || c == ',')
            .filter(|item| !item.is_empty())
        {
            let (first, last) = item.split_once("..").unwrap_or((item, item));
            let (first, last) = (date(first)?, date(last)?);
            if first > last {
                return Err(Problem::new(
                    format!("the dates `{item}` are reversed"),
                    "put the earlier one first",
                ));
            }

            self.dates.extend(
                first
                    .iter_days()
                    .take_while(|day| *day <= last)
                    .take(limits::HOLIDAYS + 1),
            );
            if self.dates.len() > limits::HOLIDAYS {
                let hint = format!(
                    "a calendar has at most {} days; remove those of past years",
                    limits::HOLIDAYS
                );
                return Err(Problem::new("the calendar is too large", hint));
            }
        }
        Ok(())
    }

    pub(crate) fn behind(&self, expression: &str, rule: OnHoliday) -> String {
        let mut text = format!("{expression}{MARK}{}", rule.word());
        let dates = Vec::from_iter(&self.dates);
        for run in dates.chunk_by(|one, next| one.succ_opt() == Some(**next)) {
            let _ = match run {
                [first, .., last] => write!(text, " {first}..{last}"),
                _ => write!(text, " {}", run[0]),
            };
        }
        text
    }

    pub(crate) fn is_business_day(&self, date: NaiveDate) -> bool {
        !matches!(date.weekday(), Weekday::Sat | Weekday::Sun) && !self.dates.contains(&date)
    }

    /// The business day that a firing on a holiday moves to.
    pub(crate) fn substitute_for(&self, holiday: NaiveDate) -> Option<NaiveDate> {
        let step = match self.rule {
            OnHoliday::Skip => return None,
            OnHoliday::Before => NaiveDate::pred_opt,
            OnHoliday::After => NaiveDate::succ_opt,
        };
        std::iter::successors(step(&holiday), step).find(|date| self.is_business_day(*date))
    }

    /// The business day that is closest to a day of a month, within that month. Of two, it is the earlier,
    /// unless firings move to after a holiday.
    pub(crate) fn business_day_nearest(&self, month: NaiveDate, day: u32) -> Option<NaiveDate> {
        let both_at = |distance: u32| {
            let (earlier, later) = (day.saturating_sub(distance), day + distance);
            if self.rule == OnHoliday::After {
                [later, earlier]
            } else {
                [earlier, later]
            }
        };
        (0..31)
            .flat_map(both_at)
            .filter_map(|day| month.with_day(day))
            .find(|date| self.is_business_day(*date))
    }
}

/// The last date behind an expression, if it has holidays.
pub(crate) fn last_in(expression: &str) -> Option<NaiveDate> {
    let (_, holidays) = expression.split_once(MARK)?;
    date(holidays.rsplit([' ', '.']).next()?).ok()
}

fn date(text: &str) -> Result<NaiveDate, Problem> {
    let is_usual = |date: &NaiveDate| {
        text.len() == "2027-05-31".len() && (1970..=limits::LAST_YEAR as i32).contains(&date.year())
    };
    NaiveDate::parse_from_str(text, "%Y-%m-%d")
        .ok()
        .filter(is_usual)
        .ok_or_else(|| {
            Problem::new(
                format!("`{}` is not a date", excerpt(text)),
                "write 2027-05-31, or 2027-12-24..2027-12-26 for several days",
            )
        })
}
