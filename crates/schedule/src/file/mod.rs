//! Cron files: crontab(5), with options in comments.

mod advice;
mod calendars;
mod chains;
mod command;
mod env_file;
mod http;
mod line;
mod links;
mod options;
mod params;
mod parse;
mod program;
mod raw_bytes;
mod resource;
mod setters;
mod targets;
mod team;
mod text;
mod user_column;
mod values;

use std::{collections::BTreeMap, sync::Arc};

pub use advice::advise;
pub use command::{Flags, Script};
pub use env_file::parse_env_file;
pub use http::{HttpCall, origins_of, parse_targets};
pub use links::{Size, check_links};
pub use onecron_protocol::PROGRAM_PREFIX;
pub use options::{Group, JobType, Missed, OnLost, Options, Overlap, Placement, When};
pub use parse::Parsed;
pub use raw_bytes::{raw_byte, to_bytes};
use serde::{Deserialize, Serialize};
pub use setters::Setter;
pub use targets::UrlInFile;
pub use text::{Section, decode, sections};
pub use user_column::{Host, NoHost, is_user_name, unknown_first_word};
pub use values::{parse_tag, shown_tag};

use crate::{JobName, Problem, expr::holidays, limits};

/// Whether a file has the user column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    User,
    System,
    /// Made from the jobs that a program registers. They run in its replicas, and never in a shell.
    Program,
}

/// A parsed cron file. Its jobs share its variables and options, so that its size in memory and on
/// the wire stays proportional to its text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CronFile {
    pub name: String,
    pub kind: FileKind,
    /// The text, with plain line ends and a final newline.
    pub text: String,
    /// Of `kind` and `text`.
    pub hash: u64,
    assignments: Vec<(String, String)>,
    options: Vec<Options>,
    lines: Vec<JobLine>,
    /// The first format that has all the options that it uses.
    #[serde(default)]
    pub needs_format: u8,
    /// Lines that stood before its text, where it came as one section of several.
    #[serde(default)]
    skipped_lines: u32,
    /// Its name is a team's, and so are those of its jobs. 0.1.0 allowed a slash in any file's name.
    #[serde(default)]
    is_of_team: bool,
    /// The cluster adds this when it takes a team's file.
    #[serde(default)]
    binding: Option<team::Binding>,
    #[serde(default)]
    definition: Option<Box<onecron_protocol::operation::JobDefinition>>,
}

/// What one job line says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobLine {
    pub name: JobName,
    /// Whether the name came from `name=`.
    pub named: bool,
    pub line: u32,
    /// As written, with single spaces, and a macro in lower case.
    pub schedule: Arc<str>,
    /// The schedule with its `~` ranges decided and its holidays behind it, if it has any.
    pinned: Option<Arc<str>>,
    /// From `timezone=` or `CRON_TZ`. Without one the job follows the cluster's zone.
    pub zone: Option<Arc<str>>,
    /// From the user column or `user=`.
    pub user: Option<Arc<str>>,
    /// As written, before `%` is interpreted.
    pub command: Box<str>,
    /// Changes whenever anything does that the job depends on.
    pub digest: u64,
    /// How many of the file's assignments stand above the line.
    assignments: u32,
    options: u32,
    #[serde(default)]
    pub flags: Flags,
}

impl JobLine {
    /// An expression that the job has had, with the holidays that it has now.
    pub fn with_own_holidays(&self, earlier: &Arc<str>) -> Arc<str> {
        let bare = earlier.split_once(holidays::MARK).map(|(bare, _)| bare);
        match (bare, self.holidays()) {
            (None, None) => earlier.clone(),
            (Some(bare), None) => bare.into(),
            (bare, Some(own)) => [bare.unwrap_or(earlier), holidays::MARK, own]
                .concat()
                .into(),
        }
    }

    /// Its rule for holidays, and their dates.
    pub fn holidays(&self) -> Option<&str> {
        Some(self.pinned.as_ref()?.split_once(holidays::MARK)?.1)
    }
}

impl CronFile {
    pub fn lines(&self) -> &[JobLine] {
        &self.lines
    }

    /// Its text, and each job's copy of its calendar.
    pub fn bytes(&self) -> usize {
        self.text.len()
            + self
                .lines
                .iter()
                .filter_map(JobLine::holidays)
                .map(str::len)
                .sum::<usize>()
    }

    pub fn job(self: &Arc<Self>, index: u32) -> Option<JobSpec> {
        ((index as usize) < self.lines.len()).then(|| JobSpec {
            file: self.clone(),
            index,
        })
    }

    pub fn jobs(self: &Arc<Self>) -> impl Iterator<Item = JobSpec> + '_ {
        (0..self.lines.len() as u32).filter_map(|index| self.job(index))
    }
}

/// One job of a file, cheap to clone.
#[derive(Debug, Clone)]
pub struct JobSpec {
    file: Arc<CronFile>,
    index: u32,
}

impl std::ops::Deref for JobSpec {
    type Target = JobLine;

    fn deref(&self) -> &JobLine {
        &self.file.lines[self.index as usize]
    }
}

impl JobSpec {
    pub fn file(&self) -> &Arc<CronFile> {
        &self.file
    }

    pub fn index(&self) -> u32 {
        self.index
    }

    pub fn options(&self) -> &Options {
        &self.file.options[self.options as usize]
    }

    /// The same for the jobs of a file that have the same variables and options.
    pub fn surroundings(&self) -> (u32, u32) {
        (self.assignments, self.options)
    }

    /// The expression that decides when the job fires.
    pub fn expression(&self) -> &Arc<str> {
        self.pinned.as_ref().unwrap_or(&self.schedule)
    }

    /// A warning, if its calendar has no date from 60 days after this Unix time on.
    pub fn calendar_running_out(&self, now: i64) -> Option<Problem> {
        let (name, last) = (
            self.options().holidays.as_ref()?,
            holidays::last_in(self.expression())?,
        );
        let days_left = i64::from(last.to_epoch_days()) - now.div_euclid(86_400);
        let hint = "add the coming holidays; after its last date every weekday is a business day";
        (days_left < limits::CALENDAR_NOTICE_DAYS)
            .then(|| Problem::new(format!("the calendar `{name}` ends on {last}"), hint))
    }

    pub fn is_in_process(&self) -> bool {
        self.file.kind == FileKind::Program
    }

    pub fn is_reboot(&self) -> bool {
        &*self.schedule == "@reboot"
    }

    /// When it fires, in plain English.
    pub fn in_words(&self) -> Result<String, Problem> {
        let options = self.options();
        let (all, any) = (options.followed(" and "), options.followed(" or "));
        Ok(match (options.when, options.is_join()) {
            _ if !options.is_follower() => {
                crate::Schedule::of_stored(self.expression())?.in_words()
            }
            (When::Success, false) => format!("when {all} succeeds"),
            (When::Success, true) => format!("when {all} have succeeded"),
            (When::Failure, _) => format!("when {any} has not succeeded"),
            (When::Always, false) => format!("when {all} has ended, in whatever way"),
            (When::Always, true) => format!("when {all} have ended, in whatever way"),
        })
    }

    pub fn is_manual(&self) -> bool {
        &*self.schedule == "@manual"
    }

    /// For an `@delay` job, the time from the end of one run to the next.
    pub fn delay(&self) -> Option<std::time::Duration> {
        crate::parse_duration(self.schedule.strip_prefix("@delay ")?).ok()
    }

    /// Whether each node runs its own copy of a firing.
    pub fn runs_everywhere(&self) -> bool {
        self.options().every_node || self.is_reboot()
    }

    /// The variables set above the job's line, each with its last value.
    pub fn env(&self) -> BTreeMap<&str, &str> {
        self.assignments_above().collect()
    }

    pub fn var(&self, name: &str) -> Option<&str> {
        self.assignments_above()
            .rfind(|(key, _)| *key == name)
            .map(|(_, value)| value)
    }

    fn assignments_above(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.file.assignments[..self.assignments as usize]
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The command as every view and search may use it. A command's input, and all of a URL but its
    /// origin, may hold a password.
    pub fn shown_command(&self) -> String {
        let command = self.script().command;
        match self.options().kind {
            JobType::Shell => command,
            JobType::Http => HttpCall::parse(&command)
                .map(|call| call.to_string())
                .unwrap_or_default(),
        }
    }

    /// What the shell is given.
    pub fn script(&self) -> Script {
        match self.options().kind {
            JobType::Shell => Script::split(&self.command),
            // URLs are full of percent signs.
            JobType::Http => Script {
                command: self.command.replace("\\%", "%"),
                stdin: None,
            },
        }
    }
}
