//! What the user has written: a random job set, in as many versions as there are edits.
//!
//! The simulation knows a job by its number, which stands in its name or its command, and never by the
//! cluster's ids.

use std::sync::Arc;

use onecron_protocol::operation::ProgramJob;
use onecron_schedule::{CronFile, FileKind, JobSpec, NoHost, sections};

/// Where jobs are written down.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Home {
    /// Named jobs, with chains and fan-out.
    Main,
    /// Unnamed jobs that share a schedule.
    Plain,
    /// A team's file, which is removed and put back.
    Extra,
    Program,
}

impl Home {
    pub const ON_DISK: [Self; 3] = [Self::Main, Self::Plain, Self::Extra];

    pub fn file_name(self) -> &'static str {
        match self {
            Self::Main => "main",
            Self::Plain => "plain",
            Self::Extra => "t/extra",
            Self::Program => "app:p",
        }
    }
}

pub const TEAM: &str = "t";
pub const TEAM_CAP: u32 = 2;

/// What one machine calls `plain`.
pub const OTHER_NAME: &str = "copy";

#[derive(Debug, Clone)]
pub struct UserJob {
    pub home: Home,
    seconds: i64,
    /// Its period differs from version to version.
    wobbles: bool,
    /// Every third version lacks it.
    comes_and_goes: bool,
    /// Its period counts from the end of each run.
    pub is_delayed: bool,
    /// In every third version, today is a holiday.
    has_calendar: bool,
    pub after: Vec<usize>,
    pub options: String,
    /// The longest that a run takes, in milliseconds.
    pub longest: u64,
}

impl UserJob {
    pub fn has_holiday(&self, version: u32) -> bool {
        self.has_calendar && version % 3 == 1
    }

    pub fn shortest_period(&self) -> i64 {
        self.seconds
    }

    pub fn has(&self, option: &str) -> bool {
        self.options.contains(option)
    }

    /// In seconds, and 0 for a follower. `None` if the version does not have the job.
    pub fn period(&self, version: u32) -> Option<i64> {
        if self.comes_and_goes && version % 3 == 2 {
            return None;
        }
        Some(if !self.after.is_empty() {
            0
        } else {
            self.seconds + i64::from(self.wobbles && version % 2 == 1)
        })
    }
}

pub fn random_jobs(random: &mut fastrand::Rng) -> Vec<UserJob> {
    let mut homes = vec![Home::Main; random.usize(2..=5)];
    homes.extend([Home::Plain, Home::Plain, Home::Extra, Home::Program]);

    let shared_period = random.i64(2..=6);
    let mut jobs: Vec<UserJob> = Vec::new();
    for (number, home) in homes.into_iter().enumerate() {
        let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        let mut options = [
            pick(&[
                "",
                "",
                "overlap=queue",
                "overlap=replace",
                "overlap=allow",
                "overlap=skip",
            ]),
            pick(&[
                "",
                "",
                "",
                "on-lost=retry retries=1 backoff=200ms",
                "timeout=3s",
                "deadline=3s",
            ]),
            pick(&["", "", "", "shards=2", "each=x"]),
            pick(&[
                "",
                "",
                "placement=least-busy",
                "missed=all",
                "warn-after=1s expect-by=08:00:20",
            ]),
            if home == Home::Program {
                ""
            } else {
                pick(&["", "", "", "group=g:1"])
            },
        ];

        // A group may be so busy that a job with a short deadline rightly never runs.
        if options[1].starts_with("deadline") {
            options[4] = "";
        }

        let after = if home == Home::Main && number > 0 && random.bool() {
            predecessors(&jobs, random)
        } else {
            Vec::new()
        };
        let when = if after.is_empty() {
            ""
        } else {
            ["", "", "when=always", "when=failure"][random.usize(..4)]
        };
        let is_delayed = home == Home::Extra && random.bool();
        let has_calendar = number == 0 && random.u8(..4) == 0;
        let mut job = UserJob {
            home,
            seconds: if home == Home::Plain || has_calendar {
                shared_period
            } else {
                random.i64(1..=8)
            },
            wobbles: home != Home::Plain && !has_calendar && random.bool(),
            comes_and_goes: home == Home::Extra,
            is_delayed,
            has_calendar,
            after,
            options: format!("{} {when}", options.join(" ")),
            longest: [100, 1_000, 3_000, 9_000][random.usize(..4)],
        };
        // Two jobs with one schedule can be followed together.
        if number == 1 && !jobs[0].has_calendar && random.bool() {
            (job.seconds, job.wobbles) = (jobs[0].seconds, jobs[0].wobbles);
        }
        jobs.push(job);
    }
    jobs
}

/// One of the jobs so far, and often a second whose firings can be paired with its own.
fn predecessors(jobs: &[UserJob], random: &mut fastrand::Rng) -> Vec<usize> {
    let schedule_of = |mut number: usize| {
        while let Some(earlier) = jobs[number].after.first() {
            number = *earlier;
        }
        (
            jobs[number].seconds,
            jobs[number].wobbles,
            jobs[number].has_calendar,
        )
    };
    let (first, second) = (random.usize(..jobs.len()), random.usize(..jobs.len()));
    if first != second && schedule_of(first) == schedule_of(second) {
        vec![first, second]
    } else {
        vec![first]
    }
}

/// A version differs from the last as after `sed s,/v1/,/v2/,`.
pub fn write(jobs: &[UserJob], home: Home, name: &str, version: u32) -> Arc<CronFile> {
    let (mut text, mut of_program) = (format!("# version {version}\n"), Vec::new());
    for (number, job) in jobs.iter().enumerate().filter(|(_, job)| job.home == home) {
        let Some(period) = job.period(version) else {
            continue;
        };
        let followed = Vec::from_iter(job.after.iter().map(|earlier| format!("job{earlier}")));
        let (schedule, after) = if !followed.is_empty() {
            ("@after".into(), format!("after={}", followed.join(",")))
        } else if job.has_calendar {
            let year = if job.has_holiday(version) { 2027 } else { 2028 };
            text += &format!("# onecron calendar: c {year}-01-01..{year}-01-31\n");
            (format!("*/{period} * * * * *"), "holidays=c".into())
        } else if job.is_delayed {
            (format!("@delay {period}s"), String::new())
        } else {
            (format!("@every {period}s"), String::new())
        };
        let name = if home == Home::Plain {
            String::new()
        } else {
            format!("name=job{number}")
        };

        text += &format!(
            "# onecron: {name} {after} jitter=0s {}\n{schedule} work /v{version}/ job{number}\n",
            job.options
        );
        of_program.push(ProgramJob {
            name: format!("job{number}"),
            schedule,
            options: job.options.clone(),
            timezone: String::new(),
        });
    }

    if home == Home::Program {
        return CronFile::of_program("p", &of_program).unwrap();
    }
    sections(&text).unwrap()[0]
        .parse(name, FileKind::User, &NoHost)
        .unwrap()
}

pub fn number_of(spec: &JobSpec) -> usize {
    let marked: &str = if spec.named {
        &spec.name
    } else {
        &spec.command
    };
    marked.rsplit_once("job").unwrap().1.parse().unwrap()
}
