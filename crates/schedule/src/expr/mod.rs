//! Schedules: when a job fires.

mod calendar;
mod days;
pub(crate) mod field;
pub(crate) mod foreign;
pub(crate) mod holidays;
pub(crate) mod tilde;
mod words;

use std::{str::FromStr, time::Duration};

use calendar::Calendar;
use chrono::{DateTime, Datelike, NaiveDateTime, Timelike};
use holidays::Holidays;
use onecron_protocol::excerpt;

use crate::{Problem, Zone, nearest, parse_duration};

/// One moment at which a schedule fires.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Firing {
    /// Unix seconds.
    pub at: i64,
    /// For a fixed-time job, the wall-clock time that it stands for. Nodes whose zone data differ
    /// would disagree about `at`, but not about this.
    pub wall: Option<i64>,
    /// It is on a holiday, which ends at this instant. So it gets a verdict, and does not run.
    pub holiday_until: Option<i64>,
}

/// A parsed cron expression or macro.
#[derive(Debug, Clone)]
pub struct Schedule(Kind);

#[derive(Debug, Clone)]
enum Kind {
    Calendar(Box<Calendar>),
    Every {
        seconds: i64,
    },
    Reboot,
    After,
    Manual,
    /// Unix seconds.
    Once(i64),
    Delay(Duration),
}

const MACROS: [(&str, &str); 11] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
    ("@minutely", "* * * * *"),
    ("@every_minute", "* * * * *"),
    ("@secondly", "* * * * * *"),
    ("@every_second", "* * * * * *"),
];

impl FromStr for Schedule {
    type Err = Problem;

    /// Reads what a user has written, and refuses what other schedulers read in another way.
    fn from_str(text: &str) -> Result<Self, Problem> {
        let schedule = Self::without_holidays(text)
            .map_err(|problem| foreign::explain(text).unwrap_or(problem))?;
        foreign::refuse_ambiguous_weekdays(text)?;
        Ok(schedule)
    }
}

impl Schedule {
    /// Reads the expression of a job that was accepted, perhaps by a release that refused less.
    pub fn of_stored(text: &str) -> Result<Self, Problem> {
        let Some((expression, holidays)) = text.split_once(holidays::MARK) else {
            return Self::without_holidays(text);
        };
        let mut schedule = Self::without_holidays(expression)?;
        if let Kind::Calendar(calendar) = &mut schedule.0 {
            calendar.observe(Holidays::parse(holidays)?);
        }
        Ok(schedule)
    }

    /// A `~` range takes its value from the expression's own text, since there is no job to name.
    fn without_holidays(text: &str) -> Result<Self, Problem> {
        let pinned = tilde::pin(text, text)?;
        let fields: Vec<&str> = pinned.split_whitespace().collect();
        let Some((word, rest)) = fields
            .split_first()
            .filter(|(word, _)| word.starts_with('@'))
        else {
            return Ok(Self(Kind::Calendar(Box::new(Calendar::parse(&fields)?))));
        };

        let word = word.to_lowercase();
        let schedule = match word.as_str() {
            "@every" => return every(&rest.join(" ")),
            "@delay" => return Ok(Self(Kind::Delay(whole_seconds("@delay", &rest.join(" "))?))),
            "@at" => return once(&rest.join(" ")),
            "@manual" => Self(Kind::Manual),
            "@reboot" => Self(Kind::Reboot),
            "@after" => Self(Kind::After),
            _ => MACROS
                .iter()
                .find(|(name, _)| *name == word)
                .ok_or_else(|| unknown_macro(&word))?
                .1
                .parse()?,
        };

        match rest.first() {
            Some(extra) => Err(Problem::new(
                format!("`{word}` takes nothing after it"),
                format!("remove `{extra}`"),
            )),
            None => Ok(schedule),
        }
    }
}

fn every(period: &str) -> Result<Schedule, Problem> {
    let seconds = whole_seconds("@every", period)?.as_secs() as i64;
    Ok(Schedule(Kind::Every { seconds }))
}

fn whole_seconds(word: &str, period: &str) -> Result<Duration, Problem> {
    let duration = parse_duration(period)?;
    if duration.is_zero() || duration.subsec_nanos() != 0 {
        return Err(Problem::new(
            format!("`{word} {period}` is not a whole number of seconds"),
            "the shortest period is 1s",
        ));
    }
    Ok(duration)
}

/// Without an offset it is a time in the job's zone, and so an expression with seven fields.
fn once(moment: &str) -> Result<Schedule, Problem> {
    let text = moment.to_uppercase().replacen(' ', "T", 1);
    let forms = ["%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S"];
    if let Some(exact) = forms
        .iter()
        .find_map(|form| DateTime::parse_from_str(&text, &format!("{form}%#z")).ok())
    {
        return Ok(Schedule(Kind::Once(exact.timestamp())));
    }

    let wall = forms
        .iter()
        .find_map(|form| NaiveDateTime::parse_from_str(&text, form).ok());
    let wall = wall.ok_or_else(|| {
        Problem::new(
            format!("`{}` is not a date and a time", excerpt(moment)),
            "write @at 2027-03-01T03:00, in the job's zone or with an offset",
        )
    })?;
    let fields = [
        wall.second(),
        wall.minute(),
        wall.hour(),
        wall.day(),
        wall.month(),
    ]
    .map(|field| field.to_string());
    Schedule::without_holidays(&format!("{} ? {}", fields.join(" "), wall.year()))
}

fn unknown_macro(word: &str) -> Problem {
    let known = || {
        MACROS
            .iter()
            .map(|(name, _)| *name)
            .chain(["@every", "@reboot", "@after", "@manual", "@at", "@delay"])
    };
    let hint = match nearest(word, known()) {
        Some(near) => format!("did you mean {near}?"),
        None => format!("the macros are {}", known().collect::<Vec<_>>().join(", ")),
    };
    Problem::new(format!("unknown macro `{}`", excerpt(word)), hint)
}

impl Schedule {
    /// The first firing strictly after an instant.
    pub fn next(&self, zone: &Zone, after: i64) -> Option<Firing> {
        match &self.0 {
            Kind::Calendar(calendar) => calendar.next(zone, after),
            Kind::Every { seconds } => Some(Firing {
                at: (after.div_euclid(*seconds) + 1) * seconds,
                wall: None,
                holiday_until: None,
            }),
            Kind::Once(at) => (*at > after).then_some(Firing {
                at: *at,
                wall: None,
                holiday_until: None,
            }),
            Kind::Reboot | Kind::After | Kind::Manual | Kind::Delay(_) => None,
        }
    }

    /// Every firing strictly after an instant that is to run, in order.
    pub fn firings<'a>(&'a self, zone: &'a Zone, after: i64) -> impl Iterator<Item = Firing> + 'a {
        let following = move |last: &Firing| {
            self.next(
                zone,
                last.holiday_until
                    .map_or(last.at, |end| last.at.max(end - 1)),
            )
        };
        std::iter::successors(self.next(zone, after), following)
            .filter(|firing| firing.holiday_until.is_none())
    }

    /// No two firings are closer than this, daylight saving aside. `None` if the clock does not start the job.
    pub(crate) fn shortest_gap(&self) -> Option<Duration> {
        match &self.0 {
            Kind::Calendar(calendar) => Some(calendar.shortest_gap()),
            Kind::Every { seconds } => Some(Duration::from_secs(*seconds as u64)),
            Kind::Once(_) => Some(Duration::from_hours(24)),
            Kind::Delay(delay) => Some(*delay),
            Kind::Reboot | Kind::After | Kind::Manual => None,
        }
    }

    pub fn fires_at_most_daily(&self) -> bool {
        match &self.0 {
            Kind::Every { seconds } => *seconds >= 86_400,
            _ => self.is_timed() && self.shortest_gap() >= Some(Duration::from_hours(24)),
        }
    }

    pub fn delay(&self) -> Option<Duration> {
        if let Kind::Delay(delay) = self.0 {
            Some(delay)
        } else {
            None
        }
    }

    /// Whether the clock alone says when the job fires.
    pub fn is_timed(&self) -> bool {
        matches!(
            self.0,
            Kind::Calendar(_) | Kind::Every { .. } | Kind::Once(_)
        )
    }

    /// The schedule in plain English.
    pub fn in_words(&self) -> String {
        match &self.0 {
            Kind::Calendar(calendar) => words::describe(calendar),
            Kind::Every { seconds } => {
                format!(
                    "every {}",
                    humantime::format_duration(Duration::from_secs(*seconds as u64))
                )
            }
            Kind::Reboot => "once on each node when its machine boots".into(),
            Kind::After => "when another job succeeds".into(),
            Kind::Manual => "only when it is started with `onecron run`".into(),
            Kind::Once(at) => format!("once, at {}", onecron_protocol::Time::from_secs(*at)),
            Kind::Delay(delay) => format!(
                "at once, and then {} after each run has ended",
                humantime::format_duration(*delay)
            ),
        }
    }
}
