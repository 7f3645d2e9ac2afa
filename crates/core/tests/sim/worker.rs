//! A node: the real scheduler, replica and session, with a model of the warden around them.

use std::{collections::BTreeMap, time::Duration};

use onecron_core::{
    Event, FORMAT, NodeName, State, Time,
    clock::Agreed,
    model::*,
    request::*,
    scheduler::{Claim, Host, Key, Scheduler},
};
use onecron_protocol::session::{self, Session};

use crate::{
    judge::{LOCK, longest},
    world::{Env, Message, RequestId},
};

const TERM: Duration = Duration::from_secs(2);
const RESEND: Duration = Duration::from_millis(300);

/// What the node attaches to a command. Only the scheduler's commands have either.
#[derive(Default)]
struct Tag {
    key: Option<Key>,
    claim: Option<Claim>,
}

#[derive(PartialEq)]
enum Phase {
    Granted,
    Going { since: Time, until: Time },
}

/// A grant that has not ended yet.
struct Work {
    /// `None` for the lock that is taken by name.
    claim: Option<Claim>,
    stop_by: Time,
    is_revoked: bool,
    phase: Phase,
}

/// One start of a node. All of it is lost in a crash.
pub struct Node {
    index: usize,
    start: u64,
    name: NodeName,
    pub agreed: Option<Agreed>,
    pub replica: State,
    /// Until then it is alive, and cannot start a run.
    pub unfit_until: Time,
    scheduler: Scheduler,
    session: Session<Tag>,
    /// The latest deadline that the warden has been told.
    warden_until: Time,
    /// The request that was sent last, and when it is sent again.
    resend: (u64, Time),
    next_renewal: Time,
    work: BTreeMap<Token, Work>,
}

/// True time is also every node's monotonic clock.
fn uptime(time: Time) -> Duration {
    time.since(Time::default())
}

fn true_time(uptime: Duration) -> Time {
    Time::default() + uptime
}

struct Machine<'a> {
    work: &'a BTreeMap<Token, Work>,
    agreed: Agreed,
    knows_it_is_unfit: bool,
}

impl Host for Machine<'_> {
    fn cannot_run(&self, _: &onecron_schedule::JobSpec) -> Option<String> {
        self.knows_it_is_unfit
            .then(|| Handicap::StalledDisk.to_string())
    }

    fn guesses_time(&self) -> bool {
        !self.agreed.by_majority
    }

    fn going_since(&self, token: Token) -> Option<Time> {
        let Phase::Going { since, .. } = self.work.get(&token)?.phase else {
            return None;
        };
        Some(Time::from_micros(since.micros() + self.agreed.lead))
    }
}

impl Node {
    pub fn start(index: usize, start: u64, replica: State) -> Self {
        let name: NodeName = format!("n{index}").parse().unwrap();
        let mut scheduler = Scheduler::new(name.clone());
        scheduler.notice(&replica, &Event::Reset);

        let applicant = Applicant::Node {
            name: name.clone(),
            epoch: Epoch {
                store: index as u64,
                start,
                lease: 0,
                process: start,
            },
            profile: Profile {
                max_running: 3,
                ..Profile::default()
            },
            settings: Settings {
                timezone: "UTC".into(),
                dry_run: false,
            },
            format: FORMAT,
            authorities: Vec::new(),
        };

        Self {
            index,
            start,
            name,
            agreed: None,
            replica,
            unfit_until: Time::MIN,
            scheduler,
            session: Session::new(applicant, TERM),
            warden_until: Time::MIN,
            resend: (0, Time::MIN),
            next_renewal: Time::MIN,
            work: BTreeMap::new(),
        }
    }

    pub fn crash(&self, env: &mut Env) {
        self.work.keys().for_each(|token| env.judge.end(*token));
    }

    /// What this node takes a true time for.
    pub fn cluster_time(&self, time: Time) -> Option<Time> {
        Some(Time::from_micros(time.micros() + self.agreed?.lead))
    }

    pub fn replicate(&mut self, entries: &[(Time, Request)]) {
        let mut events = Vec::new();
        entries
            .iter()
            .for_each(|(now, request)| drop(self.replica.apply(*now, request, &mut events)));
        events
            .iter()
            .for_each(|event| self.scheduler.notice(&self.replica, event));
    }

    /// The warden's part, which goes on while the node is frozen.
    pub fn watch_runs(&mut self, env: &mut Env) {
        for token in Vec::from_iter(self.work.keys().copied()) {
            let Work {
                phase: Phase::Going { since, until },
                stop_by,
                is_revoked,
                ..
            } = self.work[&token]
            else {
                continue;
            };

            let ending = if env.now >= self.warden_until.max(stop_by) {
                Ending::cut_off()
            } else if is_revoked {
                Ending::new(Outcome::Killed, Some(Reason::Replaced))
            } else if env.now < until {
                continue;
            } else {
                Ending::new(
                    if env.chance(0.1) {
                        Outcome::Failed
                    } else {
                        Outcome::Succeeded
                    },
                    None,
                )
            };

            env.judge.end(token);
            env.tell(format_args!(
                "{} ends run {token}: {}",
                self.name, ending.outcome
            ));
            let going = self.cluster_time(since).zip(self.cluster_time(env.now));
            self.end(token, Ending { going, ..ending });
        }
    }

    fn end(&mut self, token: Token, ending: Ending) {
        self.work.remove(&token);
        self.session.end(Tag::default(), token, ending);
    }

    pub fn step(&mut self, env: &mut Env) {
        for (token, work) in &self.work {
            if work.claim.is_some() && self.replica.is_revoked(*token) {
                self.session.revoke(*token, None);
            }
        }
        self.follow_session(env.now);

        self.start_runs(env);
        self.schedule(env);
        if env.chance(0.02) {
            let command = Command::Acquire {
                name: LOCK.into(),
                min_interval: None,
                ticket: None,
            };
            self.session.submit(Tag::default(), command);
        }
        self.send(env);
    }

    fn schedule(&mut self, env: &mut Env) {
        let lease = self.session.lease();
        let is_current = lease.is_some()
            && self
                .replica
                .members()
                .get(&self.name)
                .is_some_and(|own| own.lease == lease);
        let (true, Some(now), Some(agreed)) = (is_current, self.cluster_time(env.now), self.agreed)
        else {
            return;
        };

        // Its probes lag behind, so it still makes some claims that it must hand back.
        let knows_it_is_unfit = env.now < self.unfit_until && env.chance(0.7);
        let machine = Machine {
            work: &self.work,
            agreed,
            knows_it_is_unfit,
        };

        for order in self.scheduler.poll(&self.replica, now, &machine) {
            self.session.submit(
                Tag {
                    key: Some(order.key),
                    claim: order.claim,
                },
                order.command,
            );
        }
    }

    fn send(&mut self, env: &mut Env) {
        let is_renewal_due = env.now >= true_time(self.session.renew_at()).max(self.next_renewal);
        if is_renewal_due && let Some(lease) = self.session.lease() {
            self.next_renewal = env.now + RESEND;
            env.send(
                self.index,
                Message::Renew {
                    lease,
                    sent: env.now,
                },
            );
        }

        let Some(in_flight) = self.session.request(uptime(env.now)) else {
            return;
        };
        if in_flight.id != self.resend.0 || env.now >= self.resend.1 {
            self.resend = (in_flight.id, env.now + RESEND);
            let id = RequestId {
                start: self.start,
                number: in_flight.id,
            };
            env.send(
                self.index,
                Message::Submit(id, LeaseRequest::clone(&in_flight.request).into()),
            );
        }
    }

    fn start_runs(&mut self, env: &mut Env) {
        for token in Vec::from_iter(self.work.keys().copied()) {
            let work = &self.work[&token];
            if work.phase != Phase::Granted {
                continue;
            }

            if work.is_revoked {
                self.end(token, Ending::new(Outcome::Killed, Some(Reason::Replaced)));
            } else if work.claim.is_some() && env.now < self.unfit_until {
                env.tell(format_args!("{} hands run {token} back", self.name));
                self.end(token, Ending::handed_back(Handicap::StalledDisk));
            } else if uptime(env.now) < self.session.safe_until() {
                self.start_run(token, env);
            }
        }
    }

    fn start_run(&mut self, token: Token, env: &mut Env) {
        let work = self.work.get_mut(&token).unwrap();
        let (job, task) = match &work.claim {
            Some(claim) => (&*claim.name, claim.task.clone()),
            None => (LOCK, Task::new(JobId(0), env.now, Trigger::Schedule)),
        };

        env.tell(format_args!(
            "{} starts run {token}: {job} of {:?}",
            self.name, task.scheduled
        ));
        env.judge.start(env.now, job, &task, token);

        let takes = Duration::from_millis(
            env.random
                .u64(..if env.healed { 100 } else { longest(job) }),
        );
        let timeout = work
            .claim
            .as_ref()
            .and_then(|claim| claim.spec.options().timeout);
        work.phase = Phase::Going {
            since: env.now,
            until: env.now + takes.min(timeout.unwrap_or(takes)),
        };
    }

    pub fn renewed(&mut self, lease: LeaseId, sent: Time, goes_on: bool, now: Time) {
        self.session.renewed(lease, uptime(sent), goes_on);
        self.follow_session(now);
    }

    pub fn answered(&mut self, id: RequestId, response: Response, now: Time) {
        // An answer to an earlier start of the node would have found its connection closed.
        if id.start == self.start {
            self.session.answered(id.number, response);
            self.follow_session(now);
        }
    }

    fn follow_session(&mut self, now: Time) {
        for event in self.session.take_events() {
            match event {
                session::Event::Answered {
                    tag,
                    revision,
                    result,
                } => {
                    if let Some((key, now)) = tag.key.zip(self.cluster_time(now)) {
                        self.scheduler.answered(key, revision, result.is_err(), now);
                    }
                    if let Ok(Some(granted)) = result {
                        let stop_by = true_time(granted.stop_by);
                        let work = Work {
                            claim: tag.claim,
                            stop_by,
                            is_revoked: false,
                            phase: Phase::Granted,
                        };
                        self.work.insert(granted.token, work);
                    }
                }
                session::Event::Revoked(token) => {
                    if let Some(work) = self.work.get_mut(&token) {
                        work.is_revoked = true;
                    }
                }
                session::Event::Turn { .. } | session::Event::LeaseEnded => {}
            }
        }
        self.warden_until = self.warden_until.max(true_time(self.session.safe_until()));
    }
}
