//! Instants in cluster time.

use std::{
    fmt,
    ops::{Add, Sub},
    time::Duration,
};

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Microseconds since the Unix epoch, as the majority of the voters' clocks counts them.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(i64);

impl Time {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub const fn from_secs(secs: i64) -> Self {
        Self(secs.saturating_mul(1_000_000))
    }

    pub const fn micros(self) -> i64 {
        self.0
    }

    /// Whole seconds, rounded down.
    pub const fn secs(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }

    pub const fn just_before(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    pub const fn just_after(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    pub fn utc(self) -> DateTime<Utc> {
        DateTime::from_timestamp_micros(self.0).unwrap_or_default()
    }
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }
}

/// RFC 3339 in UTC, to the second. `{:#}` adds the fraction, if there is one.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let precision = if f.alternate() {
            SecondsFormat::AutoSi
        } else {
            SecondsFormat::Secs
        };
        f.write_str(&self.utc().to_rfc3339_opts(precision, true))
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:#}")
    }
}

/// An instant as it names a firing. Those of booked runs differ only in their microseconds.
pub(crate) struct Exact(pub(crate) Time);

impl Exact {
    pub(crate) fn of<S: Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
        Self(*time).serialize(serializer)
    }

    pub(crate) fn of_any<S: Serializer>(
        time: &Option<Time>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        time.map(Self).serialize(serializer)
    }
}

impl Serialize for Exact {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(&format_args!("{:#}", self.0))
        } else {
            self.0.serialize(serializer)
        }
    }
}

/// In JSON it has milliseconds at most.
impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            let precision = if self.0 % 1_000_000 == 0 {
                SecondsFormat::Secs
            } else {
                SecondsFormat::Millis
            };
            serializer.serialize_str(&self.utc().to_rfc3339_opts(precision, true))
        } else {
            serializer.serialize_i64(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return i64::deserialize(deserializer).map(Self);
        }
        let parsed = DateTime::parse_from_rfc3339(&String::deserialize(deserializer)?);
        parsed
            .map(|time| Self(time.timestamp_micros()))
            .map_err(de::Error::custom)
    }
}

#[cfg(feature = "schema")]
impl schemars::JsonSchema for Time {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "format": "date-time" })
    }
}

/// A duration as people say it: `4ms`, `1.5s`, `3m 20s`, `2d 4h`.
pub fn span(duration: Duration) -> String {
    let secs = duration.as_secs();
    let pair = |large: u64, unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit} {small}{small_unit}"),
    };
    match secs {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{}s", (duration.as_secs_f64() * 10.0).round() / 10.0),
        60..3_600 => pair(secs / 60, "m", secs % 60, "s"),
        3_600..86_400 => pair(secs / 3_600, "h", secs / 60 % 60, "m"),
        _ => pair(secs / 86_400, "d", secs / 3_600 % 24, "h"),
    }
}
