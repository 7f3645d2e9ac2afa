//! Time zones, from the system's database.
//!
//! A database compiled into the binary goes stale whenever a government changes its mind. This one
//! is read at run time, so an update of the `tzdata` package is enough.

use jiff::{
    Timestamp,
    tz::{AmbiguousOffset, Offset, TimeZone},
};

use crate::{Problem, nearest};

/// A time zone. Instants are Unix seconds; a wall-clock time is the instant at which a clock in UTC shows it.
#[derive(Debug, Clone)]
pub struct Zone(TimeZone);

impl Zone {
    /// The start of 2020.
    const RECENT: i64 = 1_577_836_800;

    pub fn utc() -> Self {
        Self(TimeZone::UTC)
    }

    /// This machine's zone, if it has a name that another machine could look up.
    pub fn local() -> Result<Self, Problem> {
        let system = Self(TimeZone::system());
        if let Some(named) = system.0.iana_name().and_then(|name| Self::named(name).ok()) {
            return Ok(named);
        }

        // An offset that is zero today, and stays so.
        let is_utc = system.offset_at(i64::MAX) == 0 && system.next_change(Self::RECENT).is_none();
        if is_utc {
            return Ok(Self::utc());
        }
        Err(Problem::new(
            "this machine's time zone has no name, as when /etc/localtime is a copy and not a link",
            "name the zone, as in --timezone Asia/Tokyo",
        ))
    }

    pub fn named(name: &str) -> Result<Self, Problem> {
        TimeZone::get(name)
            .ok()
            .filter(|zone| !zone.is_unknown())
            .map(Self)
            .ok_or_else(|| {
                let known: Vec<String> = jiff::tz::db()
                    .available()
                    .map(|name| name.to_string())
                    .collect();
                let hint = match nearest(name, known.iter().map(String::as_str)) {
                    Some(near) => format!("did you mean {near}?"),
                    None if known.is_empty() => {
                        "this machine has no time zone database: install tzdata".into()
                    }
                    None => "use a name from the tz database, such as Europe/Berlin or UTC".into(),
                };
                Problem::new(format!("unknown time zone `{name}`"), hint)
            })
    }

    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// Seconds by which the wall clock is ahead of UTC at an instant.
    pub fn offset_at(&self, instant: i64) -> i64 {
        self.0.to_offset(timestamp(instant)).seconds().into()
    }

    /// The first instant after this one at which the offset may change.
    pub(crate) fn next_change(&self, instant: i64) -> Option<i64> {
        self.0
            .following(timestamp(instant))
            .next()
            .map(|change| change.timestamp().as_second())
    }

    /// The first instant at which the wall clock shows `wall`, or jumps past it.
    pub fn first_instant(&self, wall: i64) -> i64 {
        let shown = Offset::UTC.to_datetime(timestamp(wall));
        let under = |offset: Offset| wall - i64::from(offset.seconds());
        match self.0.to_ambiguous_timestamp(shown).offset() {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Fold { before: offset, .. } => under(offset),
            AmbiguousOffset::Gap { before, after } => {
                self.next_change(under(after)).unwrap_or(under(before))
            }
        }
    }
}

fn timestamp(instant: i64) -> Timestamp {
    Timestamp::from_second(instant).unwrap_or(if instant < 0 {
        Timestamp::MIN
    } else {
        Timestamp::MAX
    })
}
