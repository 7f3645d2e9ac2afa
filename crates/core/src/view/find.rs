//! From what an operator typed to the job, lock or node that they meant.

use std::sync::Arc;

use onecron_schedule::{self as schedule, nearest};

use crate::{
    JobName, NodeName, Problem, State,
    model::{Job, JobId},
};

pub enum LockTarget {
    Job(JobId),
    Named(Arc<str>),
}

/// Where a part of a job's name is looked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Search {
    /// For a caller who may not read commands, and could otherwise spell them out.
    Names,
    NamesAndCommands,
}

/// Names that one message lists.
const LISTED: usize = 8;

impl State {
    /// The job with exactly this name. Whatever changes something finds its job this way.
    pub fn find_job(&self, name: &str) -> Result<JobId, Problem> {
        let unknown = || Problem::new(format!("no job is named `{name}`"), self.suggest(name));
        self.names.get(name).copied().ok_or_else(unknown)
    }

    /// The name of the only job that a text can mean.
    pub fn search_job(&self, text: &str, search: Search) -> Result<JobName, Problem> {
        if let Some((name, _)) = self.names.get_key_value(text) {
            return Ok(name.clone());
        }

        match &self.jobs_like(text, search)[..] {
            [name] => Ok((*name).clone()),
            [] => Err(Problem::new(
                format!("no job matches `{text}`"),
                self.suggest(text),
            )),
            names => Err(Problem::new(
                format!("`{text}` matches {} jobs", names.len()),
                format!("name one: {}", listed(names)),
            )),
        }
    }

    /// The jobs that once had this name, or else have the text in their name, or else in their command.
    fn jobs_like(&self, text: &str, search: Search) -> Vec<&JobName> {
        let wanted = text.to_lowercase();
        let has = |whole: &str| !wanted.is_empty() && whole.to_lowercase().contains(&wanted);
        let names_where = |matches: &dyn Fn(&Job, &schedule::JobSpec) -> bool| {
            Vec::from_iter(
                self.jobs()
                    .filter(|(_, job, spec)| matches(job, spec))
                    .map(|(_, job, _)| &job.name),
            )
        };

        let mut found = names_where(&|job, _| job.formerly.as_deref() == Some(text));
        if found.is_empty() {
            found = names_where(&|job, _| has(&job.name));
        }
        if found.is_empty() && search == Search::NamesAndCommands {
            found = names_where(&|_, spec| has(&spec.shown_command()));
        }
        found
    }

    fn suggest(&self, text: &str) -> String {
        match &self.jobs_like(text, Search::Names)[..] {
            [] => match nearest(text, self.names.keys().map(|name| &**name)) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "`onecron jobs` lists the jobs".into(),
            },
            [name] => format!("did you mean `{name}`?"),
            names => format!("did you mean one of {}?", listed(names)),
        }
    }

    /// The lock with exactly this name. A job's goes before a program's, which `lock:NAME` always means.
    pub fn find_lock(&self, name: &str) -> Result<LockTarget, Problem> {
        let named = |name: &str| {
            self.locks
                .get_key_value(name)
                .map(|(name, _)| LockTarget::Named(name.clone()))
        };
        let job = self.names.get(name).copied();
        let is_in_use = |id: &JobId| self.jobs[id].source.is_some() || self.jobs[id].is_locked();

        let found = (job.filter(is_in_use).map(LockTarget::Job))
            .or_else(|| named(name))
            .or_else(|| named(name.strip_prefix("lock:")?))
            .or(job.map(LockTarget::Job));
        found.ok_or_else(|| {
            Problem::new(
                format!("no job or lock is named `{name}`"),
                self.suggest(name),
            )
        })
    }

    pub fn find_node(&self, text: &str) -> Result<NodeName, Problem> {
        self.members
            .get_key_value(text)
            .map(|(name, _)| name.clone())
            .ok_or_else(|| {
                let names: Vec<_> = self.nodes().take(16).map(|(name, _)| &**name).collect();
                Problem::new(
                    format!("no node is named `{text}`"),
                    format!("the nodes are {}", names.join(", ")),
                )
            })
    }
}

fn listed(names: &[&JobName]) -> String {
    let shown: Vec<_> = names.iter().take(LISTED).map(|name| &***name).collect();
    let more = if names.len() > LISTED { ", …" } else { "" };
    shown.join(", ") + more
}
