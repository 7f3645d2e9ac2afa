//! When what a node has on its disk becomes the cluster's file.
//!
//! 1. An edit on a node whose copy was current is taken.
//! 2. Any other content is taken once most nodes that hold the file have changed to it since the last revision.
//! 3. A file is removed when most nodes that held it have removed it.
//! 4. A starting node never brings back content that the cluster has had and left.
//! 5. No file is taken that would run another's jobs a second time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use onecron_schedule::digest;

use super::{Apply, Deed, State, revisions::Author};
use crate::{
    NodeName, Problem,
    model::*,
    request::{Denial, DiskReport, Effect, FileChange, Origin, ReportedCopy},
};

/// What becomes of one copy in a report.
pub(crate) struct Ruling<'a> {
    pub(crate) reported: &'a ReportedCopy,
    key: u64,
    /// What is now known of the copy, and whether that is news.
    record: NodeCopy,
    twin_of: Option<u64>,
    pub(crate) is_news: bool,
    pub(crate) decision: Decision,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    /// It is the cluster's version, or is merely behind.
    Leave,
    Take,
    Refuse(Problem),
}

impl Ruling<'_> {
    pub(crate) fn change(&self) -> Option<FileChange> {
        let ReportedCopy { name, file, .. } = self.reported;
        (self.decision == Decision::Take).then(|| FileChange {
            name: name.clone(),
            file: file.clone(),
            origin: Origin::Operator,
        })
    }
}

impl File {
    /// What it means that a node's copy has changed to some content.
    fn standing_of(&self, before: Option<&NodeCopy>, hash: u64, is_starting: bool) -> Standing {
        if hash == self.hash() || hash == Self::ABSENT {
            return Standing::Idle;
        }
        let Some(latest) = self.revisions.last() else {
            return Standing::Edit;
        };

        // What 0.1.0 had and left is not known, so a copy that is first seen after the upgrade may be any of it.
        let may_be_old = self.has_had(hash, 0) || (before.is_none() && latest.by.is_none());
        if is_starting && may_be_old {
            return if before.is_some() {
                Standing::Outdated
            } else {
                Standing::Idle
            };
        }

        // A slow node may now be getting what the cluster has taken and left since that node last changed.
        let (old_hash, since) =
            before.map_or((Self::ABSENT, 0), |before| (before.hash, before.revision));
        if old_hash == self.hash() && !self.has_had(hash, since) {
            Standing::Edit
        } else {
            Standing::Vote
        }
    }

    /// Rules 1 to 4. `own` stands in for what is recorded of the node.
    fn decide(&self, name: &str, node: &NodeName, own: &NodeCopy, has_changed: bool) -> Decision {
        if own.hash == self.hash() {
            return Decision::Leave;
        }
        let others = self
            .copies
            .iter()
            .filter(|(other, _)| *other != node)
            .map(|(_, copy)| copy);
        let copies = Vec::from_iter(others.chain([own]));
        let refuse = |message: String, hint: String| {
            Decision::Refuse(Problem::new(message, hint).in_file(name))
        };

        if own.hash == Self::ABSENT {
            let removed = copies
                .iter()
                .filter(|copy| copy.hash == Self::ABSENT)
                .count();
            if has_changed && 2 * removed > copies.len() {
                return Decision::Take;
            }
            return refuse(
                format!(
                    "its jobs are kept, since only {removed} of the {} nodes that had the file have removed it",
                    copies.len()
                ),
                format!(
                    "put it back, remove it from the other nodes too, or run `onecron apply --delete {name}`"
                ),
            );
        }

        let holders = copies
            .iter()
            .filter(|copy| copy.hash != Self::ABSENT)
            .count();
        let is_vote = |copy: &&&NodeCopy| {
            copy.hash == own.hash
                && copy.revision == self.revision()
                && matches!(copy.standing, Standing::Edit | Standing::Vote)
        };
        let votes = copies.iter().filter(is_vote).count();

        match own.standing {
_ if own.revision != self.revision() => Decision::Leave,
Standing::Idle => Decision::Leave,
Standing::Edit => Decision::Take,
Standing::Vote if 2 * votes > holders => Decision::Take,
Standing::Vote => refuse(
format!("the change is not taken: it was not made to the cluster's latest revision, and only {votes} of the {holders} nodes with the file have it"),
format!("make it on the other nodes too, or `onecron apply` it; `onecron history {name}` shows what it would replace"),
),
Standing::Outdated => refuse(
"the change is not taken: the node started with content that the cluster has since replaced".into(),
format!("`onecron export {name}` prints the cluster's; to go back on purpose, use `onecron rollback {name}`"),
),
}
    }
}

impl State {
    pub(crate) fn rule_on<'a>(&self, report: &'a DiskReport) -> Vec<Ruling<'a>> {
        let never_had = File::default();
        let rule = |reported: &'a ReportedCopy| {
            let key = digest(&reported.name);
            let file = self.files.get(&key).unwrap_or(&never_had);
            let before = file.copies.get(&report.node);

            let record = before
                .copied()
                .filter(|before| before.hash == reported.hash)
                .unwrap_or_else(|| NodeCopy {
                    hash: reported.hash,
                    revision: file.revision(),
                    standing: file.standing_of(before, reported.hash, report.is_starting),
                });
            let is_news = before != Some(&record);
            let mut decision = file.decide(&reported.name, &report.node, &record, is_news);

            // It was the cluster's version when the node looked. The node will send it if it still should be taken.
            if decision == Decision::Take
                && reported.file.is_none()
                && reported.hash != File::ABSENT
            {
                decision = Decision::Leave;
            }
            Ruling {
                reported,
                key,
                record,
                twin_of: file.twin_of,
                is_news,
                decision,
            }
        };

        let mut rulings = Vec::from_iter(report.copies.iter().map(rule));
        // A file that is refused keeps its old jobs, which may in turn be the twins of another's new ones.
        while self.refuse_twins_among(&report.node, &mut rulings) {}
        rulings
    }

    fn has_file(&self, key: u64) -> bool {
        self.files
            .get(&key)
            .is_some_and(|file| file.source.is_some())
    }

    /// Rule 5. Returns whether it has refused any.
    fn refuse_twins_among(&self, node: &NodeName, rulings: &mut [Ruling]) -> bool {
        let is_taken = |ruling: &&Ruling| ruling.decision == Decision::Take;
        let changing =
            BTreeSet::from_iter(rulings.iter().filter(is_taken).map(|ruling| ruling.key));
        let reported = BTreeMap::from_iter(
            rulings
                .iter()
                .map(|ruling| (ruling.key, ruling.record.hash)),
        );
        let holds = |key: u64| {
            let recorded = || self.files.get(&key)?.copies.get(node).map(|copy| copy.hash);
            reported
                .get(&key)
                .copied()
                .or_else(recorded)
                .is_some_and(|hash| hash != File::ABSENT)
        };

        let mut has_refused = false;
        for ruling in rulings
            .iter_mut()
            .filter(|ruling| ruling.decision == Decision::Take)
        {
            let Some(new) = &ruling.reported.file else {
                continue;
            };
            // A copy stays one when a deploy reaches it before its original, and no line is the same for a while.
            let original = ruling
                .twin_of
                .filter(|key| !holds(*key) && !changing.contains(key));
            let original = original.and_then(|key| self.files.get(&key)?.source.as_ref());

            if let Some(twins) = self.twins_in(new, &changing, holds) {
                if twins.is_copy
                    && !self.has_file(ruling.key)
                    && ruling.twin_of != Some(twins.original)
                {
                    (ruling.twin_of, ruling.is_news) = (Some(twins.original), true);
                }
                ruling.decision = Decision::Refuse(twins.problem);
            } else if let Some(original) = original {
                let message = format!(
                    "it is taken for a copy of {}, whose jobs would run twice",
                    original.name
                );
                let hint = format!(
                    "give it that name; if it is another file, run `onecron apply {0} --as {0}`",
                    new.name
                );
                ruling.decision = Decision::Refuse(Problem::new(message, hint).in_file(&new.name));
            }
            has_refused |= ruling.decision != Decision::Take;
        }
        has_refused
    }

    /// The files that a node has, or has removed while the cluster keeps them.
    pub fn copies_of(&self, node: &NodeName) -> impl Iterator<Item = (&str, &NodeCopy)> {
        self.files
            .values()
            .filter_map(move |file| Some((file.name.as_str(), file.copies.get(node)?)))
    }
}

impl Apply<'_> {
    pub(super) fn take_report(
        &mut self,
        report: &DiskReport,
        by: &Arc<str>,
    ) -> Result<(Effect, Option<Deed>), Denial> {
        if !self.state.members.contains_key(&report.node) {
            return Err(Problem::new(format!("{} is not a member", report.node), "").into());
        }
        let rulings = self.state.rule_on(report);
        let changes = Vec::from_iter(rulings.iter().filter_map(Ruling::change));
        let mut done = (Effect::Count(0), None);
        if !changes.is_empty() {
            done = self.change_files(&changes, Author { by, message: None })?;
        }

        let names = BTreeSet::from_iter(
            rulings
                .iter()
                .filter(|ruling| ruling.is_news)
                .map(|ruling| ruling.reported.name.as_str()),
        );
        self.withdraw_alerts(|file, node| node == &report.node && names.contains(file));
        for ruling in &rulings {
            self.record_copy(&report.node, ruling);
        }
        Ok(done)
    }

    fn record_copy(&mut self, node: &NodeName, ruling: &Ruling) {
        let file = self.state.files.entry(ruling.key).or_default();
        file.name.clone_from(&ruling.reported.name);
        file.twin_of = if file.source.is_none() {
            ruling.twin_of
        } else {
            None
        };

        let mut record = ruling.record;
        if record.hash == file.hash() && (ruling.is_news || ruling.decision == Decision::Take) {
            record = NodeCopy {
                revision: file.revision(),
                standing: Standing::Idle,

                ..record
            };
        }
        file.copies.insert(node.clone(), record);
        if file.source.is_none() {
            file.copies.retain(|_, copy| copy.hash != File::ABSENT);
        }

        if ruling.is_news && matches!(ruling.decision, Decision::Refuse(_)) {
            // What a team's file names has not been held to the team's limits until the file is taken.
            let refused = ruling
                .reported
                .file
                .clone()
                .filter(|file| file.team_name().is_none());
            let concerned = [file.source.clone(), refused];
            let reason = Reason::NotTaken {
                file: ruling.reported.name.as_str().into(),
                node: node.clone(),
            };
            self.announce(
                AlertKind::EditNotTaken,
                &reason,
                concerned.iter().flatten().flat_map(|file| file.jobs()),
            );
        }
    }

    pub(super) fn drop_copies_of(&mut self, node: &NodeName) {
        let held = self
            .state
            .files
            .iter()
            .filter(|(_, file)| file.copies.contains_key(node));
        for key in Vec::from_iter(held.map(|(key, _)| *key)) {
            self.state.files[&key].copies.remove(node);
        }
    }
}
