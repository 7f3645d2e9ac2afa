//! Telling the kinds of line apart, and finding where a schedule ends.

use onecron_protocol::excerpt;

use crate::{
    Problem, Schedule,
    expr::{
        field::{WEEKDAYS, find_name},
        foreign,
    },
    parse_duration,
};

/// The first word and what follows it.
pub(crate) fn split_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// What follows `# onecron KIND:` on a line. Case and spacing are free.
pub(crate) fn directive<'a>(line: &'a str, kind: &str) -> Option<&'a str> {
    let (word, rest) = any_directive(line)?;
    word.eq_ignore_ascii_case(kind).then_some(rest)
}

/// The word between `# onecron` and a colon, and what follows.
pub(crate) fn any_directive(line: &str) -> Option<(&str, &str)> {
    let (word, rest) = after_marker(line)?.split_once(':')?;
    word.trim()
        .chars()
        .all(char::is_alphabetic)
        .then(|| (word.trim(), rest.trim()))
}

/// What follows `# onecron` on a line.
pub(crate) fn after_marker(line: &str) -> Option<&str> {
    let comment = line.strip_prefix('#')?.trim_start();
    let (marker, rest) = comment.split_at_checked("onecron".len())?;
    let ends_there = rest.starts_with(|c: char| c == ':' || c.is_whitespace());
    (marker.eq_ignore_ascii_case("onecron") && ends_there).then_some(rest)
}

/// `NAME = value`, with matching quotes removed and nothing expanded.
pub(crate) fn assignment(line: &str) -> Option<Result<(&str, &str), Problem>> {
    let (name, value) = line.split_once('=')?;
    let (name, value) = (unquote(name.trim()).ok()?, value.trim());
    if let ("export", bare) = split_word(name)
        && !bare.is_empty()
    {
        return Some(Err(Problem::new(
            "a cron file is not a shell script",
            format!("write `{bare}=…` without `export`"),
        )));
    }
    let is_name = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && !name.contains(char::is_whitespace);
    is_name.then(|| unquote(value).map(|value| (name, value)))
}

/// For a line like `TZ=Europe/Oslo 0 4 * * * command`: the variable, its value and the job.
pub(crate) fn assignment_before_job(line: &str) -> Option<(&str, &str, &str)> {
    let (first, job) = split_word(line);
    let (name, value) = assignment(first)?.ok()?;
    let (schedule, command) = split_schedule(job).ok()?;

    let is_job = !command.is_empty() && Schedule::of_stored(&schedule).is_ok();
    (is_job || (is_zone_variable(name) && !value.is_empty())).then_some((name, value, job))
}

/// Whether a comment is a job that has been commented out.
pub(crate) fn is_disabled_job(comment: &str) -> bool {
    let job = split_schedule(comment.trim_start_matches('#').trim_start());
    job.is_ok_and(|(schedule, _)| Schedule::of_stored(&schedule).is_ok())
}

pub(crate) fn is_zone_variable(name: &str) -> bool {
    matches!(name, "TZ" | "CRON_TZ")
}

fn unquote(text: &str) -> Result<&str, Problem> {
    let Some(quote) = text.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        return Ok(text);
    };
    text[1..].strip_suffix(quote).ok_or_else(|| {
        Problem::new(
            format!("the value starts with {quote} but does not end with it"),
            "close the quote at the end of the line; a comment needs a line of its own",
        )
    })
}

/// Splits a job line into its schedule, written with single spaces, and the rest.
pub(crate) fn split_schedule(line: &str) -> Result<(String, &str), Problem> {
    if line.starts_with('@') {
        return Ok(split_macro(line));
    }
    let starts_as_in_jenkins = line
        .strip_prefix('H')
        .is_some_and(|rest| rest.starts_with([' ', '\t', '/', '(', ',']));
    if !starts_as_in_jenkins
        && !line.starts_with(|c: char| c.is_ascii_digit() || "*~/?,-".contains(c))
    {
        let unknown = Problem::new(
            format!("`{}` is not a job, a variable or a comment", excerpt(line)),
            "a job reads like `30 2 * * * command`; start the line with # to keep it as a comment",
        );
        return Err(foreign::explain(line).unwrap_or(unknown));
    }

    // Each word, with what follows it.
    let mut words = Vec::with_capacity(7);
    let mut rest = line;
    while words.len() < 7 && !rest.is_empty() {
        let word;
        (word, rest) = split_word(rest);
        words.push((word, rest));
    }

    let take = |count: usize| {
        let fields = &words[..count.min(words.len())];
        (
            fields
                .iter()
                .map(|(word, _)| *word)
                .collect::<Vec<_>>()
                .join(" "),
            fields.last().map_or("", |last| last.1),
        )
    };

    let word = |index: usize| words.get(index).map_or("", |(word, _)| *word);
    if !is_weekday_field(word(5)) {
        return Ok(take(5));
    }
    if is_year_field(word(6)) {
        return Ok(take(7));
    }

    if word(5).bytes().all(|b| b.is_ascii_lowercase()) {
        let reads = |count| Schedule::of_stored(&take(count).0).is_ok();
        match (reads(5), reads(6)) {
            (true, true) => return Err(reads_two_ways(word(5))),
            (true, false) => return Ok(take(5)),
            (false, _) => {}
        }
    }
    Ok(take(6))
}

fn split_macro(line: &str) -> (String, &str) {
    let (word, mut rest) = split_word(line);
    let mut schedule = word.to_lowercase();
    if schedule == "@at" {
        let moment;
        (moment, rest) = split_word(rest);
        schedule = format!("@at {}", moment.to_uppercase());
        // A space may stand for the T.
        let (time, after) = split_word(rest);
        if !moment.contains(':')
            && time.contains(':')
            && time.starts_with(|c: char| c.is_ascii_digit())
        {
            (schedule, rest) = (format!("{schedule}T{}", time.to_uppercase()), after);
        }
    }
    if schedule == "@every" || schedule == "@delay" {
        // The period may be several words, as in `1h 30m`.
        loop {
            let (period, after) = split_word(rest);
            if schedule.contains(' ') && parse_duration(period).is_err() {
                break;
            }
            schedule = format!("{schedule} {}", period.to_lowercase());
            rest = after;
        }
    }
    (schedule, rest)
}

fn reads_two_ways(word: &str) -> Problem {
    Problem::new(
        format!("`{word}` in sixth place may be a day of the week, a program or a user"),
        format!(
            "write {} for the day; for a program give its path, and for a user write `# onecron: user={word}` above",
            word.to_uppercase()
        ),
    )
}

/// Whether a word is made of what a day-of-week field is made of. It need not be valid.
fn is_weekday_field(word: &str) -> bool {
    let is_day = |name: &str| find_name(&WEEKDAYS, name).is_some();
    let is_part = |part: &str| {
        let day = if part == "l" {
            part
        } else {
            part.strip_suffix(['L', 'l']).unwrap_or(part)
        };
        day.bytes()
            .all(|b| b.is_ascii_digit() || b"*?".contains(&b))
            || is_day(day)
    };
    !word.is_empty()
        && !word.starts_with(['/', '-', '#'])
        && !word.starts_with("~/")
        && word.split([',', '-', '/', '#', '~']).all(is_part)
}

fn is_year_field(word: &str) -> bool {
    word.starts_with(|c: char| c == '*' || c.is_ascii_digit())
        && word
            .bytes()
            .all(|b| b.is_ascii_digit() || b"*,-/".contains(&b))
}
