//! How the jobs stand as a whole: which need attention, how their days went, and what is to come.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, de::IntoDeserializer};

use crate::{JobName, Outcome, Problem, Time, Token, excerpt, time::Exact};

/// How a job stands. Where several fit, the job has the first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    /// The node of one of its runs has not been heard from.
    Unreachable,
    /// Its last run failed, timed out, or was lost or missed.
    Failing,
    /// It has no eligible node, or a lock, a group or a full node has held up a firing for over a minute.
    Blocked,
    /// A firing has been due for over a minute with nothing in its way, or its `expect-by` has passed.
    Overdue,
    Paused,
    Running,
    #[default]
    Ok,
}

impl JobState {
    pub const ALL: [Self; 7] = [
        Self::Unreachable,
        Self::Failing,
        Self::Blocked,
        Self::Overdue,
        Self::Paused,
        Self::Running,
        Self::Ok,
    ];

    pub fn needs_attention(self) -> bool {
        !matches!(self, Self::Running | Self::Ok)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for JobState {
    type Err = Problem;

    fn from_str(word: &str) -> Result<Self, Problem> {
        let hint = "use unreachable, failing, blocked, overdue, paused, running or ok";
        variant_named(word, "a job's state", hint)
    }
}

/// How jobs are sorted. Those that are alike go by name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum JobOrder {
    #[default]
    Name,
    /// The worst state first.
    State,
    /// The soonest next firing first.
    Next,
    /// The latest firing first.
    Last,
    /// The longest last run first.
    Took,
}

impl FromStr for JobOrder {
    type Err = Problem;

    fn from_str(word: &str) -> Result<Self, Problem> {
        variant_named(word, "an order", "use name, state, next, last or took")
    }
}

fn variant_named<T: serde::de::DeserializeOwned>(
    word: &str,
    what: &str,
    hint: &str,
) -> Result<T, Problem> {
    let found: Result<T, serde::de::value::Error> =
        T::deserialize(word.to_lowercase().into_deserializer());
    found.map_err(|_| Problem::new(format!("`{}` is not {what}", excerpt(word)), hint))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct StateCount {
    pub state: JobState,
    pub jobs: usize,
}

/// A job that needs attention.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct JobTrouble {
    pub job: JobName,
    pub state: JobState,
    /// When it happened or began, if that is known.
    pub since: Option<Time>,
    /// In whole sentences.
    pub cause: String,
    /// The last line that the failed run printed.
    pub last_line: Option<String>,
    /// What to type next.
    pub command: String,
    /// The firing that it is about.
    #[serde(serialize_with = "Exact::of_any")]
    pub scheduled: Option<Time>,
    /// The run that it is about.
    pub token: Option<Token>,
    /// How many jobs this stands for. A pause of many jobs is listed once.
    pub jobs: usize,
    /// If the cron file of a failing job has changed since the job last succeeded: the command that shows how.
    pub diff_command: Option<String>,
}

/// One job's firings of one date.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Day {
    /// As in `2027-03-01`.
    pub date: String,
    /// The worst of the day. A later success does not replace it.
    pub outcome: Outcome,
    /// The firing that had that outcome.
    #[serde(serialize_with = "Exact::of")]
    pub scheduled: Time,
    pub token: Option<Token>,
    /// Runs, and stretches of firings that did not run.
    pub records: u32,
    /// Those of them that went wrong.
    pub troubles: u32,
    /// Something went wrong, and the day's last firing succeeded in the end.
    pub recovered: bool,
}

/// The scheduled firings of the coming 24 hours, with their jitter. Those in a pause or on a holiday are left out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Upcoming {
    /// The start of the present minute.
    pub from: Time,
    /// Those in which a job fires, in order.
    pub minutes: Vec<Minute>,
    /// Jobs that are not counted, because there are too many different schedules that fire often.
    pub uncounted: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Minute {
    pub at: Time,
    /// How many jobs fire in it.
    pub jobs: usize,
    /// Up to eight of them.
    pub names: Vec<JobName>,
}

/// A cron file, or a program's jobs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct FileView {
    pub name: String,
    pub team: Option<String>,
    pub jobs: usize,
    /// Its latest. A program has none.
    pub revision: Option<u32>,
}
