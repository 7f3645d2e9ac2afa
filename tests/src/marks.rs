//! The lines that jobs append to a file as they run.

use std::collections::{BTreeMap, BTreeSet};

/// Stands for `{mark}` in a test's cron file. Words after it become the mark's note.
pub(crate) const COMMAND: &str = r#">> "$MARKS" echo "$ONECRON_JOB $ONECRON_SCHEDULED $ONECRON_NODE $ONECRON_FENCE $ONECRON_ATTEMPT $(date +\%s.\%N)""#;

#[derive(Debug, Clone, PartialEq)]
pub struct Mark {
    pub job: String,
    pub scheduled: i64,
    pub node: String,
    pub token: u64,
    pub attempt: u32,
    /// Unix time when it was written.
    pub at: f64,
    pub note: String,
}

impl Mark {
    pub(crate) fn parse(line: &str) -> Self {
        let mut words = line.splitn(7, ' ');
        let mut word = || words.next().unwrap_or_default();
        Self {
            job: word().into(),
            scheduled: crate::seconds(word()),
            node: word().into(),
            token: word().parse().unwrap(),
            attempt: word().parse().unwrap(),
            at: word().parse().unwrap(),
            note: word().into(),
        }
    }

    pub fn late(&self) -> f64 {
        self.at - self.scheduled as f64
    }
}

/// For every-second jobs: asserts that no firing ran twice, and that each job ran in order with rising
/// tokens. Returns the firings that are missing between a job's first and its last.
#[track_caller]
pub fn assert_each_once(marks: &[Mark]) -> BTreeSet<(String, i64)> {
    assert!(!marks.is_empty(), "nothing ran");
    let (mut last, mut missing) = (BTreeMap::new(), BTreeSet::new());
    for mark in marks {
        if let Some(before) = last.insert(&mark.job, mark) {
            assert!(
                before.scheduled < mark.scheduled && before.token < mark.token,
                "{before:?} and then {mark:?}"
            );
            missing.extend(
                (before.scheduled + 1..mark.scheduled).map(|second| (mark.job.clone(), second)),
            );
        }
    }
    missing
}

/// Each node's part of the marks, in percent.
pub fn shares(marks: &[Mark]) -> BTreeMap<String, f64> {
    let mut shares = BTreeMap::new();
    for mark in marks {
        *shares.entry(mark.node.clone()).or_default() += 100.0 / marks.len() as f64;
    }
    shares
}
