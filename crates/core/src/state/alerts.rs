//! Deciding what a job's `notify` and `ping` URLs are told.

use std::{collections::BTreeSet, sync::Arc};

use onecron_schedule::JobSpec;

use super::Apply;
use crate::{NodeName, Time, limits, model::*};

/// So that one event does not push all other alerts out of the queue.
const ANNOUNCED_URLS: usize = limits::ALERTS / 10;

impl Apply<'_> {
    /// Raises whatever alert a verdict calls for.
    pub(super) fn report(&mut self, id: JobId, record: &Arc<Record>) {
        let kind = match (record.outcome, &record.reason) {
            // Every job would report the same loss.
            (Outcome::Lost, Some(reason)) if reason.is_unknown() => return,
            (_, Some(Reason::DryRun)) if !self.state.is_in_format_1() => {
                return self
                    .edit(id, |job| job.troubled = false)
                    .unwrap_or_default();
            }
            (Outcome::Failed, _) => AlertKind::Failed,
            (Outcome::TimedOut, _) => AlertKind::TimedOut,
            (Outcome::Unreachable, _) => AlertKind::Unreachable,
            (Outcome::Lost, _) => AlertKind::Lost,
            (Outcome::Missed, _) => AlertKind::Missed,
            (Outcome::Skipped, Some(Reason::Overlap { .. })) => {
                return self.raise(id, AlertKind::Skipped, record);
            }
            (Outcome::Succeeded, _) => {
                if self.state.job(id).is_some_and(|job| job.troubled) {
                    self.edit(id, |job| job.troubled = false);
                    self.raise(id, AlertKind::Recovered, record);
                }
                return self.raise(id, AlertKind::Ping, record);
            }
            (Outcome::Running | Outcome::Killed | Outcome::Skipped, _) => return,
        };
        self.edit(id, |job| job.troubled = true);
        self.raise(id, kind, record);
    }

    /// `fence` and `turn` show whether the job has moved since its sender looked.
    pub(super) fn strand(
        &mut self,
        id: JobId,
        fence: Time,
        turn: u64,
        scheduled: Time,
        why: &Arc<str>,
    ) {
        if self
            .state
            .job(id)
            .is_some_and(|job| job.stranded.is_none() && (job.fence, job.turn) == (fence, turn))
        {
            self.edit(id, |job| {
                (job.stranded, job.troubled) = (Some(why.clone()), true)
            });

            let task = Task::new(id, scheduled, Trigger::Schedule);
            let record = Record::unrun(
                &task,
                Outcome::Missed,
                Some(Reason::NoNode(why.clone())),
                self.now,
            );
            self.raise(id, AlertKind::NoNode, &Arc::new(record));
        }
    }

    fn raise(&mut self, id: JobId, kind: AlertKind, record: &Arc<Record>) {
        let Some((job, spec)) = self.state.live(id) else {
            return;
        };
        let url = if kind == AlertKind::Ping {
            &spec.options().ping
        } else {
            &spec.options().notify
        };

        if let Some(url) = url.clone() {
            let job = job.name.clone();
            self.queue_alert(Alert {
                kind,
                url,
                job,
                raised: self.now,
                record: record.clone(),
            });
        }
    }

    /// Tells each `notify` URL among some jobs, once, of something that concerns them all.
    pub(super) fn announce(
        &mut self,
        kind: AlertKind,
        reason: &Reason,
        jobs: impl IntoIterator<Item = JobSpec>,
    ) {
        let task = Task::new(JobId(0), self.now, Trigger::Schedule);
        let record = Arc::new(Record::unrun(
            &task,
            Outcome::Missed,
            Some(reason.clone()),
            self.now,
        ));

        let mut told = BTreeSet::new();
        for spec in jobs {
            if let Some(url) = &spec.options().notify
                && told.len() < ANNOUNCED_URLS
                && told.insert(url.clone())
            {
                self.queue_alert(Alert {
                    kind,
                    url: url.clone(),
                    job: spec.name.clone(),
                    raised: self.now,
                    record: record.clone(),
                });
            }
        }
    }

    /// Takes back the alerts on edits that were not taken, for the files and nodes that match.
    pub(super) fn withdraw_alerts(&mut self, matches: impl Fn(&str, &NodeName) -> bool) {
        let is_settled = |alert: &Alert| matches!(&alert.record.reason, Some(Reason::NotTaken { file, node }) if matches(file, node));
        let settled = self
            .state
            .alerts
            .iter()
            .filter(|(_, alert)| is_settled(alert));
        for id in Vec::from_iter(settled.map(|(id, _)| *id)) {
            self.state.alerts.remove(&id);
        }
    }

    fn queue_alert(&mut self, alert: Alert) {
        // A trial must not tell a monitor that the real job has run.
        if self
            .state
            .settings()
            .is_none_or(|settings| settings.dry_run)
        {
            return;
        }

        let id = self.next_id();
        self.state.alerts.insert(id, alert);
        if self.state.alerts.len() > limits::ALERTS {
            self.state.alerts = self.state.alerts.without_min().1;
        }
    }
}
