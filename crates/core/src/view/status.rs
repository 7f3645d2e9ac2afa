//! `onecron status` and `onecron nodes`, as far as the replicated state knows. A node adds the rest.

use std::collections::BTreeSet;

use super::{NEWS, NodeView, Notice, ProgramView, Status, View};
use crate::{NodeName, Problem, limits, model::Member};

/// `member` is `None` for a node that has not yet had a lease.
pub fn node_view(name: NodeName, member: Option<&Member>, up: bool) -> NodeView {
    let state = match member {
        _ if !up => "down",
        Some(member) if member.stopping => "stopping",
        Some(member) if member.drained_by.is_some() && member.running > 0 => "draining",
        Some(member) if member.drained_by.is_some() => "drained",
        Some(member) if member.lease.is_some() => "active",
        _ => "starting",
    };

    let count = |of: fn(&Member) -> u64| member.map_or(0, of);
    NodeView {
        name,
        up,
        role: "worker".into(),
        state: state.into(),
        address: None,
        clock_offset_ms: None,
        clock_ok: true,
        tags: member
            .map(|member| member.profile.tags.clone())
            .unwrap_or_default(),
        zone: member.and_then(|member| member.profile.zone.clone()),
        weight: member.map_or(1, |member| member.profile.weight),
        running: member.map_or(0, |member| member.running),
        max_running: member.map_or(0, |member| member.profile.max_running),
        load: None,
        claims: count(|member| member.claims),
        early_claims: count(|member| member.early),
        late_claims: count(|member| member.late),
        drift: Vec::new(),
        containment: None,
        replica: None,
    }
}

/// Jobs that are named for each kind of problem.
const NAMED: usize = 10;

impl View<'_> {
    pub fn status(&mut self) -> Status {
        let state = self.state;
        let (mut jobs, mut paused, mut waiting) = (0, 0, 0);
        let (mut unplaced, mut fenced) = (Vec::new(), Vec::new());
        let mut notes = self.recent_removals();
        notes.extend(self.freezes());
        let mut calendars = BTreeSet::new();
        for (id, job, spec) in state.jobs_as_added() {
            jobs += 1;
            waiting += if job.spreads.is_empty() {
                job.queue.len()
            } else {
                state.work_of(id).count()
            };
            paused += usize::from(state.pause_at(job, self.now).is_some());
            if unplaced.len() <= NAMED
                && let Some(why) = state
                    .lacks_node(&spec)
                    .or(job.stranded.as_deref().map(str::to_owned))
            {
                let hint = match spec
                    .file()
                    .program()
                    .strip_prefix(onecron_schedule::PROGRAM_PREFIX)
                {
                    Some(program) => {
                        format!(
                            "start a process of {program} that has this job, or a new one without it"
                        )
                    }
                    None => "start or resume a node that suits it, or change the job".into(),
                };
                unplaced.push(Problem::new(
                    format!("job {} has no eligible node: {why}", job.name),
                    hint,
                ));
            }

            if let Some(name) = &spec.options().holidays
                && calendars.insert((job.source.map(|(file, _)| file), name.clone()))
                && let Some(warning) = spec
                    .calendar_running_out(self.now.secs())
                    .filter(|_| notes.len() < 10 * NAMED)
            {
                notes.push(warning.in_file(&spec.file().name).into());
            }

            if fenced.len() <= NAMED && job.fence > self.now + limits::CLOCK_TOLERANCE * 4 {
                fenced.push(Problem::new(
                    format!(
                        "job {} will not fire until {}: the clocks were ahead when it last did",
                        job.name, job.fence
                    ),
                    format!(
                        "`onecron locks reset {}` lifts the fence, and lets those firings run again",
                        job.name
                    ),
                ));
            }
        }

        let mut problems = Vec::new();
        for loss in state
            .losses
            .iter()
            .filter(|loss| loss.is_unplanned() && self.now.since(loss.found) < NEWS)
        {
            let hint = "firings of that time may have run twice, and changes made in it are undone: see `onecron audit`";
            problems.push(Problem::new(loss.reason.to_string(), hint).into());
        }
        for mut kind in [unplaced, fenced] {
            if let Some(last) = kind.get_mut(NAMED) {
                last.message += " (and so may more jobs)";
            }
            problems.extend(kind.into_iter().map(Notice::from));
        }

        let programs = state
            .members
            .iter()
            .filter(|(_, member)| member.serves.is_some())
            .map(|(name, member)| ProgramView {
                name: name.clone(),
                up: member.lease.is_some(),
                running: member.running,
                max_running: member.profile.max_running,
            });
        let attention = self.attention();
        Status {
            failing: attention.failing,
            states: attention.states,
            attention: attention.listed,
            healthy: false,
            leader: None,
            term: 0,
            time: self.now,
            timezone: state
                .settings()
                .map(|settings| settings.timezone.to_string()),
            dry_run: state.settings().is_some_and(|settings| settings.dry_run),
            jobs,
            paused,
            running: state.runs.len(),
            waiting,
            nodes: Vec::new(),
            programs: programs.collect(),
            format: state.format(),
            notes,
            problems,
        }
    }
}
