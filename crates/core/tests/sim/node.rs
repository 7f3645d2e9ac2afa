//! A node: the real scheduler and replica, with a model of the session and the warden around them.

use std::{collections::BTreeMap, time::Duration};

use onecron_core::{
    Event, FORMAT, NodeName, State, Time,
    clock::Agreed,
    deadlines::margin,
    model::*,
    request::*,
    scheduler::{Claim, Host, Key, Scheduler},
};

use crate::{
    judge::{LOCK, longest},
    world::{Env, Message},
};

const TERM: Duration = Duration::from_secs(2);
const RESEND: Duration = Duration::from_millis(300);

struct Pending {
    command: Command,
    key: Option<Key>,
    claim: Option<Claim>,
}

/// The one request that is in flight. It is sent again until it is answered.
struct Sending {
    id: u64,
    request: Request,
    first: Time,
    again: Time,
}

#[derive(PartialEq)]
enum Phase {
    Granted,
    Going { since: Time, until: Time },
    Ended,
}

struct Hold {
    /// `None` for the lock that is taken by name.
    claim: Option<Claim>,
    stop_by: Time,
    revoked: bool,
    phase: Phase,
}

/// One start of a node. All of it is lost in a crash.
pub struct Node {
    index: usize,
    name: NodeName,
    epoch: Epoch,
    pub agreed: Option<Agreed>,
    pub replica: State,
    /// Until then it is alive, and cannot start a run.
    pub unfit_until: Time,
    scheduler: Scheduler,
    lease: Option<LeaseId>,
    safe_until: Time,
    renew_at: Time,
    batches: u64,
    queue: Vec<Pending>,
    batch: Vec<Pending>,
    sending: Option<Sending>,
    holds: BTreeMap<Token, Hold>,
}

struct Machine<'a> {
    holds: &'a BTreeMap<Token, Hold>,
    agreed: Agreed,
    knows_it_is_unfit: bool,
}

impl Host for Machine<'_> {
    fn cannot_run(&self, _: &onecron_schedule::Job) -> Option<String> {
        self.knows_it_is_unfit.then(|| Handicap::StalledDisk.to_string())
    }

    fn guesses_time(&self) -> bool {
        !self.agreed.by_majority
    }

    fn going_since(&self, token: Token) -> Option<Time> {
        let Phase::Going { since, .. } = self.holds.get(&token)?.phase else { return None };
        Some(Time::from_micros(since.micros() + self.agreed.lead))
    }
}

impl Node {
    pub fn start(index: usize, start: u64, replica: State) -> Self {
        let name: NodeName = format!("n{index}").parse().unwrap();
        let mut scheduler = Scheduler::new(name.clone());
        scheduler.notice(&replica, &Event::Reset);
        Self {
            index,
            name,
            epoch: Epoch { store: index as u64, start, lease: 0 },
            agreed: None,
            replica,
            unfit_until: Time::MIN,
            scheduler,
            lease: None,
            safe_until: Time::MIN,
            renew_at: Time::MIN,
            batches: 0,
            queue: Vec::new(),
            batch: Vec::new(),
            sending: None,
            holds: BTreeMap::new(),
        }
    }

    pub fn crash(&self, env: &mut Env) {
        self.holds.keys().for_each(|token| env.judge.end(*token));
    }

    /// What this node takes a true time for.
    pub fn cluster_time(&self, time: Time) -> Option<Time> {
        Some(Time::from_micros(time.micros() + self.agreed?.lead))
    }

    pub fn replicate(&mut self, entries: &[(Time, Request)]) {
        let mut events = Vec::new();
        entries.iter().for_each(|(now, request)| drop(self.replica.apply(*now, request, &mut events)));
        events.iter().for_each(|event| self.scheduler.notice(&self.replica, event));
    }

    /// The warden's part, which goes on while the node is frozen.
    pub fn watch_runs(&mut self, env: &mut Env) {
        for token in Vec::from_iter(self.holds.keys().copied()) {
            let Hold { phase: Phase::Going { since, until }, stop_by, revoked, .. } = self.holds[&token]
            else {
                continue;
            };
            let (outcome, reason) = match () {
                () if env.now >= self.safe_until.max(stop_by) => (Outcome::Lost, Some(Reason::CutOff)),
                () if revoked => (Outcome::Killed, Some(Reason::Replaced)),
                () if env.now < until => continue,
                () if env.chance(0.1) => (Outcome::Failed, None),
                () => (Outcome::Succeeded, None),
            };
            env.judge.end(token);
            env.tell(format_args!("{} ends run {token}: {outcome}", self.name));
            let going = self.cluster_time(since).zip(self.cluster_time(env.now));
            self.end(token, Ending { going, ..Ending::new(outcome, reason) });
        }
    }

    fn end(&mut self, token: Token, ending: Ending) {
        let hold = self.holds.get_mut(&token).unwrap();
        hold.phase = Phase::Ended;
        let command = match &hold.claim {
            Some(claim) => Command::Finish { job: claim.task.job, token, ending: ending.into() },
            None => Command::Release(token),
        };
        self.queue.push(Pending { command, key: None, claim: None });
    }

    pub fn step(&mut self, env: &mut Env) {
        self.start_runs(env);
        let current = self
            .replica
            .members()
            .get(&self.name)
            .is_some_and(|own| own.lease.is_some() && own.lease == self.lease);
        if let Some((now, agreed)) = self.cluster_time(env.now).zip(self.agreed).filter(|_| current) {
            // Its probes lag behind, so it still makes some claims that it must hand back.
            let knows_it_is_unfit = env.now < self.unfit_until && env.chance(0.7);
            let machine = Machine { holds: &self.holds, agreed, knows_it_is_unfit };
            let orders = self.scheduler.poll(&self.replica, now, &machine);
            self.queue.extend(orders.into_iter().map(|order| Pending {
                command: order.command,
                key: Some(order.key),
                claim: order.claim,
            }));
        }
        if env.chance(0.02) {
            let command = Command::Acquire { name: LOCK.into(), min_interval: None, ticket: None };
            self.queue.push(Pending { command, key: None, claim: None });
        }
        if let Some(lease) = self.lease.filter(|_| env.now >= self.renew_at) {
            self.renew_at = env.now + TERM / 5;
            env.send(self.index, Message::Renew { lease, sent: env.now });
        }
        self.sending = self.sending.take().or_else(|| {
            Some(Sending {
                request: self.next_request()?,
                id: env.random.u64(..),
                first: env.now,
                again: env.now,
            })
        });
        if let Some(sending) = self.sending.as_mut().filter(|sending| env.now >= sending.again) {
            sending.again = env.now + RESEND;
            env.send(self.index, Message::Submit(sending.id, sending.request.clone()));
        }
    }

    fn start_runs(&mut self, env: &mut Env) {
        for token in Vec::from_iter(self.holds.keys().copied()) {
            let hold = self.holds.get_mut(&token).unwrap();
            hold.revoked |= hold.claim.is_some() && self.replica.is_revoked(token);
            if hold.phase == Phase::Granted && hold.revoked {
                self.end(token, Ending::new(Outcome::Killed, Some(Reason::Replaced)));
            } else if hold.phase == Phase::Granted && hold.claim.is_some() && env.now < self.unfit_until {
                env.tell(format_args!("{} hands run {token} back", self.name));
                self.end(token, Ending::handed_back(Handicap::StalledDisk));
            } else if hold.phase == Phase::Granted && self.lease.is_some() && env.now < self.safe_until {
                let (job, task) = match &hold.claim {
                    Some(claim) => (&*claim.name, claim.task.clone()),
                    None => (LOCK, Task::new(JobId(0), env.now, Trigger::Schedule)),
                };
                env.tell(format_args!("{} starts run {token}: {job} of {:?}", self.name, task.scheduled));
                env.judge.start(env.now, job, &task, token);
                let takes =
                    Duration::from_millis(env.random.u64(..if env.healed { 100 } else { longest(job) }));
                let timeout = hold.claim.as_ref().and_then(|claim| claim.spec.options().timeout);
                hold.phase =
                    Phase::Going { since: env.now, until: env.now + takes.min(timeout.unwrap_or(takes)) };
            }
        }
    }

    fn next_request(&mut self) -> Option<Request> {
        let Some(lease) = self.lease else {
            self.epoch.lease += 1;
            let applicant = Applicant::Node {
                name: self.name.clone(),
                epoch: self.epoch,
                profile: Profile { max_running: 3, ..Profile::default() },
                settings: Settings { timezone: "UTC".into(), dry_run: false },
                format: FORMAT,
                authorities: Vec::new(),
            };
            return Some(Request::Open(Open {
                held: self.holds.keys().copied().collect(),
                ..Open::new(applicant, TERM)
            }));
        };
        // A batch that met the end of a lease is sent again under the next.
        if self.batch.is_empty() {
            self.batch = std::mem::take(&mut self.queue);
        }
        let commands = Vec::from_iter(self.batch.iter().map(|pending| pending.command.clone()));
        self.batches += u64::from(!commands.is_empty());
        (!commands.is_empty()).then_some(Request::Batch(Batch {
            lease,
            number: self.batches,
            heard: 0,
            commands,
        }))
    }

    pub fn renewed(&mut self, lease: LeaseId, sent: Time, goes_on: bool) {
        match goes_on {
            _ if self.lease != Some(lease) => {}
            true => self.safe_until = self.safe_until.max(sent + TERM - margin(TERM)),
            false => self.lose_lease(),
        }
    }

    fn lose_lease(&mut self) {
        (self.lease, self.sending, self.batches) = (None, None, 0);
        self.holds.values_mut().for_each(|hold| hold.revoked |= hold.claim.is_none());
    }

    pub fn answered(&mut self, id: u64, response: Response, now: Time) {
        let Some(sent) =
            self.sending.as_ref().filter(|sending| sending.id == id).map(|sending| sending.first)
        else {
            return;
        };
        match response {
            Response::Opened { lease, kept } => {
                self.holds.iter_mut().for_each(|(token, hold)| hold.revoked |= !kept.contains(token));
                (self.lease, self.sending) = (Some(lease), None);
                self.renewed(lease, sent, true);
            }
            Response::LeaseEnded => self.lose_lease(),
            Response::Replies { revision, replies } => {
                self.sending = None;
                for (pending, reply) in std::mem::take(&mut self.batch).into_iter().zip(replies) {
                    if let Some((key, now)) = pending.key.zip(self.cluster_time(now)) {
                        self.scheduler.answered(key, revision, matches!(reply, Reply::Refused(_)), now);
                    }
                    if let Command::Finish { token, .. } | Command::Release(token) = pending.command {
                        self.holds.remove(&token);
                    } else if let Reply::Granted(grant) = reply {
                        let stop_by = sent + grant.stop_by.since(grant.at) - margin(TERM);
                        self.holds.insert(
                            grant.token,
                            Hold { claim: pending.claim, stop_by, revoked: false, phase: Phase::Granted },
                        );
                    }
                }
            }
            _ => {}
        }
    }
}
