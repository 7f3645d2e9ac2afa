//! Spellings that other schedulers have, or read in another way.

use onecron_protocol::excerpt;

use super::{
    Schedule,
    field::{WEEKDAYS, number},
};
use crate::Problem;

/// A `?` marks an expression as Spring's or Quartz's, and those two number the weekdays differently.
pub(super) fn refuse_ambiguous_weekdays(expression: &str) -> Result<(), Problem> {
    let [_, _, _, "?", _, weekdays] = expression.split_whitespace().collect::<Vec<_>>()[..] else {
        return Ok(());
    };
    let in_spring = by_name(weekdays, 0);
    if in_spring == weekdays || weekdays.starts_with("*/") {
        return Ok(());
    }

    let in_quartz = by_name(weekdays, 1);
    Err(Problem::new(
        format!(
            "day of week `{weekdays}` beside `?` is {in_spring} in Spring, and {in_quartz} in Quartz"
        ),
        format!("write {in_spring} or {in_quartz}"),
    ))
}

/// A day-of-week field with its days named, if `sunday` is the number of Sunday.
fn by_name(field: &str, sunday: u32) -> String {
    let name = |day: &str| match number(day) {
        Some(day) => WEEKDAYS[((day % 7 + 7 - sunday) % 7) as usize][..3].to_uppercase(),
        None => day.to_owned(),
    };
    let item = |item: &str| {
        let (days, rest) = item.split_at(item.find(['/', '#', 'L', 'l']).unwrap_or(item.len()));
        if days == "*" && !rest.is_empty() {
            // Spring's week starts on Monday.
            return format!("{}{rest}", if sunday == 0 { "MON-SUN" } else { "SUN-SAT" });
        }

        let between = if days.contains('~') { "~" } else { "-" };
        Vec::from_iter(days.split(between).map(name)).join(between) + rest
    };
    Vec::from_iter(field.split(',').map(item)).join(",")
}

/// For a schedule, or a line that starts with one, which is not valid here: our spelling of it, if it
/// is EventBridge's.
pub(crate) fn explain(text: &str) -> Option<Problem> {
    let inside = |function: &str| {
        Some(
            text.trim()
                .strip_prefix(function)?
                .split_once(')')?
                .0
                .trim(),
        )
    };
    if let Some(period) = inside("rate(") {
        let hint = format!("write `@every {}`", excerpt(&period.replace(' ', "")));
        return Some(Problem::new("`rate(…)` is EventBridge's spelling", hint));
    }

    let fields = Vec::from_iter(inside("cron(").unwrap_or(text).split_whitespace());
    let [minute, hour, day, month, weekdays, year] = fields[..] else {
        return None;
    };
    if day != "?" && weekdays != "?" {
        return None;
    }
    let ours = format!(
        "0 {minute} {hour} {day} {month} {} {year}",
        by_name(weekdays, 1)
    );
    Schedule::of_stored(&ours).ok()?;
    Some(Problem::new(
        "this schedule starts with the minute and ends with the year, as in EventBridge",
        format!("write `{ours}`, and for EventBridge's times give it timezone=UTC"),
    ))
}

/// Warnings about a valid expression that may not fire when its author thinks.
pub(crate) fn advise(expression: &str) -> Vec<Problem> {
    let mut fields = Vec::from_iter(expression.split_whitespace());
    let has_seconds = fields.len() > 5;
    if !has_seconds {
        fields.insert(0, "0");
    }
    let [second, minute, hour, day, _, weekday, ..] = fields[..] else {
        return Vec::new();
    };

    let mut advice = Vec::new();
    for (field, size, unit, letter) in [
        (second, 60, "minute", 's'),
        (minute, 60, "hour", 'm'),
        (hour, 24, "day", 'h'),
        (day, 31, "month", 'd'),
    ] {
        if let Some(step) = field.rsplit_once('/').and_then(|(_, step)| number(step))
            && step > size
        {
            advice.push(Problem::new(
                format!("`{field}` starts anew each {unit}, so it matches once in every {unit}"),
                format!("for an even period, write `@every {step}{letter}`"),
            ));
        }
    }

    if has_seconds && day == "?" && weekday.starts_with("*/") {
        advice.push(Problem::new(
            format!("`{weekday}` counts from Monday, as in Spring; Quartz counts from Sunday"),
            "name the days, as in MON,WED,FRI",
        ));
    }

    let is_restricted = |field: &str| !field.starts_with(['*', '?']);
    if has_seconds && is_restricted(day) && is_restricted(weekday) {
        advice.push(Problem::new(
            format!("it fires only on days that match both `{day}` and `{weekday}`, as in Spring; robfig's cron takes either"),
            "to fire on either, leave out the seconds, or write two lines",
        ));
    }
    advice
}
