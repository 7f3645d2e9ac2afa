//! The jobs that a program registers, as a file of the job set.
//!
//! Their file, names and groups all start with [`PROGRAM_PREFIX`], which no cron file may use. So
//! whoever may register them can neither replace a shell job, nor start one, nor take its slots.

use std::{fmt::Write, sync::Arc};

use onecron_protocol::{
    PROGRAM_PREFIX,
    operation::{JobPlan, ProgramJob, ProgramPlan},
};

use super::{CronFile, FileKind, JobSpec, JobType, NoHost, Options, Parsed, Section};
use crate::{JobName, Problem, Schedule, check_name};

/// Lines of the file for each job.
const LINES: u32 = 3;

impl CronFile {
    /// Its lines are in the order of `jobs`.
    pub fn of_program(program: &str, jobs: &[ProgramJob]) -> Parsed {
        if program.matches('/').count() > 1 || check_name("program", program).is_err() {
            let hint = "use letters, digits and - _ .";
            return Err(vec![Problem::new(
                format!("`{program}` is not a valid program name"),
                hint,
            )]);
        }

        let of_job = |job: &ProgramJob, problem: Problem| {
            Problem {
                line: None,
                ..problem
            }
            .in_file(format_args!("job {}", job.name))
        };

        let mut text = String::new();
        for job @ ProgramJob {
            name,
            schedule,
            options,
            timezone,
        } in jobs
        {
            check(job).map_err(|problem| vec![of_job(job, problem)])?;
            let _ = writeln!(
                text,
                "CRON_TZ={timezone}\n# onecron: name={name} {options}\n{schedule} (in-process)"
            );
        }

        let section = Section {
            name: None,
            kind: Some(FileKind::Program),
            text: &text,
            skipped_lines: 0,
        };

        let placed = |problem: Problem| match problem
            .line
            .and_then(|line| jobs.get(((line - 1) / LINES) as usize))
        {
            Some(job) => of_job(job, problem),
            None => problem,
        };

        section
            .parse(
                &format!("{PROGRAM_PREFIX}{program}"),
                FileKind::Program,
                &NoHost,
            )
            .map_err(|problems| problems.into_iter().map(placed).collect())
    }
}

impl CronFile {
    /// What a process must know of a program's file.
    pub fn plan(self: &Arc<Self>) -> ProgramPlan {
        ProgramPlan {
            file: self.name.clone(),
            hash: self.hash,
            jobs: self.jobs().map(|job| job.plan()).collect(),
        }
    }
}

impl JobSpec {
    pub fn plan(&self) -> JobPlan {
        let options = self.options();
        JobPlan {
            name: self.name.clone(),
            timeout: options.timeout,
            lists_items: options.each.is_some(),
            params: options.params.clone(),
            digest: self.digest,
            handler: self.handler(),
        }
    }
}

fn check(job: &ProgramJob) -> Result<(), Problem> {
    check_name("job", &job.name)?;
    check_texts(&job.schedule, &[&job.options, &job.timezone])
}

/// Checks what is about to be written into the lines of a file.
pub(super) fn check_texts(schedule: &str, others: &[&str]) -> Result<(), Problem> {
    if others
        .iter()
        .chain([&schedule])
        .any(|text| text.contains(['\n', '\r', '\0']))
    {
        return Err(Problem::new(
            "one of its texts has a line break or a NUL byte",
            "write each on one line",
        ));
    }

    if schedule.trim().eq_ignore_ascii_case("@reboot") {
        return Err(Problem::new(
            "@reboot is for cron files",
            "do that work when the program starts",
        ));
    }
    schedule.parse::<Schedule>().map(drop)
}

/// Moves a program's job, and what it refers to, into the program's namespace. Returns its full name.
pub(super) fn confine(
    file: &str,
    name: &JobName,
    options: &mut Options,
) -> Result<JobName, Problem> {
    if options.kind != JobType::Shell || options.user.is_some() || options.env_file.is_some() {
        return Err(Problem::new(
            "`type`, `user` and `env-file` are for cron files",
            "remove them",
        ));
    }
    let full = |name: &str| format!("{file}/{name}").parse::<JobName>();
    let followed: Result<_, _> = options.after().map(|name| full(name)).collect();
    options.follow(followed?);
    if let Some(group) = &mut options.group {
        group.name = full(&group.name)?.to_string();
    }
    full(name)
}

/// Refuses a cron file's job that reaches into the programs' namespace.
pub(super) fn keep_out(
    file: &str,
    name: Option<&JobName>,
    options: &Options,
) -> Result<(), Problem> {
    let group = options.group.as_ref().map(|group| group.name.as_str());
    let names = [Some(file), name.map(|name| &**name), group];
    match names
        .into_iter()
        .flatten()
        .chain(options.after().map(|name| &**name))
        .find(|name| name.starts_with(PROGRAM_PREFIX))
    {
        Some(name) => Err(Problem::new(
            format!("`{name}` starts with `{PROGRAM_PREFIX}`, which is kept for in-process jobs"),
            "choose another name",
        )),
        None => Ok(()),
    }
}
