//! What a task that is due waits for.

use super::Story;
use crate::model::Task;

impl Story<'_> {
    /// Why a task that is due has not started.
    pub(super) fn obstacle(&mut self, task: &Task) {
        let (view, job) = (self.view, self.job);
        let Some(spec) = &self.spec else { return };

        let first = self
            .timeline
            .next_at(job.fence)
            .filter(|first| *first < task.scheduled && task.scheduled > job.fence);
        let line = if let Some(pause) = view.state.pause_for(job, task, view.now) {
            format!("It is being skipped: {}.", pause.reason())
        } else if let Some(obstacle) = view.obstacle(job, spec, task) {
            format!(
                "It waits {}.",
                view.obstacle_in_words(&obstacle, &self.zone)
            )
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
}
