//! `onecron check`

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::builder::BoolishValueParser;
use onecron_core::{JobName, Problem, Time};
use onecron_node::{LocalHost, advise, files};
use onecron_schedule::{FileKind, JobSpec, Options, Schedule, Zone, check_links};
use serde::Serialize;

use crate::{connect::explained, failure::CliResult, print};

/// Warnings that are shown. A habit tends to repeat on every line.
const WARNINGS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// A cron file, a directory of them, or - for standard input
    file: PathBuf,
    /// The file has a user column, as /etc/crontab has
    #[arg(long, env = "ONECRON_SYSTEM", value_parser = BoolishValueParser::new())]
    system: bool,
    /// The time zone of jobs that name none [default: this machine's]
    #[arg(long, visible_alias = "tz", env = "ONECRON_TIMEZONE", value_name = "ZONE", value_parser = explained(Zone::named))]
    timezone: Option<Zone>,
    /// In a directory, also read this team's folder. `apply --dry-run` checks what the team may use
    #[arg(long = "team", value_name = "TEAM")]
    teams: Vec<String>,
}

#[derive(Serialize)]
struct Report {
    jobs: Vec<Entry>,
    warnings: Vec<Problem>,
}

#[derive(Serialize)]
struct Entry {
    name: JobName,
    line: u32,
    schedule: Arc<str>,
    command: String,
    stdin: Option<String>,
    user: Option<Arc<str>>,
    /// With the defaults, ours and the file's, filled in.
    options: Arc<Effective>,
    #[serde(flatten)]
    timing: Arc<Timing>,
    #[serde(skip)]
    place: String,
}

#[derive(Serialize)]
struct Effective {
    #[serde(flatten)]
    values: BTreeMap<&'static str, String>,
    #[serde(skip)]
    shown: String,
}

impl Effective {
    fn of(options: &Options) -> Self {
        let values = options.shown_without_secrets();
        let words = values
            .iter()
            .map(|(key, value)| format!("{key}={}", shlex::try_quote(value).unwrap_or_default()));
        Self {
            shown: Vec::from_iter(words).join(" "),
            values: values.into_iter().collect(),
        }
    }
}

#[derive(Serialize)]
struct Timing {
    timezone: String,
    description: String,
    next: Vec<Time>,
    #[serde(skip)]
    shown: String,
    #[serde(skip)]
    is_over: bool,
}

/// The valid files at a path, or all that is wrong there.
pub fn load(path: &Path, kind: FileKind) -> CliResult<Vec<files::Source>> {
    let (sources, warnings) = load_with_warnings(path, &[], kind)?;
    show(&warnings);
    Ok(sources)
}

fn show(warnings: &[Problem]) {
    for warning in warnings.iter().take(WARNINGS) {
        print::problem("warning", &warning.message, &warning.hint);
    }
}

fn load_with_warnings(
    path: &Path,
    teams: &[String],
    kind: FileKind,
) -> CliResult<(Vec<files::Source>, Vec<Problem>)> {
    let teams = Vec::from_iter(teams.iter().map(|team| team.as_str().into()));
    let listing = files::read(path, &teams, kind, &LocalHost::default());
    let ignored =
        |path: &PathBuf| Problem::new("ignored", files::NAMING_RULE).in_file(path.display());
    let warnings = Vec::from_iter(listing.ignored.iter().map(ignored));

    let problems = if listing.problems.is_empty() {
        check_links(listing.files.iter().map(|source| &source.file))
    } else {
        listing.problems
    };
    if problems.is_empty() {
        Ok((listing.files, warnings))
    } else {
        show(&warnings);
        Err(problems.into())
    }
}

pub fn run(args: &Args, json: bool) -> CliResult {
    let (sources, mut warnings) = load_with_warnings(
        &args.file,
        &args.teams,
        if args.system {
            FileKind::System
        } else {
            FileKind::User
        },
    )?;
    let (host, default_zone) = (
        LocalHost::default(),
        args.timezone
            .clone()
            .map_or_else(Zone::local, Ok)
            .unwrap_or_else(|unnamed| {
                warnings.push(unnamed);
                Zone::utc()
            }),
    );
    let mut timings = BTreeMap::new();
    let mut report = Report {
        jobs: Vec::new(),
        warnings,
    };

    for source in &sources {
        // Jobs with the same options share them.
        let mut effective = BTreeMap::new();
        let mut calendars = BTreeSet::new();
        let mut warnings = advise(&source.file, &host);
        for job in source.file.jobs() {
            let key = (
                job.expression().clone(),
                job.zone.clone(),
                job.options()
                    .is_follower()
                    .then(|| (job.options().followed(","), job.options().when.word())),
            );
            let timing = timings
                .entry(key)
                .or_insert_with(|| timing(&job, &default_zone).map(Arc::new))
                .clone()?;
            let over = timing.is_over.then(|| {
                Problem::new("the job will never fire again", "its years are past").at(job.line)
            });
            warnings.extend(over);
            if calendars.insert(job.options().holidays.clone()) {
                warnings.extend(
                    job.calendar_running_out(super::wall_clock().secs())
                        .map(|warning| warning.at(job.line)),
                );
            }
            let script = job.script();
            report.jobs.push(Entry {
                name: job.name.clone(),
                line: job.line,
                schedule: job.schedule.clone(),
                command: script.command,
                stdin: script.stdin,
                user: job.user.clone(),
                options: Arc::clone(
                    effective
                        .entry(job.surroundings().1)
                        .or_insert_with(|| Effective::of(job.options()).into()),
                ),
                timing,
                place: format!("{}:{}", source.file.name, job.line),
            });
        }

        warnings.sort_by_key(|warning| warning.line);
        report.warnings.extend(
            warnings
                .into_iter()
                .map(|warning| warning.in_file(source.path.display())),
        );
    }

    if json {
        print::json(&report)?;
    } else {
        print::lines(report.jobs.iter().flat_map(describe))?;
    }
    show(&report.warnings);
    print::note(format_args!(
        "{}, {}",
        print::count(report.jobs.len(), "job"),
        print::count(report.warnings.len(), "warning")
    ));
    Ok(())
}

fn timing(job: &JobSpec, default_zone: &Zone) -> Result<Timing, Problem> {
    let schedule = Schedule::of_stored(job.expression())?;
    let zone = job
        .zone
        .as_deref()
        .map_or(Ok(default_zone.clone()), Zone::named)?;
    let next: Vec<_> = schedule
        .firings(&zone, super::wall_clock().secs())
        .take(3)
        .map(|firing| Time::from_secs(firing.at))
        .collect();
    Ok(Timing {
        timezone: zone.name().to_owned(),
        description: if job.options().is_follower() {
            job.in_words()?
        } else {
            schedule.in_words()
        },
        shown: next
            .iter()
            .map(|at| onecron_core::view::in_zone(*at, &zone))
            .collect::<Vec<_>>()
            .join("  "),
        is_over: schedule.is_timed() && next.is_empty(),
        next,
    })
}

fn describe(job: &Entry) -> impl Iterator<Item = String> {
    let timed = !job.timing.next.is_empty();
    let lines = [
        Some(format!("{} ({})", job.name, job.place)),
        Some(format!(
            "  when   {}{}",
            job.timing.description,
            if timed {
                format!(" ({})", job.timing.timezone)
            } else {
                String::new()
            }
        )),
        timed.then(|| format!("  next   {}", job.timing.shown)),
        job.user.as_ref().map(|user| format!("  user   {user}")),
        Some(format!("  runs   {}", job.command)),
        job.stdin.as_ref().map(|stdin| format!("  input  {stdin}")),
        Some(format!("  with   {}", job.options.shown)),
    ];
    lines.into_iter().flatten()
}
