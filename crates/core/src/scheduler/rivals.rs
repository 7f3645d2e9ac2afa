//! When a run could first be in the way of one that the job's own schedule does not show: the next run
//! of its chain, or of another job in its group.

use std::collections::BTreeMap;

use onecron_schedule::{Group, JobSpec};
use rustc_hash::FxHashMap;

use crate::{Calendars, State, Time, limits, model::JobId};

/// Different schedules in a group that are looked at. With more, one is taken to fire within a minute.
const SCHEDULES: usize = 64;

/// What has been worked out from the job set. It is dropped when that changes.
#[derive(Default)]
pub(super) struct Rivals {
    calendars: Calendars,
    /// For a follower, the job where its chain begins or last forks.
    roots: FxHashMap<JobId, JobId>,
    groups: Option<BTreeMap<String, Competitors>>,
}

#[derive(Default)]
struct Competitors {
    jobs: usize,
    /// One job for each different schedule that starts them.
    heads: Vec<JobId>,
}

impl Rivals {
    pub(super) fn next(
        &mut self,
        state: &State,
        id: JobId,
        spec: &JobSpec,
        now: Time,
    ) -> Option<Time> {
        let mut heads = Vec::new();
        if spec.options().is_follower() {
            heads.extend(self.heads_of(state, id));
        }
        if let Some(group) = &spec.options().group {
            heads.extend(self.competing_for(state, group));
        }
        if heads.len() > SCHEDULES {
            return Some(now + limits::JUST_LATE);
        }

        let next_firing = |id| {
            let (job, spec) = state.live(id)?;
            if let Some(delay) = spec.delay() {
                return Some(now + delay);
            }
            self.calendars.timeline(state, job).ok()?.next_at(now)
        };
        heads.into_iter().filter_map(next_firing).min()
    }

    /// The way along single links is remembered, since a chain may be as long as the job set.
    fn heads_of(&mut self, state: &State, id: JobId) -> Vec<JobId> {
        let (mut path, mut root) = (Vec::new(), id);
        while !self.roots.contains_key(&root)
            && let [earlier] = state.predecessors(root)[..]
        {
            path.push(root);
            root = earlier;
        }
        let root = self.roots.get(&root).copied().unwrap_or(root);
        self.roots
            .extend(path.into_iter().map(|follower| (follower, root)));
        state.heads_of(root)
    }

    /// None if the group has a slot for each of its jobs.
    fn competing_for(&mut self, state: &State, group: &Group) -> Vec<JobId> {
        if self.groups.is_none() {
            self.groups = Some(self.find_groups(state));
        }
        match self
            .groups
            .as_ref()
            .and_then(|groups| groups.get(&group.name))
        {
            Some(competitors) if competitors.jobs > group.limit as usize => {
                competitors.heads.clone()
            }
            _ => Vec::new(),
        }
    }

    fn find_groups(&mut self, state: &State) -> BTreeMap<String, Competitors> {
        let schedule_of = |id| {
            state
                .job(id)?
                .eras
                .last()
                .map(|era| (&era.expression, &era.zone))
        };

        let mut groups = BTreeMap::<String, Competitors>::new();
        for (id, _, spec) in state.jobs() {
            let Some(group) = &spec.options().group else {
                continue;
            };
            let Competitors { jobs, heads } = groups.entry(group.name.clone()).or_default();
            *jobs += 1;

            for head in self.heads_of(state, id) {
                if heads.len() <= SCHEDULES
                    && heads
                        .iter()
                        .all(|known| schedule_of(*known) != schedule_of(head))
                {
                    heads.push(head);
                }
            }
        }
        groups
    }
}
