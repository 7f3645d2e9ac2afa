//! `0~30`: one value from a range, fixed by the job's name so that every node picks the same.

use std::borrow::Cow;

use super::field::{Dialect, Field, Unit, number};
use crate::{Problem, digest};

const UNITS: [Unit; 7] = [
    Unit::Second,
    Unit::Minute,
    Unit::Hour,
    Unit::Day,
    Unit::Month,
    Unit::Weekday,
    Unit::Year,
];

/// Rewrites each `~` item of an expression as the value that `name` picks.
pub(crate) fn pin<'a>(expression: &'a str, name: &str) -> Result<Cow<'a, str>, Problem> {
    if !expression.contains(['~', 'H']) {
        return Ok(expression.into());
    }
    let fields: Vec<&str> = expression.split_whitespace().collect();
    let units = match fields.len() {
        5 => &UNITS[1..],
        6 | 7 => &UNITS[..],
        _ => return Ok(expression.into()),
    };

    let mut pinned = Vec::new();
    for (text, &unit) in fields.iter().zip(units) {
        let draw = digest((name, unit as u8));
        let items: Result<Vec<_>, _> = text
            .split(',')
            .map(|item| pin_item(&from_jenkins(item), unit, draw))
            .collect();
        pinned.push(items?.join(","));
    }

    // The H may have been part of THU or MARCH.
    Ok(if pinned == fields {
        expression.into()
    } else {
        pinned.join(" ").into()
    })
}

/// Jenkins writes `H`, `H/15` and `H(0-29)/10` for `~`, `~/15` and `0~29/10`.
fn from_jenkins(item: &str) -> String {
    let Some(rest) = item.strip_prefix('H') else {
        return item.to_owned();
    };
    match rest.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
        Some((range, step)) => range.replace('-', "~") + step,
        None if rest.is_empty() || rest.starts_with('/') => format!("~{rest}"),
        None => item.to_owned(),
    }
}

fn pin_item(item: &str, unit: Unit, draw: u64) -> Result<String, Problem> {
    let Some((first, rest)) = item.split_once('~') else {
        return Ok(item.to_owned());
    };
    let (last, step) = rest
        .split_once('/')
        .map_or((rest, None), |(last, step)| (last, Some(step)));
    let (min, max) = match unit {
        // A day that every month has, and Sunday no more likely than the other days.
        Unit::Day => (1, 28),
        Unit::Weekday => (0, 6),
        _ => unit.bounds(),
    };

    let field = Field {
        unit,
        dialect: Dialect::Debian,
    };
    let end = |word: &str, default| {
        if word.is_empty() {
            Ok(default)
        } else {
            field.value(word)
        }
    };

    let (first, last) = (end(first, min)?, end(last, max)?);
    if first > last {
        return Err(Problem::new(
            format!("{} range `{item}` is reversed", unit.noun()),
            "put the lower end first",
        ));
    }

    let pick = |choices: u32| first + (draw % u64::from(choices.clamp(1, last - first + 1))) as u32;
    Ok(match step {
        Some(step) => format!("{}-{last}/{step}", pick(number(step).unwrap_or(1))),
        None => pick(u32::MAX).to_string(),
    })
}
