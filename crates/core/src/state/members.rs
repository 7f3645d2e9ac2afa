//! How a node, or a program's process, becomes a member and stops being one.

use std::{collections::BTreeSet, sync::Arc};

use onecron_schedule::PROGRAM_PREFIX;

use super::{Apply, Event, State};
use crate::{
    NodeName, Problem, limits,
    model::*,
    request::{Open, Response},
};

/// What an applicant says of itself.
pub(super) struct Application<'a> {
    pub(super) name: &'a NodeName,
    pub(super) epoch: Epoch,
    pub(super) profile: &'a Profile,
    pub(super) serves: Option<&'a Arc<Serves>>,
    pub(super) format: u8,
}

impl State {
    /// The members that are nodes.
    pub fn nodes(&self) -> impl Iterator<Item = (&NodeName, &Member)> {
        self.members
            .iter()
            .filter(|(_, member)| member.serves.is_none())
    }

    /// Refuses a node that reads only up to `format`, if the cluster has gone beyond that.
    pub fn check_format_of_node(&self, format: u8) -> Result<(), Problem> {
        if format >= self.format {
            return Ok(());
        }
        let message = format!(
            "the cluster uses format {}, and this release reads up to {format}",
            self.format
        );
        Err(Problem::new(message, "upgrade this node"))
    }

    fn admission(
        &self,
        Application {
            name,
            serves,
            format,
            ..
        }: &Application,
    ) -> Result<(), Problem> {
        if name.starts_with(PROGRAM_PREFIX) != serves.is_some() {
            let message = format!("names that start with `{PROGRAM_PREFIX}` are those of programs");
            return Err(Problem::new(message, "choose another name"));
        }

        if serves.is_none() {
            self.check_format_of_node(*format)?;
        }
        let (most, kind) = match serves {
            Some(_) => (
                limits::PROGRAM_MEMBERS,
                "processes that run in-process jobs",
            ),
            None => (limits::MEMBERS, "nodes"),
        };

        let alike = self
            .members
            .values()
            .filter(|member| member.serves.is_some() == serves.is_some());
        if !self.members.contains_key(*name) && alike.count() >= most {
            let hint = format!("a cluster has at most {most} {kind}: remove some");
            return Err(Problem::new("the cluster is full", hint));
        }
        Ok(())
    }
}

impl Apply<'_> {
    pub(super) fn admit(&mut self, application: &Application, open: &Open) -> Response {
        if let Err(problem) = self.state.admission(application) {
            return Response::Rejected(problem);
        }
        let &Application {
            name,
            epoch,
            profile,
            serves,
            format,
        } = application;
        if let Some(Err(problem)) =
            serves.map(|serves| self.state.may_run_program(&serves.file, open.owner))
        {
            return Response::Rejected(problem);
        }

        let known = self.state.members.get(name).cloned();
        let same_store = known
            .as_ref()
            .is_some_and(|member| member.epoch.store == epoch.store);
        match &known {
            Some(Member {
                lease: Some(lease),
                epoch: current,
                ..
            }) if *current == epoch => {
                return self.opened(*lease);
            }
            Some(member)
                if same_store
                    && (epoch <= member.epoch || epoch.has_gone_back_from(&member.epoch)) =>
            {
                return Response::LeaseEnded;
            }
            // Another data directory may be another machine, on which the old runs are still going.
            Some(Member { lease: Some(_), .. }) if !same_store => {
                let message = format!("an earlier `{name}` still has a lease");
                return Response::NotYet(Problem::new(message, "it ends by itself"));
            }
            _ => {}
        }

        let mut member = known.unwrap_or_else(|| Member::new(profile.clone()));
        let restarted = !same_store || epoch.start != member.epoch.start;
        member.lease.map(|old| self.drop_lease(old));
        let holder = if serves.is_some() {
            Holder::Program(name.clone())
        } else {
            Holder::Node(name.clone())
        };

        let lease = self.new_lease(holder, open);
        (member.profile, member.epoch, member.lease) = (profile.clone(), epoch, Some(lease));
        (member.serves, member.format) = (serves.cloned(), format);
        member.stopping &= !restarted;
        if !self.state.is_in_format_1() {
            member.since = self.now;
        }
        self.state.members.insert(name.clone(), member);
        self.state.format = self
            .state
            .nodes()
            .map(|(_, node)| node.format)
            .min()
            .unwrap_or(0)
            .max(self.state.format);
        self.member_changed(name);

        let held: BTreeSet<_> = open.held.iter().collect();
        let is_on_its_store = |run: &Run| {
            if self.state.is_in_format_1() {
                same_store
            } else {
                run.store == Some(epoch.store)
            }
        };
        for token in self
            .state
            .runs_where(|run| run.node == *name && is_on_its_store(run) && run.own_term.is_none())
        {
            if !held.contains(&token) {
                self.abandon(
                    token,
                    Outcome::Lost,
                    if restarted {
                        Reason::NodeRestarted
                    } else {
                        Reason::NeverStarted
                    },
                );
            } else if let Some(run) = self.state.runs.get_mut(&token).map(Arc::make_mut) {
                run.lease = Some(lease);
                self.events.push(Event::Job(run.task.job));
                if let Some(reason) = run.stop.clone() {
                    self.stop_run(token, &reason);
                }
            }
        }
        self.opened(lease)
    }

    fn opened(&self, lease: LeaseId) -> Response {
        Response::Opened {
            lease,
            kept: self.state.runs_where(|run| run.lease == Some(lease)),
        }
    }

    pub(super) fn member_changed(&mut self, name: &NodeName) {
        let serves = self
            .state
            .members
            .get(name)
            .and_then(|member| member.serves.clone());
        let Some(serves) = serves else {
            return self.events.push(Event::Members);
        };

        self.follow_newest_definition(&serves.file);
        self.plan_program_anew(&serves.file);
    }

    /// A program's process is a member only while it has a lease or a run.
    pub(super) fn forget_if_gone(&mut self, name: &NodeName) {
        let gone = |member: &Member| {
            member.serves.is_some() && member.lease.is_none() && member.running == 0
        };
        if self.state.members.get(name).is_some_and(gone) {
            self.forget_member(name);
        }
    }

    pub(super) fn forget_member(&mut self, name: &NodeName) {
        self.discard_copies(name, |_| true);
        self.state.members.remove(name);
        self.events.push(Event::Members);
    }

    /// Records that a member's own copies of firings will not run.
    pub(super) fn discard_copies(&mut self, name: &NodeName, matches: impl Fn(&Task) -> bool) {
        let copies = self
            .state
            .work
            .iter()
            .filter(|(_, work)| work.task.part.node() == Some(name) && matches(&work.task));
        for (job, work) in copies.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.discard(job, work, Outcome::Missed, Reason::NodeDown);
        }
    }

    pub(super) fn boot(&mut self, node: &NodeName, boot: &str) {
        let Some(member) = self
            .state
            .members
            .get(node)
            .filter(|member| member.boot.as_deref() != Some(boot))
        else {
            return;
        };

        let wanted = self
            .state
            .jobs()
            .filter(|(_, _, spec)| spec.is_reboot() && member.suits(spec));
        let jobs: Vec<_> = wanted.map(|(id, ..)| id).collect();
        self.edit_member(node, |member| member.boot = Some(boot.to_owned()));
        for job in jobs {
            let task = Task {
                part: Part::Node(node.clone()),
                ..Task::new(job, self.now, Trigger::Reboot)
            };
            self.enqueue(task, self.now, None);
        }
    }
}
