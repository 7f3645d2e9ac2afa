//! The jobs that need attention, each with its cause in words and the next command to type.

use std::cmp::Reverse;

use onecron_schedule::Zone;

use super::{
    JobState, JobTrouble, StateCount, View,
    health::{Cause, state_with},
    in_zone,
    pauses::pause_in_words,
};
use crate::{
    JobName, Time,
    model::{Job, Outcome, Part, Pause, Reason, Record},
    span,
};

/// Jobs of one state that are listed. More would bury the other states.
const LISTED: usize = 25;

/// Failing jobs that are named.
const NAMED: usize = 10_000;

/// Of a failed run's last line.
const LINE_CHARS: usize = 200;

pub(super) struct Attention {
    pub(super) failing: Vec<JobName>,
    pub(super) states: Vec<StateCount>,
    pub(super) listed: Vec<JobTrouble>,
}

impl<'a> View<'a> {
    pub(super) fn attention(&mut self) -> Attention {
        let mut states = JobState::ALL.map(|state| StateCount { state, jobs: 0 });
        let mut failing = Vec::new();
        let mut causes = Vec::new();
        for (id, job, spec) in self.state.jobs_as_added() {
            let cause = self.cause(id, job, &spec);
            let state = state_with(job, cause.as_ref());
            states[state as usize].jobs += 1;
            if state == JobState::Failing {
                failing.push(job.name.clone());
            }
            causes.extend(cause.map(|cause| (job, cause)));
        }

        failing.sort_unstable();
        failing.truncate(NAMED);

        // A job that only suffers from another's failure comes after the jobs that failed.
        causes.sort_by_key(|(_, cause)| {
            (cause.state(), is_consequence(cause), Reverse(since(cause)))
        });
        let mut listed = Vec::new();
        for of_state in causes.chunk_by(|(_, one), (_, other)| one.state() == other.state()) {
            let groups = of_state.chunk_by(|(_, one), (_, other)| is_one_pause(one, other));
            for group in groups.take(LISTED) {
                let (job, cause) = &group[0];
                listed.push(JobTrouble {
                    jobs: group.len(),
                    ..self.trouble(job, cause)
                });
            }
        }
        Attention {
            failing,
            states: states.into(),
            listed,
        }
    }

    pub(super) fn trouble(&mut self, job: &Job, cause: &Cause) -> JobTrouble {
        let zone = job.eras.last().and_then(|era| era.zone.as_ref());
        let zone = self.calendars.zone(self.state, zone).unwrap_or(Zone::utc());
        let mut words = self.cause_in_words(cause, &zone);
        if let Cause::Failed(record) = cause
            && self
                .state
                .find_job(&job.name)
                .is_ok_and(|id| self.state.is_open(id, record.scheduled))
        {
            words += " The firing is not over, and may be tried again.";
        }
        if cause.state() != JobState::Paused && self.state.pause_at(job, self.now).is_some() {
            words += " The job is paused.";
        }

        let (scheduled, token) = match cause {
            Cause::Unreachable(token, run) | Cause::Overrunning(token, run) => {
                (Some(run.task.scheduled), Some(*token))
            }
            Cause::Failed(record) => (Some(record.scheduled), record.token),
            Cause::Waiting { scheduled, .. } => (Some(*scheduled), None),
            Cause::Late(late) => (Some(late.scheduled), None),
            Cause::NotRecovered | Cause::NoNode(_) | Cause::Paused(_) => (None, None),
        };

        let name = &job.name;
        let command = match (cause, scheduled) {
            // Whether to make up for a missed firing is for its owner to say, so this never advises a backfill.
            (Cause::Failed(record), _) if record.outcome != Outcome::Missed => {
                command_for(name, record)
            }
            (Cause::Overrunning(token, _), _) => format!("onecron logs {name} --run {token}"),
            (Cause::NotRecovered, _) => format!("onecron runs {name}"),
            (Cause::Paused(pause), _) => match self.what_to_resume(job, pause) {
                all if all == "--all" && self.is_for_a_team => {
                    words += " Only an operator of the whole cluster can end this pause.";
                    format!("onecron why {name}")
                }
                argument => format!("onecron resume {argument}"),
            },
            (_, Some(scheduled)) => format!("onecron why {name} {scheduled}"),
            (_, None) => format!("onecron why {name}"),
        };

        JobTrouble {
            job: name.clone(),
            state: cause.state(),
            since: since(cause),
            cause: words,
            last_line: last_line(cause),
            command,
            scheduled,
            token,
            jobs: 1,
            diff_command: if cause.state() == JobState::Failing {
                self.diff_since_success(job)
            } else {
                None
            },
        }
    }

    /// A deploy is the likeliest reason for a job that has worked to fail.
    fn diff_since_success(&self, job: &Job) -> Option<String> {
        let (file, succeeded) = (self.state.files.get(&job.source?.0)?, job.last_success?);
        let good = file
            .revisions
            .iter()
            .rfind(|revision| revision.at <= succeeded)?
            .number;
        (good < file.revision())
            .then(|| format!("onecron diff {} {good} {}", file.name, file.revision()))
    }

    fn cause_in_words(&self, cause: &Cause, zone: &Zone) -> String {
        match cause {
            Cause::Unreachable(token, run) => format!(
                "Run {token} started on {}, and {}. The run may still be going, so it keeps the lock until {}.",
                run.node,
                run.why_unreachable(),
                in_zone(run.stop_by, zone)
            ),
            Cause::Failed(record) => {
                let subject = if record.token.is_some() {
                    "The run"
                } else {
                    "The firing"
                };
                format!(
                    "{subject} {}{}.",
                    record.outcome.in_words(),
                    details_of(record)
                )
            }
            Cause::NotRecovered => "The job has had trouble, and has not succeeded since.".into(),
            Cause::NoNode(why) => format!("No node can run the job: {why}."),
            Cause::Waiting {
                obstacle: Some(obstacle),
                ..
            } => {
                format!("A firing waits {}.", self.obstacle_in_words(obstacle, zone))
            }
            Cause::Waiting { obstacle: None, .. } => {
                "A firing is due, and no node has started it.".into()
            }
            Cause::Overrunning(token, run) => format!(
                "Run {token} on {} has been going for {}, so later firings are skipped.",
                run.node,
                span(self.now.since(run.granted))
            ),
            Cause::Late(late) => {
                format!(
                    "The job had not succeeded by {}, as its expect-by asks.",
                    in_zone(late.by, zone)
                )
            }
            Cause::Paused(pause) => format!("Paused {}.", pause_in_words(pause, zone)),
        }
    }

    /// The argument of `onecron resume` that ends a pause.
    fn what_to_resume(&self, job: &Job, pause: &Pause) -> String {
        let has_it = |freezes: &[Pause]| freezes.iter().any(|freeze| std::ptr::eq(freeze, pause));
        match self
            .state
            .freezes
            .iter()
            .find(|(_, freezes)| has_it(freezes))
        {
            Some((target, _)) => self.name_frozen(target).argument,
            None if pause.all => "--all".into(),
            None => job.name.to_string(),
        }
    }
}

fn since(cause: &Cause) -> Option<Time> {
    match cause {
        Cause::Failed(record) => Some(record.ended),
        Cause::Waiting { due, .. } => Some(*due),
        Cause::Overrunning(_, run) => Some(run.granted),
        Cause::Late(late) => Some(late.by),
        Cause::Paused(pause) => Some(pause.from.unwrap_or(pause.since)),
        Cause::Unreachable(..) | Cause::NotRecovered | Cause::NoNode(_) => None,
    }
}

fn is_consequence(cause: &Cause) -> bool {
    matches!(
        cause,
        Cause::Failed(Record {
            reason: Some(Reason::ChainBroken { .. }),
            ..
        })
    )
}

fn is_one_pause(one: &Cause, other: &Cause) -> bool {
    matches!((one, other), (Cause::Paused(one), Cause::Paused(other)) if std::ptr::eq(*one, *other))
}

fn last_line(cause: &Cause) -> Option<String> {
    let Cause::Failed(record) = cause else {
        return None;
    };
    let line = record
        .tail
        .as_deref()?
        .lines()
        .rfind(|line| !line.trim().is_empty())?;
    Some(line.trim().chars().take(LINE_CHARS).collect())
}

/// Completes "the run failed…", with where and how.
pub fn details_of(record: &Record) -> String {
    let details = [
        record.node.as_ref().map(|node| format!(" on {node}")),
        record
            .exit_code
            .filter(|code| *code != 0)
            .map(|code| format!(" with exit code {code}")),
        (record.attempt > 1).then(|| format!(" in attempt {}", record.attempt)),
        (!matches!(record.part, Part::Whole | Part::Node(_)))
            .then(|| format!(" ({})", record.part)),
        record.reason.as_ref().map(|reason| format!(": {reason}")),
    ];
    details.into_iter().flatten().collect()
}

/// The command that explains or repairs what went wrong. A name has no character that a shell would act on.
pub fn command_for(job: &JobName, record: &Record) -> String {
    let is_backfillable = record.outcome == Outcome::Missed
        && record.trigger.is_scheduled()
        && record.part == Part::Whole;
    match record.token {
        Some(token) if record.tail.is_some() => format!("onecron logs {job} --run {token}"),
        _ if is_backfillable => format!(
            "onecron backfill {job} --from {} --to {}",
            record.scheduled, record.through
        ),
        _ => format!("onecron why {job} {}", record.scheduled),
    }
}
