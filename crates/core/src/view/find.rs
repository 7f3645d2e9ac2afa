//! From what an operator typed to the job, lock or node that they meant.

use std::sync::Arc;

use onecron_schedule::nearest;

use crate::{NodeName, Problem, State, model::JobId};

pub enum LockTarget {
    Job(JobId),
    Named(Arc<str>),
}

impl State {
    /// The job with this name, or else the only one with this text in its name or its command.
    pub fn find_job(&self, text: &str) -> Result<JobId, Problem> {
        if let Some(id) = self.names.get(text) {
            return Ok(*id);
        }
        let wanted = text.to_lowercase();
        let has = |whole: &str| !wanted.is_empty() && whole.to_lowercase().contains(&wanted);
        let mut found: Vec<_> =
            self.jobs().filter(|(_, job, _)| job.formerly.as_deref() == Some(text)).collect();
        if found.is_empty() {
            found =
                self.jobs().filter(|(_, job, spec)| has(&job.name) || has(&spec.shown_command())).collect();
        }
        // A directory in every command must not hide the one job that has the word in its name.
        if found.iter().any(|(_, job, _)| has(&job.name)) {
            found.retain(|(_, job, _)| has(&job.name));
        }
        match &found[..] {
            [(id, ..)] => Ok(*id),
            [] => {
                let near = nearest(text, self.names.keys().map(|name| &**name));
                let hint = near
                    .map_or("`onecron jobs` lists the jobs".into(), |near| format!("did you mean `{near}`?"));
                Err(Problem::new(format!("no job matches `{text}`"), hint))
            }
            _ => {
                let names: Vec<_> = found.iter().take(8).map(|(_, job, _)| &*job.name).collect();
                let more = if found.len() > names.len() { ", …" } else { "" };
                Err(Problem::new(
                    format!("`{text}` matches {} jobs", found.len()),
                    format!("name one: {}{more}", names.join(", ")),
                ))
            }
        }
    }

    /// A job's lock goes before a program's of the same name, which `lock:NAME` always means.
    pub fn find_lock(&self, text: &str) -> Result<LockTarget, Problem> {
        let named =
            |name: &str| self.locks.get_key_value(name).map(|(name, _)| LockTarget::Named(name.clone()));
        let exact = self.names.get(text).map(|id| LockTarget::Job(*id)).or_else(|| named(text));
        match exact.or_else(|| named(text.strip_prefix("lock:")?)) {
            Some(target) => Ok(target),
            None => self.find_job(text).map(LockTarget::Job),
        }
    }

    pub fn find_node(&self, text: &str) -> Result<NodeName, Problem> {
        self.members.get_key_value(text).map(|(name, _)| name.clone()).ok_or_else(|| {
            let names: Vec<_> = self.nodes().take(16).map(|(name, _)| &**name).collect();
            Problem::new(format!("no node is named `{text}`"), format!("the nodes are {}", names.join(", ")))
        })
    }
}
