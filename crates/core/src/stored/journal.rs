//! The records of the journal. Each is its length, a checksum and its bytes.
//!
//! The checksum is seeded with a number that the store holds and changes whenever it takes over the records,
//! so old ones never count again.

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub const HEADER: usize = 12;

pub fn frame(record: &[u8], seed: u64) -> Vec<u8> {
    let (length, sum) = (record.len() as u32, xxh3_64_with_seed(record, seed));
    [&length.to_be_bytes()[..], &sum.to_be_bytes(), record].concat()
}

/// The records up to the first that is not whole, or has another seed.
pub fn records(mut bytes: &[u8], seed: u64) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let (sum, rest) = rest.split_first_chunk()?;
        let (record, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        bytes = rest;
        (xxh3_64_with_seed(record, seed) == u64::from_be_bytes(*sum)).then_some(record)
    })
}
