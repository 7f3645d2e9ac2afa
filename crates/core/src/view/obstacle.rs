//! What keeps a task that is due from starting.

use onecron_schedule::{Group, JobSpec, Zone};

use super::{View, in_zone};
use crate::model::{Job, Run, Task, Token};

pub(super) enum Obstacle<'a> {
    Lock(Token, &'a Run),
    EarlierParts,
    NoNode,
    TeamCap(u32),
    Group(Group),
    FullNodes,
}

impl<'a> View<'a> {
    pub(super) fn obstacle(&self, job: &Job, spec: &JobSpec, task: &Task) -> Option<Obstacle<'a>> {
        let state = self.state;
        let is_full = |group: &Group| state.group_room(group) == 0;

        if state.is_blocked(job, spec, task) {
            return Some(match state.holder(job, &task.part) {
                Some((token, run)) => Obstacle::Lock(token, run),
                None => Obstacle::EarlierParts,
            });
        }
        if state.lacks_node(spec).is_some() || job.stranded.is_some() {
            return Some(Obstacle::NoNode);
        }
        if let Some(cap) = spec.team_cap().filter(|cap| is_full(cap)) {
            return Some(Obstacle::TeamCap(cap.limit));
        }
        if let Some(group) = spec.options().group.clone().filter(is_full) {
            return Some(Obstacle::Group(group));
        }

        let mut eligible = state.members.values().filter(|member| member.may_run(spec));
        eligible
            .all(|member| member.room() == 0)
            .then_some(Obstacle::FullNodes)
    }

    /// Completes "It waits …".
    pub(super) fn obstacle_in_words(&self, obstacle: &Obstacle, zone: &Zone) -> String {
        match obstacle {
            Obstacle::Lock(token, run) => {
                format!(
                    "because the lock is held by {}",
                    self.holder_in_words(*token, run, zone)
                )
            }
            Obstacle::EarlierParts => "for the parts of an earlier firing to end".into(),
            Obstacle::NoNode => "for an eligible node".into(),
            Obstacle::TeamCap(limit) => {
                format!("because its team has {limit} runs going, which is its --max-running")
            }
            Obstacle::Group(group) => {
                let holders = self
                    .state
                    .runs
                    .iter()
                    .filter(|(_, run)| run.group.as_ref() == Some(&group.name));
                let holders = holders
                    .take(3)
                    .map(|(token, run)| self.holder_in_words(*token, run, zone));
                format!(
                    "because all {} slots of the group {} are in use, by {}",
                    group.limit,
                    group.name,
                    Vec::from_iter(holders).join(" and ")
                )
            }
            Obstacle::FullNodes => "because every eligible node is at its --max-running".into(),
        }
    }

    fn holder_in_words(&self, token: Token, run: &Run, zone: &Zone) -> String {
        let job = self.state.job(run.task.job).map_or("", |job| &job.name);
        let mut words = format!("run {token} of {job} on {}", run.node);
        if run.lease.is_none() {
            words += &format!(
                " (unreachable; it loses its place at {})",
                in_zone(run.stop_by, zone)
            );
        }
        words
    }
}
