//! The checksum at the end of a file.

use xxhash_rust::xxh3::Xxh3;

/// The checksum that ends a sealed file.
pub fn seal_of(parts: &[&[u8]]) -> [u8; 8] {
    let mut sum = Xxh3::new();
    parts.iter().for_each(|part| sum.update(part));
    sum.digest().to_be_bytes()
}

/// The bytes without their checksum, if that is right.
pub fn unseal(bytes: &[u8]) -> Option<&[u8]> {
    let (body, seal) = bytes.split_last_chunk()?;
    (seal_of(&[body]) == *seal).then_some(body)
}
