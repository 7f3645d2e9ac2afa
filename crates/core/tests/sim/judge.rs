//! Judges each start and each change of the job set as it happens, by what the user wrote and did.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use onecron_core::{Event, State, Time, model::*, request::*};
use onecron_schedule::CronFile;

use crate::jobs::{self, Home, OTHER_NAME, UserJob, number_of};

/// A command that was really started.
#[derive(Debug, Clone)]
pub struct Started {
    pub job: usize,
    pub task: Task,
    pub at: Time,
    /// `None` while it is going, and if its machine died.
    pub outcome: Option<Outcome>,
}

/// A time in which a job had a period.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub period: i64,
    pub from: Time,
    pub until: Time,
}

/// What operators have asked for, and a backup therefore holds.
#[derive(Debug, Clone, Default)]
pub struct Wishes {
    /// Until when each job is paused, and under `None` all of them.
    pub pauses: BTreeMap<Option<usize>, Time>,
    /// The contents that each file has had, oldest first.
    contents: BTreeMap<String, Vec<u64>>,
}

#[derive(Default)]
pub struct Judge {
    pub jobs: Vec<UserJob>,
    pub wishes: Wishes,
    pub started: BTreeMap<Token, Started>,
    /// For each job, since it was last added or restored.
    pub spans: BTreeMap<usize, Vec<Span>>,
    /// History has nothing of the runs up to this token.
    pub restored_at: Token,
    pub lock_granted: Time,
    /// By their hashes.
    versions: BTreeMap<u64, (Home, u32)>,
    attempts: BTreeMap<(usize, Time, Part, u32), Token>,
    going: BTreeSet<Token>,
    lock_holder: Option<Token>,
}

/// A manual run, and what follows it, has an instant that no schedule has.
pub fn is_on_schedule(task: &Task) -> bool {
    task.scheduled == Time::from_secs(task.scheduled.secs())
}

impl Judge {
    pub fn new(jobs: Vec<UserJob>) -> Self {
        Self {
            jobs,
            ..Self::default()
        }
    }

    pub fn write(&mut self, home: Home, name: &str, version: u32) -> Arc<CronFile> {
        let file = jobs::write(&self.jobs, home, name, version);
        self.versions.insert(file.hash, (home, version));
        file
    }

    pub fn start(&mut self, now: Time, number: usize, task: &Task, token: Token) {
        let (job, what) = (&self.jobs[number], || {
            format!("job{number} of {task:?}, token {token}, at {now:?}")
        });
        if is_on_schedule(task) {
            let earlier = self.attempts.insert(
                (number, task.scheduled, task.part.clone(), task.attempt),
                token,
            );
            assert!(earlier.is_none(), "twice: {}, and as {earlier:?}", what());
            assert!(now >= task.scheduled, "early: {}", what());
        }
        assert!(task.attempt == 1 || job.has("retries"), "twice: {}", what());
        assert!(
            token > self.restored_at && !self.started.contains_key(&token),
            "falling token: {}",
            what()
        );

        for other in self.going.iter().map(|token| &self.started[token]) {
            let are_siblings = task.spread.is_some() && other.task.spread == task.spread;
            let is_in_the_way = other.job == number && !are_siblings && !job.has("overlap=allow");
            let shares_slot = job.has("group") && self.jobs[other.job].has("group");
            assert!(
                !is_in_the_way && !shares_slot,
                "together: {}, beside {other:?}",
                what()
            );
        }

        if let Some(first) = job.after
            && matches!(task.trigger, Trigger::After(_))
        {
            assert!(
                self.has_succeeded(first, task.scheduled),
                "unfounded: {}",
                what()
            );
        }
        self.going.insert(token);
        self.started.insert(
            token,
            Started {
                job: number,
                task: task.clone(),
                at: now,
                outcome: None,
            },
        );
    }

    fn has_succeeded(&self, job: usize, scheduled: Time) -> bool {
        let is_it = |run: &Started| {
            (run.job, run.task.scheduled, run.outcome) == (job, scheduled, Some(Outcome::Succeeded))
        };
        self.started.values().rev().any(is_it)
    }

    pub fn take_lock(&mut self, now: Time, token: Token) {
        assert!(
            self.lock_holder.is_none(),
            "together: the lock, as {token} beside {:?}",
            self.lock_holder
        );
        assert!(
            token > self.restored_at,
            "falling token: the lock, as {token}"
        );
        (self.lock_holder, self.lock_granted) = (Some(token), now);
    }

    pub fn end(&mut self, token: Token, outcome: Option<Outcome>) {
        self.lock_holder.take_if(|holder| *holder == token);
        if self.going.remove(&token) {
            self.started.get_mut(&token).unwrap().outcome = outcome;
        }
    }

    pub fn is_paused(&self, job: usize, at: Time) -> bool {
        [None, Some(job)].iter().any(|whom| {
            self.wishes
                .pauses
                .get(whom)
                .is_some_and(|until| at < *until)
        })
    }

    /// All that ran is now unknown to the cluster, and what operators did since the backup is undone.
    pub fn restore(&mut self, wishes: Wishes) {
        self.wishes = wishes;
        self.spans.clear();
        self.restored_at = self.started.keys().last().copied().unwrap_or_default();
        self.attempts
            .retain(|_, token| !self.started[token].task.is_backfill());
    }

    /// Sees each request once it has been applied.
    pub fn observe(&mut self, now: Time, request: &Request, state: &State, events: &[Event]) {
        for event in events {
            match event {
                Event::Started(token) => self.check_grant(state, *token),
                Event::Files | Event::Reset => self.follow_files(now, request, state),
                _ => {}
            }
        }
    }

    fn check_grant(&self, state: &State, token: Token) {
        let Some(run) = state.runs().get(&token) else {
            return;
        };
        let job = number_of(&state.live(run.task.job).unwrap().1);
        let may_pass = run.task.trigger.by_operator() || run.task.spread.is_some();
        assert!(
            may_pass || !self.is_paused(job, run.granted),
            "paused: job{job} was granted {run:?}"
        );
    }

    fn follow_files(&mut self, now: Time, request: &Request, state: &State) {
        let is_from_a_start = matches!(request, Request::Operate(SignedAction { action: Action::ReportDisk(report), .. }) if report.is_starting);

        let mut periods = BTreeMap::new();
        for name in ["main", "plain", OTHER_NAME, "extra", "app:p"] {
            let hash = state.file(name).map_or(File::ABSENT, File::hash);
            let contents = self.wishes.contents.entry(name.into()).or_default();
            if contents.last() != Some(&hash) {
                assert!(
                    !is_from_a_start || hash == File::ABSENT || !contents.contains(&hash),
                    "brought back: {name}"
                );
                contents.push(hash);
            }

            if let Some((home, version)) = self.versions.get(&hash) {
                let at_home = self
                    .jobs
                    .iter()
                    .enumerate()
                    .filter(|(_, job)| job.home == *home);
                periods.extend(
                    at_home.filter_map(|(number, job)| Some((number, job.period(*version)?))),
                );
            }
        }

        // What a removed job was still to fire ends with it.
        self.spans.retain(|job, _| periods.contains_key(job));
        for (job, period) in periods {
            let spans = self.spans.entry(job).or_default();
            if spans.last().is_none_or(|last| last.period != period) {
                spans
                    .iter_mut()
                    .for_each(|span| span.until = span.until.min(state.last_stamp()));
                spans.push(Span {
                    period,
                    from: now,
                    until: Time::MAX,
                });
            }
        }
    }
}
