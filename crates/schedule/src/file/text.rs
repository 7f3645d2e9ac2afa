//! From the bytes of a file to plain text, and from that to named sections.

use super::{FileKind, line::directive, raw_bytes};
use crate::{Problem, limits};

/// The text of a cron file, with any BOM dropped, LF line ends and a final newline.
///
/// A byte that is not valid is kept for [`to_bytes`](super::to_bytes). In a comment it becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> Result<String, Problem> {
    if bytes.len() > limits::FILE_BYTES {
        let hint = format!(
            "a cluster's cron files may hold {} MiB together",
            limits::FILE_BYTES >> 20
        );
        return Err(Problem::new("the file is too large", hint));
    }
    let (decoded, encoding, has_errors) = encoding_rs::UTF_8.decode(bytes);
    let decoded = if has_errors && encoding == encoding_rs::UTF_8 {
        keep_raw_bytes(bytes).into()
    } else {
        decoded
    };

    let mut text = decoded.replace("\r\n", "\n").replace('\r', "\n");
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    Ok(text)
}

fn keep_raw_bytes(bytes: &[u8]) -> String {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let decode_line = |line: &[u8]| {
        if line.trim_ascii_start().starts_with(b"#") {
            String::from_utf8_lossy(line).into_owned()
        } else {
            raw_bytes::to_text(line)
        }
    };
    bytes
        .split_inclusive(|byte| b"\r\n".contains(byte))
        .map(decode_line)
        .collect()
}

/// The text of one file of the job set.
///
/// Most files on disk are one section. What `export` prints has one for each file, each under a
/// `# onecron file: name=NAME` line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Section<'a> {
    /// From the heading, if there is one.
    pub name: Option<String>,
    pub kind: Option<FileKind>,
    pub text: &'a str,
    /// Lines that stand before `text`.
    pub skipped_lines: u32,
}

impl Section<'_> {
    /// The line that starts the section of a file.
    pub fn heading(name: &str, kind: FileKind) -> String {
        let name = shlex::try_quote(name).unwrap_or_default();
        format!(
            "# onecron file: name={name} {}\n",
            if kind == FileKind::System {
                "system"
            } else {
                "user"
            }
        )
    }
}

/// Splits decoded text at its headings.
pub fn sections(text: &str) -> Result<Vec<Section<'_>>, Problem> {
    let mut all = vec![Section {
        name: None,
        kind: None,
        text,
        skipped_lines: 0,
    }];
    let (mut start, mut offset) = (0, 0);
    for (line, number) in text.split_inclusive('\n').zip(1..) {
        let line_start = offset;
        offset += line.len();
        let Some(words) = directive(line.trim(), "file") else {
            continue;
        };

        let (name, kind) = heading(words).map_err(|problem| problem.at(number))?;
        let Some(current) = all.last_mut() else { break };
        if name.is_none() {
            if current.kind.is_some_and(|earlier| Some(earlier) != kind) {
                let message = "the file is declared both `system` and `user`";
                return Err(Problem::new(message, "keep one `# onecron file:` line").at(number));
            }
            current.kind = kind;
            continue;
        }

        current.text = &text[start..line_start];
        start = offset;
        if all.len() > limits::FILES {
            let hint = format!("a cluster has at most {} files", limits::FILES);
            return Err(Problem::new("there are too many sections", hint).at(number));
        }
        all.push(Section {
            name,
            kind,
            text: &text[start..],
            skipped_lines: number,
        });
    }

    let only_comments = |text: &str| {
        text.lines()
            .map(str::trim)
            .all(|line| line.is_empty() || line.starts_with('#'))
    };
    if all.len() > 1 && only_comments(all[0].text) {
        all.remove(0);
    }
    Ok(all)
}

fn heading(words: &str) -> Result<(Option<String>, Option<FileKind>), Problem> {
    let bad = || {
        Problem::new(
            "this `# onecron file:` line is not valid",
            "write `# onecron file: system` or `user`",
        )
    };

    let (mut name, mut kind) = (None, None);
    for word in shlex::split(words)
        .filter(|words| !words.is_empty())
        .ok_or_else(bad)?
    {
        match (word.to_lowercase().as_str(), word.strip_prefix("name=")) {
            ("system", _) => kind = Some(FileKind::System),
            ("user", _) => kind = Some(FileKind::User),
            (_, Some(given)) if !given.is_empty() => name = Some(given.to_owned()),
            _ => return Err(bad()),
        }
    }
    Ok((name, kind))
}
