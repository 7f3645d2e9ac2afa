//! Reads a cron file line by line, and goes on after an error so that all are reported at once.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    CronFile, FileKind, Flags, Host, HttpCall, JobLine, JobType, Options, Overlap, Section,
    calendars::Calendars,
    command::main_program,
    line::{
        after_marker, any_directive, assignment, assignment_before_job, is_disabled_job,
        is_zone_variable, split_schedule, split_word,
    },
    options::{Setting, first_format_with, settings},
    program, team, user_column,
    values::{random_delay, time_zone},
};
use crate::{JobName, Problem, Schedule, digest, expr::tilde, limits, nearest};
use onecron_protocol::excerpt;

/// The file, or everything that is wrong with it.
pub type Parsed = Result<Arc<CronFile>, Vec<Problem>>;

impl Section<'_> {
    /// Parses the section. `name` and `kind` apply unless the text gives its own.
    pub fn parse(&self, name: &str, kind: FileKind, host: &dyn Host) -> Parsed {
        let kind = self.kind.unwrap_or(kind);
        let name = self.name.as_deref().unwrap_or(name);
        let is_of_team = team::check_file_name(name).map_err(|problem| vec![problem])?;
        let mut parser = Parser::new(
            CronFile {
                name: name.to_owned(),
                is_of_team,
                binding: None,
                definition: None,
                kind,
                text: self.text.to_owned(),
                hash: digest((kind, self.text)),
                assignments: Vec::new(),
                options: Vec::new(),
                lines: Vec::new(),
                needs_format: 0,
                skipped_lines: self.skipped_lines,
            },
            self.kind.is_some(),
            host,
        );
        for (line, number) in self.text.lines().zip(self.skipped_lines + 1..) {
            // Files joined with `cat` carry their BOMs into the middle.
            if let Err(problem) = parser.line(line.trim_start_matches('\u{feff}').trim(), number) {
                parser.problems.push(problem.at(number));
            }
            if parser.problems.len() >= limits::PROBLEMS {
                let message = format!(
                    "there are {} errors up to here, so the rest was not read",
                    limits::PROBLEMS
                );
                parser.problems.truncate(limits::PROBLEMS);
                parser
                    .problems
                    .push(Problem::new(message, "check that this is a cron file").at(number));
                return Err(parser.problems);
            }
            if parser.file.lines.len() > limits::JOBS {
                let hint = format!("a cluster holds at most {} jobs", limits::JOBS);
                return Err(vec![Problem::new("too many jobs", hint).at(number)]);
            }
        }
        parser.finish()
    }
}

/// Options that wait for the job below them.
struct Pending {
    line: u32,
    name: Option<JobName>,
    settings: Vec<Setting>,
    /// A job that is commented out has followed them.
    disabled: bool,
}

struct Parser<'a> {
    file: CronFile,
    declared: bool,
    host: &'a dyn Host,
    problems: Vec<Problem>,
    defaults: Options,
    /// The defaults name an overlap policy.
    has_default_overlap: bool,
    has_default_jitter: bool,
    random_delay: Option<Duration>,
    pending: Option<Pending>,
    calendars: Calendars,
    zone: Option<Arc<str>>,
    /// The hash and size of each variable now set, and their sums.
    env: BTreeMap<String, (u64, usize)>,
    env_sum: (u64, usize),
    /// Schedules already found valid. Large files repeat a few.
    schedules: BTreeSet<Arc<str>>,
    options: BTreeMap<u64, u32>,
    /// The first line of each name, and how many jobs would have it.
    names: BTreeMap<JobName, (u32, u32)>,
}

impl<'a> Parser<'a> {
    fn new(file: CronFile, declared: bool, host: &'a dyn Host) -> Self {
        Self {
            file,
            declared,
            host,
            problems: Vec::new(),
            defaults: Options::default(),
            has_default_overlap: false,
            has_default_jitter: false,
            random_delay: None,
            pending: None,
            calendars: Calendars::default(),
            zone: None,
            env: BTreeMap::new(),
            env_sum: (0, 0),
            schedules: BTreeSet::new(),
            options: BTreeMap::new(),
            names: BTreeMap::new(),
        }
    }

    fn finish(mut self) -> Parsed {
        if let Some(pending) = self.pending.filter(|pending| !pending.disabled) {
            let problem = Problem::new(
                "these options have no job below them",
                "move them above their job",
            );
            self.problems.push(problem.at(pending.line));
        }
        self.problems.sort_by_key(|problem| problem.line);
        self.file.lines.shrink_to_fit();
        if self.problems.is_empty() {
            Ok(Arc::new(self.file))
        } else {
            Err(self.problems)
        }
    }

    fn line(&mut self, line: &str, number: u32) -> Result<(), Problem> {
        let directive = any_directive(line);
        if line.is_empty() || directive.is_some() {
            // Options above a job that is commented out went out with it.
            self.pending.take_if(|pending| pending.disabled);
        }

        if line.is_empty() || (line.starts_with('#') && directive.is_none()) {
            return self.comment(line);
        }
        if let Err(problem) = check_text(line) {
            self.pending = None;
            return Err(problem);
        }

        if let Some((kind, rest)) = directive {
            return self.directive(&kind.to_lowercase(), rest, number);
        }
        if let Some((name, value, job)) = assignment_before_job(line) {
            return self.job_after_assignment(name, value, job, number);
        }
        match assignment(line) {
            Some(found) => found.and_then(|(name, value)| self.assign(name, value)),
            None => self.job(line, number),
        }
    }

    /// robfig's cron takes a zone in front of a schedule. To other crons the whole line is a variable.
    fn job_after_assignment(
        &mut self,
        name: &str,
        value: &str,
        job: &str,
        number: u32,
    ) -> Result<(), Problem> {
        if !is_zone_variable(name) {
            return Err(Problem::new(
                format!(
                    "this line may set `{name}` to all that follows, or be a variable and a job"
                ),
                "give the job a line of its own, or put the whole value in quotes",
            ));
        }

        let options = self.pending.iter().flat_map(|pending| &pending.settings);
        if options.into_iter().any(|(key, _)| key == "timezone") {
            self.pending = None;
            return Err(Problem::new(
                "the job has two time zones",
                format!("remove `{name}=` or `timezone=`"),
            ));
        }
        self.job_setting(("timezone".into(), value.into()), number)
            .inspect_err(|_| self.pending = None)?;
        self.job(job, number)
    }

    fn comment(&mut self, line: &str) -> Result<(), Problem> {
        let first_key = after_marker(line)
            .and_then(|rest| rest.split_once('='))
            .map(|(key, _)| key.trim());
        if first_key.is_some_and(|key| {
            first_format_with(key.trim_start_matches("defaults").trim_start()).is_some()
        }) {
            return Err(Problem::new(
                "these options lack their colon",
                "write `# onecron:` or `# onecron defaults:`",
            ));
        }
        if let Some(pending) = &mut self.pending {
            pending.disabled |= is_disabled_job(line);
        }
        Ok(())
    }

    fn directive(&mut self, kind: &str, text: &str, number: u32) -> Result<(), Problem> {
        if kind == "calendar" {
            return self.calendars.add(text);
        }
        if !matches!(kind, "" | "defaults") {
            return match nearest(kind, ["defaults", "file", "calendar"])
                .filter(|near| *near != kind)
            {
                Some(near) => Err(Problem::new(
                    format!("unknown `# onecron {kind}:`"),
                    format!("did you mean `{near}`?"),
                )),
                None => Ok(()),
            };
        }

        for setting in settings(text)? {
            if let Some(format) = setting
                .as_ref()
                .ok()
                .and_then(|(key, _)| first_format_with(key))
            {
                self.file.needs_format = self.file.needs_format.max(format);
            }
            let taken = setting.and_then(|setting| match kind {
                "" => self.job_setting(setting, number),
                _ => self.default_setting(setting),
            });
            self.problems
                .extend(taken.err().map(|problem| problem.at(number)));
        }
        Ok(())
    }

    fn default_setting(&mut self, (key, value): Setting) -> Result<(), Problem> {
        if matches!(key.as_str(), "name" | "after" | "when") {
            return Err(Problem::new(
                format!("`{key}` cannot be a default"),
                "give it to one job with `# onecron:`",
            ));
        }
        if key == "timezone" {
            self.zone = time_zone(&value)?;
        }
        self.has_default_overlap |= key == "overlap";
        self.has_default_jitter |= key == "jitter";
        self.defaults.set(&key, &value)
    }

    fn job_setting(&mut self, (key, value): Setting, line: u32) -> Result<(), Problem> {
        let pending = self.pending.get_or_insert(Pending {
            line,
            name: None,
            settings: Vec::new(),
            disabled: false,
        });

        let repeated = match key.as_str() {
            "name" => pending.name.replace(value.parse()?).is_some(),
            _ => {
                // Tried now, so that a fault is reported on this line.
                Options::default().set(&key, &value)?;
                let repeated =
                    key != "header" && pending.settings.iter().any(|(earlier, _)| *earlier == key);
                pending.settings.push((key.clone(), value));
                repeated
            }
        };

        if repeated {
            Err(Problem::new(
                format!("`{key}` is given twice for one job"),
                "keep one of the two",
            ))
        } else {
            Ok(())
        }
    }

    fn assign(&mut self, name: &str, value: &str) -> Result<(), Problem> {
        if name == "CRON_TZ" {
            self.zone = time_zone(value)?;
        }

        if name == "RANDOM_DELAY" {
            self.random_delay = random_delay(value)?;
        }

        let (hash, size) = (digest((name, value)), name.len() + value.len() + 2);
        let (old_hash, old_size) = self
            .env
            .insert(name.to_owned(), (hash, size))
            .unwrap_or_default();
        let before = self.env_sum.1;
        self.env_sum = (self.env_sum.0 ^ old_hash ^ hash, before - old_size + size);
        self.file
            .assignments
            .push((name.to_owned(), value.to_owned()));
        if self.env_sum.1 > limits::ENV_BYTES && before <= limits::ENV_BYTES {
            let hint = format!(
                "a job's variables may take {} KiB together",
                limits::ENV_BYTES >> 10
            );
            return Err(Problem::new("the variables are too large", hint));
        }
        Ok(())
    }

    fn job(&mut self, line: &str, number: u32) -> Result<(), Problem> {
        let pending = self.pending.take();
        if let Some(pending) = pending.as_ref().filter(|pending| pending.disabled) {
            return Err(Problem::new(
                format!(
                    "the options on line {} may belong to this job or to the one commented out",
                    pending.line
                ),
                "move them directly above this job, or put an empty line above it",
            ));
        }

        let (given_name, settings) = pending
            .map(|pending| (pending.name, pending.settings))
            .unwrap_or_default();
        let mut flags = Flags {
            is_quiet: line.starts_with('-'),
            ..Flags::default()
        };
        let (schedule, rest) = split_schedule(line.strip_prefix('-').unwrap_or(line))?;
        let schedule = self.valid(&schedule)?;
        let in_process = self.file.kind == FileKind::Program;
        let (column, command) = if in_process {
            (None, rest)
        } else {
            user_column::split(rest, self.file.kind, self.declared, self.host)?
        };

        let command = flags.take(command);
        if command.starts_with('-') {
            return Err(Problem::new(
                format!(
                    "the command starts with `{}`, which the shell would take for its own flag",
                    excerpt(split_word(command).0)
                ),
                "only -n, -q and -s may stand in front of a command",
            ));
        }

        let mut options = self.defaults.clone();
        if flags.is_single {
            options.overlap = Overlap::Skip;
        }
        settings
            .iter()
            .try_for_each(|(key, value)| options.set(key, value))?;
        options.check(&schedule)?;
        let given_name = if in_process {
            given_name
                .map(|name| program::confine(&self.file.name, &name, &mut options))
                .transpose()?
        } else {
            program::keep_out(&self.file.name, given_name.as_ref(), &options)
                .map(|()| given_name)?
        };

        let team = self
            .file
            .team_name()
            .filter(|_| !in_process)
            .map(str::to_owned);
        if let Some(team) = &team {
            team::confine(team, &mut options)?;
        }

        let given = |wanted: &str| settings.iter().any(|(key, _)| key == wanted);
        // These have no later firing that would make up for one that is skipped.
        if matches!(&*schedule, "@after" | "@manual")
            && !given("overlap")
            && !self.has_default_overlap
        {
            options.overlap = Overlap::Queue;
        }
        if schedule.starts_with("@delay ") {
            options.waive_default_deadline();
        }
        // cronie runs every firing. With a jitter longer than the time between two, one would overtake the other.
        if let Some(delay) = self
            .random_delay
            .filter(|_| !given("jitter") && !self.has_default_jitter)
        {
            options.jitter = Schedule::of_stored(&schedule)?
                .shortest_gap()
                .map(|gap| delay.min(gap));
        }
        if given("user") && column.is_some_and(|column| options.user.as_deref() != Some(column)) {
            return Err(Problem::new(
                "`user=` and the user column name different users",
                "remove `user=`",
            ));
        }

        if given("expect-by")
            && options.expect_by.is_some()
            && matches!(&*schedule, "@reboot" | "@manual")
        {
            return Err(Problem::new(
                format!("{schedule} has no day on which to expect it"),
                "use warn-after",
            ));
        }
        if given("ok-exit")
            && (in_process || (options.kind == JobType::Http && options.each.is_none()))
        {
            return Err(Problem::new(
                "`ok-exit` is for commands that a shell runs",
                "remove it",
            ));
        }
        match options.kind {
            JobType::Http => drop(HttpCall::parse(command)?),
            JobType::Shell if given("header") || given("body") => {
                return Err(Problem::new(
                    "`header` and `body` are for HTTP jobs",
                    "add type=http, or remove them",
                ));
            }
            JobType::Shell => {}
        }
        let user: Option<Arc<str>> = column.or(options.user.as_deref()).map(Into::into);

        let zone = match settings.iter().find(|(key, _)| key == "timezone") {
            Some((_, name)) => time_zone(name)?,
            None => self.zone.clone(),
        };

        let named = given_name.is_some();
        let derived =
            || JobName::derived(main_program(command), digest((&schedule, &user, command)));
        let mut name = given_name.unwrap_or_else(derived);
        if let Some(team) = &team {
            name = team::own_name(team, &name)?;
        }
        let name = self.unique(name, named, number)?;
        let pinned = match tilde::pin(&schedule, &name)? {
            Cow::Borrowed(_) => None,
            Cow::Owned(pinned) => Some(Schedule::of_stored(&pinned).map(|_| pinned.into())?),
        };
        let with_holidays = self.calendars.observe(
            pinned.as_ref().unwrap_or(&schedule),
            &mut options,
            given,
            number,
        )?;
        let holidays_digest = with_holidays.as_ref().map_or(0, digest);
        let pinned = with_holidays.or(pinned);

        let options_digest = digest(&options);
        let flags_digest = u64::from(flags.mails_only_failures) + 2 * u64::from(flags.is_quiet);
        let next_index = self.file.options.len() as u32;
        let index = *self.options.entry(options_digest).or_insert(next_index);
        self.file
            .options
            .extend((index == next_index).then_some(options));
        self.file.lines.push(JobLine {
            digest: digest((
                &schedule,
                &zone,
                &user,
                command,
                options_digest,
                self.env_sum.0,
            )) ^ flags_digest
                ^ holidays_digest,
            name,
            named,
            line: number,
            schedule,
            pinned,
            zone,
            user,
            command: command.into(),
            assignments: self.file.assignments.len() as u32,
            options: index,
            flags,
        });
        Ok(())
    }

    fn valid(&mut self, schedule: &str) -> Result<Arc<str>, Problem> {
        if let Some(known) = self.schedules.get(schedule) {
            return Ok(known.clone());
        }
        schedule.parse::<Schedule>()?;
        let schedule: Arc<str> = schedule.into();
        self.schedules.insert(schedule.clone());
        Ok(schedule)
    }

    fn unique(&mut self, name: JobName, named: bool, line: u32) -> Result<JobName, Problem> {
        let (first_line, uses) = self.names.entry(name.clone()).or_insert((line, 0));
        *uses += 1;
        match *uses {
            1 => Ok(name),
            _ if named => Err(Problem::new(
                format!("the name `{name}` is already used by the job on line {first_line}"),
                "give each job its own name",
            )),
            n => self.unique(name.numbered(n), false, line),
        }
    }
}

fn check_text(line: &str) -> Result<(), Problem> {
    if line.len() > limits::LINE_BYTES {
        let hint = format!(
            "a line may take {} KiB; move the command into a script",
            limits::LINE_BYTES >> 10
        );
        return Err(Problem::new("the line is too long", hint));
    }
    if line.contains(['\0', '\u{fffd}']) {
        return Err(Problem::new(
            "the line has bytes that are not UTF-8 text",
            "save the file as UTF-8",
        ));
    }
    Ok(())
}
