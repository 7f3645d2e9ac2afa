//! `onecron history`, and the contents that `diff` and `rollback` work with.

use std::cmp::Reverse;

use onecron_schedule::FileKind;

use super::{NEWS, Notice, RevisionView, View};
use crate::{
    Problem, State,
    model::{File, Revision},
};

/// Changes that removed jobs which `status` mentions.
const MENTIONED: usize = 5;

impl State {
    /// A file that the cluster has or has had.
    pub fn find_file(&self, name: &str) -> Result<&File, Problem> {
        let unknown = || {
            Problem::new(
                format!("the cluster has no file `{name}`"),
                "`onecron history` lists the files",
            )
        };
        self.file(name)
            .filter(|file| file.revision() > 0)
            .ok_or_else(unknown)
    }
}

impl File {
    /// What a revision held. It is `None` for one that removed the file, and for 0, which is before the first.
    pub fn content_of(&self, number: u32) -> Result<Option<(FileKind, &str)>, Problem> {
        if number == 0 {
            return Ok(None);
        }
        if number == self.revision() {
            return Ok(self
                .source
                .as_ref()
                .map(|source| (source.kind, source.text.as_str())));
        }

        let hint = format!("`onecron history {}` lists its revisions", self.name);
        match self
            .revisions
            .iter()
            .find(|revision| revision.number == number)
        {
            Some(Revision {
                content: Some((kind, text)),
                ..
            }) => Ok(Some((*kind, text))),
            Some(Revision {
                hash: Self::ABSENT, ..
            }) => Ok(None),
            None if number > self.revision() => Err(Problem::new(
                format!("{} has no revision {number}", self.name),
                hint,
            )),
            _ => Err(Problem::new(
                format!(
                    "revision {number} of {} is too old, and its content is no longer kept",
                    self.name
                ),
                hint,
            )),
        }
    }
}

impl View<'_> {
    /// Those of one file or of all, newest first.
    pub fn revisions(
        &self,
        file: Option<&str>,
        limit: usize,
    ) -> Result<Vec<RevisionView>, Problem> {
        let files = match file {
            Some(name) => vec![self.state.find_file(name)?],
            None => self
                .state
                .files
                .values()
                .filter(|file| !file.name.is_empty())
                .collect(),
        };
        let mut all = Vec::from_iter(
            files
                .into_iter()
                .flat_map(|file| file.revisions.iter().map(move |revision| (file, revision))),
        );
        all.sort_by_key(|(file, revision)| (Reverse((revision.at, revision.number)), &file.name));
        Ok(all
            .into_iter()
            .take(limit)
            .map(|(file, revision)| revision_view(file, revision))
            .collect())
    }

    pub(super) fn recent_removals(&mut self) -> Vec<Notice> {
        let zone = self
            .calendars
            .zone(self.state, None)
            .unwrap_or(onecron_schedule::Zone::utc());
        let mut removals = Vec::new();
        for file in self.state.files.values() {
            let recent = file
                .revisions
                .iter()
                .rev()
                .take_while(|revision| self.now.since(revision.at) < NEWS);
            removals.extend(
                recent
                    .filter(|revision| revision.removed_jobs > 0)
                    .map(|revision| revision_view(file, revision)),
            );
        }
        removals.sort_by_key(|removal| Reverse(removal.at));

        let notice = |RevisionView {
                          file,
                          revision,
                          by,
                          at,
                          removed_jobs,
                          ..
                      }| Notice {
            message: format!(
                "at {}, {by} changed {file}, which removed {removed_jobs} of its jobs",
                super::in_zone(at, &zone)
            ),
            hint: format!(
                "`onecron diff {file} {} {revision}` shows the change",
                revision - 1
            ),
        };
        removals.into_iter().take(MENTIONED).map(notice).collect()
    }
}

fn revision_view(file: &File, revision: &Revision) -> RevisionView {
    RevisionView {
        file: file.name.clone(),
        revision: revision.number,
        by: revision
            .by
            .as_deref()
            .unwrap_or("the upgrade from 0.1.0")
            .to_owned(),
        at: revision.at,
        message: revision.message.as_deref().map(str::to_owned),
        deleted: revision.hash == File::ABSENT,
        removed_jobs: revision.removed_jobs,
    }
}
