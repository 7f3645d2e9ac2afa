//! One field of an expression: lists, ranges, steps and names.

use onecron_protocol::excerpt;

use crate::{Problem, limits};

/// Which cron an expression is written for. They disagree about days.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// Five fields.
    Debian,
    /// Six fields, seconds first.
    Spring,
    /// Seven fields, with a year.
    Quartz,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Month,
    Weekday,
    Year,
}

pub(crate) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(crate) const WEEKDAYS: [&str; 7] = [
    "Sunday",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
];

/// The position of a name, which may be cut short to three letters or more.
pub(crate) fn find_name(names: &[&str], word: &str) -> Option<u32> {
    let starts = |name: &&str| {
        name.get(..word.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    if word.len() < 3 {
        return None;
    }
    names.iter().position(starts).map(|index| index as u32)
}

impl Unit {
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Second => "second",
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day of month",
            Self::Month => "month",
            Self::Weekday => "day of week",
            Self::Year => "year",
        }
    }

    pub(crate) fn bounds(self) -> (u32, u32) {
        match self {
            Self::Second | Self::Minute => (0, 59),
            Self::Hour => (0, 23),
            Self::Day => (1, 31),
            Self::Month => (1, 12),
            Self::Weekday => (0, 7),
            Self::Year => (1970, limits::LAST_YEAR),
        }
    }

    fn hint(self) -> String {
        let (min, max) = self.bounds();
        match self {
            Self::Day => "days of the month run from 1 to 31; L, L-3, LW and 15W also work".into(),
            Self::Month => "months run from 1 to 12, or jan to dec".into(),
            Self::Weekday => {
                "days of the week run from 0 to 7 (both are Sunday), or sun to sat".into()
            }
            _ => format!("{}s run from {min} to {max}", self.noun()),
        }
    }
}

/// Reads the fields of one unit in one dialect.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub(crate) unit: Unit,
    pub(crate) dialect: Dialect,
}

impl Field {
    /// The values of a whole field, in order.
    pub(crate) fn values(self, text: &str) -> Result<Vec<u32>, Problem> {
        let mut values = Vec::new();
        for item in text.split(',') {
            values.extend(self.item(item)?);
        }
        values.sort_unstable();
        values.dedup();
        Ok(values)
    }

    /// The values of one item of a list.
    pub(crate) fn item(self, item: &str) -> Result<impl Iterator<Item = u32> + use<>, Problem> {
        let noun = self.unit.noun();
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(step)),
            None => (item, None),
        };

        if range.is_empty() {
            return Err(match step {
                Some(step) => Problem::new(
                    format!("{noun} `{item}` has no range"),
                    format!("write */{step}"),
                ),
                None => Problem::new(
                    format!("the {noun} list has an empty item"),
                    "remove the extra comma",
                ),
            });
        }

        let step = step
            .map(|step| {
                number(step).filter(|step| *step > 0).ok_or_else(|| {
                    Problem::new(
                        format!("{noun} `{item}` has no valid step"),
                        "a step is 1 or more, as in */5",
                    )
                })
            })
            .transpose()?;
        let (first, last) = self.range(range, step.is_some())?;
        Ok((first..=last).step_by(step.unwrap_or(1) as usize))
    }

    fn range(self, range: &str, stepped: bool) -> Result<(u32, u32), Problem> {
        let (min, max) = self.unit.bounds();
        let weekday = self.unit == Unit::Weekday;
        if range == "*" || (range == "?" && (weekday || self.unit == Unit::Day)) {
            return match self.dialect {
                Dialect::Quartz if weekday && stepped => Err(numeric_weekday(range)),
                // Spring's week starts on Monday, so its `*/2` picks other days than Debian's.
                Dialect::Spring if weekday => Ok((1, max)),
                _ => Ok((min, max)),
            };
        }

        let Some((first, last)) = range.split_once('-') else {
            let value = self.value(range)?;
            return Ok((value, if stepped { max } else { value }));
        };
        if first.is_empty() || last.is_empty() {
            let message = format!("{} `{range}` is not a whole range", self.unit.noun());
            return Err(Problem::new(
                message,
                format!("write both ends; {}", self.unit.hint()),
            ));
        }

        match (self.value(first)?, self.value(last)?) {
            (first, last) if first <= last => Ok((first, last)),
            (7, last) if weekday => Ok((0, last)),
            (first, 0) if weekday => Ok((first, 7)),
            (first, last) => Err(Problem::new(
                format!("{} range `{range}` is reversed", self.unit.noun()),
                format!("to wrap around, write two ranges: {first}-{max},{min}-{last}"),
            )),
        }
    }

    pub(crate) fn value(self, word: &str) -> Result<u32, Problem> {
        let (unit, (min, max)) = (self.unit, self.unit.bounds());
        let named = match unit {
            Unit::Month => find_name(&MONTHS, word).map(|index| index + 1),
            Unit::Weekday => find_name(&WEEKDAYS, word).map(|day| {
                if day == 0 && self.dialect == Dialect::Spring {
                    7
                } else {
                    day
                }
            }),
            _ => None,
        };

        match (named, number(word)) {
            (Some(value), _) => Ok(value),
            (_, Some(_)) if unit == Unit::Weekday && self.dialect == Dialect::Quartz => {
                Err(numeric_weekday(word))
            }
            (_, Some(value)) if (min..=max).contains(&value) => Ok(value),
            (_, Some(_)) => Err(Problem::new(
                format!("{} {word} is out of range", unit.noun()),
                unit.hint(),
            )),
            (_, None) => Err(Problem::new(
                format!("`{}` is not a valid {}", excerpt(word), unit.noun()),
                unit.hint(),
            )),
        }
    }
}

/// Digits only: `str::parse` would also take a sign.
pub(crate) fn number(word: &str) -> Option<u32> {
    (!word.is_empty() && word.bytes().all(|b| b.is_ascii_digit()))
        .then(|| word.parse().unwrap_or(u32::MAX))
}

fn numeric_weekday(word: &str) -> Problem {
    Problem::new(
        format!("day of week `{word}` is ambiguous in a seven-field schedule"),
        "Quartz counts from Sunday = 1 and cron from Sunday = 0: name the days, as in MON-FRI",
    )
}
