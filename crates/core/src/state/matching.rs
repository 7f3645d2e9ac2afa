//! Telling which lines of an edited file are jobs that the cluster already has.

use std::{cmp::Reverse, collections::BTreeMap};

use onecron_schedule as schedule;

use crate::model::JobId;

/// How far from its old place among its like a line is looked for. It is less where that would mean
/// comparing more than so many bytes.
const REACH: usize = 32;
const COMPARED_BYTES: usize = 64 << 20;

/// Two commands that share fewer millionths of their text are not the same job.
const LEAST_LIKENESS: u32 = 250_000;

/// For each new line, the old job that it continues.
///
/// A line continues the job of its name. Failing that, it continues one that differs only in its
/// name, only in its schedule or only in its command. Where that leaves several candidates, it takes
/// the most alike, or without `by_likeness` none. No job moves to another team.
pub(super) fn pair(
    old: &[(JobId, schedule::JobSpec)],
    new: &[schedule::JobSpec],
    by_likeness: bool,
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
        |job| {
            (
                job.file().team_name(),
                &job.schedule,
                &job.user,
                &job.command,
            )
        },
        |_, new| !new.is_in_process(),
    );

    // A new `name=` on another command or schedule says that it is another job.
    let unnamed = |old: &schedule::JobSpec, new: &schedule::JobSpec| !old.named && !new.named;
    pairs.by(
        |job| (job.file().team_name(), &job.user, &job.command),
        unnamed,
    );
    pairs.by(|job| (&job.file().name, &job.schedule), unnamed);

    if by_likeness {
        pairs.by_likeness(
            |job| (&job.file().name, &job.user, &job.command),
            |job| &job.schedule,
            0,
        );
        pairs.by_likeness(
            |job| (&job.file().name, &job.schedule),
            |job| &job.command,
            LEAST_LIKENESS,
        );
    }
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

    /// Pairs the unnamed jobs not yet paired that share a key, those with the most alike texts first.
    fn by_likeness<K: Ord>(
        &mut self,
        key: impl Fn(&'a schedule::JobSpec) -> K,
        text: impl Fn(&'a schedule::JobSpec) -> &'a str,
        least: u32,
    ) {
        let mut groups: BTreeMap<K, (Vec<usize>, Vec<usize>)> = BTreeMap::new();
        for (index, (_, job)) in self.old.iter().enumerate() {
            if !self.taken[index] && !job.named {
                groups.entry(key(job)).or_default().0.push(index);
            }
        }
        for (index, job) in self.new.iter().enumerate() {
            if self.found[index].is_none()
                && !job.named
                && let Some((_, new)) = groups.get_mut(&key(job))
            {
                new.push(index);
            }
        }

        groups.retain(|_, (_, new)| !new.is_empty());
        let old_bytes = groups
            .values()
            .flat_map(|(old, _)| old)
            .map(|index| text(&self.old[*index].1).len());
        let new_bytes = groups
            .values()
            .flat_map(|(_, new)| new)
            .map(|index| text(&self.new[*index]).len());
        let reach = REACH.min(COMPARED_BYTES / (1 + 2 * old_bytes.chain(new_bytes).sum::<usize>()));

        for (old, new) in groups.into_values() {
            let sketches = Vec::from_iter(
                old.iter()
                    .map(|index| Sketch::of(text(&self.old[*index].1))),
            );
            let mut candidates = Vec::new();
            for (place, index) in new.iter().enumerate() {
                let sketch = Sketch::of(text(&self.new[*index]));
                for old_place in place.saturating_sub(reach)..old.len().min(place + reach + 1) {
                    let likeness = sketch.likeness(&sketches[old_place]);
                    if likeness >= least {
                        candidates.push((
                            Reverse(likeness),
                            place.abs_diff(old_place) as u32,
                            old[old_place] as u32,
                            *index as u32,
                        ));
                    }
                }
            }

            candidates.sort_unstable();
            for (_, _, old, new) in candidates {
                let (old, new) = (old as usize, new as usize);
                if !self.taken[old] && self.found[new].is_none() {
                    (self.taken[old], self.found[new]) = (true, Some(old));
                }
            }
        }
    }
}

/// The runs of three bytes in a text, sorted.
struct Sketch(Vec<[u8; 3]>);

impl Sketch {
    fn of(text: &str) -> Self {
        let mut runs = Vec::from_iter(text.as_bytes().array_windows().copied());
        runs.sort_unstable();
        Self(runs)
    }

    /// Millionths of what either has that both have.
    fn likeness(&self, other: &Self) -> u32 {
        let (mut own, mut others, mut both) = (0, 0, 0);
        while let Some((a, b)) = self.0.get(own).zip(other.0.get(others)) {
            both += usize::from(a == b);
            own += usize::from(a <= b);
            others += usize::from(a >= b);
        }
        let either = self.0.len() + other.0.len() - both;
        (1_000_000 * both / either.max(1)) as u32
    }
}
