//! A job that was made through the API. It is a file of its own, whose name has a `#`, as no job's can.

use std::sync::Arc;

use onecron_protocol::{PROGRAM_PREFIX, operation::JobDefinition, team_in};

use super::{CronFile, FileKind, JobSpec, NoHost, Parsed, Section, program::check_texts};
use crate::{JobName, Problem, check_name};

const MARK: char = '#';

impl CronFile {
    /// `a/b` lives in `a/#b` if `a` is a team, and in `a#b` if it is a program.
    pub fn name_for_resource(job: &str) -> String {
        match job.rsplit_once('/') {
            Some((program, name)) if job.starts_with(PROGRAM_PREFIX) => {
                format!("{program}{MARK}{name}")
            }
            Some((team, name)) => format!("{team}/{MARK}{name}"),
            None => format!("{MARK}{job}"),
        }
    }

    pub fn of_resource(job: &JobName, definition: JobDefinition) -> Parsed {
        let placed = |problem: Problem| {
            Problem {
                line: None,
                ..problem
            }
            .in_file(format_args!("job {job}"))
        };
        let (file, kind, text, command) =
            write(job, &definition).map_err(|problem| vec![placed(problem)])?;

        let section = Section {
            name: None,
            kind: Some(kind),
            text: &text,
            skipped_lines: 0,
        };
        let parsed = section.parse(&file, kind, &NoHost);
        let parsed = parsed.map_err(|problems| Vec::from_iter(problems.into_iter().map(placed)))?;
        if !matches!(parsed.lines(), [line] if line.name == *job && *line.command == *command) {
            let hint =
                "start the command with a program's name, and leave `name=` out of the options";
            return Err(vec![placed(Problem::new(
                "its command or its name could be taken for something else",
                hint,
            ))]);
        }

        // A deploy changes the program's own jobs without a look at these, and could break the link.
        let has_link = |job: JobSpec| job.options().is_follower() || job.options().group.is_some();
        if kind == FileKind::Program && parsed.jobs().any(has_link) {
            let problem = Problem::new(
                "a job with a `handler` cannot have `after` or `group`",
                "bound its runs with the processes' max_running",
            );
            return Err(vec![placed(problem)]);
        }

        Ok(Arc::new(Self {
            name: Self::name_for_resource(job),
            definition: Some(definition.into()),
            ..Arc::unwrap_or_clone(parsed)
        }))
    }

    /// Of a job that was made through the API.
    pub fn definition(&self) -> Option<&JobDefinition> {
        self.definition.as_deref()
    }

    /// Changes with its content.
    pub fn version(&self) -> String {
        format!("{:016x}", self.hash)
    }

    /// For in-process jobs: the file of the program that runs them.
    pub fn program(&self) -> &str {
        self.name
            .split_once(MARK)
            .map_or(&self.name, |(program, _)| program)
    }
}

impl JobSpec {
    /// The job of its program whose code it runs, if that is not itself.
    pub fn handler(&self) -> Option<JobName> {
        let handler = self.file.definition()?.handler.as_ref()?;
        format!("{}/{handler}", self.file.program()).parse().ok()
    }
}

/// Returns the name and the kind under which to parse the text, the text, and the command that is in it.
fn write(
    job: &JobName,
    definition: &JobDefinition,
) -> Result<(String, FileKind, String, String), Problem> {
    let JobDefinition {
        schedule,
        timezone,
        options,
        command,
        http,
        handler,
        params,
    } = definition;
    let timezone = timezone.as_deref().unwrap_or_default();
    let (owner, name) = job.rsplit_once('/').unwrap_or(("", job));
    let is_of_program = job.starts_with(PROGRAM_PREFIX);

    let (command, kind_option) = match (command, http, handler) {
        (Some(command), None, None) if !is_of_program => (command.trim().replace('%', "\\%"), ""),
        (None, Some(call), None) if !is_of_program => (call.trim().to_owned(), "type=http"),
        (None, None, Some(handler)) if is_of_program && !owner.is_empty() => {
            check_name("handler", &format!("{owner}/{handler}"))?;
            (format!("(in-process) {handler}"), "")
        }
        _ => {
            let hint = "give a job named app:PROGRAM/NAME a `handler`, and any other a `command` or `http`";
            return Err(Problem::new("it does not say what to run", hint));
        }
    };
    let params = params_option(params.iter())?;
    check_texts(schedule, &[options, timezone, &command, &params])?;

    let text = format!(
        "CRON_TZ={timezone}\n# onecron: name={name} {kind_option} {params} {options}\n{schedule} {command}\n"
    );
    if is_of_program {
        return Ok((owner.into(), FileKind::Program, text, command));
    }
    if team_in(job).is_some_and(|team| team != owner) {
        return Err(Problem::new(
            "its name has more than one slash",
            "use NAME, or TEAM/NAME for a team's",
        ));
    }
    Ok((
        CronFile::name_for_resource(job),
        FileKind::User,
        text,
        command,
    ))
}

fn params_option<'a>(
    params: impl Iterator<Item = (&'a String, &'a String)>,
) -> Result<String, Problem> {
    let mut pairs = Vec::new();
    for (name, value) in params {
        if name.contains([',', '=']) || value.contains([',', '\0']) {
            return Err(Problem::new(
                format!(
                    "the parameter `{}` has a comma or a NUL byte",
                    onecron_protocol::excerpt(name)
                ),
                "pass an id, and look the rest up",
            ));
        }
        pairs.push(format!("{name}={value}"));
    }
    if pairs.is_empty() {
        return Ok(String::new());
    }
    let list = pairs.join(",");
    let quoted = shlex::try_quote(&list)
        .map_err(|_| Problem::new("a parameter has a NUL byte", "remove it"))?;
    Ok(format!("params={quoted}"))
}
