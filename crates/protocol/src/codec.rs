//! The one place that knows bincode.
//!
//! The format has no field names, so a version byte stands in front of everything stored or sent.

use std::io;

use bincode::config;
use serde::{Serialize, de::DeserializeOwned};

pub const VERSION: u8 = 1;

/// Without a limit, nine bytes can ask for a terabyte and abort the process.
const DECODED_BYTES: usize = 2_000 << 20;
/// The limit for an input of up to a mebibyte, which is all that a stranger can send.
const DECODED_SMALL: usize = 64 << 20;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    bytes.push(VERSION);
    bincode::serde::encode_into_std_write(value, &mut bytes, config::standard())
        .expect("a Vec takes any write, and our types have no sequence of unknown length");
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidData, message);
    match bytes.split_first() {
        Some((&VERSION, body)) => {
            let decoded = match body.len() <= 1 << 20 {
                true => {
                    bincode::serde::decode_from_slice(body, config::standard().with_limit::<DECODED_SMALL>())
                }
                false => {
                    bincode::serde::decode_from_slice(body, config::standard().with_limit::<DECODED_BYTES>())
                }
            };
            match decoded {
                Ok((value, used)) if used == body.len() => Ok(value),
                Ok(_) => Err(invalid("bytes are left over".into())),
                Err(error) => Err(invalid(error.to_string())),
            }
        }
        Some((version, _)) => {
            Err(invalid(format!("it has format version {version}, and this onecron reads {VERSION}")))
        }
        None => Err(invalid("it is empty".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_bytes_are_errors() {
        assert_eq!(decode::<String>(&encode(&"ok")).unwrap(), "ok");
        assert!(decode::<String>(&[VERSION, 253, 0, 0, 0, 0, 0, 1, 0, 0]).is_err(), "a terabyte");
        assert!(decode::<u8>(&[VERSION, 1, 2]).is_err(), "left over");
        assert!(decode::<u8>(&[VERSION + 1, 1]).unwrap_err().to_string().contains("format version 2"));
    }
}
