//! The end of a run: the lock is freed, the verdict recorded, and what follows from it set going.

use std::sync::Arc;

use onecron_protocol::http_status::{Fate, Setback};
use onecron_schedule::{JobType, OnLost, Placement};

use super::{Apply, Event};
use crate::{NodeName, Time, balance, limits, model::*, request::Ending};

impl Apply<'_> {
    /// A holder's report. It counts under any lease of the run's node.
    pub(super) fn finish(&mut self, node: &NodeName, job: JobId, token: Token, ending: &Ending) {
        if self
            .state
            .runs
            .get(&token)
            .is_some_and(|run| run.node == *node)
        {
            return self.end_run(token, ending);
        }
        self.replace_lost(job, token, Some(node), ending);
    }

    /// Takes the real result of a run that was given up for lost.
    pub(super) fn replace_lost(
        &mut self,
        job: JobId,
        token: Token,
        node: Option<&NodeName>,
        ending: &Ending,
    ) {
        if let Some(lost) = self.state.history.take_lost(job, token, node) {
            let record = Arc::new(with_ending(Record::clone(&lost), ending));
            self.record(job, &record);
            if record.outcome == Outcome::Succeeded && record.part == Part::Whole {
                self.late_success(job, &record, ending);
            }
        }
    }

    /// Picks up a firing where its lost run would have left it, unless a retry has done so or will.
    fn late_success(&mut self, id: JobId, record: &Arc<Record>, ending: &Ending) {
        let Some((job, spec)) = self.state.live(id) else {
            return;
        };
        if spec.options().on_lost != OnLost::Skip {
            return;
        }

        // Parts start without a look at the lock, so they must not open while another firing has it.
        let task = record.firing(id);
        let is_overtaken = self.state.is_blocked(job, &spec, &task) && !self.state.is_in_format_1();
        if is_overtaken && !ending.items.is_empty() {
            return self.give_up(&task, Outcome::Missed, Reason::ListedTooLate);
        }
        if !ending.items.is_empty() || self.state.is_in_format_1() {
            return self.succeed_or_conclude(&task, record, ending);
        }
        self.note_verdict(&task, record);
        self.pass_on_late(id, record);
    }

    pub(super) fn end_run(&mut self, token: Token, ending: &Ending) {
        let Some(run) = self.state.runs.remove(&token).map(Arc::unwrap_or_clone) else {
            return;
        };
        if let Some(own) = run.lease.filter(|_| run.own_term.is_some()) {
            self.state.leases.remove(&own);
        }
        let task = &run.task;
        self.edit(task.job, |job| job.runs.retain(|held| *held != token));
        self.edit_member(&run.node, |member| {
            member.running -= 1;
            member.load = ending.load.unwrap_or(member.load);
            if task.scheduled >= member.ended_of.0 {
                let earlier = if task.scheduled == member.ended_of.0 {
                    member.ended_of.1
                } else {
                    0
                };
                member.ended_of = (task.scheduled, earlier + 1);
            }
        });

        for group in run.group.iter().chain(&run.team_cap) {
            self.free_slot(group);
        }

        // Nothing has run, so this is no attempt: the task waits for another node as if it had never been granted.
        let is_wanted = run.stop.is_none() && self.state.live(task.job).is_some();
        if is_wanted && matches!(ending.reason, Some(Reason::HandedBack(_))) {
            return self.enqueue(run.task, self.now, Some(run.node));
        }

        let record = Arc::new(with_ending(Record::of_run(token, &run, self.now), ending));
        self.record(task.job, &record);
        self.learn(token, &run, ending);
        if run.stop.is_some() || !self.retry(token, &run, &record, ending.setback) {
            self.succeed_or_conclude(task, &record, ending);
        }

        if run.lease.is_none() || run.own_term.is_some() {
            self.forget_if_gone(&run.node);
        }
    }

    /// Notes what the run showed: when the lock was really in use, and how its node and upstreams fared.
    fn learn(&mut self, token: Token, run: &Run, ending: &Ending) {
        let Some((_, spec)) = self.state.live(run.task.job) else {
            return;
        };
        let (now, timed) = (
            self.now,
            spec.options().placement == Placement::ResponseTime,
        );
        let took = ending
            .going
            .map(|(from, to)| to.since(from))
            .unwrap_or_default();

        // An upstream that failed says nothing about the node that called it.
        let judges_node = ending.calls.is_empty()
            && matches!(
                ending.outcome,
                Outcome::Succeeded | Outcome::Failed | Outcome::TimedOut
            );
        let on_node = balance::CallResult {
            key: balance::key(&run.node),
            ok: ending.outcome == Outcome::Succeeded,
            took,
        };

        self.edit(run.task.job, |job| {
            for call in ending.calls.iter().chain(judges_node.then_some(&on_node)) {
                balance::note_call(&mut job.tracks, call, timed, now);
            }
            if !run.task.costs_firings() {
                return;
            }

            let Some((from, to)) = ending.going else {
                return;
            };
            let from = job
                .spread(run.task.spread)
                .map_or(from, |spread| spread.started);
            if to.since(from) >= limits::OVERLAP_GRACE && to > job.fence {
                job.busy.retain(|busy| busy.from != from);
                job.busy
                    .drain(..(job.busy.len() + 1).saturating_sub(limits::BUSY_SPANS));
                job.busy.push(Busy {
                    from,
                    to,
                    token,
                    node: run.node.clone(),
                });
            }
        });
    }

    /// Queues the next attempt, if the job asks for one.
    fn retry(
        &mut self,
        token: Token,
        run: &Run,
        record: &Arc<Record>,
        setback: Option<Setback>,
    ) -> bool {
        let Some((_, spec)) = self.state.live(run.task.job) else {
            return false;
        };
        let (options, mut task) = (spec.options(), run.task.clone());
        let mut busy_until = self.now;
        if options.kind == JobType::Http && !self.state.is_in_format_1() {
            match setback.map_or(Fate::Unknown, |setback| setback.fate) {
                Fate::Final => return false,
                Fate::TurnedAway => {}
                Fate::Failed => task.unsettled = None,
                Fate::Unknown => task.unsettled = Some(task.request_number(token)),
                Fate::Going => {
                    // Only a timeout says by when the work must be over, so without one any retry might overlap it.
                    let Some(timeout) = options.timeout else {
                        return false;
                    };
                    busy_until = run.granted + timeout;
                    task.unsettled = Some(task.request_number(token));
                }
            }
        }

        let asked_wait = setback
            .and_then(|setback| setback.retry_after)
            .unwrap_or_default();
        let failures = task.attempt - task.losses;
        // A stop that gave the run time must not cost more than one that gave it none.
        let was_interrupted = record.outcome == Outcome::Lost
            || (record.reason == Some(Reason::NodeStopped) && !self.state.is_in_format_1());
        let wait = match record.outcome {
            Outcome::Failed | Outcome::TimedOut if failures <= options.retries => {
                let doubled = options
                    .backoff()
                    .saturating_mul(1 << (failures - 1).min(30));
                doubled
                    .max(asked_wait)
                    .min(limits::BACKOFF_CAP.max(options.backoff()))
            }
            _ if was_interrupted
                && options.on_lost == OnLost::Retry
                && task.losses < limits::LOSSES =>
            {
                task.losses += 1;
                if task.spread.is_none() {
                    self.report(task.job, record);
                }
                Default::default()
            }
            _ => return false,
        };

        task.attempt += 1;
        self.enqueue(
            task,
            busy_until.max(self.now + wait),
            Some(run.node.clone()),
        );
        true
    }

    /// Opens the items that a successful run listed, or else concludes its task.
    fn succeed_or_conclude(&mut self, task: &Task, record: &Arc<Record>, ending: &Ending) {
        let lists = !ending.items.is_empty() && task.spread.is_none();
        if record.outcome != Outcome::Succeeded || !lists || self.state.live(task.job).is_none() {
            return self.conclude(task, record);
        }
        let items = ending
            .items
            .iter()
            .zip(0..)
            .map(|(text, index)| Part::Item {
                index,
                text: text.clone(),
            });
        self.spread(task, record.started.unwrap_or(self.now), items.collect());
    }

    /// A task has had its last attempt. If that ends its firing, says so and starts the jobs that follow.
    pub(super) fn conclude(&mut self, task: &Task, record: &Arc<Record>) {
        let verdict = match task.spread {
            None => Some(record.clone()),
            Some(_) => self.conclude_part(task, record),
        };
        let Some(verdict) = verdict else { return };
        self.note_verdict(task, &verdict);
        self.pass_on(task.job, &verdict, Time::MIN);
    }

    fn note_verdict(&mut self, task: &Task, verdict: &Arc<Record>) {
        self.report(task.job, verdict);
        self.rest(task.job);
        if verdict.outcome == Outcome::Succeeded {
            self.note_success(task);
            self.edit(task.job, |job| job.last_success = Some(verdict.ended));
        }
    }

    /// Starts the delay of an `@delay` job.
    pub(super) fn rest(&mut self, id: JobId) {
        // A job that has been removed may come back.
        let era = self.state.job(id).and_then(|job| job.eras.last());
        if era.is_some_and(|era| era.expression.starts_with("@delay ")) {
            let now = self.now;
            self.edit(id, |job| job.rested_since = Some(now));
        }
    }

    /// Counts a part. With the last one, returns the verdict on the whole firing.
    fn conclude_part(&mut self, task: &Task, record: &Record) -> Option<Arc<Record>> {
        let spread = self.edit(task.job, |job| {
            let index = job
                .spreads
                .iter()
                .position(|spread| Some(spread.id) == task.spread)?;
            let spread = &mut job.spreads[index];
            *(if record.outcome == Outcome::Succeeded {
                &mut spread.succeeded
            } else {
                &mut spread.failed
            }) += 1;
            (spread.succeeded + spread.failed == spread.parts).then(|| job.spreads.remove(index))
        })??;
        let (outcome, reason) = match spread.failed {
            0 => (Outcome::Succeeded, None),
            failed => (
                Outcome::Failed,
                Some(Reason::PartsFailed {
                    failed,
                    parts: spread.parts,
                }),
            ),
        };

        Some(Arc::new(Record::unrun(
            &Task {
                input: spread.input,
                after_backfill: spread.after_backfill,
                ..Task::new(task.job, spread.scheduled, spread.trigger)
            },
            outcome,
            reason,
            self.now,
        )))
    }

    /// Asks a run's node to stop it. The lock stays held until the node confirms.
    pub(super) fn stop_run(&mut self, token: Token, reason: &Reason) {
        if let Some(run) = self.state.runs.get_mut(&token).map(Arc::make_mut) {
            run.stop.get_or_insert_with(|| reason.clone());
            self.events
                .extend([Event::Revoked(token), Event::Job(run.task.job)]);
            if let Some(lease) = run.lease {
                self.tell(
                    lease,
                    News::Revoked {
                        token,
                        reason: reason.clone(),
                    },
                );
            }
        }
    }

    /// Stops all that holds a job's lock, and returns how many runs and parts that is.
    pub(super) fn stop_job(&mut self, job: JobId, reason: &Reason) -> u32 {
        let tokens = self
            .state
            .job(job)
            .map(|job| job.runs.clone())
            .unwrap_or_default();
        tokens
            .iter()
            .for_each(|token| self.stop_run(*token, reason));
        tokens.len() as u32 + self.discard_all(job, reason, |task| task.spread.is_some())
    }

    /// Ends a run without its node's word.
    pub(super) fn abandon(&mut self, token: Token, outcome: Outcome, reason: Reason) {
        self.events.push(Event::Revoked(token));
        self.end_run(token, &Ending::new(outcome, Some(reason)));
    }
}

fn with_ending(record: Record, ending: &Ending) -> Record {
    Record {
        outcome: ending.outcome,
        reason: ending.reason.clone(),
        exit_code: ending.exit_code,
        started: ending.going.map(|(from, _)| from).or(record.started),
        ended: ending.going.map_or(record.ended, |(_, to)| to),
        tail: ending.tail.clone(),
        ..record
    }
}
