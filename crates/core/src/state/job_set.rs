//! Changing the job set: what becomes of a file's jobs when it is replaced.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use onecron_schedule::{self as schedule, PROGRAM_PREFIX, Size, check_links, digest};

use super::{Apply, Event, State, matching, revisions::Author};
use crate::{
    JobName, Problem, Time, limits,
    model::*,
    request::{Denial, Effect, FileChange, Origin},
};

impl FileChange {
    pub fn hash(&self) -> u64 {
        self.file.as_ref().map_or(File::ABSENT, |file| file.hash)
    }

    pub(super) fn needs_format(&self) -> u8 {
        let of_origin = if matches!(self.origin, Origin::Program { .. }) {
            2
        } else {
            1
        };
        self.file
            .as_ref()
            .map_or(1, |file| file.needs_format)
            .max(of_origin)
    }
}

/// The size of the job set, once a change has had to work it out. It is not stored, so two states are equal without it.
#[derive(Debug, Clone, Default, Eq)]
pub(super) struct KnownSize(Option<Size>);

impl PartialEq for KnownSize {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl State {
    fn size(&self) -> Size {
        let count = || Size::of(self.files.values().flat_map(|file| &file.source));
        debug_assert!(self.known_size.0.is_none_or(|known| known == count()));
        self.known_size.0.unwrap_or_else(count)
    }

    /// Checks the job set that some changes would leave. They are given by the digests of their names.
    pub(crate) fn check_job_set(
        &self,
        changes: &BTreeMap<u64, &FileChange>,
    ) -> Result<(), Vec<Problem>> {
        self.check_teams(changes)?;

        let kept = self
            .files
            .iter()
            .filter(|(key, _)| !changes.contains_key(key))
            .flat_map(|(_, file)| &file.source);
        let new = || changes.values().flat_map(|change| &change.file);

        // These have no links to other files, so the cost of changing one does not grow with the others' jobs.
        let is_apart = |change: &&FileChange| {
            matches!(change.origin, Origin::Program { .. }) || self.stands_alone(change)
        };
        let problems = if changes.values().all(is_apart) {
            new()
                .try_for_each(|file| self.check_names_are_free(file))
                .map_err(|problem| vec![problem])?;
            let replaced = changes
                .keys()
                .filter_map(|key| self.files.get(key)?.source.as_ref());
            let size = self.size().replacing(Size::of(replaced), Size::of(new()));
            size.check().map_err(|problem| vec![problem])?;
            check_links(new())
        } else {
            check_links(kept.chain(new()))
        };
        if problems.is_empty() {
            Ok(())
        } else {
            Err(problems)
        }
    }
}

impl Apply<'_> {
    pub(super) fn set_files(
        &mut self,
        changes: &[FileChange],
        author: Author,
    ) -> Result<(Effect, Vec<String>), Denial> {
        let (mut taken, mut drifted) = (BTreeMap::new(), Vec::new());
        let mentioned: BTreeSet<_> = changes.iter().map(|change| digest(&change.name)).collect();
        for change in changes {
            let namesake = self.state.files.get(&digest(&change.name));
            if namesake.is_some_and(|file| !file.answers_to(&change.name)) {
                return Err(Problem::new(
                    format!("`{}` cannot be a file's name", change.name),
                    "choose another",
                )
                .into());
            }
            let current = self.state.file(&change.name);
            if !self.state.was_stale(change, &mentioned) {
                taken.insert(digest(&change.name), change);
            } else if current.map_or(File::ABSENT, File::hash) != change.hash() {
                drifted.push(change.name.clone());
            }
        }

        self.state.check_job_set(&taken).map_err(Denial::Invalid)?;

        let stand_alone = taken.values().all(|change| self.state.stands_alone(change));
        let old_ids = taken
            .keys()
            .filter_map(|key| self.state.files.get(key))
            .flat_map(|file| file.jobs.iter());
        let old: Vec<_> = old_ids
            .filter_map(|id| Some((*id, self.state.live(*id)?.1)))
            .collect();
        let new: Vec<_> = taken
            .values()
            .filter_map(|change| change.file.as_ref())
            .flat_map(|file| file.jobs())
            .collect();
        let ids = self.replace_jobs(&old, &new);
        let event = match (old.first().map(|(id, _)| id).or(ids.first()), taken.len()) {
            (Some(job), 1) if stand_alone && ids.iter().all(|id| id == job) => Event::Defined(*job),
            _ => Event::Files,
        };
        let mut ids = ids.into_iter();

        let mut changed = Vec::new();
        for (key, change) in taken {
            let count = change.file.as_ref().map_or(0, |file| file.lines().len());
            if self.store_file(key, change, ids.by_ref().take(count).collect(), author) {
                changed.push(change.name.clone());
            }
        }

        self.events.push(event);
        Ok((Effect::Files { drifted }, changed))
    }

    /// Stores a file whose lines have become `jobs`. Returns whether its content has changed.
    fn store_file(
        &mut self,
        key: u64,
        change: &FileChange,
        jobs: Arc<[JobId]>,
        author: Author,
    ) -> bool {
        let owner = self.state.owner_after(change);
        let old = self.state.files.get(&key).cloned().unwrap_or_default();
        let disk_hash = match change.origin {
            Origin::Operator | Origin::Program { .. } => old.disk_hash,
            Origin::Disk { .. } => Some(change.hash()),
        };
        let name = change.name.clone();
        let source = change.file.as_ref().map(|file| self.state.bound(file));
        let size = self
            .state
            .size()
            .replacing(Size::of(&old.source), Size::of(&source));
        self.state.known_size = KnownSize(Some(size));
        let definitions = if source.is_some() {
            old.definitions.clone()
        } else {
            Vec::new()
        };
        self.state.files.insert(
            key,
            File {
                source,
                disk_hash,
                jobs,
                owner,
                name,
                twin_of: None,
                definitions,
                ..old.clone()
            },
        );
        if matches!(change.origin, Origin::Program { .. }) {
            self.shut_out_strangers(&change.name);
        }

        let is_changed = old.hash() != change.hash();
        let is_resource = old
            .source
            .iter()
            .chain(&change.file)
            .any(|file| file.definition().is_some());
        if is_changed
            && !is_resource
            && !change.name.starts_with(PROGRAM_PREFIX)
            && !self.state.is_in_format_1()
        {
            let old_jobs = old
                .source
                .iter()
                .flat_map(|source| source.jobs())
                .zip(old.jobs.iter());
            let removed = old_jobs
                .filter(|(_, id)| self.state.live(**id).is_none())
                .map(|(spec, _)| spec);
            self.add_revision(key, old.source.as_deref(), &Vec::from_iter(removed), author);
        }
        is_changed
    }

    /// Returns the job of each new line.
    fn replace_jobs(
        &mut self,
        old: &[(JobId, schedule::JobSpec)],
        new: &[schedule::JobSpec],
    ) -> Vec<JobId> {
        let pairs = matching::pair(old, new, !self.state.is_in_format_1());
        let continued: BTreeSet<_> = pairs.iter().flatten().collect();
        for (index, (id, spec)) in old.iter().enumerate() {
            for after in spec.options().after() {
                self.state.followers.remove(&(after.clone(), *id));
            }
            if !continued.contains(&index) {
                self.remove_job(*id);
            }
        }

        // Old names go first, since two lines may swap theirs.
        for (spec, (id, before)) in new
            .iter()
            .zip(&pairs)
            .filter_map(|(spec, pair)| Some((spec, &old[(*pair)?])))
        {
            if before.name != spec.name
                && let Some(job) = self.state.jobs.get(id)
            {
                self.state.names.remove(&job.name);
            }
        }

        // Jobs that fire together get consecutive turns, so that they start on different nodes.
        let mut together = rustc_hash::FxHashMap::<_, Vec<usize>>::default();
        for (index, spec) in new.iter().enumerate() {
            let kind = (pairs[index].is_none(), spec.expression(), &spec.zone);
            together.entry(kind).or_default().push(index);
        }
        let mut together = Vec::from_iter(together);
        together.sort_unstable_by_key(|(kind, _)| *kind);
        let order = together.into_iter().flat_map(|(_, indexes)| indexes);

        let mut ids = vec![JobId(0); new.len()];
        let mut file_key = ("", 0);
        for index in order {
            let spec = &new[index];
            if file_key.0 != spec.file().name {
                file_key = (&spec.file().name, digest(&spec.file().name));
            }
            let source = Some((file_key.1, spec.index()));
            let id = match pairs[index].map(|index| &old[index]) {
                Some((id, before)) => self.continue_job(*id, before, spec, source),
                None => self.add_job(spec, source),
            };
            self.state
                .followers
                .extend(spec.options().after().map(|after| (after.clone(), id)));
            ids[index] = id;
        }
        ids
    }

    /// The line's name, numbered if the same unnamed line stands in another file. Also returns the
    /// removed job that last had it.
    fn free_name(&self, spec: &schedule::JobSpec) -> (JobName, Option<JobId>) {
        let mut name = spec.name.clone();
        for n in 2.. {
            match self.state.names.get(&name) {
                Some(id) if self.state.jobs[id].source.is_some() => name = spec.name.numbered(n),
                removed => return (name, removed.copied()),
            }
        }
        (name, None)
    }

    /// A removed job that comes back under its name gets its lock and history back, if it is in the same team.
    fn add_job(&mut self, spec: &schedule::JobSpec, source: Option<(u64, u32)>) -> JobId {
        let (name, removed) = self.free_name(spec);
        let team = spec.file().team_name();
        let removed = removed.filter(|id| self.state.jobs[id].team.as_deref() == team);
        let id = removed.unwrap_or_else(|| {
            let id = JobId(self.next_id());
            self.state.next_turn += 1;
            self.state
                .jobs
                .insert(id, Arc::new(Job::new(name.clone(), self.state.next_turn)));
            self.state.names.insert(name, id);
            self.assign_to_team(id, team);
            id
        });

        let (now, pause_all) = (self.now, self.state.pause_all.clone());
        let copies_pause = self.state.is_in_format_1();
        self.edit(id, |job| {
            job.source = source;
            job.version += 1;
            job.fence = job.fence.max(now);
            if copies_pause && job.own_pause_at(now).is_none() {
                job.pause = pause_all;
            }
            start_era(job, spec, now);
        });
        id
    }

    fn continue_job(
        &mut self,
        id: JobId,
        before: &schedule::JobSpec,
        spec: &schedule::JobSpec,
        source: Option<(u64, u32)>,
    ) -> JobId {
        let renamed = (before.name != spec.name).then(|| self.free_name(spec).0);
        if renamed.is_none() && before.digest == spec.digest {
            if let Some(job) = self
                .state
                .jobs
                .get_mut(&id)
                .filter(|job| job.source != source)
            {
                Arc::make_mut(job).source = source;
            }
            return id;
        }

        self.state
            .names
            .extend(renamed.clone().map(|name| (name, id)));
        let (now, is_in_format_1) = (self.now, self.state.is_in_format_1());
        self.edit(id, |job| {
            job.source = source;
            job.version += 1;
            job.stranded = None;
            if let Some(name) = renamed {
                job.formerly = Some(std::mem::replace(&mut job.name, name));
            }
            // Compared as written: a `~` keeps its value when a new command changes a derived name.
            let is_same_line = (&before.schedule, &before.zone) == (&spec.schedule, &spec.zone);
            if is_same_line && before.holidays() == spec.holidays() {
                return;
            }

            // Cluster time may have stepped back. What is behind the fence was fired by the old schedule.
            let from = if is_in_format_1 {
                now
            } else {
                now.max(job.fence)
            };
            if is_same_line {
                renew_era(job, spec, from)
            } else {
                start_era(job, spec, from)
            }
        });

        if spec.options().each.is_none() {
            self.discard_all(id, &Reason::JobChanged, |task| {
                matches!(task.part, Part::Item { .. })
            });
        }
        id
    }

    /// Its runs go on, and keep its lock.
    fn remove_job(&mut self, id: JobId) {
        let now = self.now;
        self.edit(id, |job| {
            job.source = None;
            job.version += 1;
            job.stranded = None;
            // What it was still to fire ends with it.
            let last = job.fence.min(now);
            job.eras
                .iter_mut()
                .for_each(|era| era.until = era.until.min(last));
        });
        self.discard_all(id, &Reason::JobRemoved, |_| true);
        self.drop_arrivals(id, &Reason::JobRemoved, |_| true);
        self.state.removed.insert((now, id));
    }

    /// Drops removed jobs once their history is too old, or there are too many of them.
    pub(super) fn forget_old_jobs(&mut self) {
        while let Some(&(at, id)) = self.state.removed.get_min() {
            if at + limits::HISTORY_AGE > self.now
                && self.state.removed.len() <= schedule::limits::JOBS
            {
                return;
            }
            self.state.removed.remove(&(at, id));
            let gone = |job: &&Arc<Job>| {
                job.source.is_none()
                    && !job.is_locked()
                    && job.fence <= at.max(self.now - limits::HISTORY_AGE)
            };

            if let Some(job) = self.state.jobs.get(&id).filter(gone).cloned() {
                if self.state.names.get(&job.name) == Some(&id) {
                    self.state.names.remove(&job.name);
                }
                self.forget_book(id);
                self.state.jobs.remove(&id);
                self.state.history.forget(id);
                self.state.freezes.remove(&Frozen::Job(id));
            }
        }
    }
}

/// Starts an era with other holidays or another zone, in which each `~` has the value that it had.
pub(super) fn renew_era(job: &mut Job, spec: &schedule::JobSpec, now: Time) {
    let expression = job
        .eras
        .last()
        .map(|last| spec.with_own_holidays(&last.expression));
    start_era(job, spec, now);
    if let Some((era, expression)) = job.eras.last_mut().zip(expression) {
        era.expression = expression;
    }
}

fn start_era(job: &mut Job, spec: &schedule::JobSpec, now: Time) {
    if job.eras.last().is_some_and(|last| last.zone != spec.zone) {
        job.wall_fence = None;
    }
    job.eras
        .iter_mut()
        .for_each(|era| era.until = era.until.min(now));
    job.eras
        .drain(..(job.eras.len() + 1).saturating_sub(limits::ERAS));
    job.eras.reserve_exact(1);
    job.eras.push(Era {
        expression: spec.expression().clone(),
        zone: spec.zone.clone(),
        from: now,
        until: Time::MAX,
        is_noted_as_past: false,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_the_hash_of_another_neither_finds_nor_replaces_that_file() {
        let (mut state, mut events) = (State::default(), Vec::new());
        state.files.insert(
            digest("a/forged"),
            File {
                name: "root.cron".into(),
                ..File::default()
            },
        );
        assert!(state.file("a/forged").is_none());

        let change = FileChange {
            name: "a/forged".into(),
            file: None,
            origin: Origin::Operator,
        };
        let author = Author {
            by: &"me".into(),
            message: None,
        };
        assert!(
            Apply::new(&mut state, &mut events, Time::default())
                .set_files(&[change], author)
                .is_err()
        );
    }
}
