//! Work that waits, and runs that are going.

use onecron_schedule::Overlap;
use serde::{Deserialize, Serialize};

use super::{Book, LeaseId, Part, Pick, Reason, Task};
use crate::{NodeName, Time, timeline};

/// A row of the work table: the one path for everything that runs later or in parts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    pub task: Task,
    pub not_before: Time,
    /// Where the attempt before it went wrong.
    pub avoid: Option<NodeName>,
}

impl Work {
    /// When it fell due, if it can be late: it is the first attempt at a firing that the clock or a chain started.
    pub(crate) fn due(&self, spec: &onecron_schedule::JobSpec) -> Option<Time> {
        let task = &self.task;
        if task.is_fresh_firing() {
            return Some(timeline::due(task.job, spec, task.scheduled));
        }

        let is_following = task.trigger.is_following() && !task.after_backfill;
        (is_following && task.attempt == 1 && task.spread.is_none()).then_some(self.not_before)
    }

    /// Whether it is claimed on its own, and not when it comes to the head of its job's queue. So many are claimed in one commit.
    pub(crate) fn goes_apart(&self, spec: &onecron_schedule::JobSpec) -> bool {
        self.task.spread.is_some()
            || (spec.options().overlap == Overlap::Allow && Book::has_called(&self.task))
    }

    /// The same, under any options that its job may come to have.
    pub(crate) fn may_go_apart(&self) -> bool {
        self.task.spread.is_some() || Book::has_called(&self.task)
    }

    pub(crate) fn weight(&self) -> u64 {
        if let Part::Item { text, .. } = &self.task.part {
            1 + text.len() as u64 / 256
        } else {
            1
        }
    }
}

/// A granted task. While it exists it holds its job's lock and a slot of its group.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub task: Task,
    pub node: NodeName,
    /// `None` once the lease has ended: the run is unreachable.
    pub lease: Option<LeaseId>,
    pub granted: Time,
    /// A node without a lease has stopped the run by this time.
    pub stop_by: Time,
    /// Why its node should stop it now.
    pub stop: Option<Reason>,
    pub group: Option<String>,
    pub pick: Pick,
    /// The data directory of its node. Another machine may come to have the same name.
    #[serde(default)]
    pub store: Option<u64>,
    /// The group that stands for its team's cap, while it counts towards that.
    #[serde(default)]
    pub team_cap: Option<String>,
    /// The term of its own lease, if its holder reports over HTTP.
    #[serde(default)]
    pub own_term: Option<std::time::Duration>,
}

impl Run {
    /// Why it has no lease.
    pub(crate) fn why_unreachable(&self) -> Reason {
        if self.own_term.is_some() {
            Reason::Silent
        } else {
            Reason::LeaseEnded
        }
    }
}

/// Whether claiming a task opens rows for its parts and runs nothing.
pub(crate) fn splits(task: &Task, spec: &onecron_schedule::JobSpec) -> bool {
    task.part == Part::Whole && (spec.options().shards.is_some() || spec.runs_everywhere())
}
