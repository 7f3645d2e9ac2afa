//! Telling which lines of an edited file are jobs that the cluster already has.

use std::collections::BTreeMap;

use onecron_schedule as schedule;

use crate::model::JobId;

/// For each new line, the old job that it continues.
///
/// A line continues the job of its name. Failing that, it continues one that differs only in its
/// name, only in its schedule or only in its command, if there is no second candidate on either side.
pub(super) fn pair(
    old: &[(JobId, schedule::JobSpec)],
    new: &[schedule::JobSpec],
) -> Vec<Option<usize>> {
    let mut pairs = Pairs {
        old,
        new,
        found: vec![None; new.len()],
        taken: vec![false; old.len()],
    };

    pairs.by(|job| (&job.file().name, &job.name), |_, _| true);
    pairs.by(|job| &job.name, |_, _| true);
    // All in-process jobs have the same command.
    pairs.by(
        |job| (&job.schedule, &job.user, &job.command),
        |_, new| !new.is_in_process(),
    );

    // A new `name=` on another command or schedule says that it is another job.
    let unnamed = |old: &schedule::JobSpec, new: &schedule::JobSpec| !old.named && !new.named;
    pairs.by(|job| (&job.user, &job.command), unnamed);
    pairs.by(|job| (&job.file().name, &job.schedule), unnamed);
    pairs.found
}

struct Pairs<'a> {
    old: &'a [(JobId, schedule::JobSpec)],
    new: &'a [schedule::JobSpec],
    found: Vec<Option<usize>>,
    taken: Vec<bool>,
}

impl<'a> Pairs<'a> {
    /// Pairs the jobs not yet paired whose key occurs exactly once on each side.
    fn by<K: Ord>(
        &mut self,
        key: impl Fn(&'a schedule::JobSpec) -> K,
        allowed: impl Fn(&schedule::JobSpec, &schedule::JobSpec) -> bool,
    ) {
        if !self.taken.contains(&false) {
            return;
        }
        // For each side, how many have the key and which was the last.
        let mut seen: BTreeMap<_, [(u32, usize); 2]> = BTreeMap::new();
        let old = self
            .old
            .iter()
            .enumerate()
            .filter(|(i, _)| !self.taken[*i])
            .map(|(i, (_, job))| (0, i, job));
        let new = self
            .new
            .iter()
            .enumerate()
            .filter(|(i, _)| self.found[*i].is_none())
            .map(|(i, job)| (1, i, job));
        for (side, index, job) in old.chain(new) {
            let entry = &mut seen.entry(key(job)).or_default()[side];
            *entry = (entry.0 + 1, index);
        }

        for sides in seen.into_values() {
            if let [(1, old), (1, new)] = sides
                && allowed(&self.old[old].1, &self.new[new])
            {
                (self.taken[old], self.found[new]) = (true, Some(old));
            }
        }
    }
}
