//! Leases: opening one, its numbered batches, and what its end does to its locks.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Apply, Event, State,
    claims::{Claimant, Claimed},
    format1,
    members::Application,
};
use crate::{
    Problem, Time, limits,
    model::*,
    request::{Applicant, Batch, Command, Open, Refusal, Reply, RequestKey, Response},
};

impl State {
    /// When the first unreachable run is certain to have been stopped.
    pub fn next_lapse(&self) -> Option<Time> {
        self.runs
            .values()
            .filter(|run| run.lease.is_none())
            .map(|run| run.stop_by)
            .min()
    }

    /// The lease that an earlier request with the same `Idempotency-Key` opened, and that request.
    pub fn lease_with(&self, key: RequestKey) -> Option<(LeaseId, RequestKey)> {
        let id = *self.keyed_leases.get(&key.id)?;
        Some((id, self.leases.get(&id)?.key?))
    }

    fn holds(&self, lease: LeaseId, token: Token) -> bool {
        self.runs.get(&token).is_some_and(|run| {
            run.lease == Some(lease) || (run.lease.is_some() && run.own_term.is_some())
        }) || self.held_locks.contains_key(&(lease, token))
    }

    /// A lease's news after a serial number, oldest first.
    pub fn news(&self, lease: LeaseId, after: u64) -> impl Iterator<Item = (u64, &News)> {
        self.news
            .range((lease, after.saturating_add(1))..=(lease, u64::MAX))
            .map(|(key, news)| (key.1, news))
    }

    pub(super) fn runs_where(&self, matches: impl Fn(&Run) -> bool) -> Vec<Token> {
        self.runs
            .iter()
            .filter(|(_, run)| matches(run))
            .map(|(token, _)| *token)
            .collect()
    }
}

impl Apply<'_> {
    pub(super) fn open(&mut self, open: &Open) -> Response {
        if !limits::LEASE.contains(&open.term) {
            return Response::Rejected(Problem::new(
                "the lease is too short or too long",
                "use 1s to 1h",
            ));
        }

        if let Some(key) = open.key
            && let Some((_, known)) = self.state.lease_with(key)
        {
            return Response::Rejected(if known == key {
                RequestKey::in_progress()
            } else {
                RequestKey::reused()
            });
        }

        self.finish_restore();
        match &open.applicant {
            Applicant::Client { .. } if self.state.leases.len() >= limits::LEASES => {
                let hint = format!("a cluster serves {} clients at once", limits::LEASES);
                Response::Rejected(Problem::new("too many leases are open", hint))
            }
            Applicant::Client { label } => Response::Opened {
                lease: self.new_lease(Holder::Client(label.clone()), open),
                kept: Vec::new(),
            },
            Applicant::Program {
                name,
                epoch,
                profile,
                serves,
            } => self.admit(
                &Application {
                    name,
                    epoch: *epoch,
                    profile,
                    serves: Some(serves),
                    format: 0,
                },
                open,
            ),
            Applicant::Node {
                name,
                epoch,
                profile,
                settings,
                format,
                authorities,
            } => {
                self.state.settings.get_or_insert_with(|| settings.clone());
                if !self.state.accepts_mode(settings.dry_run) {
                    return Response::Rejected(Settings::mixed_modes());
                }
                if self.state.format < format1::NEXT_FORMAT && *format >= format1::NEXT_FORMAT {
                    self.leave_format_1(authorities);
                }
                self.admit(
                    &Application {
                        name,
                        epoch: *epoch,
                        profile,
                        serves: None,
                        format: *format,
                    },
                    open,
                )
            }
        }
    }

    pub(super) fn new_lease(&mut self, holder: Holder, open: &Open) -> LeaseId {
        let id = LeaseId(self.next_id());
        let lease = Lease {
            holder,
            owner: open.owner,
            term: open.term,
            batch: 0,
            replies: Arc::new([]),
            key: open.key,
        };
        self.state
            .keyed_leases
            .extend(open.key.map(|key| (key.id, id)));
        self.state.leases.insert(id, lease);
        id
    }

    /// Removes a lease with its named locks, its waits and its news. Its runs are the caller's concern.
    pub(super) fn drop_lease(&mut self, id: LeaseId) -> Option<Lease> {
        let lease = self.state.leases.remove(&id)?;
        if let Some(key) = lease.key {
            self.state.keyed_leases.remove(&key.id);
        }
        self.release_all(id);
        self.forget_news(id, u64::MAX);
        self.events.push(Event::News(id));
        Some(lease)
    }

    /// Nodes get none: they have the whole state. Nor does a run's own lease, whose holder asks with each heartbeat.
    pub(super) fn tell(&mut self, lease: LeaseId, news: News) {
        if self
            .state
            .leases
            .get(&lease)
            .is_some_and(|lease| !matches!(lease.holder, Holder::Node(_) | Holder::Run))
        {
            let serial = self.next_id();
            self.state.news.insert((lease, serial), news);
            self.events.push(Event::News(lease));
        }
    }

    fn forget_news(&mut self, lease: LeaseId, through: u64) {
        let heard = self
            .state
            .news(lease, 0)
            .map(|(serial, _)| serial)
            .take_while(|serial| *serial <= through);
        for serial in heard.collect::<Vec<_>>() {
            self.state.news.remove(&(lease, serial));
        }
    }

    pub(super) fn batch(&mut self, batch: &Batch) -> Response {
        let Some(lease) = self.state.leases.get(&batch.lease).cloned() else {
            return Response::LeaseEnded;
        };
        let replies = if batch.number > lease.batch {
            self.forget_news(batch.lease, batch.heard);
            let mut reply = |command| {
                if self.steps >= limits::BATCH_STEPS && !self.state.is_in_format_1() {
                    return Reply::Later;
                }
                self.command(batch.lease, &lease.holder, command)
                    .unwrap_or_else(Reply::Refused)
            };
            let replies: Vec<_> = batch.commands.iter().map(&mut reply).collect();
            let answered = Lease {
                batch: batch.number,
                replies: replies.as_slice().into(),
                ..lease
            };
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

        Response::Replies {
            revision: self.state.revision,
            replies,
        }
    }

    fn command(&mut self, lease: LeaseId, holder: &Holder, command: &Command) -> Claimed {
        let node = match (holder, command) {
            (
                _,
                Command::Acquire {
                    name,
                    min_interval,
                    ticket,
                    slots,
                    label,
                },
            ) => {
                let caller = Waiter {
                    lease,
                    ticket: ticket.unwrap_or(0),
                    min_interval: *min_interval,
                    slots: *slots,
                    label: label.clone(),
                };
                return self.acquire(name, caller, ticket.is_some());
            }
            (_, Command::Withdraw(ticket)) => {
                self.withdraw(lease, *ticket);
                return Ok(Reply::Done);
            }
            (_, Command::Release(token)) => {
                self.release(lease, *token);
                return Ok(Reply::Done);
            }
            (Holder::Client(_) | Holder::Run, _) => return Err(Refusal::NotEligible),
            (Holder::Node(node), _)
            | (Holder::Program(node), Command::Finish { .. } | Command::Stopping) => node,
            (Holder::Program(node), _) => {
                let spec = command
                    .job()
                    .and_then(|id| self.state.live(id))
                    .ok_or(Refusal::Outdated)?
                    .1;
                let own = self
                    .state
                    .members
                    .get(node)
                    .is_some_and(|member| member.knows(&spec));
                // To a team's program, another's job looks like one that is not there.
                let is_of_team = node.matches('/').count() > 1 && !self.state.is_in_format_1();
                own.then_some(node).ok_or(if is_of_team {
                    Refusal::Outdated
                } else {
                    Refusal::NotEligible
                })?
            }
        };

        let by = Claimant { node, lease };
        match command {
            Command::Fire {
                firing,
                wall,
                due,
                terms,
                wait,
            } => {
                let claimed = self.fire(by, firing, *wall, *due, terms, *wait);
                self.edit_member(node, |member| {
                    member.claims += 1;
                    member.early += u64::from(claimed == Err(Refusal::Early));
                    // A node that loses a takeover was not late. One that loses its own turn was.
                    member.late += u64::from(
                        claimed == Err(Refusal::AlreadyRan) && terms.pick.instead_of.is_none(),
                    );
                });
                return claimed;
            }

            Command::Take {
                job,
                version,
                work,
                terms,
            } => {
                return self.take(by, *job, *version, *work, terms);
            }
            Command::Pass {
                firing,
                through,
                outcome,
                reason,
            } => {
                return self.pass(firing, *through, *outcome, reason);
            }
            Command::Replace { firing } => return self.replace(firing),
            Command::Discard {
                job,
                work,
                outcome,
                reason,
            } => self.discard(*job, *work, *outcome, reason.clone()),
            Command::Stranded {
                job,
                fence,
                turn,
                scheduled,
                why,
            } => self.strand(*job, *fence, *turn, *scheduled, why),
            Command::Finish { job, token, ending } => self.finish(node, *job, *token, ending),
            Command::AlreadyPast {
                job,
                version,
                scheduled,
                wall,
            } => self.note_as_past(*job, *version, *scheduled, *wall),
            Command::Slow { job, token } => return self.note_as_slow(*job, *token),
            Command::Late {
                job,
                version,
                scheduled,
                by,
            } => {
                return self.note_as_late(
                    *job,
                    *version,
                    Lateness {
                        scheduled: *scheduled,
                        by: *by,
                    },
                );
            }
            Command::CallBookings { job } => return self.call_bookings(*job),
            Command::Join {
                job,
                version,
                arrival,
                instants,
            } => return self.join(*job, *version, *arrival, instants),
            Command::Booted(boot) => self.boot(node, boot),
            Command::Stopping => {
                self.edit_member(node, |member| member.stopping = true);
                self.member_changed(node);
            }
            Command::Acquire { .. } | Command::Withdraw(_) | Command::Release(_) => {}
        }
        Ok(Reply::Done)
    }

    pub(super) fn close(&mut self, lease: LeaseId) {
        for token in self.state.runs_where(|run| run.lease == Some(lease)) {
            self.abandon(token, Outcome::Lost, Reason::NodeStopped);
        }
        self.expire(lease);
    }

    pub(super) fn expire(&mut self, id: LeaseId) {
        match self.drop_lease(id).map(|lease| lease.holder) {
            Some(Holder::Node(node) | Holder::Program(node)) => {
                self.edit_member(&node, |member| member.lease = None);
                self.member_changed(&node);
                self.cut_off_runs(id);
                self.discard_copies(&node, Task::is_fresh_firing);
                self.forget_if_gone(&node);
            }
            Some(Holder::Run) => self.cut_off_runs(id),
            Some(Holder::Client(_)) | None => {}
        }
    }

    /// Their holder may be alive. They keep their locks until it is sure to have stopped them.
    fn cut_off_runs(&mut self, id: LeaseId) {
        let mut reported = BTreeSet::new();
        for token in self.state.runs_where(|run| run.lease == Some(id)) {
            // A cap protects the nodes that are up. It must not stop a team for as long as a dead one keeps its locks.
            if let Some(cap) = self.run_mut(token).and_then(|run| run.team_cap.take()) {
                self.free_slot(&cap);
            }
            let Some(run) = self.state.runs.get_mut(&token).map(Arc::make_mut) else {
                continue;
            };
            run.lease = None;
            if run.stop_by > self.now && reported.insert(run.task.job) {
                let (job, record) = (run.task.job, Arc::new(Record::of_run(token, run, self.now)));
                self.report(job, &record);
            }
        }
        self.lose_lapsed_runs();
    }

    pub(super) fn lose_lapsed_runs(&mut self) {
        let now = self.now;
        for token in self
            .state
            .runs_where(|run| run.lease.is_none() && run.stop_by <= now)
        {
            self.abandon(
                token,
                Outcome::Lost,
                self.state.runs[&token].why_unreachable(),
            );
        }
    }
}
