//! The state as a team sees it.
//!
//! Every request with a team's token is answered from this, so no view has to know about teams. Only what is
//! named here gets in, and a field that is added later stays hidden.

use std::ops::Bound;

use imbl::OrdMap;
use onecron_protocol::{PROGRAM_PREFIX, team_in};

use super::State;
use crate::model::*;

/// The entries whose names start with a prefix.
pub(super) fn starting_with<'a, K: Ord + std::borrow::Borrow<str>, V>(
    map: &'a OrdMap<K, V>,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a K, &'a V)> {
    let from_there = map.range::<_, str>((Bound::Included(prefix), Bound::Unbounded));
    from_there.take_while(move |(name, _)| (*name).borrow().starts_with(prefix))
}

impl State {
    pub fn seen_by(&self, team: &str) -> Self {
        let mut seen = self.seen_by_all();
        let Some(settings) = self.teams.get(team) else {
            return seen;
        };
        seen.teams.insert(settings.name.clone(), settings.clone());

        for prefix in [format!("{team}/"), format!("{PROGRAM_PREFIX}{team}/")] {
            for (_, id) in starting_with(&self.names, &prefix) {
                if self.jobs[id].team.as_deref() == Some(team) {
                    seen.copy_job(self, *id);
                }
            }
            seen.locks.extend(
                starting_with(&self.locks, &prefix)
                    .map(|(name, lock)| (name.clone(), lock.clone())),
            );
        }
        seen.files = self
            .files
            .clone()
            .into_iter()
            .filter(|(_, file)| team_in(&file.name) == Some(team))
            .collect();
        seen.changes = self
            .changes
            .iter()
            .filter(|change| change.concerns(team))
            .cloned()
            .collect();

        let is_own = |(_, member): &(_, Member)| match &member.serves {
            Some(serves) => team_in(&serves.file) == Some(team),
            None => member.profile.has_any_tag(&settings.tags),
        };
        seen.members = self.members.clone().into_iter().filter(is_own).collect();

        seen.copy_freezes(self, team);
        seen
    }

    /// Enough to decide a change of one job, if the team has it. This is quick however many jobs the team has.
    pub fn job_seen_by(&self, team: &str, name: &str) -> Option<Self> {
        let id = *self.names.get(name)?;
        let job = self
            .job(id)
            .filter(|job| job.team.as_deref() == Some(team))?;
        let (file, _) = job.source?;

        let mut seen = self.seen_by_all();
        seen.copy_job(self, id);
        seen.files.insert(file, self.files.get(&file)?.clone());
        seen.copy_freezes(self, team);
        Some(seen)
    }

    fn seen_by_all(&self) -> Self {
        Self {
            revision: self.revision,
            now: self.now,
            last_token: self.last_token,
            last_id: self.last_id,
            settings: self.settings.clone(),
            format: self.format,
            founded: self.founded,
            went_live: self.went_live,
            // These decide what becomes of the team's firings too.
            pause_all: self.pause_all.clone(),
            outages: self.outages.clone(),
            losses: self.losses.clone(),
            guess: self.guess,
            // These are reached only through a job or a lock.
            history: self.history.clone(),
            work: self.work.clone(),
            books: self.books.clone(),
            groups: self.groups.clone(),
            team_usage: self.team_usage.clone(),
            leases: self.leases.clone(),
            waiters: self.waiters.clone(),
            ..Self::default()
        }
    }

    fn copy_freezes(&mut self, whole: &Self, team: &str) {
        let applies = |(target, _): &(Frozen, _)| match target {
            Frozen::All => true,
            Frozen::Job(id) => self.jobs.contains_key(id),
            Frozen::File(key) => self.files.contains_key(key),
            Frozen::Team(name) => **name == *team,
        };
        self.freezes = whole.freezes.clone().into_iter().filter(applies).collect();
    }

    fn copy_job(&mut self, whole: &Self, id: JobId) {
        let job = &whole.jobs[&id];
        self.jobs.insert(id, job.clone());
        self.names.insert(job.name.clone(), id);
        self.runs
            .extend(whole.runs_of(job).map(|(token, run)| (token, run.clone())));
        if let Some((_, spec)) = whole.live(id) {
            self.followers
                .extend(spec.options().after().map(|name| (name.clone(), id)));
        }
    }
}
