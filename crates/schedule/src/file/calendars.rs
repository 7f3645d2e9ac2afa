//! The `# onecron calendar:` lines of a file, and the jobs that use them.

use std::{collections::BTreeMap, sync::Arc};

use onecron_protocol::excerpt;

use super::{Options, line::split_word};
use crate::{
    Problem, check_name,
    expr::holidays::{Holidays, OnHoliday},
    limits, nearest,
};

#[derive(Default)]
pub(super) struct Calendars {
    /// Each with the first line that uses it.
    by_name: BTreeMap<String, (Holidays, Option<u32>)>,
    /// Jobs with one schedule and calendar share the text.
    expressions: BTreeMap<(Arc<str>, String, &'static str), Arc<str>>,
    /// Of all the jobs' copies.
    bytes: usize,
}

impl Calendars {
    /// Takes a name and dates. Several lines may add to one calendar.
    pub(super) fn add(&mut self, line: &str) -> Result<(), Problem> {
        let (name, dates) = split_word(
            line.split_once('#')
                .map_or(line, |(line, _comment)| line.trim_end()),
        );
        if dates.is_empty() || name.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(Problem::new(
                "a calendar needs a name and dates",
                "write `# onecron calendar: us 2027-05-31 2027-12-24..2027-12-26`",
            ));
        }
        check_name("calendar", name)?;
        let name = name.to_lowercase();
        if self.by_name.len() >= limits::CALENDARS && !self.by_name.contains_key(&name) {
            return Err(Problem::new(
                "there are too many calendars",
                format!("a file has at most {}", limits::CALENDARS),
            ));
        }

        match self.by_name.entry(name).or_default() {
            (_, Some(line)) => Err(Problem::new(
                format!("the job on line {line} already uses this calendar"),
                "move these dates above that job",
            )),
            (holidays, None) => holidays.add(dates),
        }
    }

    /// The expression of a job with its holidays, if it has any. `is_given` tells a job's own options from defaults.
    pub(super) fn observe(
        &mut self,
        expression: &Arc<str>,
        options: &mut Options,
        is_given: impl Fn(&str) -> bool,
        line: u32,
    ) -> Result<Option<Arc<str>>, Problem> {
        // A follower is held up with the job that it follows, and the others have no days to choose from.
        if ["@after", "@reboot", "@manual", "@at ", "@delay "]
            .iter()
            .any(|start| expression.starts_with(start))
            && !is_given("holidays")
        {
            options.holidays = None;
        }
        let Some(name) = &options.holidays else {
            options.on_holiday = OnHoliday::default();
            return if is_given("on-holiday") {
                Err(Problem::new(
                    "`on-holiday` has no calendar",
                    "add holidays=NAME",
                ))
            } else {
                Ok(None)
            };
        };
        if ["@after", "@reboot", "@manual", "@at ", "@delay ", "@every "]
            .iter()
            .any(|start| expression.starts_with(start))
        {
            return Err(Problem::new(
                format!("`{expression}` knows no dates, and so no holidays"),
                "give it a schedule with fields, or holidays=none",
            ));
        }

        let Some((holidays, first_use)) = self.by_name.get_mut(name) else {
            let hint = match nearest(name, self.by_name.keys().map(String::as_str)) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!(
                    "write `# onecron calendar: {} DATES` above the job",
                    excerpt(name)
                ),
            };
            return Err(Problem::new(
                format!("there is no calendar `{}`", excerpt(name)),
                hint,
            ));
        };
        first_use.get_or_insert(line);

        if self.bytes > limits::FILE_BYTES {
            let hint = format!(
                "each job keeps a copy, and all may take {} MiB; remove past dates",
                limits::FILE_BYTES >> 20
            );
            return Err(Problem::new("too many jobs have large calendars", hint));
        }
        let key = (expression.clone(), name.clone(), options.on_holiday.word());
        let whole = self
            .expressions
            .entry(key)
            .or_insert_with(|| holidays.behind(expression, options.on_holiday).into());
        self.bytes += whole.len();
        Ok(Some(whole.clone()))
    }
}
