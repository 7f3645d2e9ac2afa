//! The items that an `each` job lists: one for each line that is not empty.

use std::sync::Arc;

use onecron_core::limits;

/// Too much, or anything that a variable cannot hold, is an error: dispatching only some would hide the rest.
pub fn parse(listing: &[u8]) -> Result<Vec<Arc<str>>, String> {
    if listing.len() > limits::ITEMS_BYTES {
        return Err(format!(
            "its items take more than {} MiB; none was dispatched",
            limits::ITEMS_BYTES >> 20
        ));
    }

    let mut items = Vec::new();
    for (line, number) in listing
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(listing)
        .split(|byte| *byte == b'\n')
        .zip(1..)
    {
        let fault = match str::from_utf8(line.strip_suffix(b"\r").unwrap_or(line)) {
            Ok(text) if text.trim().is_empty() => continue,
            Ok(text) if text.len() > limits::ITEM_BYTES => {
                format!("is longer than {} KiB", limits::ITEM_BYTES >> 10)
            }
            Ok(_) if items.len() == limits::ITEMS => {
                format!("is past the limit of {} items", limits::ITEMS)
            }
            Ok(text) if !text.contains('\0') => {
                items.push(text.into());
                continue;
            }
            _ => "is not UTF-8 text".into(),
        };
        return Err(format!(
            "line {number} of its output {fault}; no item was dispatched"
        ));
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_items_however_they_end() {
        assert_eq!(
            parse(b"\xef\xbb\xbfa b\r\n\n $(x)\nlast").unwrap(),
            ["a b", " $(x)", "last"].map(Arc::from)
        );
        assert!(parse(b"a\nb\0c\n").unwrap_err().starts_with("line 2"));
        assert!(
            parse(&b"x\n".repeat(limits::ITEMS + 1))
                .unwrap_err()
                .contains("past the limit")
        );
    }
}
