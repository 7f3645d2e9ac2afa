//! Every change of a file is a numbered revision, with its author and content.

use std::sync::Arc;

use onecron_schedule::{CronFile, JobSpec};
use serde::{Deserialize, Serialize};

use super::{Apply, Event};
use crate::{limits, model::*};

/// Who made a change, and what they said about it.
#[derive(Clone, Copy)]
pub(super) struct Author<'a> {
    pub(super) by: &'a Arc<str>,
    pub(super) message: Option<&'a Arc<str>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct OldContent {
    file: u64,
    revision: u32,
    bytes: usize,
}

impl Apply<'_> {
    /// Notes that a file has just been changed. `replaced` is what it held, and `removed` the jobs that are gone.
    pub(super) fn add_revision(
        &mut self,
        key: u64,
        replaced: Option<&CronFile>,
        removed: &[JobSpec],
        author: Author,
    ) {
        let Some(file) = self.state.files.get_mut(&key) else {
            return;
        };
        if let Some((replaced, last)) = replaced.zip(file.revisions.back_mut()) {
            last.content = Some((replaced.kind, replaced.text.as_str().into()));
            let bytes = replaced.text.len() + limits::RECORD_BYTES as usize;
            self.state.old_contents.push_back(OldContent {
                file: key,
                revision: last.number,
                bytes,
            });
            self.state.old_content_bytes += bytes;
        }

        let removed_jobs = removed.len() as u32;
        file.revisions.push_back(Revision {
            number: file.revision() + 1,
            at: self.now,
            by: Some(author.by.clone()),
            message: author.message.cloned(),
            hash: file.hash(),
            removed_jobs,
            content: None,
        });
        if file.revisions.len() > limits::REVISIONS {
            file.revisions.pop_front();
        }

        if removed_jobs > 0 {
            self.events
                .push(Event::JobsRemoved(file.name.clone(), removed_jobs));
            let reason = Reason::Revised {
                file: file.name.as_str().into(),
                by: author.by.clone(),
                removed_jobs,
            };
            self.announce(AlertKind::Removed, &reason, removed.iter().cloned());
        }
        self.drop_oldest_contents();
    }

    fn drop_oldest_contents(&mut self) {
        while self.state.old_content_bytes > limits::OLD_CONTENT_BYTES
            && self.state.old_contents.len() > 1
        {
            let Some(oldest) = self.state.old_contents.pop_front() else {
                return;
            };
            self.state.old_content_bytes -= oldest.bytes;

            if let Some(file) = self.state.files.get_mut(&oldest.file)
                && let Ok(index) = file
                    .revisions
                    .binary_search_by_key(&oldest.revision, |revision| revision.number)
            {
                file.revisions[index].content = None;
            }
        }
    }
}
