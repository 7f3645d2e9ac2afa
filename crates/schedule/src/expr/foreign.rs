//! Spellings that other schedulers have, or read in another way.

use super::field::{WEEKDAYS, number};
use crate::Problem;

/// A `?` marks an expression as Spring's or Quartz's, and those two number the weekdays differently.
pub(super) fn refuse_ambiguous_weekdays(expression: &str) -> Result<(), Problem> {
    let [_, _, _, "?", _, weekdays] = expression.split_whitespace().collect::<Vec<_>>()[..] else {
        return Ok(());
    };
    let in_spring = by_name(weekdays, 0);
    if in_spring == weekdays {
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
