//! Runs whose holder reports over HTTP: those of workers, and of HTTP jobs with `async=true`.
//!
//! Each has a lease of its own, which its heartbeats renew. So it depends on no node and no connection, and one
//! that its holder has forgotten ends although that holder goes on.

use std::{sync::Arc, time::Duration};

use onecron_protocol::{
    http_status::{Fate, Setback},
    lease::margin,
    operation::Reported,
};
use onecron_schedule::JobSpec;

use super::{Apply, Event, State, claims::Claimant};
use crate::{NodeName, Time, model::*, request::Ending};

impl State {
    /// A run of this job that has a lease of its own, or has had one.
    pub fn detached_run(&self, job: JobId, token: Token) -> Option<&Run> {
        self.runs
            .get(&token)
            .filter(|run| run.task.job == job && run.own_term.is_some())
            .map(|run| &**run)
    }

    /// Whether a result would change anything.
    pub fn awaits_result(&self, job: JobId, token: Token) -> bool {
        self.detached_run(job, token).is_some() || self.history.lost(job, token, None).is_some()
    }

    /// A worker's runs that it may not have been told of yet, oldest first.
    pub fn runs_granted_after<'a>(
        &'a self,
        worker: &'a NodeName,
        after: Token,
    ) -> impl Iterator<Item = (Token, &'a Run)> {
        let later = self.runs.range(Token(after.0.saturating_add(1))..);
        later
            .filter(move |(_, run)| run.node == *worker)
            .map(|(token, run)| (*token, &**run))
    }

    /// Why a run's holder should stop it, and the outcome that it then has.
    pub fn stop_wanted(&self, run: &Run, now: Time) -> Option<Ending> {
        if let Some(reason) = &run.stop {
            return Some(Ending::new(Outcome::Killed, Some(reason.clone())));
        }
        let timeout = self.live(run.task.job)?.1.options().timeout?;
        (now >= run.granted + timeout).then(Ending::timed_out)
    }

    /// The result of a run whose holder says how it has ended. Work that was done is a success, however late.
    pub fn ending_of_report(
        &self,
        token: Token,
        reported: Reported,
        error: Option<&str>,
        now: Time,
    ) -> Ending {
        let run = self.runs.get(&token);
        let stop = run.and_then(|run| self.stop_wanted(run, now));
        let ending = match (reported, stop) {
            (Reported::Succeeded, _) => Ending::new(Outcome::Succeeded, None),
            (_, Some(stop)) => stop,
            (Reported::Failed, None) => Ending::new(Outcome::Failed, error.map(Reason::error)),
            (Reported::Stopped, None) => Ending::new(Outcome::Killed, Some(Reason::NodeStopped)),
        };
        // The service has answered, so an HTTP job's retry is a new request.
        let setback = Some(Setback {
            fate: Fate::Failed,
            retry_after: None,
        });
        Ending {
            going: run.map(|run| (run.granted, now)),
            setback,
            ..ending
        }
    }

    /// The term of the lease that a run gets for itself, if it gets one.
    pub(super) fn own_term_for(&self, by: Claimant, spec: &JobSpec) -> Option<Duration> {
        let serves = self.members.get(by.node)?.serves.as_ref();
        if serves.is_some_and(|serves| serves.reports_over_http) {
            return Some(self.leases.get(&by.lease)?.term);
        }
        spec.options().longest_silence()
    }
}

impl Run {
    /// Until when nobody else gets its lock, if its own lease was last renewed at this time.
    pub fn safe_until(&self, renewed: Time) -> Time {
        let term = self.own_term.unwrap_or_default();
        (renewed + term).max(self.stop_by) - margin(term)
    }
}

impl Apply<'_> {
    pub(super) fn lease_for_run(&mut self, term: Duration) -> LeaseId {
        let id = LeaseId(self.next_id());
        let lease = Lease {
            holder: Holder::Run,
            owner: None,
            term,
            batch: 0,
            replies: Arc::new([]),
            key: None,
        };
        self.state.leases.insert(id, lease);
        id
    }

    /// A run that was unreachable, and still has its lock, has been heard of again.
    pub(super) fn reattach(&mut self, token: Token) {
        let unreachable = self
            .state
            .runs
            .get(&token)
            .filter(|run| run.lease.is_none());
        let Some((job, term)) = unreachable.and_then(|run| Some((run.task.job, run.own_term?)))
        else {
            return;
        };
        let lease = self.lease_for_run(term);
        if let Some(run) = self.run_mut(token) {
            run.lease = Some(lease);
        }
        self.events.push(Event::Job(job));
    }

    /// It may come twice, and after the run was given up for lost.
    pub(super) fn take_result(&mut self, job: JobId, token: Token, ending: &Ending) {
        if self.state.detached_run(job, token).is_some() {
            self.end_run(token, ending);
        } else if !self.state.runs.contains_key(&token)
            && ending.reason != Some(Reason::NodeStopped)
        {
            self.replace_lost(job, token, None, ending);
        }
    }
}
