//! All that is known of format 1, which release 0.1.0 stored.
//!
//! Nothing is rewritten. A record of format 1 is read into today's types, which have only grown since,
//! so an upgrade that is interrupted has lost nothing.
//!
//! The stopped nodes have snapshots at different points of one log. What one node has from its snapshot,
//! another gets by applying the old requests in this build, and the two must end up equal. So a request
//! of format 1 must be decided now as it was then: a rule may change only for new requests, or once the
//! state's format says so. Where the same decision is now stored in another way, [`Apply::leave_format_1`]
//! removes the difference. The tests on `tests/fixtures/1` fail if the replicas differ.

mod rules;

use std::sync::Arc;

use onecron_protocol::{Fingerprint, check_name};

use super::{Apply, State};
use crate::model::{Owner, Reason, Revision};

/// The first byte of its records.
pub(crate) const LAYOUT: u8 = 1;

/// No node of this release shares a cluster with one that reads only format 1. So format 2 is in force
/// from when the first such node has a lease, and a voter that is never upgraded holds nothing back.
pub(super) const NEXT_FORMAT: u8 = 2;

/// How many fields each stored struct, and each variant with named fields, had. A variant is given by
/// its number. A type that is renamed is renamed here too.
pub(crate) fn field_count(name: &str, variant: Option<u32>) -> Option<usize> {
    Some(match (name, variant) {
        ("Group" | "Outage" | "Peer" | "Settings" | "Stamped", None) => 2,
        (
            "CallResult" | "Epoch" | "File" | "FileChange" | "Grant" | "SignedAction" | "Problem"
            | "Serves" | "Terms" | "Waiter" | "Work",
            None,
        ) => 3,
        (
            "Anchor" | "AtFence" | "Batch" | "Busy" | "ChangeRecord" | "Era" | "Open" | "Pause"
            | "Pick" | "Profile" | "Shelf" | "Track",
            None,
        ) => 4,
        ("Alert" | "ApiToken" | "History" | "Identity" | "Lease" | "NamedLock", None) => 5,
        ("CronFile" | "Task", None) => 7,
        ("Ending" | "Run" | "Spread", None) => 8,
        ("JobLine", None) => 11,
        ("Member" | "Record", None) => 14,
        ("Job", None) => 21,
        ("Options", None) => 24,
        ("State", None) => 31,
        ("Action", Some(5)) => 1,
        ("Action", Some(4 | 6 | 8 | 10)) => 2,
        ("Action", Some(2 | 12)) => 3,
        ("Applicant", Some(1)) => 1,
        ("Applicant", Some(2)) => 4,
        ("Applicant", Some(0)) => 5,
        ("Command", Some(4)) => 1,
        ("Command", Some(6 | 7)) => 3,
        ("Command", Some(1..=3)) => 4,
        ("Command", Some(0 | 5)) => 5,
        ("Effect", Some(2)) => 1,
        ("News", Some(0 | 1)) => 2,
        ("Origin", Some(1)) => 1,
        ("Part", Some(1 | 2)) => 2,
        ("Reason", Some(0 | 18 | 19)) => 1,
        ("Reason", Some(1 | 8)) => 2,
        ("Request", Some(6)) => 1,
        ("Trigger", Some(1)) => 1,
        ("Trigger", Some(2)) => 2,
        _ => return None,
    })
}

impl State {
    /// Whether the requests that are applied now were written by 0.1.0.
    pub(crate) fn is_in_format_1(&self) -> bool {
        self.format < NEXT_FORMAT
    }

    /// 0.1.0 checked the names of locks and API tokens when it applied a request, so its log may hold
    /// bad ones. The check needs Unicode tables, and a node now makes it beforehand.
    pub(super) fn was_name_refused(&self, name: &str) -> bool {
        self.is_in_format_1() && check_name("", name).is_err()
    }
}

impl Apply<'_> {
    /// Done by every replica at the same point of the log. `authorities` are those of the present secret.
    pub(super) fn leave_format_1(&mut self, authorities: &[Fingerprint]) {
        self.state.format = NEXT_FORMAT;
        self.state.founded = Some(self.now);
        self.give_everything_the_old_words();
        self.separate_the_pauses();
        self.give_runs_their_nodes_stores();
        self.give_files_a_first_revision();

        // Format 1 did not note the secret that an API token was made under. It is taken to be this one.
        for digest in Vec::from_iter(self.state.api_tokens.keys().copied()) {
            let token = &mut self.state.api_tokens[&digest];
            if token.authorities.is_empty() {
                token.authorities = authorities.to_vec();
            }
        }

        // A program belongs to the API token with which it is running. If it has several, or is not
        // running, it goes to the next that registers it.
        let mut owners = std::collections::BTreeMap::<String, Vec<Owner>>::new();
        for member in self.state.members.values() {
            let lease = member.lease.and_then(|lease| self.state.leases.get(&lease));
            if let Some((serves, lease)) = member.serves.as_ref().zip(lease) {
                owners
                    .entry(serves.file.clone())
                    .or_default()
                    .extend(self.state.owner_for(lease.owner));
            }
        }

        for (program, mut candidates) in owners {
            candidates.dedup();
            if let [owner] = &candidates[..]
                && let Some(file) = self
                    .state
                    .files
                    .get_mut(&onecron_schedule::digest(&program))
            {
                file.owner.get_or_insert(owner.clone());
            }
        }
    }

    fn give_runs_their_nodes_stores(&mut self) {
        for token in Vec::from_iter(self.state.runs.keys().copied()) {
            let run = std::sync::Arc::make_mut(&mut self.state.runs[&token]);
            run.store = self
                .state
                .members
                .get(&run.node)
                .map(|member| member.epoch.store);
        }
    }

    fn give_files_a_first_revision(&mut self) {
        for key in Vec::from_iter(self.state.files.keys().copied()) {
            let file = &mut self.state.files[&key];
            file.name = file
                .source
                .as_ref()
                .map(|source| source.name.clone())
                .unwrap_or_default();
            if !file.name.starts_with(onecron_schedule::PROGRAM_PREFIX) {
                file.revisions.push_back(Revision {
                    number: 1,
                    at: self.now,
                    by: None,
                    message: None,
                    hash: file.hash(),
                    removed_jobs: 0,
                    content: None,
                });
            }
        }
    }

    /// 0.1.0 copied the pause of all jobs into each, where it could be ended for that job alone.
    fn separate_the_pauses(&mut self) {
        let now = self.now;
        if self
            .state
            .jobs()
            .any(|(_, job, _)| job.own_pause_at(now).is_none())
        {
            self.state.pause_all = None;
        }
    }

    /// 0.1.0 stored sentences where this build stores what they say.
    fn give_everything_the_old_words(&mut self) {
        for change in self.state.changes.iter_mut() {
            if let Some(deed) = change.deed.take() {
                change.words = deed.to_string();
            }
        }
        for (_, answer) in self.state.answers.iter_mut() {
            *answer = super::actions::without_words(answer);
        }
        for id in Vec::from_iter(self.state.alerts.keys().copied()) {
            let record = &mut self.state.alerts[&id].record;
            if let Some(reason @ Reason::PartsFailed { .. }) = record.reason.clone() {
                Arc::make_mut(record).reason = Some(Reason::error(reason));
            }
        }
    }
}
