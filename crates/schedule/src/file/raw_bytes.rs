//! Bytes that are not UTF-8, carried inside text.
//!
//! To cron a command is bytes. Each byte that is no text becomes one of Unicode's last 128 private
//! characters, so that a file is still a string everywhere, and becomes that byte again for the shell.

use std::borrow::Cow;

/// A byte is added to this.
const BASE: u32 = 0x10_ff00;

/// The byte that a character stands for, if it does.
pub fn raw_byte(character: char) -> Option<u8> {
    let byte = u32::from(character).checked_sub(BASE)? as u8;
    (!byte.is_ascii()).then_some(byte)
}

pub(super) fn to_text(bytes: &[u8]) -> String {
    let stand_in = |byte: &u8| char::from_u32(BASE + u32::from(*byte));
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        text.extend(chunk.invalid().iter().filter_map(stand_in));
    }
    text
}

/// What the text of a cron file, or a part of it, was before it was decoded.
pub fn to_bytes(text: &str) -> Cow<'_, [u8]> {
    if text.is_ascii() {
        return text.as_bytes().into();
    }

    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match raw_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes.into()
}
