//! Jobs, their locks, and what a change would do to them.

use serde::{Deserialize, Serialize, Serializer};

use super::{ChainStep, Day, JobState, JobTrouble, Notice, RunView};
use crate::{JobName, Outcome, Time, Token};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct JobView {
    pub name: JobName,
    pub schedule: String,
    pub timezone: String,
    pub command: String,
    pub user: Option<String>,
    pub file: String,
    pub line: u32,
    pub paused: bool,
    pub paused_by: Option<String>,
    pub paused_until: Option<Time>,
    pub next: Option<Time>,
    pub running: u32,
    pub last_scheduled: Option<Time>,
    pub last_outcome: Option<Outcome>,
    /// Those of its `running` runs whose node has not been heard from.
    #[serde(default)]
    pub unreachable: u32,
    /// The reason that its pause was given.
    #[serde(default)]
    pub paused_for: Option<String>,
    /// Its runs that are booked for later.
    #[serde(default)]
    pub booked: usize,
    #[serde(default)]
    pub state: JobState,
    #[serde(default)]
    pub team: Option<String>,
    /// How long its last run that has ended took.
    #[serde(default)]
    pub last_took_ms: Option<u64>,
    /// History up to this time may no longer be kept.
    #[serde(default)]
    pub forgotten_until: Option<Time>,
}

/// A job with its last records. In JSON it is one object.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct JobRow {
    #[cfg_attr(feature = "schema", schemars(flatten))]
    pub job: JobView,
    /// Newest first.
    pub recent: Vec<Recent>,
    /// If `days` was asked for: those on which it fired, oldest first.
    #[serde(default)]
    pub days: Vec<Day>,
}

impl Serialize for JobRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Flat<'a> {
            #[serde(flatten)]
            job: &'a JobView,
            recent: &'a [Recent],
            days: &'a [Day],
        }

        #[derive(Serialize)]
        struct Nested<'a> {
            job: &'a JobView,
            recent: &'a [Recent],
            days: &'a [Day],
        }

        let Self { job, recent, days } = self;
        if serializer.is_human_readable() {
            Flat { job, recent, days }.serialize(serializer)
        } else {
            Nested { job, recent, days }.serialize(serializer)
        }
    }
}

/// One of a job's last records.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Recent {
    pub scheduled: Time,
    pub outcome: Outcome,
    pub took_ms: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct LockView {
    pub name: String,
    /// `job` or `lock`.
    pub kind: String,
    pub holder: Option<String>,
    /// The holder's, or when it is free the last one granted.
    pub token: Option<Token>,
    pub last_exec: Option<Time>,
    pub held_since: Option<Time>,
    /// `free`, `held`, `stopping` or `unreachable`.
    pub state: String,
    /// When an unreachable holder loses it.
    pub free_at: Option<Time>,
    /// Callers in its queue.
    pub waiting: usize,
    /// What the holder says of itself, such as where it can be reached.
    #[serde(default)]
    pub label: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Preview {
    pub added: Vec<JobChange>,
    pub changed: Vec<JobChange>,
    pub removed: Vec<JobChange>,
    pub unchanged: usize,
    pub warnings: Vec<Notice>,
}

impl Preview {
    /// For a caller who may not read the files: leaves out the old values that may hold a password.
    pub fn hide_secrets(&mut self) {
        let is_secret = |what: &str| {
            what.starts_with('$')
                || ["command", "each", "header", "body", "notify", "ping"].contains(&what)
        };
        let values = self.changed.iter_mut().flat_map(|job| &mut job.values);
        for old in values
            .filter(|value| is_secret(&value.what))
            .flat_map(|value| &mut value.old)
        {
            *old = "…".into();
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct JobChange {
    pub name: JobName,
    pub schedule: String,
    /// For a removed job, the firing that will now not come.
    pub next: Option<Time>,
    /// What differs, for a changed job.
    pub differences: Vec<String>,
    /// The same, with the old and new values.
    #[serde(default)]
    pub values: Vec<Difference>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Difference {
    /// Such as `command`, an option's key, or `$` and a variable's name.
    pub what: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RevisionView {
    pub file: String,
    pub revision: u32,
    pub by: String,
    pub at: Time,
    pub message: Option<String>,
    /// It removed the file.
    pub deleted: bool,
    pub removed_jobs: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct JobDetail {
    pub job: JobView,
    /// Its schedule in words.
    pub description: String,
    /// Of URLs only the origins, and of headers only the names.
    pub options: Vec<OptionView>,
    /// With its latest firing. It is empty for a job that is in no chain.
    pub chain: Vec<ChainStep>,
    pub next: Vec<Time>,
    /// Newest first.
    pub runs: Vec<RunView>,
    /// Of a job that `PUT` has made: what to pass as `If-Match`.
    #[serde(default)]
    pub version: Option<String>,
    /// Of such a job, for a caller who may change it.
    #[serde(default)]
    pub definition: Option<crate::operation::JobDefinition>,
    /// Why it needs attention, if it does.
    #[serde(default)]
    pub trouble: Option<JobTrouble>,
    /// What a run on demand may set.
    #[serde(default)]
    pub params: Vec<ParamView>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ParamView {
    pub name: String,
    /// Without one, a run must set it.
    pub default: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct OptionView {
    pub key: String,
    pub value: String,
    /// `job`, `file` for the file's defaults, `team`, or `default`.
    pub source: String,
    /// The line of the file that sets it.
    pub line: Option<u32>,
}
