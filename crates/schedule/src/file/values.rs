//! Reading the value of one option.

use std::{sync::Arc, time::Duration};

use chrono::{NaiveTime, Timelike};
use onecron_protocol::excerpt;

use super::{Group, Placement};
use crate::{JobName, NodeName, Problem, Zone, check_name, limits, nearest};

pub(super) fn unknown(what: &str, word: &str, known: &[&str]) -> Problem {
    let hint = match nearest(word, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("use one of {}", known.join(", ")),
    };
    Problem::new(format!("unknown {what}"), hint)
}

pub(super) fn one_of<T, const N: usize>(
    key: &str,
    value: &str,
    choices: [(&str, T); N],
) -> Result<T, Problem> {
    let names = choices.each_ref().map(|(name, _)| *name);
    let found = choices
        .into_iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(value));
    found.map(|(_, choice)| choice).ok_or_else(|| {
        unknown(
            &format!("value `{}` for {key}", excerpt(value)),
            value,
            &names,
        )
    })
}

pub(super) fn count(what: &str, value: &str, min: u32, max: u32) -> Result<u32, Problem> {
    value
        .parse()
        .ok()
        .filter(|n| (min..=max).contains(n))
        .ok_or_else(|| {
            Problem::new(
                format!("`{}` is not valid for {what}", excerpt(value)),
                format!("use a number from {min} to {max}"),
            )
        })
}

/// The zone's own spelling of its name. `None` stands for the cluster's zone.
pub(crate) fn time_zone(name: &str) -> Result<Option<Arc<str>>, Problem> {
    if name.is_empty() || name.eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    Ok(Some(Zone::named(name)?.name().into()))
}

pub(super) fn time_of_day(value: &str) -> Result<u32, Problem> {
    let time = ["%H:%M", "%H:%M:%S"]
        .iter()
        .find_map(|form| NaiveTime::parse_from_str(value, form).ok());
    time.map(|time| time.num_seconds_from_midnight())
        .ok_or_else(|| {
            Problem::new(
                format!("`{}` is not a time of day", excerpt(value)),
                "write it like 06:00 or 18:30, in the job's zone",
            )
        })
}

/// cronie's jitter: minutes, up to a day.
pub(crate) fn random_delay(value: &str) -> Result<Option<Duration>, Problem> {
    let minutes = if value.is_empty() {
        0
    } else {
        count("RANDOM_DELAY", value, 0, 24 * 60)?
    };
    Ok((minutes > 0).then(|| Duration::from_mins(minutes.into())))
}

/// To Spring, `zone` is the time zone.
pub(super) fn zone_of_nodes(value: &str) -> Result<String, Problem> {
    const AREAS: [&str; 12] = [
        "africa",
        "america",
        "antarctica",
        "asia",
        "atlantic",
        "australia",
        "canada",
        "etc",
        "europe",
        "indian",
        "pacific",
        "us",
    ];
    let is_time_zone = match value.split_once('/') {
        Some((area, place)) => {
            Zone::named(value).is_ok()
                || (AREAS.contains(&area.to_lowercase().as_str())
                    && place.starts_with(char::is_uppercase))
        }
        None => {
            value.len() > 2 && !value.contains(char::is_lowercase) && Zone::named(value).is_ok()
        }
    };
    if is_time_zone {
        return Err(Problem::new(
            format!(
                "`zone` chooses nodes by their --zone, and `{}` is a time zone",
                excerpt(value)
            ),
            format!("write timezone={}", excerpt(value)),
        ));
    }

    check_name("zone", value)?;
    Ok(value.to_owned())
}

pub(super) fn predecessors(list: &str) -> Result<Vec<JobName>, Problem> {
    let mut names = Vec::new();
    for name in list.split(',') {
        let name: JobName = name.trim().parse().map_err(|problem: Problem| {
            Problem::new(problem.message, "write after=JOB,JOB with no space")
        })?;
        if names.contains(&name) {
            return Err(Problem::new(
                format!("`after` has `{name}` twice"),
                "keep one of the two",
            ));
        }
        if names.len() == limits::PREDECESSORS {
            return Err(Problem::new(
                "`after` has too many jobs",
                format!(
                    "a job follows at most {}; join them in steps",
                    limits::PREDECESSORS
                ),
            ));
        }
        names.push(name);
    }
    Ok(names)
}

pub(super) fn group(value: &str) -> Result<Group, Problem> {
    let (name, limit) = value.rsplit_once(':').ok_or_else(|| {
        Problem::new(
            format!("group `{value}` has no limit"),
            format!("write group={value}:1 for one run at a time"),
        )
    })?;
    check_name("group", name)?;
    Ok(Group {
        name: name.to_owned(),
        limit: count("a group's limit", limit, 1, 1_000_000)?,
    })
}

/// Reads `key=value`, or a bare `key`.
pub fn parse_tag(tag: &str) -> Result<(String, String), Problem> {
    let (key, value) = tag
        .split_once('=')
        .map_or((tag, None), |(key, value)| (key, Some(value)));
    check_name("tag", key)?;
    value.map(|value| check_name("tag", value)).transpose()?;
    Ok((key.to_owned(), value.unwrap_or_default().to_owned()))
}

pub fn shown_tag((key, value): &(String, String)) -> String {
    if value.is_empty() {
        key.clone()
    } else {
        format!("{key}={value}")
    }
}

pub(super) fn placement(value: &str) -> Result<Placement, Problem> {
    use Placement::*;
    let (rule, argument) = value
        .split_once(':')
        .map_or((value, None), |(rule, rest)| (rule, Some(rest)));
    let rules = [
        RoundRobin,
        Random,
        Weighted,
        ResponseTime,
        LeastBusy,
        Hash(None),
        Prefer(Vec::new()),
    ];
    match (
        one_of("placement", rule, rules.map(|rule| (rule.word(), rule)))?,
        argument,
    ) {
        (Prefer(_), None) => Err(Problem::new(
            "`prefer` names no node",
            "write placement=prefer:n1,n2",
        )),
        (Prefer(_), Some(names)) => {
            let checked = names
                .split(',')
                .map(|name| name.parse::<NodeName>().map(|name| name.to_string()));
            checked.collect::<Result<_, _>>().map(Prefer)
        }
        (Hash(_), Some(key)) if !key.is_empty() => Ok(Hash(Some(key.to_owned()))),
        (rule, None) => Ok(rule),
        (_, Some(_)) => Err(Problem::new(
            format!("placement `{value}` is not valid"),
            format!("write placement={rule}"),
        )),
    }
}
