//! Leases: opening one, its numbered batches, and what its end does to its locks.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Apply, Event, State,
    claims::{Claimant, Claimed},
};
use crate::{
    NodeName, Problem, Time, limits,
    model::*,
    request::{Applicant, Batch, Command, Open, Refusal, Reply, Response},
};

impl State {
    /// When the first unreachable run is certain to have been stopped.
    pub fn next_lapse(&self) -> Option<Time> {
        self.runs.values().filter(|run| run.lease.is_none()).map(|run| run.stop_by).min()
    }

    fn holds(&self, lease: LeaseId, token: Token) -> bool {
        self.runs.get(&token).is_some_and(|run| run.lease == Some(lease))
            || self.held_locks.contains_key(&(lease, token))
    }

    fn runs_where(&self, matches: impl Fn(&Run) -> bool) -> Vec<Token> {
        self.runs.iter().filter(|(_, run)| matches(run)).map(|(token, _)| *token).collect()
    }
}

impl Apply<'_> {
    pub(super) fn open(&mut self, open: &Open) -> Response {
        if !limits::LEASE.contains(&open.term) {
            return Response::Rejected(Problem::new("the lease is too short or too long", "use 1s to 1h"));
        }
        match &open.applicant {
            Applicant::Client { .. } if self.state.leases.len() >= limits::LEASES => {
                let hint = format!("a cluster serves {} clients at once", limits::LEASES);
                Response::Rejected(Problem::new("too many leases are open", hint))
            }
            Applicant::Client { label } => Response::Opened {
                lease: self.new_lease(Holder::Client(label.clone()), open),
                kept: Vec::new(),
            },
            Applicant::Node { name, epoch, profile, settings } => {
                if self.state.settings.get_or_insert_with(|| settings.clone()).dry_run != settings.dry_run {
                    return Response::Rejected(Settings::mixed_modes());
                }
                self.open_node(name, *epoch, profile, open)
            }
        }
    }

    fn new_lease(&mut self, holder: Holder, open: &Open) -> LeaseId {
        let id = LeaseId(self.next_id());
        self.state.leases.insert(id, Lease { holder, term: open.term, batch: 0, replies: Arc::new([]) });
        id
    }

    fn open_node(&mut self, name: &NodeName, epoch: Epoch, profile: &Profile, open: &Open) -> Response {
        let known = self.state.members.get(name).cloned();
        let same_store = known.as_ref().is_some_and(|member| member.epoch.store == epoch.store);
        match &known {
            None if self.state.members.len() >= limits::MEMBERS => {
                let hint =
                    format!("a cluster has at most {} nodes: remove those that are gone", limits::MEMBERS);
                return Response::Rejected(Problem::new("the cluster is full", hint));
            }
            Some(Member { lease: Some(lease), epoch: current, .. }) if *current == epoch => {
                return self.opened(*lease);
            }
            Some(member) if same_store && epoch <= member.epoch => return Response::LeaseEnded,
            // Another data directory may be another machine, on which the old runs are still going.
            Some(Member { lease: Some(_), .. }) if !same_store => {
                let message = format!("an earlier `{name}` still has a lease");
                return Response::NotYet(Problem::new(message, "it ends by itself"));
            }
            _ => {}
        }

        let mut member = known.unwrap_or_else(|| Member::new(profile.clone()));
        let restarted = !same_store || epoch.start != member.epoch.start;
        member.lease.and_then(|old| self.state.leases.remove(&old));
        let lease = self.new_lease(Holder::Node(name.clone()), open);
        (member.profile, member.epoch, member.lease) = (profile.clone(), epoch, Some(lease));
        member.stopping &= !restarted;
        self.state.members.insert(name.clone(), member);
        self.events.push(Event::Members);

        let held: BTreeSet<_> = open.held.iter().collect();
        for token in self.state.runs_where(|run| same_store && run.node == *name) {
            if !held.contains(&token) {
                self.abandon(
                    token,
                    Outcome::Lost,
                    if restarted { Reason::NodeRestarted } else { Reason::NeverStarted },
                );
            } else if let Some(run) = self.state.runs.get_mut(&token) {
                run.lease = Some(lease);
                self.events.push(Event::Job(run.task.job));
            }
        }
        self.opened(lease)
    }

    fn opened(&self, lease: LeaseId) -> Response {
        Response::Opened { lease, kept: self.state.runs_where(|run| run.lease == Some(lease)) }
    }

    pub(super) fn batch(&mut self, batch: &Batch) -> Response {
        let Some(lease) = self.state.leases.get(&batch.lease).cloned() else { return Response::LeaseEnded };
        let replies = if batch.number > lease.batch {
            let mut reply =
                |command| self.command(batch.lease, &lease.holder, command).unwrap_or_else(Reply::Refused);
            let replies: Vec<_> = batch.commands.iter().map(&mut reply).collect();
            let answered = Lease { batch: batch.number, replies: replies.as_slice().into(), ..lease };
            self.state.leases.insert(batch.lease, answered);
            replies
        } else if batch.number == lease.batch {
            let again = |reply: &Reply| match reply {
                Reply::Granted(grant) if !self.state.holds(batch.lease, grant.token) => {
                    Reply::Refused(Refusal::Revoked)
                }
                reply => reply.clone(),
            };
            lease.replies.iter().map(again).collect()
        } else {
            // A stray copy of a batch whose replies have long arrived.
            return Response::Done;
        };
        Response::Replies { revision: self.state.revision, replies }
    }

    fn command(&mut self, lease: LeaseId, holder: &Holder, command: &Command) -> Claimed {
        let node = match (holder, command) {
            (_, Command::Acquire { name, min_interval }) => return self.acquire(lease, name, *min_interval),
            (_, Command::Release(token)) => {
                self.release(lease, *token);
                return Ok(Reply::Done);
            }
            (Holder::Client(_), _) => return Err(Refusal::NotEligible),
            (Holder::Node(node), _) => node,
        };
        let by = Claimant { node, lease };
        match command {
            Command::Fire { firing, wall, due, terms, wait } => {
                let claimed = self.fire(by, firing, *wall, *due, terms, *wait);
                self.edit_member(node, |member| {
                    member.claims += 1;
                    member.early += u64::from(claimed == Err(Refusal::Early));
                    // A node that loses a takeover was not late. One that loses its own turn was.
                    member.late +=
                        u64::from(claimed == Err(Refusal::AlreadyRan) && terms.pick.instead_of.is_none());
                });
                return claimed;
            }
            Command::Take { job, version, work, terms } => {
                return self.take(by, *job, *version, *work, terms);
            }
            Command::Pass { firing, through, outcome, reason } => {
                return self.pass(firing, *through, *outcome, reason);
            }
            Command::Replace { firing } => return self.replace(firing),
            Command::Discard { job, work, outcome, reason } => {
                self.discard(*job, *work, *outcome, reason.clone())
            }
            Command::Stranded { job, fence, turn, scheduled, why } => {
                self.strand(*job, *fence, *turn, *scheduled, why)
            }
            Command::Finish { job, token, ending } => self.finish(node, *job, *token, ending),
            Command::Booted(boot) => self.boot(node, boot),
            Command::Stopping => {
                self.edit_member(node, |member| member.stopping = true);
                self.events.push(Event::Members);
            }
            Command::Acquire { .. } | Command::Release(_) => {}
        }
        Ok(Reply::Done)
    }

    fn boot(&mut self, node: &NodeName, boot: &str) {
        let Some(member) = self.state.members.get(node).filter(|member| member.boot.as_deref() != Some(boot))
        else {
            return;
        };
        let wanted = self
            .state
            .jobs()
            .filter(|(_, _, spec)| spec.is_reboot() && member.profile.has_tags(&spec.options().tags));
        let jobs: Vec<_> = wanted.map(|(id, ..)| id).collect();
        self.edit_member(node, |member| member.boot = Some(boot.to_owned()));
        for job in jobs {
            let task = Task { part: Part::Node(node.clone()), ..Task::new(job, self.now, Trigger::Reboot) };
            self.enqueue(task, self.now, None);
        }
    }

    pub(super) fn close(&mut self, lease: LeaseId) {
        for token in self.state.runs_where(|run| run.lease == Some(lease)) {
            self.abandon(token, Outcome::Lost, Reason::NodeStopped);
        }
        self.expire(lease);
    }

    pub(super) fn expire(&mut self, id: LeaseId) {
        let Some(lease) = self.state.leases.remove(&id) else { return };
        self.release_all(id);
        let Holder::Node(node) = lease.holder else { return };
        self.edit_member(&node, |member| member.lease = None);
        self.events.push(Event::Members);

        // The node may only be cut off. Its runs keep their locks until it is sure to have stopped them.
        let mut reported = BTreeSet::new();
        for token in self.state.runs_where(|run| run.lease == Some(id)) {
            let Some(run) = self.state.runs.get_mut(&token) else { continue };
            run.lease = None;
            if run.stop_by > self.now && reported.insert(run.task.job) {
                let (job, record) = (run.task.job, Arc::new(Record::of_run(token, run, self.now)));
                self.report(job, &record);
            }
        }
        self.lose_lapsed_runs();

        let is_its_copy = |work: &Work| work.task.is_fresh_firing() && work.task.part.node() == Some(&node);
        let copies: Vec<_> =
            self.state.work.iter().filter(|(_, work)| is_its_copy(work)).map(|(key, _)| *key).collect();
        for (job, work) in copies {
            self.discard(job, work, Outcome::Missed, Reason::NodeDown);
        }
    }

    pub(super) fn lose_lapsed_runs(&mut self) {
        let now = self.now;
        for token in self.state.runs_where(|run| run.lease.is_none() && run.stop_by <= now) {
            self.abandon(token, Outcome::Lost, Reason::LeaseEnded);
        }
    }
}
