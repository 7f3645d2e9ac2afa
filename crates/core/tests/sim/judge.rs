//! Judges each start and each change of the job set as it happens, by what the user wrote and did.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use onecron_core::{Event, State, Time, model::*, request::*};
use onecron_schedule::CronFile;

use crate::jobs::{self, Home, OTHER_NAME, TEAM_CAP, UserJob, number_of};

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
    is_holiday: bool,
    pub from: Time,
    pub until: Time,
}

/// What operators have asked for, and a backup therefore holds.
#[derive(Debug, Clone, Default)]
pub struct Wishes {
    /// Until when each job is paused, and under `None` all of them.
    pub pauses: BTreeMap<Option<usize>, Time>,
    /// For whom, from when and until when.
    pub freezes: Vec<(Option<usize>, Time, Time)>,
    /// The runs that are booked and not cancelled, each with its job and its time.
    pub bookings: BTreeMap<Arc<str>, (usize, Time)>,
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
    attempts: BTreeMap<(usize, Time, Part, u32), Vec<Token>>,
    /// How often an operator has asked for what makes a firing run again.
    repeats: BTreeMap<(usize, Time), usize>,
    keyed_attempts: BTreeSet<(usize, String, Part, u32)>,
    /// The runs whose lease has ended at some time.
    cut_off: BTreeSet<Token>,
    going: BTreeSet<Token>,
    lock_holders: BTreeSet<Token>,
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
        let repeats = self
            .repeats
            .get(&(number, task.scheduled))
            .copied()
            .unwrap_or(0);
        if is_on_schedule(task) {
            let all = self
                .attempts
                .entry((number, task.scheduled, task.part.clone(), task.attempt))
                .or_default();
            assert!(all.len() <= repeats, "twice: {}, and as {all:?}", what());
            all.push(token);
        }
        if let Some(key) = task.key() {
            let is_new =
                self.keyed_attempts
                    .insert((number, key.into(), task.part.clone(), task.attempt));
            assert!(is_new, "twice: {}", what());
        }
        let due = task
            .key()
            .and_then(|key| self.wishes.bookings.get(key))
            .map(|(_, at)| *at);
        assert!(
            due <= Some(now) && (!is_on_schedule(task) || now >= task.scheduled),
            "early: {}",
            what()
        );
        if task.is_fresh_firing() {
            self.check_schedule(number, task);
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
            let shares_slot = job.has("group")
                && self.jobs[other.job].has("group")
                && (job.home == Home::Extra) == (self.jobs[other.job].home == Home::Extra);
            assert!(
                !is_in_the_way && !shares_slot,
                "together: {}, beside {other:?}",
                what()
            );
        }

        let is_under_cap =
            |token: &&Token| self.started[token].job == number && !self.cut_off.contains(token);
        let is_capped = job.home == Home::Extra && !self.cut_off.contains(&token);
        assert!(
            !is_capped || self.going.iter().filter(is_under_cap).count() < TEAM_CAP as usize,
            "together: {}, over its team's cap",
            what()
        );

        for earlier in job.after.iter().filter(|_| task.trigger.is_following()) {
            assert!(
                job.has("when=") || self.has_succeeded(*earlier, task.scheduled),
                "unfounded: {}",
                what()
            );
            let is_it = |token: &Token| {
                (self.started[token].job, self.started[token].task.scheduled)
                    == (*earlier, task.scheduled)
            };
            let is_first_time = !self.repeats.keys().any(|(_, at)| *at == task.scheduled)
                && !self.was_anything_cut_off(task.scheduled);
            assert!(
                !is_first_time || !self.going.iter().any(is_it),
                "unfounded: {}, while job{earlier} is going",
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

    /// Such a run's result may come late, and start a job that was recorded as missed.
    fn was_anything_cut_off(&self, scheduled: Time) -> bool {
        self.cut_off.iter().any(|token| {
            self.started
                .get(token)
                .is_some_and(|run| run.task.scheduled == scheduled)
        })
    }

    fn check_schedule(&self, number: usize, task: &Task) {
        let mut spans = self.spans.get(&number).into_iter().flatten();
        let is_holiday = spans.any(|span| {
            span.is_holiday && span.from < task.scheduled && task.scheduled <= span.until
        });
        assert!(!is_holiday, "unfounded: {task:?} is on a holiday");

        let job = &self.jobs[number];
        let is_earlier = |run: &&Started| run.job == number && run.task.is_fresh_firing();
        let since_restore = self
            .started
            .range(Token(self.restored_at.0 + 1)..)
            .map(|(_, run)| run);
        if let Some(last) = since_restore
            .rev()
            .find(is_earlier)
            .filter(|_| job.is_delayed)
        {
            assert!(
                task.scheduled.secs() >= last.task.scheduled.secs() + job.shortest_period(),
                "early: {task:?} after {last:?}"
            );
        }
    }

    /// An operator has asked for a job's firing. A backfill repeats only what may have run without that job.
    pub fn allow_repeat(&mut self, first: usize, scheduled: Time, is_rerun: bool) {
        let mut repeats = BTreeMap::from([(first, is_rerun)]);
        for (number, job) in self.jobs.iter().enumerate() {
            let before = Vec::from_iter(
                job.after
                    .iter()
                    .filter_map(|earlier| repeats.get(earlier).copied()),
            );
            if !before.is_empty() {
                repeats.insert(number, job.has("when=") || before.contains(&true));
            }
        }
        for (number, does_repeat) in repeats {
            *self.repeats.entry((number, scheduled)).or_default() += usize::from(does_repeat);
        }
    }

    fn has_succeeded(&self, job: usize, scheduled: Time) -> bool {
        let is_it = |run: &Started| {
            (run.job, run.task.scheduled, run.outcome) == (job, scheduled, Some(Outcome::Succeeded))
        };
        self.started.values().rev().any(is_it)
    }

    /// How many may hold the lock at once. It differs from seed to seed.
    pub fn slots(&self) -> u32 {
        1 + self.jobs.len() as u32 % 2
    }

    pub fn take_lock(&mut self, now: Time, token: Token) {
        assert!(
            self.lock_holders.len() < self.slots() as usize,
            "together: the lock, as {token} beside {:?}",
            self.lock_holders
        );
        assert!(
            token > self.restored_at,
            "falling token: the lock, as {token}"
        );
        self.lock_holders.insert(token);
        self.lock_granted = now;
    }

    pub fn end(&mut self, token: Token, outcome: Option<Outcome>) {
        self.lock_holders.remove(&token);
        if self.going.remove(&token) {
            self.started.get_mut(&token).unwrap().outcome = outcome;
        }
    }

    pub fn is_paused(&self, job: usize, at: Time) -> bool {
        let is_frozen = |(whom, from, until): &(Option<usize>, Time, Time)| {
            whom.is_none_or(|whom| whom == job) && (*from..*until).contains(&at)
        };
        self.wishes.freezes.iter().any(is_frozen)
            || [None, Some(job)].iter().any(|whom| {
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
        for tokens in self.attempts.values_mut() {
            tokens.retain(|token| !self.started[token].task.is_backfill());
        }
    }

    /// Sees each request once it has been applied.
    pub fn observe(&mut self, now: Time, request: &Request, state: &State, events: &[Event]) {
        if let Request::Expire(_) = request {
            self.cut_off.extend(
                state
                    .runs()
                    .iter()
                    .filter(|(_, run)| run.lease.is_none())
                    .map(|(token, _)| *token),
            );
            self.cut_off.extend(events.iter().filter_map(|event| {
                if let Event::Revoked(token) = event {
                    Some(*token)
                } else {
                    None
                }
            }));
        }
        for event in events {
            match event {
                Event::Started(token) => self.check_grant(state, *token),
                Event::Files | Event::Defined(_) | Event::Reset => {
                    self.follow_files(now, request, state)
                }
                Event::Members if !matches!(request, Request::Open(_)) => {
                    self.check_definition(state)
                }
                _ => {}
            }
        }
    }

    /// A replica that has had its lease from the start has registered its definition, and so has not been passed over.
    fn check_definition(&self, state: &State) {
        let contents = self
            .wishes
            .contents
            .get("app:p")
            .map_or(&[][..], Vec::as_slice);
        let age = |hash: u64| contents.iter().position(|known| *known == hash);
        let in_force = state.file("app:p").map_or(File::ABSENT, File::hash);

        for member in state
            .members()
            .values()
            .filter(|member| member.takes_work() && member.epoch.lease == 0)
        {
            let Some(serves) = member
                .serves
                .as_ref()
                .filter(|serves| state.has_definition("app:p", serves.hash))
            else {
                continue;
            };
            let is_passed_over = age(in_force).is_some() && age(serves.hash) > age(in_force);
            assert!(
                !is_passed_over,
                "outdated: an older definition is in force than {serves:?}"
            );
        }
    }

    fn check_grant(&self, state: &State, token: Token) {
        let Some(run) = state.runs().get(&token) else {
            return;
        };
        let job = number_of(&state.live(run.task.job).unwrap().1);
        let is_booked =
            run.task.key().is_some() && run.task.attempt == 1 && run.task.part == Part::Whole;
        let may_pass = (run.task.trigger.by_operator() && !is_booked) || run.task.spread.is_some();
        assert!(
            may_pass || !self.is_paused(job, run.granted),
            "paused: job{job} was granted {run:?}"
        );
    }

    fn follow_files(&mut self, now: Time, request: &Request, state: &State) {
        let is_from_a_start = matches!(request, Request::Operate(SignedAction { action: Action::ReportDisk(report), .. }) if report.is_starting);

        let mut periods = BTreeMap::new();
        for name in ["main", "plain", OTHER_NAME, "t/extra", "app:p"] {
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
                periods.extend(at_home.filter_map(|(number, job)| {
                    Some((number, (job.period(*version)?, job.has_holiday(*version))))
                }));
            }
        }

        // What a removed job was still to fire ends with it.
        self.spans.retain(|job, _| periods.contains_key(job));
        for (job, (period, is_holiday)) in periods {
            let spans = self.spans.entry(job).or_default();
            if spans
                .last()
                .is_none_or(|last| (last.period, last.is_holiday) != (period, is_holiday))
            {
                spans
                    .iter_mut()
                    .for_each(|span| span.until = span.until.min(state.last_stamp()));
                spans.push(Span {
                    period,
                    is_holiday,
                    from: now,
                    until: Time::MAX,
                });
            }
        }
    }
}
