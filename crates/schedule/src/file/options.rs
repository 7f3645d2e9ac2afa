//! The options in `# onecron:` comments.

use std::{fmt, time::Duration};

use chrono::NaiveTime;
use onecron_protocol::{Param, excerpt};
use serde::{Deserialize, Serialize};

use super::{
    http::{origins_of, parse_header},
    params, targets,
    user_column::is_user_name,
    values::{
        count, group, one_of, parse_tag, placement, predecessors, time_of_day, time_zone, unknown,
        zone_of_nodes,
    },
};
use crate::{JobName, Problem, expr::holidays::OnHoliday, limits, parse_duration};

/// What happens to a firing while an earlier run is still going.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overlap {
    #[default]
    Skip,
    Queue,
    Replace,
    Allow,
}

/// What runs after an outage.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Missed {
    #[default]
    Latest,
    All,
    Skip,
}

/// What happens to a run whose node died.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnLost {
    #[default]
    Skip,
    Retry,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobType {
    #[default]
    Shell,
    Http,
}

/// What the jobs before a follower must have come to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum When {
    #[default]
    Success,
    Failure,
    Always,
}

impl When {
    pub fn word(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Failure => "failure",
            Self::Always => "always",
        }
    }
}

/// The rule that orders the nodes for a firing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    #[default]
    RoundRobin,
    Random,
    Weighted,
    ResponseTime,
    LeastBusy,
    Hash(Option<String>),
    Prefer(Vec<String>),
}

/// At most `limit` runs of the jobs of a group at once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    pub limit: u32,
}

/// A job's options, with the file's defaults filled in.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    pub overlap: Overlap,
    pub missed: Missed,
    /// The outer `None` is "not given".
    deadline: Option<Option<Duration>>,
    pub min_interval: Option<Duration>,
    pub timeout: Option<Duration>,
    pub jitter: Option<Duration>,
    pub retries: u32,
    backoff: Option<Duration>,
    pub on_lost: OnLost,
    pub placement: Placement,
    pub tags: Vec<(String, String)>,
    pub zone: Option<String>,
    pub group: Option<Group>,
    pub shards: Option<u32>,
    pub each: Option<String>,
    pub every_node: bool,
    /// The first that it follows.
    pub(crate) after: Option<JobName>,
    pub kind: JobType,
    pub headers: Vec<(String, String)>,
    pub body: Option<String>,
    pub(crate) user: Option<String>,
    pub env_file: Option<String>,
    pub notify: Option<String>,
    pub ping: Option<String>,
    /// The name of its calendar.
    #[serde(default)]
    pub holidays: Option<String>,
    #[serde(default)]
    pub(crate) on_holiday: OnHoliday,
    /// Empty if only 0 is success.
    #[serde(default)]
    ok_exit: Vec<i32>,
    #[serde(default)]
    pub warn_after: Option<Duration>,
    /// Seconds after midnight, in the job's zone.
    #[serde(default)]
    pub expect_by: Option<u32>,
    #[serde(default)]
    pub params: Vec<Param>,
    #[serde(default)]
    pub(crate) also_after: Vec<JobName>,
    #[serde(default)]
    pub when: When,
    #[serde(default)]
    pub is_async: bool,
    #[serde(default)]
    heartbeat: Option<Duration>,
}

/// Each option, with the first format that has it. A file that uses one waits until all nodes read that.
const KEYS: &[(&str, u8)] = &[
    ("name", 1),
    ("overlap", 1),
    ("missed", 1),
    ("deadline", 1),
    ("min-interval", 1),
    ("timeout", 1),
    ("jitter", 1),
    ("retries", 1),
    ("backoff", 1),
    ("on-lost", 1),
    ("placement", 1),
    ("tags", 1),
    ("zone", 1),
    ("group", 1),
    ("shards", 1),
    ("each", 1),
    ("on", 1),
    ("after", 1),
    ("type", 1),
    ("header", 1),
    ("body", 1),
    ("user", 1),
    ("env-file", 1),
    ("notify", 1),
    ("ping", 1),
    ("timezone", 2),
    ("holidays", 2),
    ("on-holiday", 2),
    ("ok-exit", 2),
    ("warn-after", 2),
    ("expect-by", 2),
    ("params", 2),
    ("when", 2),
    ("async", 2),
    ("heartbeat", 2),
];

/// `None` if there is no such option.
pub(crate) fn first_format_with(key: &str) -> Option<u8> {
    KEYS.iter()
        .find(|(known, _)| *known == key)
        .map(|(_, format)| *format)
}

/// One `key=value`, with the key in lower case.
pub(crate) type Setting = (String, String);

/// Splits the text of an options comment as a shell would, with nothing expanded.
pub(crate) fn settings(text: &str) -> Result<Vec<Result<Setting, Problem>>, Problem> {
    let words = shlex::split(text).ok_or_else(|| {
        Problem::new(
            "the options have a quote that is not closed",
            "close it on the same line",
        )
    })?;
    let setting = |word: String| match word.split_once('=') {
        Some((key, value)) if !key.is_empty() => {
            Ok((key.to_lowercase().replace('_', "-"), value.to_owned()))
        }
        _ => Err(Problem::new(
            format!("`{}` is not an option", excerpt(&word)),
            "write key=value with no spaces around the =, and quote a value that has spaces",
        )),
    };
    Ok(words.into_iter().map(setting).collect())
}

impl Options {
    /// How late a firing may start.
    pub fn deadline(&self) -> Option<Duration> {
        self.deadline
            .unwrap_or((self.missed != Missed::All).then_some(Duration::from_secs(3600)))
    }

    /// For a job whose next firing would not come sooner for one that is missed.
    pub(crate) fn waive_default_deadline(&mut self) {
        self.deadline.get_or_insert(None);
    }

    /// The wait before the first retry.
    pub fn backoff(&self) -> Duration {
        self.backoff.unwrap_or(Duration::from_secs(10))
    }

    /// For an HTTP job with `async=true`: how long its service may go without reporting.
    pub fn longest_silence(&self) -> Option<Duration> {
        self.is_async
            .then(|| self.heartbeat.unwrap_or(Duration::from_mins(10)))
    }

    /// The jobs that it follows.
    pub fn after(&self) -> impl Iterator<Item = &JobName> {
        self.after.iter().chain(&self.also_after)
    }

    pub fn is_follower(&self) -> bool {
        self.after.is_some()
    }

    /// Whether it follows several jobs.
    pub fn is_join(&self) -> bool {
        !self.also_after.is_empty()
    }

    /// Their names, with something between them.
    pub fn followed(&self, between: &str) -> String {
        Vec::from_iter(self.after().map(|name| &**name)).join(between)
    }

    pub(crate) fn follow(&mut self, names: Vec<JobName>) {
        let mut names = names.into_iter();
        (self.after, self.also_after) = (names.next(), names.collect());
    }

    pub fn is_success(&self, exit_code: i32) -> bool {
        exit_code == 0 || self.ok_exit.contains(&exit_code)
    }

    /// The variables of its `env-file` that hold a URL for `notify` or `ping`.
    pub fn url_variables(&self) -> impl Iterator<Item = &str> {
        self.notify
            .iter()
            .chain(&self.ping)
            .flat_map(|list| targets::variables(list))
    }

    /// Each option that has a value, as it could be written.
    pub fn shown(&self) -> Vec<(&'static str, String)> {
        let word = |choice: &dyn fmt::Debug| Some(format!("{choice:?}").to_lowercase());
        let period = |period: Option<Duration>| period.map(onecron_protocol::span);
        let list = |pairs: &[(String, String)], between: &str| {
            let texts = pairs.iter().map(|(key, value)| {
                if value.is_empty() {
                    key.clone()
                } else {
                    format!("{key}{between}{value}")
                }
            });
            Some(Vec::from_iter(texts).join(",")).filter(|list| !list.is_empty())
        };

        let all = [
            ("overlap", word(&self.overlap)),
            ("missed", word(&self.missed)),
            ("deadline", period(self.deadline())),
            ("min-interval", period(self.min_interval)),
            ("timeout", period(self.timeout)),
            ("jitter", period(self.jitter)),
            ("retries", Some(self.retries.to_string())),
            ("backoff", period(Some(self.backoff()))),
            ("on-lost", word(&self.on_lost)),
            ("placement", Some(self.placement.to_string())),
            ("tags", list(&self.tags, "=")),
            ("zone", self.zone.clone()),
            (
                "group",
                self.group
                    .as_ref()
                    .map(|group| format!("{}:{}", group.name, group.limit)),
            ),
            ("shards", self.shards.map(|count| count.to_string())),
            ("each", self.each.clone()),
            ("on", self.every_node.then(|| "every-node".into())),
            ("after", self.is_follower().then(|| self.followed(","))),
            ("when", self.is_follower().then(|| self.when.word().into())),
            ("type", word(&self.kind)),
            ("header", list(&self.headers, ": ")),
            ("body", self.body.clone()),
            ("async", self.is_async.then(|| "true".into())),
            ("heartbeat", period(self.longest_silence())),
            ("env-file", self.env_file.clone()),
            ("notify", self.notify.clone()),
            ("ping", self.ping.clone()),
            (
                "ok-exit",
                (!self.ok_exit.is_empty())
                    .then(|| Vec::from_iter(self.ok_exit.iter().map(i32::to_string)).join(",")),
            ),
            ("warn-after", period(self.warn_after)),
            (
                "expect-by",
                self.expect_by
                    .and_then(|seconds| NaiveTime::from_num_seconds_from_midnight_opt(seconds, 0))
                    .map(|time| time.to_string()),
            ),
            ("params", params::shown(&self.params)),
            ("holidays", self.holidays.clone()),
            (
                "on-holiday",
                self.holidays
                    .as_ref()
                    .map(|_| self.on_holiday.word().into()),
            ),
        ];
        all.into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .collect()
    }

    /// The same, with only the names of headers and the origins of URLs.
    pub fn shown_without_secrets(&self) -> Vec<(&'static str, String)> {
        let origins =
            |list: &Option<String>| Some(origins_of(&targets::split(list.as_deref()?)).join(","));
        let headers = self
            .headers
            .iter()
            .map(|(name, _)| (name.clone(), "…".into()))
            .collect();
        let body = self.body.as_ref().map(|_| "…".into());
        Self {
            headers,
            body,
            notify: origins(&self.notify),
            ping: origins(&self.ping),
            ..self.clone()
        }
        .shown()
    }

    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<(), Problem> {
        // `none` lets a job switch off what the file's defaults switched on.
        let given = Some(value).filter(|value| !value.eq_ignore_ascii_case("none"));
        let period = || {
            Ok::<_, Problem>(
                given
                    .map(parse_duration)
                    .transpose()?
                    .filter(|period| !period.is_zero()),
            )
        };

        let url = || given.map(targets::parse).transpose();
        if value.is_empty() && first_format_with(key).is_some() {
            return Err(Problem::new(
                format!("`{key}` has no value"),
                format!("write it right after `{key}=`"),
            ));
        }

        match key {
            "overlap" => {
                use Overlap::*;
                self.overlap = one_of(
                    key,
                    value,
                    [
                        ("skip", Skip),
                        ("queue", Queue),
                        ("replace", Replace),
                        ("allow", Allow),
                    ],
                )?;
            }
            "missed" => {
                self.missed = one_of(
                    key,
                    value,
                    [
                        ("latest", Missed::Latest),
                        ("all", Missed::All),
                        ("skip", Missed::Skip),
                    ],
                )?;
            }
            "on-lost" => {
                self.on_lost = one_of(
                    key,
                    value,
                    [("skip", OnLost::Skip), ("retry", OnLost::Retry)],
                )?
            }
            "on" => self.every_node = one_of(key, value, [("one", false), ("every-node", true)])?,
            "type" => {
                self.kind = one_of(
                    key,
                    value,
                    [("shell", JobType::Shell), ("http", JobType::Http)],
                )?
            }
            "deadline" => self.deadline = Some(period()?),
            "min-interval" => self.min_interval = period()?,
            "timeout" => self.timeout = period()?,
            "jitter" => self.jitter = period()?,
            "backoff" => self.backoff = Some(period()?.unwrap_or_default()),
            "retries" => self.retries = count(key, value, 0, limits::RETRIES)?,
            "shards" => {
                self.shards = given
                    .map(|n| count(key, n, 1, limits::SHARDS))
                    .transpose()?
            }
            "placement" => self.placement = placement(value)?,
            "tags" => {
                self.tags = given
                    .iter()
                    .flat_map(|tags| tags.split(','))
                    .map(parse_tag)
                    .collect::<Result<_, _>>()?
            }
            "zone" => self.zone = given.map(zone_of_nodes).transpose()?,
            // The job's line keeps it, as it does `CRON_TZ`.
            "timezone" => drop(time_zone(value)?),
            "group" => self.group = given.map(group).transpose()?,
            "each" => self.each = given.map(str::to_owned),
            "after" => self.follow(predecessors(value)?),
            "when" => {
                self.when = one_of(
                    key,
                    value,
                    [When::Success, When::Failure, When::Always].map(|when| (when.word(), when)),
                )?
            }
            "header" => self.headers.push(parse_header(value)?),
            "async" => self.is_async = one_of(key, value, [("true", true), ("false", false)])?,
            "heartbeat" => {
                self.heartbeat = period()?.filter(|period| *period >= Duration::from_secs(1));
                if self.heartbeat.is_none() {
                    return Err(Problem::new(
                        "`heartbeat` is too short",
                        "give the longest time between two reports, from 1s",
                    ));
                }
            }
            "body" => self.body = Some(value.to_owned()),
            "user" if is_user_name(value) => self.user = Some(value.to_owned()),
            "user" => {
                return Err(Problem::new(
                    format!("`{value}` is not a user name"),
                    "name an account on the nodes",
                ));
            }
            "env-file" if given.is_none_or(|path| path.starts_with('/')) => {
                self.env_file = given.map(str::to_owned)
            }
            "env-file" => {
                return Err(Problem::new(
                    format!("env-file `{value}` is a relative path"),
                    "give its path from /",
                ));
            }
            "notify" => self.notify = url()?,
            "ping" => self.ping = url()?,
            "ok-exit" => {
                let codes = given.iter().flat_map(|codes| codes.split(','));
                self.ok_exit = codes
                    .map(|code| Ok(count(key, code.trim(), 0, 255)? as i32))
                    .collect::<Result<_, Problem>>()?;
                if !self.ok_exit.is_empty() && !self.ok_exit.contains(&0) {
                    return Err(Problem::new(
                        "`ok-exit` leaves out 0",
                        format!("write ok-exit=0,{}", excerpt(value)),
                    ));
                }
            }
            "warn-after" => self.warn_after = period()?,
            "params" => self.params = given.map(params::parse).transpose()?.unwrap_or_default(),
            "expect-by" => self.expect_by = given.map(time_of_day).transpose()?,
            "holidays" => self.holidays = given.map(str::to_lowercase),
            "on-holiday" => self.on_holiday = one_of(key, value, OnHoliday::WORDS)?,
            _ => {
                let known: Vec<_> = KEYS.iter().map(|(known, _)| *known).collect();
                return Err(unknown(&format!("option `{}`", excerpt(key)), key, &known));
            }
        }
        Ok(())
    }

    /// Refuses options that contradict each other or the schedule.
    pub(crate) fn check(&self, schedule: &str) -> Result<(), Problem> {
        let everywhere = self.every_node || schedule == "@reboot";
        let fan_outs = [self.shards.is_some(), self.each.is_some(), everywhere]
            .into_iter()
            .filter(|on| *on)
            .count();
        let (message, hint) = if self.after.is_some() && schedule != "@after" {
            (
                "a job with `after=` has no schedule of its own",
                "write @after in place of the schedule",
            )
        } else if self.after.is_none() && schedule == "@after" {
            (
                "@after does not say after what",
                "write `# onecron: after=JOB` above the line",
            )
        } else if self.after.is_none() && self.when != When::Success {
            (
                "`when` is for a job that follows others",
                "add after=JOB, and write @after in place of the schedule",
            )
        } else if self
            .warn_after
            .zip(self.timeout)
            .is_some_and(|(warning, timeout)| warning >= timeout)
        {
            (
                "`timeout` would end the run before `warn-after` warns of it",
                "make warn-after shorter, or write warn-after=none",
            )
        } else if everywhere && schedule.starts_with("@delay ") {
            (
                "`@delay` counts from one run's end, and `on=every-node` makes many",
                "use @every",
            )
        } else if !matches!(schedule, "@manual" | "@after")
            && self.params.iter().any(|param| param.default.is_none())
        {
            (
                "the schedule starts the job without parameters, and one of its `params` has no default",
                "write params=NAME=value, or @manual in place of the schedule",
            )
        } else if self.env_file.is_none() && self.url_variables().next().is_some() {
            (
                "a `${NAME}` in `notify` or `ping` comes from the job's env-file, and it has none",
                "add env-file=PATH, or write the URL out",
            )
        } else if self.is_async && (self.kind != JobType::Http || self.each.is_some()) {
            (
                "`async=true` is for HTTP jobs without `each`",
                "add type=http, or write async=false",
            )
        } else if fan_outs > 1 {
            (
                "`shards`, `each` and `on=every-node` (or @reboot) exclude each other",
                "keep one of them",
            )
        } else {
            return Ok(());
        };
        Err(Problem::new(message, hint))
    }
}

impl Placement {
    /// The rule's name, without its argument.
    pub fn word(&self) -> &'static str {
        match self {
            Self::RoundRobin => "round-robin",
            Self::Random => "random",
            Self::Weighted => "weighted",
            Self::ResponseTime => "response-time",
            Self::LeastBusy => "least-busy",
            Self::Hash(_) => "hash",
            Self::Prefer(_) => "prefer",
        }
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hash(Some(key)) => write!(f, "hash:{key}"),
            Self::Prefer(names) => write!(f, "prefer:{}", names.join(",")),
            _ => f.write_str(self.word()),
        }
    }
}
