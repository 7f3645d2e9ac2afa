//! Once the faults have stopped: every job has gone on, and `audit`, `why`, `jobs` and `runs` tell the truth.

use std::time::Duration;

use onecron_core::{
    State, Time,
    model::*,
    view::{RunView, View},
};

use crate::{
    jobs::number_of,
    judge::{Judge, Started},
};

impl Judge {
    fn has_gone_on(&self, job: usize, healed: Time) -> bool {
        let well_after = healed + Duration::from_secs(10);
        // Nothing fails any more.
        let is_for_failures = self
            .with_ancestors(job)
            .iter()
            .any(|job| self.jobs[*job].has("when=failure"));
        is_for_failures
            || self
                .started
                .values()
                .any(|run| run.job == job && run.at > well_after)
    }

    fn with_ancestors(&self, job: usize) -> Vec<usize> {
        let earlier = self.jobs[job]
            .after
            .iter()
            .flat_map(|earlier| self.with_ancestors(*earlier));
        earlier.chain([job]).collect()
    }

    pub fn have_all_gone_on(&self, healed: Time) -> bool {
        (0..self.jobs.len()).all(|job| self.has_gone_on(job, healed))
    }

    pub fn conclude(&self, state: &State, healed: Time, now: Time) {
        let mut view = View::new(state, now);
        let audit = view.audit(Duration::from_secs(3_600));
        assert!(audit.ok, "silent: {:?} {:?}", audit.gaps, audit.doubles);
        assert!(
            self.lock_granted > healed,
            "stuck: the lock is no longer granted"
        );
        for (token, run) in state.runs().iter().filter(|(_, run)| run.lease.is_some()) {
            assert!(
                self.started.contains_key(token) || run.granted > healed,
                "silent: {run:?} was granted, and never started"
            );
        }

        let listed = view.jobs();
        assert_eq!(
            listed.len(),
            self.jobs.len(),
            "twice: the jobs are {listed:?}"
        );
        for ((id, job, spec), listed) in state.jobs().zip(listed) {
            let number = number_of(&spec);
            let ran = Vec::from_iter(self.started.values().filter(|run| run.job == number));
            // One whole firing of a job in a group with a backlog may take longer than the calm lasts.
            let waits_in_group = |id: JobId| {
                state.live(id).is_some_and(|(job, spec)| {
                    let is_between_two = job
                        .last_grant
                        .is_some_and(|at| now.since(at) < Duration::from_secs(2));
                    spec.groups().next().is_some()
                        && (job.is_locked() || !job.queue.is_empty() || is_between_two)
                })
            };
            let numbers = self.with_ancestors(number);
            let chain = Vec::from_iter(
                state
                    .jobs()
                    .filter(|(_, _, spec)| numbers.contains(&number_of(spec)))
                    .map(|(id, ..)| id),
            );

            let has_gone_on = self.has_gone_on(number, healed);
            let follows_one_that_waits = chain
                .iter()
                .any(|earlier| *earlier != id && waits_in_group(*earlier));
            assert!(
                has_gone_on || follows_one_that_waits,
                "stuck: job{number} has not gone on: {job:?}"
            );
            assert!(
                !listed.paused,
                "false view: job{number} is listed as paused"
            );

            for late in job.expected.iter().flat_map(|expected| &expected.late) {
                assert!(
                    self.jobs[number].has("expect-by") && late.scheduled < late.by,
                    "false view: {late:?}"
                );
            }
            let runs = view.runs(Some(id), usize::MAX);
            self.check_runs(number, &runs);
            for (key, (_, at)) in self
                .wishes
                .bookings
                .iter()
                .filter(|(_, (job, _))| *job == number)
            {
                let is_on_record = runs.iter().any(|run| run.key.as_ref() == Some(key));
                assert!(
                    is_on_record || waits_in_group(id),
                    "silent: job{number} was booked for {at:?} as {key}"
                );
            }
            for (index, firing) in self.firings_of(number, healed).into_iter().enumerate() {
                let has_run = ran.iter().any(|run| run.task.scheduled == firing);
                let covers = |run: &&RunView| {
                    (run.scheduled..=run.through.unwrap_or(run.scheduled)).contains(&firing)
                };
                let has_reason = runs
                    .iter()
                    .filter(covers)
                    .any(|run| run.reason.is_some() || run.outcome.is_open());
                // In a group that is always full, a job's earlier firings may still be at work.
                let is_behind_earlier = |id: &JobId| {
                    let is_head = state
                        .live(*id)
                        .is_some_and(|(_, spec)| !spec.options().is_follower());
                    is_head
                        && waits_in_group(*id)
                        && state.job(*id).is_some_and(|job| firing > job.fence)
                };
                // A join takes one more command, for which a run that ends with the simulation leaves no time.
                let is_joining = |id: &JobId| {
                    let arrivals = state.job(*id).map_or(&[][..], |job| &job.arrivals);
                    arrivals.iter().any(|arrival| arrival.scheduled == firing)
                        && chain
                            .iter()
                            .flat_map(|step| view.firing(*step, firing).0)
                            .filter_map(|run| run.ended)
                            .any(|ended| now.since(ended) < Duration::from_secs(1))
                };
                let is_waiting = chain.iter().any(|id| {
                    view.firing(*id, firing).1 || is_behind_earlier(id) || is_joining(id)
                });
                assert!(
                    has_run || has_reason || is_waiting,
                    "silent: job{number} of {firing:?}"
                );

                // It is slow, so it is asked about a sample.
                if index % 5 == 0 && !is_waiting {
                    check_why(&mut view, id, firing, &ran);
                }
            }
        }
    }

    /// The instants up to `until` for which the user expects a run or a reason.
    fn firings_of(&self, number: usize, until: Time) -> Vec<Time> {
        if let Some(first) = self.jobs[number].after.first() {
            return self.firings_of(*first, until);
        }
        if self.jobs[number].is_delayed {
            return Vec::new();
        }

        let mut firings = Vec::new();
        for span in &self.spans[&number] {
            let seconds = span.from.secs() + 1..=span.until.min(until).secs();
            firings.extend(
                seconds
                    .filter(|second| second % span.period == 0)
                    .map(Time::from_secs),
            );
        }
        firings
    }

    fn check_runs(&self, number: usize, runs: &[RunView]) {
        for run in runs {
            let really = run.token.and_then(|token| self.started.get(&token));
            match (really, run.outcome) {
                (None, outcome) => assert_ne!(outcome, Outcome::Succeeded, "false record: {run:?}"),
                (Some(_), Outcome::Running | Outcome::Unreachable | Outcome::Lost) => {}
                (Some(really), outcome) => {
                    assert_eq!(really.outcome, Some(outcome), "false record: {run:?}")
                }
            }
        }

        let since_restore = self
            .started
            .iter()
            .filter(|(token, run)| **token > self.restored_at && run.job == number);
        for (token, run) in since_restore {
            assert!(
                runs.iter().any(|listed| listed.token == Some(*token)),
                "silent: `runs` lacks {run:?}"
            );
        }
    }
}

fn check_why(view: &mut View, id: JobId, firing: Time, ran: &[&Started]) {
    let why = view.why(id, Some(&firing.to_string())).unwrap();
    let outcomes = Vec::from_iter(
        ran.iter()
            .filter(|run| run.task.scheduled == firing)
            .map(|run| run.outcome),
    );
    let is_true = match why.verdict.as_str() {
        "succeeded" => outcomes.contains(&Some(Outcome::Succeeded)),
        "failed" => outcomes.contains(&Some(Outcome::Failed)),
        // A retry, or some of the parts, may have been left out.
        "skipped" | "missed" => {
            outcomes.is_empty() || why.runs.iter().any(|run| run.token.is_some())
        }
        "lost" | "killed" | "unreachable" => true,
        _ => false,
    };
    assert!(
        is_true && why.scheduled == Some(firing),
        "false view: {why:?} of {firing:?}, which had {outcomes:?}"
    );
}
