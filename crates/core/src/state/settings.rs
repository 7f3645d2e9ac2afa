//! Changing what was set when the cluster formed.

use std::sync::Arc;

use super::{Apply, Deed, Event, State, job_set::renew_era};
use crate::{
    model::{Era, Task},
    request::Effect,
};

impl State {
    /// Once a dry run has ended, a node's `--dry-run` means nothing, so that nodes can keep their flags.
    pub fn accepts_mode(&self, dry_run: bool) -> bool {
        self.went_live.is_some()
            || self
                .settings()
                .is_none_or(|settings| settings.dry_run == dry_run)
    }

    /// Whether a task is only recorded. A firing of the dry run stays so however late it starts, since the
    /// old cron has run it.
    pub fn is_dry(&self, task: &Task) -> bool {
        let is_asked_for = task.trigger.by_operator() || task.after_backfill;
        let is_from_the_dry_run =
            self.went_live.is_some_and(|at| task.scheduled <= at) && !is_asked_for;
        is_from_the_dry_run || self.settings().is_some_and(|settings| settings.dry_run)
    }
}

impl Apply<'_> {
    pub(super) fn go_live(&mut self) -> (Effect, Option<Deed>) {
        let Some(settings) = self
            .state
            .settings
            .as_mut()
            .filter(|settings| settings.dry_run)
        else {
            return (Effect::Count(0), None);
        };
        settings.dry_run = false;
        self.state.went_live = Some(self.now);
        (Effect::Count(1), Some(Deed::WentLive))
    }

    /// For each job that follows the cluster's zone, this is an edit of its schedule. The effect counts them.
    pub(super) fn set_timezone(&mut self, to: &Arc<str>) -> (Effect, Option<Deed>) {
        let Some(settings) = self
            .state
            .settings
            .as_mut()
            .filter(|settings| settings.timezone != *to)
        else {
            return (Effect::Count(0), None);
        };
        let from = std::mem::replace(&mut settings.timezone, to.clone());

        let is_timed = |era: &Era| !matches!(&*era.expression, "@after" | "@reboot" | "@manual");
        let concerned = self.state.jobs.iter().filter(|(_, job)| {
            job.eras
                .iter()
                .any(|era| era.zone.is_none() && is_timed(era))
        });
        let (now, mut moved) = (self.now, 0);
        for id in Vec::from_iter(concerned.map(|(id, _)| *id)) {
            let spec = self.state.live(id).map(|(_, spec)| spec).filter(|spec| {
                spec.zone.is_none()
                    && !spec.options().is_follower()
                    && !spec.is_reboot()
                    && !spec.is_manual()
            });
            moved += u32::from(spec.is_some());
            self.edit(id, |job| {
                for era in job.eras.iter_mut().filter(|era| is_timed(era)) {
                    era.zone.get_or_insert_with(|| from.clone());
                }
                let Some(spec) = spec else { return };

                // After a move to the west, a daily job must not run a second time for one date.
                let wall_fence = job.wall_fence;
                renew_era(job, &spec, now.max(job.fence));
                job.wall_fence = wall_fence;
                job.version += 1;
            });
        }

        self.events.push(Event::Files);
        (
            Effect::Count(moved),
            Some(Deed::SetTimezone {
                from,
                to: to.clone(),
            }),
        )
    }
}
