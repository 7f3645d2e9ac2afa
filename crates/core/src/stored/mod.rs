//! The bytes of anything that is stored: a byte that names the layout, and the value.

pub mod backup;
pub mod journal;
pub mod seal;

use std::io;

use onecron_protocol::codec;
use serde::{Serialize, de::DeserializeOwned};

use crate::state::format1;

/// It stays the same while types only grow, so it is not the [`FORMAT`](crate::FORMAT).
const LAYOUT: u8 = 2;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    bytes.push(LAYOUT);
    codec::encode_after(bytes, value)
}

/// The bytes have passed a checksum, so an error does not mean that the disk is damaged. Its kind is
/// `Unsupported`, and whoever gets it must leave the data alone.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let decoded = match bytes.split_first() {
        Some((&LAYOUT, value)) => codec::decode(value),
        Some((&format1::LAYOUT, value)) => codec::decode_plain(value, format1::field_count),
        Some((layout, _)) => Err(io::Error::other(format!("it has layout {layout}"))),
        None => Err(io::Error::other("it is empty")),
    };
    decoded.map_err(|error| {
        io::Error::new(
            io::ErrorKind::Unsupported,
            format!("this release cannot read a record: {error}"),
        )
    })
}

/// The same on all replicas that have applied the same requests, and whose builds have the same format.
pub fn digest(state: &crate::State) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&encode(state))
}
