//! A duration in a request.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::parse_duration;

/// A duration such as `500ms`, `90s` or `1h30m`.
#[derive(Debug, Clone, Copy, Serialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(inline, with = "String")
)]
pub struct Period(pub Duration);

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Duration::deserialize(deserializer).map(Self);
        }
        let parsed = parse_duration(&String::deserialize(deserializer)?);
        parsed
            .map(Self)
            .map_err(|problem| de::Error::custom(format!("{problem}: {}", problem.hint)))
    }
}
