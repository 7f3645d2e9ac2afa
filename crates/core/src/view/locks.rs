//! `onecron locks`.

use std::{ops::Bound, sync::Arc};

use super::{LockTarget, LockView, View};
use crate::{
    Problem,
    model::{Holder, Job, NamedLock},
};

impl View<'_> {
    pub fn lock(&self, name: &str) -> Result<LockView, Problem> {
        let state = self.state;
        Ok(match state.find_lock(name)? {
            LockTarget::Job(id) => self.job_lock(&state.jobs[&id]),
            LockTarget::Named(name) => self.named_lock(&name, &state.locks[&name]),
        })
    }

    /// The jobs' locks by name, and then the programs': those after `job:NAME` or `lock:NAME`.
    pub fn locks_after(&self, cursor: &str) -> impl Iterator<Item = LockView> {
        let (state, after) = (self.state, |name| (Bound::Excluded(name), Bound::Unbounded));
        let (kind, name) = cursor.split_once(':').unwrap_or_default();
        let in_jobs = kind != "lock";
        let jobs = state
            .names
            .range::<_, str>(after(name))
            .take_while(move |_| in_jobs)
            .map(|(_, id)| &state.jobs[id]);
        let jobs = jobs
            .filter(|job| job.source.is_some() || job.is_locked())
            .map(|job| self.job_lock(job));
        let named = state
            .locks
            .range::<_, str>(after(if in_jobs { "" } else { name }));
        jobs.chain(named.map(|(name, lock)| self.named_lock(name, lock)))
    }

    fn job_lock(&self, job: &Job) -> LockView {
        let runs = || self.state.runs_of(job).map(|(_, run)| run);
        let mut holders: Vec<_> = runs().map(|run| &*run.node).collect();
        holders.sort_unstable();
        holders.dedup();
        let free_at = runs()
            .filter(|run| run.lease.is_none())
            .map(|run| run.stop_by)
            .max();
        let state = if free_at.is_some() {
            "unreachable"
        } else if runs().any(|run| run.stop.is_some()) {
            "stopping"
        } else if job.is_locked() {
            "held"
        } else {
            "free"
        };

        LockView {
            name: job.name.to_string(),
            kind: "job".into(),
            holder: (!holders.is_empty()).then(|| holders.join(",")),
            token: job.runs.last().copied().or(job.last_token),
            last_exec: job.last_exec,
            held_since: runs().map(|run| run.granted).min(),
            state: state.into(),
            free_at,
            waiting: job.queue.len(),
            label: None,
        }
    }

    fn named_lock(&self, name: &Arc<str>, lock: &NamedLock) -> LockView {
        let holder = lock
            .holder
            .and_then(|lease| self.state.leases.get(&lease))
            .map(|lease| match &lease.holder {
                Holder::Node(node) | Holder::Program(node) => node.to_string(),
                Holder::Client(label) => label.to_string(),
                Holder::Run => "a run".into(),
            });
        let state = match holder {
            None => "free",
            Some(_) if lock.revoked => "stopping",
            Some(_) => "held",
        };

        LockView {
            name: name.to_string(),
            kind: "lock".into(),
            held_since: lock.holder.map(|_| lock.granted),
            holder,
            token: Some(lock.token),
            last_exec: Some(lock.granted),
            state: state.into(),
            free_at: None,
            waiting: self.state.waiters_of(name).count(),
            label: lock.label.as_deref().map(Into::into),
        }
    }
}
