//! Whom a program belongs to. No other `lock` token can take its firings or change its jobs.

use std::sync::Arc;

use onecron_schedule::{FileKind, JobSpec, PROGRAM_PREFIX, digest};

use super::{Apply, Event, State, revisions::Author, sight::starting_with};
use crate::{
    Problem,
    model::{File, JobId, Owner, Scope, Serves},
    request::{Denial, FileChange, Origin},
};

impl State {
    /// How many programs have jobs.
    pub fn programs(&self) -> usize {
        let sources = self.files.values().flat_map(|file| &file.source);
        sources
            .filter(|file| file.kind == FileKind::Program && file.definition().is_none())
            .count()
    }

    /// Those whose names are the program's, whether or not they have been removed.
    pub(super) fn jobs_of_program(&self, file: &str) -> impl Iterator<Item = JobId> + use<> {
        let prefix = format!("{file}/");
        Vec::from_iter(starting_with(&self.names, &prefix).map(|(_, id)| *id)).into_iter()
    }

    /// The file of the program that runs a job, even if the job has been removed.
    pub fn program_of(&self, id: JobId) -> Option<&str> {
        let job = self
            .job(id)
            .filter(|job| job.name.starts_with(PROGRAM_PREFIX))?;
        let slashes_in_program = usize::from(job.team.is_some());
        let (end, _) = job.name.match_indices('/').nth(slashes_in_program)?;
        Some(&job.name[..end])
    }

    /// Whom a credential stands for, given its API token's id unless it is the secret. `None` once it is revoked.
    pub(super) fn owner_for(&self, token: Option<u64>) -> Option<Owner> {
        let Some(id) = token else {
            return Some(Owner::Operators);
        };
        let token = self.api_tokens.values().find(|token| token.id == id)?;
        Some(if token.allows(Scope::Admin) {
            Owner::Operators
        } else {
            Owner::Token(token.name.clone())
        })
    }

    /// Whether a credential may register the program that has this file, and take its firings.
    pub fn may_run_program(&self, file: &str, token: Option<u64>) -> Result<(), Problem> {
        let Some(owner) = self.file(file).and_then(|file| file.owner.as_ref()) else {
            return Ok(());
        };
        if self
            .owner_for(token)
            .is_some_and(|asker| asker == Owner::Operators || asker == *owner)
        {
            return Ok(());
        }
        let hint =
            "use the API token that first registered it, or choose another name for the program";
        Err(Problem::new(
            format!("refused: {file} belongs to another credential"),
            hint,
        ))
    }

    /// A program keeps its first owner until its jobs are forgotten.
    pub(super) fn owner_after(&self, change: &FileChange) -> Option<Owner> {
        let Origin::Program { token } = change.origin else {
            return None;
        };
        let present = self.file(&change.name).and_then(|file| file.owner.clone());
        present.or_else(|| self.owner_for(token))
    }
}

impl Apply<'_> {
    /// Removes the jobs that were made through the API for a program that is being forgotten.
    pub(super) fn forget_resources_of(
        &mut self,
        program: &str,
        author: Author,
    ) -> Result<(), Denial> {
        let specs = self
            .state
            .jobs_of_program(program)
            .filter_map(|id| Some(self.state.live(id)?.1));
        let removal = |spec: JobSpec| FileChange {
            name: spec.file().name.clone(),
            file: None,
            origin: Origin::Operator,
        };
        let removals = Vec::from_iter(
            specs
                .filter(|spec| spec.handler().is_some() && spec.file().program() == program)
                .map(removal),
        );
        if removals.is_empty() {
            return Ok(());
        }

        self.set_files(&removals, author)?;
        for removed in removals {
            self.state.files.remove(&digest(&removed.name));
        }
        Ok(())
    }

    /// Nodes look after a program's jobs only while none of its processes does, so a change of those concerns all.
    pub(super) fn plan_program_anew(&mut self, file: &str) {
        self.events.push(Event::Members);
        self.events
            .extend(self.state.jobs_of_program(file).map(Event::Job));
    }

    /// A process may have got its lease before the program had an owner. It now has none of the jobs.
    pub(super) fn shut_out_strangers(&mut self, file: &str) {
        let mut strangers = Vec::new();
        for (name, member) in &self.state.members {
            let is_of_program = member
                .serves
                .as_ref()
                .is_some_and(|serves| serves.file == file && serves.hash != File::ABSENT);
            let lease = member.lease.and_then(|lease| self.state.leases.get(&lease));
            if is_of_program
                && lease.is_some_and(|lease| self.state.may_run_program(file, lease.owner).is_err())
            {
                strangers.push(name.clone());
            }
        }

        for name in strangers {
            let nothing = Serves {
                file: file.to_owned(),
                ..Serves::default()
            };
            self.edit_member(&name, |member| member.serves = Some(Arc::new(nothing)));
            // Not `member_changed`: this is a step in putting a definition in force, which must not begin again.
            self.plan_program_anew(file);
        }
    }
}
