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
        let kind =
            match (record.outcome, &record.reason) {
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
                    if self.state.job(id).is_some_and(|job| {
                        job.troubled && !job.is_still_late_after(record.scheduled)
                    }) {
                        self.raise(id, AlertKind::Recovered, record);
                        self.edit(id, |job| job.troubled = false);
                    }
                    return self.raise(id, AlertKind::Ping, record);
                }
                (Outcome::Running | Outcome::Killed | Outcome::Skipped, _) => return,
            };
        self.raise(id, kind, record);
        self.edit(id, |job| job.troubled = true);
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
            let task = Task::new(id, scheduled, Trigger::Schedule);
            let record = Record::unrun(
                &task,
                Outcome::Missed,
                Some(Reason::NoNode(why.clone())),
                self.now,
            );
            self.raise(id, AlertKind::NoNode, &Arc::new(record));
            self.edit(id, |job| {
                (job.stranded, job.troubled) = (Some(why.clone()), true)
            });
        }
    }

    /// It is called before the job is marked as troubled, or as no longer so.
    pub(super) fn raise(&mut self, id: JobId, kind: AlertKind, record: &Arc<Record>) {
        let Some((job, spec)) = self.state.live(id) else {
            return;
        };
        let urls = self.urls_of(&spec, kind);
        if urls.is_empty() {
            return;
        }

        let mut alert = self.alert_on(&spec, kind, record);
        alert.job = job.name.clone();
        if kind == AlertKind::Ping || self.state.is_in_format_1() {
            self.queue_for_each(urls, &alert);
            return;
        }

        let now = self.now;
        let going_on = job
            .episode
            .clone()
            .filter(|episode| job.troubled || !episode.is_over(now));
        let mut episode = going_on.unwrap_or_else(|| Episode::new(now).into());
        (alert.kind, alert.held_until) = episode.note(kind, now);
        alert.troubles = Some((episode.troubles, episode.since));

        if let Some((_, held)) = episode.held.take().filter(|(until, _)| *until > now) {
            held.iter()
                .for_each(|id| drop(self.state.alerts.remove(id)));
        }
        let queued = self.queue_for_each(urls, &alert);
        episode.held = alert.held_until.map(|until| (until, queued));
        self.edit(id, |job| {
            job.episode = Some(episode);
            // A skip alone is no failure. But a digest says that there is trouble, so a recovery must follow it.
            job.troubled |= alert.kind == AlertKind::Digest;
        });
    }

    fn urls_of(&self, spec: &JobSpec, kind: AlertKind) -> Vec<String> {
        let options = spec.options();
        match (kind, self.state.is_in_format_1()) {
            (AlertKind::Ping, true) => Vec::from_iter(options.ping.clone()),
            (_, true) => Vec::from_iter(options.notify.clone()),
            (AlertKind::Ping, false) => spec.ping_urls(),
            (_, false) => spec.notify_urls(),
        }
    }

    /// It has no URL yet.
    fn alert_on(&self, spec: &JobSpec, kind: AlertKind, record: &Arc<Record>) -> Alert {
        let of_cluster = || Some(self.state.settings()?.timezone.clone());
        Alert {
            kind,
            url: String::new(),
            job: spec.name.clone(),
            raised: self.now,
            record: record.clone(),
            zone: spec
                .zone
                .clone()
                .or_else(of_cluster)
                .filter(|_| !self.state.is_in_format_1()),
            troubles: None,
            held_until: None,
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
            let mut urls = self.urls_of(&spec, kind);
            urls.retain(|url| told.len() < ANNOUNCED_URLS && told.insert(url.clone()));
            if !urls.is_empty() {
                self.queue_for_each(urls, &self.alert_on(&spec, kind, &record));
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

    /// Returns the ids of the alerts.
    fn queue_for_each(&mut self, urls: Vec<String>, alert: &Alert) -> Vec<u64> {
        // A trial must not tell a monitor that the real job has run.
        if self
            .state
            .settings()
            .is_none_or(|settings| settings.dry_run)
        {
            return Vec::new();
        }

        let mut ids = Vec::new();
        for url in urls {
            let id = self.next_id();
            ids.push(id);
            self.state.alerts.insert(
                id,
                Alert {
                    url,
                    ..alert.clone()
                },
            );
            if self.state.alerts.len() > limits::ALERTS {
                self.state.alerts = self.state.alerts.without_min().1;
            }
        }
        ids
    }
}
