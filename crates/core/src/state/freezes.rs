//! Freezes: pauses that may lie ahead, with a reason, for a job or a set of jobs.
//!
//! Each is separate from the others. A job fires only while it is under none.

use std::time::Duration;

use super::{Apply, Event, State};
use crate::{
    Problem, limits,
    model::{Frozen, Job, JobId, Pause},
};

/// An ended freeze is kept for this long, so that firings in it which nobody has looked at yet stay skipped.
const KEPT: Duration = Duration::from_hours(1);

impl State {
    /// All that concern a job: past, present and planned.
    pub fn freezes_of(&self, job: &Job) -> impl Iterator<Item = &Pause> + use<'_> {
        let mut targets = Vec::new();
        if !self.freezes.is_empty() {
            targets.push(Frozen::All);
            targets.extend(self.names.get(&job.name).map(|id| Frozen::Job(*id)));
            targets.extend(job.source.map(|(file, _)| Frozen::File(file)));
            targets.extend(job.team.clone().map(Frozen::Team));
        }
        targets
            .into_iter()
            .filter_map(|target| self.freezes.get(&target))
            .flatten()
    }

    /// The name of what a set of jobs belongs to. `None` for one job.
    pub(crate) fn owner_of_jobs(&self, target: &Frozen) -> Option<String> {
        match target {
            Frozen::All => Some("the cluster".into()),
            Frozen::Job(_) => None,
            Frozen::Team(team) => Some(format!("{team}/")),
            Frozen::File(key) => self.files.get(key).map(|file| file.name.clone()),
        }
    }

    fn jobs_under(&self, target: &Frozen) -> Vec<JobId> {
        match target {
            Frozen::All => self.jobs().map(|(id, ..)| id).collect(),
            Frozen::Job(id) => vec![*id],
            Frozen::Team(team) => self
                .files_of(team)
                .flat_map(|file| file.jobs.iter().copied())
                .collect(),
            Frozen::File(key) => self
                .files
                .get(key)
                .map(|file| file.jobs.to_vec())
                .unwrap_or_default(),
        }
    }
}

impl Apply<'_> {
    /// Returns how many jobs it concerns.
    pub(super) fn freeze(&mut self, target: &Frozen, mut freeze: Pause) -> Result<u32, Problem> {
        let now = self.now;
        let from = freeze.from.map_or(now, |from| from.max(now));
        if freeze.until <= from {
            return Err(Problem::new(
                "the pause would end before it starts",
                "give --until a later time",
            ));
        }
        freeze.from = Some(from);

        let mut all = self.state.freezes.get(target).cloned().unwrap_or_default();
        all.retain(|known| known.until + KEPT > now);
        if all.iter().filter(|known| known.until > now).count() >= limits::FREEZES {
            let hint = format!(
                "there may be {} at once; `onecron resume --planned` cancels those ahead",
                limits::FREEZES
            );
            return Err(Problem::new("too many pauses are planned", hint));
        }
        if all.len() >= 2 * limits::FREEZES
            && let Some(ended) = all.iter().position(|known| known.until <= now)
        {
            all.remove(ended);
        }
        all.push(freeze);

        self.state.freezes.insert(target.clone(), all);
        self.events.push(Event::Paused);
        Ok(self.state.jobs_under(target).len() as u32)
    }

    /// Ends the freezes that are in force, and returns how many jobs fire again. One job counts either way.
    pub(super) fn thaw(&mut self, target: &Frozen) -> u32 {
        let now = self.now;
        let mut has_ended_any = false;
        for freeze in self.state.freezes.get_mut(target).into_iter().flatten() {
            if freeze.covers(now) {
                (freeze.until, has_ended_any) = (now, true);
            }
        }
        if !has_ended_any {
            return 0;
        }

        self.events.push(Event::Paused);
        if let Frozen::Job(_) = target {
            return 1;
        }
        let is_free = |id: &JobId| {
            self.state
                .live(*id)
                .is_some_and(|(job, _)| self.state.pause_at(job, now).is_none())
        };
        self.state
            .jobs_under(target)
            .into_iter()
            .filter(is_free)
            .count() as u32
    }

    /// Drops the freezes that have not begun, and returns how many there were.
    pub(super) fn cancel_freezes(&mut self, target: &Frozen) -> u32 {
        let now = self.now;
        let Some(all) = self.state.freezes.get_mut(target) else {
            return 0;
        };
        all.extract_if(.., |freeze| freeze.from > Some(now)).count() as u32
    }
}
