//! The one place that knows bincode, and what lets our types grow.
//!
//! The encoding is bincode's standard one, with one addition: each struct, and each enum variant with
//! named fields, starts with its length in bytes. So a reader skips the fields at the end that it does
//! not know, and gives those that it misses their `#[serde(default)]`.
//!
//! There are no field names, so a type may change only in these ways:
//!
//! - A field is added at the end, with `#[serde(default)]`.
//! - A variant is added at the end. It may be written only once every reader knows it.
//!
//! `skip_serializing_if`, `flatten`, `tag` and `untagged` do not work.

mod reader;
mod writer;

use std::{fmt, io};

use serde::{Serialize, de::DeserializeOwned};

/// For bytes that were written as plain bincode, in which nothing says where a struct ends. Given a
/// type's name and, for an enum, the variant's number, it returns how many fields were written, if
/// that may be fewer than there are now.
pub type FieldCounts = fn(&str, Option<u32>) -> Option<usize>;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    encode_after(Vec::with_capacity(128), value)
}

/// Appends to bytes that come first, such as a version.
pub fn encode_after(bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    let mut writer = writer::Writer { bytes };
    value
        .serialize(&mut writer)
        .expect("our types have no sequence of unknown length");
    writer.bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    reader::read(bytes, None)
}

pub fn decode_plain<T: DeserializeOwned>(bytes: &[u8], counts: FieldCounts) -> io::Result<T> {
    reader::read(bytes, Some(counts))
}

/// Boxed twice, so that a `Result` with it fits in a register.
#[derive(Debug)]
struct Fault(Box<Box<str>>);

impl Fault {
    #[cold]
    fn new(message: impl fmt::Display) -> Self {
        Self(Box::new(message.to_string().into()))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fault {}

impl serde::ser::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Old {
        Unit,
        Named { text: String },
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum New {
        Unit,
        Named {
            text: String,
            #[serde(default)]
            count: u32,
        },
        Added,
    }

    #[test]
    fn old_and_new_read_each_other_at_every_length() {
        for length in [0, 248, 249, 250, 251, 70_000] {
            let text = "x".repeat(length);
            let old = (vec![Old::Named { text: text.clone() }, Old::Unit], -7);
            let new = |count| {
                (
                    vec![
                        New::Named {
                            text: text.clone(),
                            count,
                        },
                        New::Unit,
                    ],
                    -7,
                )
            };

            assert_eq!(
                decode::<(Vec<Old>, i64)>(&encode(&new(1_000))).unwrap(),
                old
            );
            assert_eq!(decode::<(Vec<New>, i64)>(&encode(&old)).unwrap(), new(0));
        }
        assert!(decode::<Old>(&encode(&New::Added)).is_err());
    }

    #[test]
    fn plain_bincode_is_read_with_the_fields_that_it_had() {
        let counts: FieldCounts =
            |name, variant| ((name, variant) == ("New", Some(1))).then_some(1);
        let read = decode_plain::<(New, u8)>(&[1, 1, b'a', 9], counts).unwrap();
        assert_eq!(
            read,
            (
                New::Named {
                    text: "a".into(),
                    count: 0
                },
                9
            )
        );
    }

    #[test]
    fn bad_bytes_are_errors() {
        let terabyte = [253, 0, 0, 0, 0, 0, 1, 0, 0];
        assert!(decode::<String>(&terabyte).is_err() && decode::<Vec<()>>(&terabyte).is_err());
        assert!(decode::<u8>(&[1, 2]).is_err(), "bytes are left over");
        assert!(
            decode::<Old>(&[1, 1, 1, b'a']).is_err(),
            "a field reaches past its struct"
        );

        let bomb = encode(&vec![None::<u8>; 1_000_000]);
        assert!(
            decode::<Vec<Option<[u64; 32]>>>(&bomb).is_err(),
            "a megabyte asks for 250"
        );
    }
}
