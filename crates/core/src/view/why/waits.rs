//! What a task that is due waits for.

use super::Story;
use crate::model::{Run, Task, Token};

impl Story<'_> {
    /// Why a task that is due has not started.
    pub(super) fn obstacle(&mut self, task: &Task) {
        let (state, job) = (self.view.state, self.job);
        let Some(spec) = &self.spec else { return };
        let group = spec
            .options()
            .group
            .as_ref()
            .filter(|group| state.group_room(group) == 0);
        let holder = if state.is_blocked(job, spec, task) {
            state.holder(job, &task.part)
        } else {
            None
        };

        let first = self
            .timeline
            .next_at(job.fence)
            .filter(|first| *first < task.scheduled && task.scheduled > job.fence);
        let line = if let Some(pause) = state.pause_for(job, task, self.view.now) {
            format!("It is being skipped: {}.", pause.reason())
        } else if let Some((token, run)) = holder {
            format!(
                "It waits because the lock is held by {}.",
                self.holder(token, run)
            )
        } else if state.is_blocked(job, spec, task) {
            "It waits for the parts of an earlier firing to end.".into()
        } else if state.lacks_node(spec).is_some() || job.stranded.is_some() {
            "It waits for an eligible node.".into()
        } else if let Some(cap) = spec.team_cap().filter(|cap| state.group_room(cap) == 0) {
            format!(
                "It waits because its team has {} runs going, which is its --max-running.",
                cap.limit
            )
        } else if let Some(group) = group {
            let holders = state
                .runs
                .iter()
                .filter(|(_, run)| run.group.as_ref() == Some(&group.name));
            let holders =
                Vec::from_iter(holders.take(3).map(|(token, run)| self.holder(*token, run)));
            format!(
                "It waits because all {} slots of the group {} are in use, by {}.",
                group.limit,
                group.name,
                holders.join(" and ")
            )
        } else if state
            .members
            .values()
            .filter(|member| member.may_run(spec))
            .all(|member| member.room() == 0)
        {
            "It waits because every eligible node is at its --max-running.".into()
        } else if let Some(first) = first {
            format!(
                "It waits behind earlier firings, from {} on.",
                self.time(first)
            )
        } else {
            "No node has claimed it yet. If that lasts, see `onecron status`.".into()
        };
        self.say(line);
    }

    fn holder(&self, token: Token, run: &Run) -> String {
        let job = self
            .view
            .state
            .job(run.task.job)
            .map_or("", |job| &job.name);
        let mut words = format!("run {token} of {job} on {}", run.node);
        if run.lease.is_none() {
            words += &format!(
                " (unreachable; it loses its place at {})",
                self.time(run.stop_by)
            );
        }
        words
    }
}
