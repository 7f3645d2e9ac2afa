//! What operators do to jobs, locks and nodes.

use std::{sync::Arc, time::Duration};

use onecron_schedule::{self as schedule, Overlap};

use super::Apply;
use crate::{NodeName, Problem, Time, limits, model::*, request::Denial};

impl Apply<'_> {
    fn room_for(&self, job: JobId, count: usize) -> Result<(), Problem> {
        if self.state.has_work_room(job, count as u64, count as u64) {
            return Ok(());
        }
        let hint = format!(
            "at most {} firings wait for one job: ask for fewer, or wait until some have run",
            limits::QUEUE
        );
        Err(Problem::new("too much work would be waiting", hint))
    }

    /// A manual run stays clear of the fence.
    pub(super) fn run_now(
        &mut self,
        by: &Arc<str>,
        id: JobId,
        input: Option<Arc<Input>>,
    ) -> Result<Time, Denial> {
        let (job, spec) = self.state.existing(id)?;
        self.room_for(id, 1)?;
        // Whole milliseconds survive being printed, and an odd one is never an instant of a schedule.
        let mut at = Time::from_micros(((self.now.micros() / 1_000) | 1) * 1_000);
        let open = self.state.queue_of(id, job).map(|(_, work)| &work.task);
        let open = open
            .chain(self.state.runs_of(job).map(|(_, run)| &run.task))
            .map(|task| task.scheduled);
        if let Some(taken) = open
            .filter(|taken| taken.since(at) < Duration::from_secs(1) && *taken >= at)
            .max()
        {
            at = taken + Duration::from_millis(2);
        }

        let task = Task {
            input,
            ..Task::new(id, at, Trigger::Manual { by: by.clone() })
        };
        let blocked = self.state.is_blocked(job, &spec, &task);
        let asked_already = self.state.queue_of(id, job).any(|(_, work)| {
            matches!(work.task.trigger, Trigger::Manual { .. })
                && work.task.attempt == 1
                && work.task.part == Part::Whole
        });

        match spec.options().overlap {
            Overlap::Skip if blocked || asked_already => {
                let holder = match self.state.holder(job, &task.part) {
                    Some((token, run)) => format!("run {token} on {} holds its lock", run.node),
                    None => "another run is waiting to start".into(),
                };
                return Err(Denial::Held(Problem::new(
                    format!(
                        "`{}` was not started: {holder}, and the job has overlap=skip",
                        job.name
                    ),
                    format!("wait for it, or stop it with `onecron kill {}`", job.name),
                )));
            }
            Overlap::Replace if blocked => drop(self.stop_job(id, &Reason::Replaced)),
            _ => {}
        }
        self.enqueue(task, self.now, None);
        Ok(at)
    }

    /// Whether a firing has run is judged here, so that two operators cannot both backfill it.
    pub(super) fn backfill(
        &mut self,
        by: &Arc<str>,
        id: JobId,
        firings: &[Time],
        force: bool,
    ) -> Result<u32, Denial> {
        self.state.existing(id)?;
        let wanted = self.state.backfillable(id, firings, force);
        self.room_for(id, wanted.len())?;
        for at in &wanted {
            self.enqueue(
                Task::new(
                    id,
                    *at,
                    Trigger::Backfill {
                        by: by.clone(),
                        forced: force,
                    },
                ),
                self.now,
                None,
            );
        }
        Ok(wanted.len() as u32)
    }

    /// A firing that is open is refused, so that two operators cannot both rerun it.
    pub(super) fn rerun(&mut self, by: &Arc<str>, id: JobId, at: Time) -> Result<(), Denial> {
        let (job, _) = self.state.existing(id)?;
        self.room_for(id, 1)?;
        if self.state.is_open(id, at) {
            return Err(Denial::Held(Problem::new(
                format!("the firing of {} at {at} has not ended", job.name),
                format!("wait for it, or stop it with `onecron kill {}`", job.name),
            )));
        }

        let input = self
            .state
            .history
            .between(id, at..=at)
            .iter()
            .find_map(|record| record.input.clone());
        self.enqueue(
            Task {
                input,
                ..Task::new(
                    id,
                    at,
                    Trigger::Rerun {
                        by: by.clone(),
                        asked: self.now,
                    },
                )
            },
            self.now,
            None,
        );
        Ok(())
    }

    pub(super) fn kill(&mut self, by: &Arc<str>, id: JobId) -> u32 {
        let reason = Reason::Killed { by: by.clone() };
        self.stop_job(id, &reason)
            + self.discard_all(id, &reason, |task| !Book::could_take_back(task))
    }

    pub(super) fn release_job(&mut self, by: &Arc<str>, id: JobId, force: bool) -> u32 {
        let count = self.stop_job(id, &Reason::Killed { by: by.clone() });
        if !force {
            return count;
        }

        let runs = self
            .state
            .job(id)
            .into_iter()
            .flat_map(|job| self.state.runs_of(job));
        let runs: Vec<_> = runs
            .map(|(token, run)| (token, run.lease.is_some()))
            .collect();
        for (token, reachable) in runs {
            self.abandon(
                token,
                if reachable {
                    Outcome::Killed
                } else {
                    Outcome::Lost
                },
                Reason::Forced { by: by.clone() },
            );
        }
        count
    }

    /// Brings a fence that lies in the future back to now. Returns whether it did lie there.
    pub(super) fn reset(&mut self, id: JobId) -> bool {
        let now = self.now;
        for loss in &mut self.state.losses {
            loss.to = loss.to.min(now);
        }
        let lifted = self.edit(id, |job| {
            let ahead = job.fence > now;
            job.version += 1;
            job.last_grant = None;
            if ahead {
                job.reset_through = job.reset_through.max(Some(job.fence));
                (job.fence, job.wall_fence) = (now, None);
                job.last_exec = job.last_exec.filter(|last| *last <= now);
                job.busy.clear();
                for era in &mut job.eras {
                    era.from = era.from.min(now);
                    era.until = if era.until == Time::MAX {
                        era.until
                    } else {
                        era.until.min(now)
                    };
                }
            }
            ahead
        });
        lifted.unwrap_or(false)
    }

    pub(super) fn forget_node(&mut self, node: &NodeName) -> Result<u32, Problem> {
        let Some(member) = self.state.members.get(node) else {
            return Ok(0);
        };
        self.state.may_forget(node)?;
        if let Some(lease) = member.lease {
            self.expire(lease);
        }
        self.forget_member(node);
        self.drop_copies_of(node);
        Ok(1)
    }
}

impl super::State {
    pub fn existing(&self, id: JobId) -> Result<(&Job, schedule::JobSpec), Problem> {
        self.live(id).ok_or_else(|| {
            Problem::new("the job has been removed", "`onecron jobs` lists the jobs")
        })
    }

    /// A node that holds locks may still be running their jobs.
    pub fn may_forget(&self, node: &NodeName) -> Result<(), Problem> {
        match self.members.get(node).map_or(0, |member| member.running) {
            0 => Ok(()),
            running => Err(Problem::new(
                format!("{node} still has {running} runs"),
                format!(
                    "use `onecron nodes drain {node} --wait`; if it is dead, `onecron locks release --force`"
                ),
            )),
        }
    }

    /// Those of the firings that a backfill would run.
    pub fn backfillable(&self, id: JobId, firings: &[Time], force: bool) -> Vec<Time> {
        let Some(job) = self.job(id) else {
            return Vec::new();
        };
        let open = std::collections::BTreeSet::from_iter(self.open_instants(id, job));
        let may_have_run = |at: Time| {
            // A job that was added in a time that is lost has no record of it at all.
            self.losses
                .iter()
                .any(|loss| loss.from < at && at <= loss.to)
                || self
                    .history
                    .forgotten(id)
                    .is_some_and(|forgotten| at <= forgotten)
                || self
                    .history
                    .covering(id, at)
                    .is_some_and(|record| at <= record.through && record.outcome.ran())
                || self
                    .history
                    .between(id, at..=at)
                    .iter()
                    .any(|record| record.outcome.ran())
        };

        // A firing beyond the fence is still the scheduler's.
        firings
            .iter()
            .copied()
            .filter(|at| *at <= job.fence && !open.contains(at) && (force || !may_have_run(*at)))
            .collect()
    }
}
