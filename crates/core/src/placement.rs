//! The order in which nodes claim a task, from the replicated state.

use std::collections::BTreeMap;

use onecron_schedule::{self as schedule, Placement};

use crate::{
    NodeName, State, Time,
    balance::{self, Candidate, Choice},
    model::{Book, Job, Member, Part, Pick, PickRule, Task},
};

/// Runs that a scheduler has placed in this pass, and that the state does not show yet.
pub(crate) type Tally = BTreeMap<NodeName, u32>;

pub(crate) struct NodeOrder {
    pub(crate) nodes: Vec<NodeName>,
    rule: PickRule,
    demoted: u16,
}

impl NodeOrder {
    /// A node's place, and the account that it would give of its claim.
    pub(crate) fn place_of(&self, node: &NodeName) -> Option<(usize, Pick)> {
        let place = self.nodes.iter().position(|name| name == node)?;
        let instead_of = (place > 0).then(|| self.nodes[0].clone());
        Some((
            place,
            Pick {
                rule: self.rule,
                among: self.nodes.len() as u16,
                demoted: self.demoted,
                instead_of,
                waited: None,
            },
        ))
    }
}

impl Job {
    /// What a placement rule is told about a task of this job.
    pub fn choice<'a>(&'a self, spec: &'a schedule::JobSpec, task: &'a Task) -> Choice<'a> {
        let index = u64::from(task.part.index());
        let turn = match self.spread(task.spread) {
            Some(spread) => spread.turn + index,
            // Many are placed at once, so each needs a turn that the others' grants do not move. They are 2 µs apart.
            None if spec.options().overlap == schedule::Overlap::Allow
                && Book::has_called(task) =>
            {
                (task.scheduled.micros() / 2 + task.scheduled.secs()) as u64
            }
            None => self.turn,
        };
        Choice {
            key: if let Part::Item { text, .. } = &task.part {
                text
            } else {
                &self.name
            },
            turn,
            seed: (balance::key(&self.name) ^ task.scheduled.micros() as u64)
                .wrapping_add(index << 32),
            zone: spec.options().zone.as_deref(),
        }
    }
}

impl State {
    /// The nodes that may run a task, best first.
    pub(crate) fn order(
        &self,
        job: &Job,
        spec: &schedule::JobSpec,
        task: &Task,
        avoid: Option<&NodeName>,
        tally: &Tally,
        now: Time,
    ) -> NodeOrder {
        let options = spec.options();
        let counts_placed = options.placement == Placement::LeastBusy;
        let candidates: Vec<_> = self
            .members
            .iter()
            .filter(|(name, member)| {
                member.suits(spec) && task.part.node().is_none_or(|own| own == *name)
            })
            .map(|(name, member)| {
                let ended = if member.ended_of.0 == task.scheduled && task.spread.is_none() {
                    member.ended_of.1
                } else {
                    0
                };
                let placed = if counts_placed {
                    ended + tally.get(name).copied().unwrap_or(0)
                } else {
                    0
                };
                let candidate = Candidate {
                    zone: member.profile.zone.as_deref(),
                    weight: member.profile.weight,
                    running: member.running + placed,
                    capacity: member.profile.max_running.saturating_add(placed),
                    load: member.load,
                    sidelined: avoid == Some(name),
                    up: member.takes_work(),
                    ..Candidate::new(name)
                };
                candidate.tracked(&job.tracks, now)
            })
            .collect();
        let shard_key;
        let mut choice = job.choice(spec, task);
        if let Part::Shard { index, .. } = task.part {
            shard_key = format!("{}/{index}", job.name);
            choice.key = &shard_key;
        }

        let ranking = balance::rank(&options.placement, &choice, &candidates);
        let names = ranking
            .order
            .iter()
            .filter_map(|candidate| self.members.get_key_value(candidate.name));
        NodeOrder {
            nodes: names.map(|(name, _)| name.clone()).collect(),
            demoted: ranking.demoted as u16,
            rule: match options.placement {
                Placement::RoundRobin => PickRule::RoundRobin,
                Placement::Random => PickRule::Random,
                Placement::Weighted => PickRule::Weighted,
                Placement::ResponseTime => PickRule::ResponseTime,
                Placement::LeastBusy => PickRule::LeastBusy,
                Placement::Hash(_) => PickRule::Hash,
                Placement::Prefer(_) => PickRule::Prefer,
            },
        }
    }

    /// Whether a member's scheduler looks after a job. Nodes stand in for a program that is not
    /// running, so that its firings still get a verdict.
    pub(crate) fn attends(&self, name: &NodeName, spec: &schedule::JobSpec) -> bool {
        self.members.get(name).is_some_and(|member| {
            let served = || {
                self.members
                    .values()
                    .any(|other| other.lease.is_some() && other.knows(spec))
            };
            member.knows(spec) || (member.serves.is_none() && !served())
        })
    }

    /// A member's place in the order for bookkeeping, which all who attend to the job can do.
    pub(crate) fn clerk_place(
        &self,
        job: &Job,
        spec: &schedule::JobSpec,
        node: &NodeName,
    ) -> usize {
        let is_node = self
            .members
            .get(node)
            .is_some_and(|member| member.serves.is_none());
        let alike = move |member: &Member| {
            if is_node {
                member.serves.is_none()
            } else {
                member.knows(spec)
            }
        };

        let clerks = || {
            self.members
                .iter()
                .filter(|(_, member)| member.lease.is_some() && alike(member))
        };
        let count = clerks().count().max(1);
        (clerks().take_while(|(name, _)| *name != node).count()
            + (job.turn % count as u64) as usize)
            % count
    }

    /// Whether a member's files are meant for a job. Of a job that has been removed, only the team is known.
    pub fn is_node_of(&self, member: &Member, job: &str) -> bool {
        let id = self.names.get(job).copied();
        if let Some((_, spec)) = id.and_then(|id| self.live(id)) {
            return member.suits(&spec);
        }
        let team = id.and_then(|id| self.job(id)?.team.as_ref());
        team.is_none_or(|team| {
            self.teams
                .get(team)
                .is_some_and(|team| member.profile.has_any_tag(&team.tags))
        })
    }

    /// Why no node can take a job now, if that is so.
    pub fn lacks_node(&self, spec: &schedule::JobSpec) -> Option<String> {
        (!self.members.values().any(|member| member.may_run(spec))).then(|| self.why_no_node(spec))
    }

    pub(crate) fn why_no_node(&self, spec: &schedule::JobSpec) -> String {
        let tags = &spec.options().tags;
        let matching = self.members.iter().filter(|(_, member)| member.suits(spec));
        let states: Vec<_> = matching
            .take(8)
            .map(|(name, member)| match (member.lease, &member.drained_by) {
                (_, Some(by)) => format!("{name} was drained by {by}"),
                (None, _) => format!("{name} is down"),
                _ if member.stopping => format!("{name} is stopping"),
                _ => format!("{name} did not claim it"),
            })
            .collect();
        let tag = schedule::shown_tag;

        match (states.is_empty(), tags.len()) {
            (false, _) => states.join(", "),
            (true, 0) if spec.is_in_process() => {
                format!(
                    "no process of {} that has it is running",
                    spec.file().program()
                )
            }
            (true, 0) if !spec.team_tags().is_empty() => {
                let tags = Vec::from_iter(spec.team_tags().iter().map(tag));
                format!(
                    "no node has one of its team's tags, which are {}",
                    tags.join(", ")
                )
            }
            (true, 0) => "no node that runs commands has started".into(),
            (true, 1) => format!("no node has the tag {}", tag(&tags[0])),
            (true, _) => {
                format!(
                    "no node has all the tags {}",
                    tags.iter().map(tag).collect::<Vec<_>>().join(", ")
                )
            }
        }
    }
}
