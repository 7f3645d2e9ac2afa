//! Jobs that are made, replaced and removed one by one, each time on a condition.

use std::sync::Arc;

use onecron_schedule::{CronFile, digest};
use serde::{Deserialize, Serialize};

use super::{Apply, State, revisions::Author};
use crate::{
    JobName, Problem,
    request::{Denial, Effect, FileChange, Origin},
};

/// What the caller takes the job to be.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Precondition {
    None,
    Absent,
    Present,
    /// It has one of these.
    Version(Vec<String>),
}

impl State {
    /// The file of a job that was made through the API.
    pub fn resource(&self, job: &str) -> Option<&Arc<CronFile>> {
        let file = self
            .file(&CronFile::name_for_resource(job))?
            .source
            .as_ref();
        file.filter(|file| file.definition().is_some())
    }

    /// Refuses a job whose name is that of a job in a file that stays.
    pub(super) fn check_names_are_free(&self, file: &Arc<CronFile>) -> Result<(), Problem> {
        for line in file.lines() {
            let other = self.names.get(&line.name).and_then(|id| self.live(*id));
            if let Some((_, other)) = other.filter(|(_, other)| other.file().name != file.name) {
                let place = match other.file().definition() {
                    Some(_) => "a job that was made through the API".into(),
                    None => format!("a job of {}", other.file().name),
                };
                return Err(Problem::new(
                    format!("`{}` is the name of {place}", line.name),
                    "choose another name, or change it there",
                ));
            }
        }
        Ok(())
    }

    /// Whether a change is of one such job, and no other job's options refer to it or the other way round.
    pub(super) fn stands_alone(&self, change: &FileChange) -> bool {
        let present = self
            .file(&change.name)
            .and_then(|file| file.source.as_ref());
        let mut versions = present.into_iter().chain(&change.file).peekable();
        let has_no_links = |file: &Arc<CronFile>| {
            file.jobs().all(|job| {
                let is_followed = self
                    .followers
                    .range((job.name.clone(), crate::model::JobId(0))..)
                    .next()
                    .is_some_and(|(name, _)| *name == job.name);
                !is_followed && !job.options().is_follower() && job.options().group.is_none()
            })
        };
        versions.peek().is_some()
            && versions.all(|file| file.definition().is_some() && has_no_links(file))
    }
}

impl Apply<'_> {
    /// Without a file, the job is removed.
    pub(super) fn set_job(
        &mut self,
        job: &JobName,
        file: Option<&Arc<CronFile>>,
        precondition: &Precondition,
        author: Author,
    ) -> Result<Effect, Denial> {
        let present = self.state.resource(job).map(|file| file.version());
        let is_met = match precondition {
            Precondition::None => true,
            Precondition::Absent => present.is_none(),
            Precondition::Present => present.is_some(),
            Precondition::Version(known) => present
                .as_ref()
                .is_some_and(|present| known.contains(present)),
        };
        if !is_met {
            let message = format!(
                "{job} is not as the request expects: someone has made, changed or removed it"
            );
            return Err(Denial::Changed(Problem::new(
                message,
                "read it again, and decide anew",
            )));
        }
        if file.is_none() && present.is_none() {
            return Ok(Effect::Count(0));
        }

        let change = FileChange {
            name: CronFile::name_for_resource(job),
            file: file.cloned(),
            origin: Origin::Operator,
        };
        self.set_files(std::slice::from_ref(&change), author)?;
        // No node has it on disk, so there is nothing that could bring it back.
        if file.is_none() {
            self.state.files.remove(&digest(&change.name));
        }
        Ok(Effect::Count(1))
    }
}
