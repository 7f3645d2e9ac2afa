//! A calendar expression in plain English.

use super::{
    calendar::Calendar,
    days::{Days, MonthDay, WeekDay},
    field::{MONTHS, Unit, WEEKDAYS},
    holidays::OnHoliday,
};

pub(crate) fn describe(calendar: &Calendar) -> String {
    let (mut text, names_times) = time_of_day(calendar);
    match days(&calendar.days) {
        Some(days) => text += &format!(" on {days}"),
        None if names_times => text += " every day",
        None => {}
    }
    if calendar.months.len() < 12 {
        text += &format!(
            " in {}",
            spans(&calendar.months, |month| MONTHS[month as usize - 1].into())
        );
    }
    if let Some(years) = &calendar.years {
        text += &format!(" in {}", numbers(years));
    }

    if !calendar.holidays.dates.is_empty() {
        text += match calendar.holidays.rule {
            OnHoliday::Skip => ", never on a holiday",
            OnHoliday::Before => ", and for a holiday on the business day before",
            OnHoliday::After => ", and for a holiday on the business day after",
        };
    }
    text
}

/// The time of day, and whether it is a short list of clock times.
fn time_of_day(
    Calendar {
        seconds,
        minutes,
        hours,
        ..
    }: &Calendar,
) -> (String, bool) {
    if let [second] = seconds[..]
        && minutes.len() * hours.len() <= 4
    {
        let tail = if second == 0 {
            String::new()
        } else {
            format!(":{second:02}")
        };

        let times = hours
            .iter()
            .flat_map(|hour| minutes.iter().map(move |minute| (hour, minute)));
        return (
            format!(
                "at {}",
                list(times.map(|(h, m)| format!("{h:02}:{m:02}{tail}")).collect())
            ),
            true,
        );
    }

    let mut text = String::new();
    let mut finer_repeats = false;
    let fields = [
        (seconds, Unit::Second),
        (minutes, Unit::Minute),
        (hours, Unit::Hour),
    ];
    for (values, unit) in fields.into_iter().skip(usize::from(seconds[..] == [0])) {
        let (noun, step) = (unit.noun(), even_step(values, unit));
        let phrase = match step {
            Some(1) if finer_repeats => continue,
            Some(1) => format!("every {noun}"),
            Some(step) if text.is_empty() => format!("every {step} {noun}s"),
            Some(step) => format!("every {} {noun}", ordinal(step)),
            None => {
                let (at, plural) = (
                    if text.is_empty() { "at " } else { "" },
                    if values.len() > 1 { "s" } else { "" },
                );
                format!("{at}{noun}{plural} {}", numbers(values))
            }
        };

        text = if text.is_empty() {
            phrase
        } else {
            format!("{text} of {phrase}")
        };
        finer_repeats = step.is_some();
    }
    (text, false)
}

/// The step, if the values start at zero and divide the unit evenly.
fn even_step(values: &[u32], unit: Unit) -> Option<u32> {
    let step = *values.get(1)?;
    let even = values.iter().zip(0..).all(|(value, n)| *value == n * step);
    (even && step * values.len() as u32 == unit.bounds().1 + 1).then_some(step)
}

fn days(days: &Days) -> Option<String> {
    match (
        days.of_month.as_deref().map(month_days),
        days.of_week.as_deref().map(week_days),
    ) {
        (Some(of_month), Some(of_week)) if days.either => {
            Some(format!("{of_month}, and also on {of_week}"))
        }
        (Some(of_month), Some(of_week)) => Some(format!("{of_month}, but only on {of_week}")),
        (of_month, of_week) => of_month.or(of_week),
    }
}

fn month_days(items: &[MonthDay]) -> String {
    let (mut plain, mut parts) = (Vec::new(), Vec::new());
    for item in items {
        match *item {
            MonthDay::On(day) => plain.push(day),
            MonthDay::BeforeLast(0) => parts.push("the last day".into()),
            MonthDay::BeforeLast(n) => {
                parts.push(format!("the {} day before the last", ordinal(n)))
            }
            MonthDay::LastWorkday => parts.push("the last weekday".into()),
            MonthDay::WorkdayNearest(day) => {
                parts.push(format!("the weekday nearest the {}", ordinal(day)))
            }
        }
    }

    if !plain.is_empty() {
        parts.insert(0, format!("the {}", spans(&plain, ordinal)));
    }
    format!("{} of the month", list(parts))
}

fn week_days(items: &[WeekDay]) -> String {
    let name = |day: u32| WEEKDAYS[day as usize % 7].to_owned();
    let (mut plain, mut parts) = (Vec::new(), Vec::new());
    for item in items {
        match *item {
            WeekDay::Every(day) => plain.push(if day == 0 { 7 } else { day }),
            WeekDay::Last(day) => parts.push(format!("the last {} of the month", name(day))),
            WeekDay::Nth(day, n) => {
                parts.push(format!("the {} {} of the month", ordinal(n), name(day)))
            }
        }
    }
    if !plain.is_empty() {
        plain.sort_unstable();
        parts.insert(0, spans(&plain, name));
    }
    list(parts)
}

fn numbers(values: &[u32]) -> String {
    spans(values, |value| value.to_string())
}

/// Lists values, with three or more in a row as "first to last".
fn spans(values: &[u32], word: impl Fn(u32) -> String) -> String {
    let parts = values
        .chunk_by(|a, b| a + 1 == *b)
        .flat_map(|run| match *run {
            [first, _, .., last] => vec![format!("{} to {}", word(first), word(last))],
            _ => run.iter().map(|value| word(*value)).collect(),
        });
    list(parts.collect())
}

fn list(parts: Vec<String>) -> String {
    match parts.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => parts.concat(),
    }
}

fn ordinal(n: u32) -> String {
    let suffix = match (n % 10, n % 100) {
        (_, 11..=13) => "th",
        (1, _) => "st",
        (2, _) => "nd",
        (3, _) => "rd",
        _ => "th",
    };
    format!("{n}{suffix}")
}
