//! Changing what was set when the cluster formed.

use std::sync::Arc;

use super::{Apply, Deed, Event, job_set::start_era};
use crate::request::Effect;

impl Apply<'_> {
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

        let concerned = self
            .state
            .jobs
            .iter()
            .filter(|(_, job)| job.eras.iter().any(|era| era.zone.is_none()));
        let (now, mut moved) = (self.now, 0);
        for id in Vec::from_iter(concerned.map(|(id, _)| *id)) {
            let spec = self
                .state
                .live(id)
                .map(|(_, spec)| spec)
                .filter(|spec| spec.zone.is_none());
            moved += u32::from(spec.is_some());
            self.edit(id, |job| {
                for era in &mut job.eras {
                    era.zone.get_or_insert_with(|| from.clone());
                }
                let Some(spec) = spec else { return };

                // After a move to the west, a daily job must not run a second time for one date.
                let wall_fence = job.wall_fence;
                start_era(job, &spec, now.max(job.fence));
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
