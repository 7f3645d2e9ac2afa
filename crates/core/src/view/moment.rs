//! Moments as people type and read them.

use chrono::{DateTime, Days, FixedOffset, NaiveDate, NaiveTime, SecondsFormat};
use onecron_schedule::{Zone, parse_duration};

use crate::{Problem, Time};

/// What a moment that is not exact stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    /// The start of a date, and the last time that the clock showed a time of day.
    Start,
    /// The same, with the end of a date.
    End,
    /// The start of a date, the next time that the clock shows a time of day, and a duration from now.
    Ahead,
}

/// Reads `2027-01-02T02:30:00Z`, `2027-01-02 02:30`, `2027-01-02`, `yesterday 02:30`, `02:30` (the
/// last one), `10m ago` or `now`. Without an offset the time is in `zone`.
pub fn parse_moment(text: &str, zone: &Zone, now: Time, edge: Edge) -> Result<Time, Problem> {
    let lower = text.trim().to_lowercase();
    let exact = DateTime::parse_from_rfc3339(&lower)
        .or_else(|_| DateTime::parse_from_str(&lower.to_uppercase(), "%Y-%m-%dT%H:%M%#z"));
    if let Ok(exact) = exact {
        return Ok(Time::from_micros(exact.timestamp_micros()));
    }

    if lower == "now" {
        return Ok(now);
    }
    if edge == Edge::Ahead
        && let Ok(wait) = parse_duration(lower.trim_start_matches("in ").trim_start_matches('+'))
    {
        return Ok(now + wait);
    }
    if let Ok(ago) = parse_duration(lower.trim_end_matches("ago")) {
        return Ok(now - ago);
    }

    let today = date_in(now, zone);
    let date = |word: &str| match word {
        "today" => Some(today),
        "tomorrow" => today.succ_opt(),
        "yesterday" => today.checked_sub_days(Days::new(1)),
        _ if word.find('-') == Some(4) => NaiveDate::parse_from_str(word, "%Y-%m-%d").ok(),
        _ => None,
    };

    let clock = |word: &str| {
        ["%H:%M:%S", "%H:%M"]
            .iter()
            .find_map(|form| NaiveTime::parse_from_str(word.trim(), form).ok())
    };
    let at = |date: NaiveDate, time| {
        Time::from_secs(zone.first_instant(date.and_time(time).and_utc().timestamp()))
    };

    let whole_day = |date: NaiveDate| match edge {
        Edge::Start | Edge::Ahead => Some(at(date, NaiveTime::MIN)),
        Edge::End => Some(at(date.succ_opt()?, NaiveTime::MIN).just_before()),
    };
    let nearest = |time| match (edge, at(today, time)) {
        (Edge::Ahead, passed) if passed <= now => Some(at(today.succ_opt()?, time)),
        (Edge::Start | Edge::End, coming) if coming > now => Some(at(today.pred_opt()?, time)),
        (_, on_this_day) => Some(on_this_day),
    };

    let dated = || {
        let (day, time) = lower.split_once(' ').or_else(|| lower.rsplit_once('t'))?;
        Some(at(date(day)?, clock(time)?))
    };
    date(&lower)
        .and_then(whole_day)
        .or_else(|| clock(&lower).and_then(nearest))
        .or_else(dated)
        .ok_or_else(|| {
            Problem::new(
                format!("`{text}` is not a time"),
                if edge == Edge::Ahead { "write 02:30, \"tomorrow 02:30\", \"2027-01-02 02:30\", 2027-01-02T02:30:00Z or \"in 10m\"" } else { "write 02:30, \"yesterday 02:30\", \"2027-01-02 02:30\", 2027-01-02T02:30:00Z or \"10m ago\"" },
            )
        })
}

fn local(time: Time, zone: &Zone) -> DateTime<FixedOffset> {
    let offset = FixedOffset::east_opt(zone.offset_at(time.secs()) as i32);
    offset.map_or(time.utc().fixed_offset(), |offset| {
        time.utc().with_timezone(&offset)
    })
}

pub fn date_in(time: Time, zone: &Zone) -> NaiveDate {
    local(time, zone).date_naive()
}

/// RFC 3339 with the zone's offset, to the second. Any command takes it back as one argument.
pub fn in_zone(time: Time, zone: &Zone) -> String {
    local(time, zone).to_rfc3339_opts(SecondsFormat::Secs, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_are_read_in_the_zone() {
        let berlin = Zone::named("Europe/Berlin").unwrap();
        let read = |text, now, edge| parse_moment(text, &berlin, now, edge);
        let now = read("2027-01-02T12:00:00Z", Time::default(), Edge::Start).unwrap();
        for (text, utc) in [
            ("02:30", "2027-01-02T01:30:00Z"),
            ("23:30:05", "2027-01-01T22:30:05Z"),
            ("Yesterday 02:30", "2027-01-01T01:30:00Z"),
            ("2026-07-01T02:30", "2026-07-01T00:30:00Z"),
            ("2026-07-01T02:30Z", "2026-07-01T02:30:00Z"),
            ("2026-07-01 02:30:00+01:00", "2026-07-01T01:30:00Z"),
            ("2027-01-01", "2027-01-01T22:59:59Z"),
            ("10m ago", "2027-01-02T11:50:00Z"),
        ] {
            assert_eq!(
                read(text, now, Edge::End).unwrap().to_string(),
                utc,
                "{text}"
            );
        }
        assert!(read("01/02/2027", now, Edge::End).is_err());
        assert!(read("01-02-27", now, Edge::End).is_err());
    }
}
