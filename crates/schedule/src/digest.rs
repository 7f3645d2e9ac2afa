//! A hash that every node computes alike.

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

/// Hashes a value's JSON. `std::hash::Hash` would not do: what it feeds a hasher may change with the
/// compiler or the platform, and job names and placement depend on the result.
pub fn digest(value: impl Serialize) -> u64 {
    xxh3_64(&serde_json::to_vec(&value).unwrap_or_default())
}
