//! `onecron audit`: works out from the schedules what should have happened, and compares history with it.

use std::{collections::BTreeMap, time::Duration};

use super::{Audit, Change, Finding, LossView, View};
use crate::{
    Time, limits,
    model::{Book, Job, JobId, Outcome, Record, Trigger},
    span,
    state::ChangeRecord,
    timeline::{self, Timeline},
};

fn change_view(change: &ChangeRecord) -> Change {
    Change {
        at: change.at,
        by: change.by.clone(),
        job: change.job.clone(),
        what: change.what(),
    }
}

fn note(list: &mut Vec<Finding>, job: &Job, from: Time, through: Time, detail: String) {
    if list.len() < 1_000 {
        list.push(Finding {
            job: job.name.clone(),
            from,
            through,
            detail,
        });
    }
}

impl View<'_> {
    /// What operators have done to one job or to anything, newest first.
    pub fn changes(&self, job: Option<JobId>, limit: usize) -> Vec<Change> {
        let name = job.and_then(|id| self.state.job(id)).map(|job| &job.name);
        let newest = self.state.changes.iter().rev();
        let wanted = newest.filter(|change| name.is_none() || change.job.as_ref() == name);
        wanted.take(limit).map(change_view).collect()
    }

    pub fn audit(&mut self, period: Duration) -> Audit {
        let (state, since) = (self.state, self.now - period);
        let mut audit = Audit {
            since,
            until: self.now,
            outages: state
                .outages
                .iter()
                .filter(|outage| outage.to >= since)
                .copied()
                .collect(),
            changes: state
                .changes
                .iter()
                .filter(|change| change.at >= since)
                .map(change_view)
                .collect(),
            ..Audit::default()
        };

        for (id, job) in state.jobs.iter().filter(|(id, job)| {
            job.source.is_some()
                || job.fence >= since
                || state
                    .book_of(**id)
                    .is_some_and(|book| !book.waiting.is_empty())
        }) {
            audit.jobs += 1;
            let open = state
                .runs_of(job)
                .map(|(token, run)| Record::of_run(token, run, self.now));
            let open: Vec<_> = open.filter(|record| record.scheduled >= since).collect();

            // A stretch that began before the period may reach into it.
            let earlier = state
                .history
                .covering(*id, since.just_before())
                .filter(|record| record.through >= since);
            let stored = earlier
                .into_iter()
                .chain(state.history.between(*id, since..=Time::MAX))
                .map(|record| &**record);
            let records: Vec<_> = stored.chain(&open).collect();
            count(&mut audit, job, &records);
            find_doubles(&mut audit, job, &records, state.founded());
            self.check_arrivals(&mut audit, *id, job);
            self.check_book(&mut audit, *id, job);
            for late in job
                .expected
                .iter()
                .flat_map(|expected| &expected.late)
                .filter(|late| late.by >= since)
            {
                note(
                    &mut audit.explained,
                    job,
                    late.scheduled,
                    late.scheduled,
                    format!("late: nothing had succeeded by {}", late.by),
                );
            }
            match self.calendars.timeline(state, job) {
                Ok(timeline) => self.find_gaps(&mut audit, *id, job, &timeline, &records),
                Err(problem) => note(&mut audit.unchecked, job, since, self.now, problem.message),
            }
        }
        let losses = state.losses.iter().filter(|loss| loss.found >= since);
        audit.losses = losses
            .map(|loss| LossView {
                from: loss.from,
                to: loss.to,
                restored: !loss.is_unplanned(),
            })
            .collect();
        audit.ok = audit.doubles.is_empty()
            && audit.gaps.is_empty()
            && audit.losses.iter().all(|loss| loss.restored);
        audit
    }

    /// A job that follows several has a gap if they have all ended and it has no verdict.
    fn check_arrivals(&mut self, audit: &mut Audit, id: JobId, job: &Job) {
        let Some(Ok(chain)) = (!job.arrivals.is_empty()).then(|| self.chain_up_to(id)) else {
            return;
        };
        for arrival in &job.arrivals {
            let firing = chain.firing_with(arrival.from, arrival.scheduled);
            let at = firing.get(&id).copied().unwrap_or(arrival.scheduled);
            let is_recent = |(job, at): (&JobId, &Time)| {
                self.state
                    .history
                    .of_firing(*job, *at)
                    .iter()
                    .any(|record| self.now.since(record.ended) < limits::JUST_LATE)
            };
            match chain.awaited(&firing) {
                Some(step) if at + limits::JUST_LATE < self.now => note(
                    &mut audit.explained,
                    job,
                    at,
                    at,
                    format!("waiting: {} has not ended", step.job.name),
                ),
                None if !firing.iter().any(is_recent) => note(
                    &mut audit.gaps,
                    job,
                    at,
                    at,
                    "the jobs that it follows have ended, and it has no verdict".into(),
                ),
                _ => {}
            }
        }
    }

    fn check_book(&self, audit: &mut Audit, id: JobId, job: &Job) {
        let Some(waiting) = self.state.book_of(id).map(|book| &book.waiting) else {
            return;
        };
        let mut overdue = waiting
            .range(..self.now - limits::JUST_LATE)
            .map(|(at, _)| *at);
        let Some(first) = overdue.next() else { return };
        let last = overdue.next_back().unwrap_or(first);

        let obstacle = if job.source.is_none() {
            Some("the job has been removed")
        } else if self.state.pause_at(job, self.now).is_some() {
            Some("the job is paused")
        } else if job.is_locked()
            || !job.queue.is_empty()
            || job.last_grant > Some(self.now - limits::JUST_LATE)
        {
            Some("earlier runs go first")
        } else {
            None
        };
        match obstacle {
            Some(why) => note(
                &mut audit.explained,
                job,
                first,
                last,
                format!("booked, and waiting: {why}"),
            ),
            None => note(
                &mut audit.gaps,
                job,
                first,
                last,
                "booked, overdue, and not claimed".into(),
            ),
        }
    }

    fn find_gaps(
        &self,
        audit: &mut Audit,
        id: JobId,
        job: &Job,
        timeline: &Timeline,
        records: &[&Record],
    ) {
        let mut checked = audit.since.just_before();
        if job.eras.len() >= limits::ERAS && job.eras[0].from > checked {
            let detail = "the schedules that it had then may no longer be known".into();
            note(
                &mut audit.unchecked,
                job,
                audit.since,
                job.eras[0].from,
                detail,
            );
        }
        if let Some(forgotten) = self
            .state
            .history
            .forgotten(id)
            .filter(|forgotten| *forgotten > checked)
        {
            note(
                &mut audit.unchecked,
                job,
                audit.since,
                forgotten,
                "older than the history that is kept".into(),
            );
            checked = forgotten;
        }

        let waiting = self
            .state
            .work_of(id)
            .map(|(_, work)| (&work.task.trigger, work.task.scheduled, work.task.scheduled));
        let recorded = records
            .iter()
            .map(|record| (&record.trigger, record.scheduled, record.through));
        let covers = recorded
            .chain(waiting)
            .filter(|(trigger, ..)| trigger.is_scheduled());
        let mut covers: Vec<_> = covers.map(|(_, from, through)| (from, through)).collect();
        covers.sort_unstable();
        for (from, through) in covers
            .into_iter()
            .chain([(job.fence.just_after(), job.fence)])
        {
            if let Some((first, last)) = timeline
                .next_at(checked)
                .zip(timeline.last(checked, from.just_before().min(job.fence)))
            {
                note(
                    &mut audit.gaps,
                    job,
                    first,
                    last,
                    "the fence has passed it, and there is no record".into(),
                );
            }
            checked = checked.max(through);
        }

        // Behind the fence nothing is on record yet. That is a gap too, unless something accounts for the wait.
        let Some((next, (_, spec))) = timeline.next_at(job.fence).zip(self.state.live(id)) else {
            return;
        };
        let late = self.now.since(timeline::due(id, &spec, next));
        let moving = job
            .last_grant
            .is_some_and(|last| self.now.since(last) < limits::JUST_LATE);
        if late > limits::JUST_LATE && !moving && !job.is_locked() {
            let last = timeline.last(job.fence, self.now).unwrap_or(next);
            match &job.stranded {
                Some(why) => note(
                    &mut audit.explained,
                    job,
                    next,
                    last,
                    format!("waiting: no eligible node: {why}"),
                ),
                None => note(
                    &mut audit.gaps,
                    job,
                    next,
                    last,
                    format!("overdue by {}, and not claimed", span(late)),
                ),
            }
        }
    }
}

fn count(audit: &mut Audit, job: &Job, records: &[&Record]) {
    for same in records.chunk_by(|a, b| a.outcome == b.outcome) {
        *audit
            .records
            .entry(same[0].outcome.to_string())
            .or_default() += same.len() as u64;
    }

    for record in records
        .iter()
        .filter(|record| matches!(record.outcome, Outcome::Missed | Outcome::Lost))
    {
        let reason = record
            .reason
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        note(
            &mut audit.explained,
            job,
            record.scheduled,
            record.through,
            format!("{}: {reason}", record.outcome),
        );
    }
}

fn find_doubles(audit: &mut Audit, job: &Job, records: &[&Record], founded: Option<Time>) {
    let counts = |record: &&&Record| {
        let is_once_only = match record.trigger {
            Trigger::Schedule | Trigger::Backfill { forced: false, .. } => true,
            Trigger::Chain => !record.after_backfill,
            // 0.1.0 did not note that a follower came after a backfill.
            Trigger::After(_) => !record.after_backfill && record.started > founded,
            Trigger::Manual { .. } => Book::is_booked_instant(record.scheduled),
            _ => false,
        };
        is_once_only
            && record.outcome.ran()
            && job
                .reset_through
                .is_none_or(|reset| record.scheduled > reset)
    };

    let mut seen = BTreeMap::new();
    for record in records.iter().filter(counts) {
        if let Some(first) = seen.insert(
            (
                record.scheduled,
                &record.part,
                record.attempt,
                matches!(record.trigger, Trigger::Manual { .. }),
            ),
            record,
        ) {
            let run = |record: &Record| {
                format!(
                    "run {} on {}",
                    record.token.unwrap_or_default(),
                    record.node.as_deref().unwrap_or("?")
                )
            };
            note(
                &mut audit.doubles,
                job,
                record.scheduled,
                record.through,
                format!("{} and {}", run(first), run(record)),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        State,
        model::{Era, Task, Token},
    };

    /// The state machine never produces such a history, so it is put together by hand.
    #[test]
    fn a_double_and_a_gap_are_found() {
        let (mut state, id, at) = (State::default(), JobId(1), Time::from_secs);
        let era = Era {
            expression: "@every 10s".into(),
            zone: None,
            from: at(0),
            until: Time::MAX,
            is_noted_as_past: false,
        };

        state.jobs.insert(
            id,
            Arc::new(Job {
                eras: vec![era],
                fence: at(60),
                ..Job::new("j".parse().unwrap(), 0)
            }),
        );
        for (token, second) in [(1, 10), (2, 20), (3, 20), (4, 50)] {
            let record = Record::unrun(
                &Task::new(id, at(second), Trigger::Schedule),
                Outcome::Succeeded,
                None,
                at(second),
            );
            state.history.add(
                id,
                Arc::new(Record {
                    token: Some(Token(token)),
                    ..record
                }),
            );
        }

        let audit = View::new(&state, at(61)).audit(Duration::from_secs(60));
        let spans = |found: &[Finding]| {
            found
                .iter()
                .map(|f| (f.from.secs(), f.through.secs()))
                .collect::<Vec<_>>()
        };

        assert!(!audit.ok);
        assert_eq!(spans(&audit.doubles), [(20, 20)]);
        assert_eq!(spans(&audit.gaps), [(30, 40), (60, 60)]);
    }
}
