//! What runs jobs, on a node or in a program: the real scheduler and session, with a model of the warden.

use std::{collections::BTreeMap, time::Duration};

use onecron_core::{
    Event, NodeName, State, Time,
    clock::Agreed,
    model::*,
    request::*,
    scheduler::{Claim, Host, Key, Scheduler},
};
use onecron_protocol::session::{self, Granted, Session};

use crate::{
    cluster::Cluster,
    env::{Env, Message, Route, TICK},
    jobs::number_of,
};

const TERM: Duration = Duration::from_secs(2);
const RESEND: Duration = Duration::from_millis(300);

/// What is attached to a command. Only the scheduler's commands have either.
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
    /// For a run with a lease of its own: until when its heartbeats have made it safe.
    own_until: Option<Time>,
}

pub struct Worker {
    name: NodeName,
    pub route: Route,
    is_program: bool,
    reports_over_http: bool,
    /// The results of runs with leases of their own, until they have arrived.
    reports: BTreeMap<Token, (JobId, Ending)>,
    next_heartbeat: Time,
    pub agreed: Option<Agreed>,
    replica: State,
    /// How many of the cluster's events the scheduler has had. `None` before its first look.
    events_seen: Option<usize>,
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

/// True time is also every monotonic clock.
fn uptime(time: Time) -> Duration {
    time.since(Time::default())
}

fn true_time(uptime: Duration) -> Time {
    Time::default() + uptime
}

struct Surroundings<'a> {
    work: &'a BTreeMap<Token, Work>,
    agreed: Agreed,
    knows_it_is_unfit: bool,
}

impl Host for Surroundings<'_> {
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

impl Worker {
    pub fn new(name: NodeName, applicant: Applicant, process: u64, cluster: usize) -> Self {
        Self {
            scheduler: Scheduler::new(name.clone()),
            name,
            route: Route { process, cluster },
            is_program: matches!(applicant, Applicant::Program { .. }),
            reports_over_http: matches!(&applicant, Applicant::Program { serves, .. } if serves.reports_over_http),
            reports: BTreeMap::new(),
            next_heartbeat: Time::MIN,
            agreed: None,
            replica: State::default(),
            events_seen: None,
            unfit_until: Time::MIN,
            session: Session::new(applicant, TERM),
            warden_until: Time::MIN,
            resend: (0, Time::MIN),
            next_renewal: Time::MIN,
            work: BTreeMap::new(),
        }
    }

    pub fn crash(&self, env: &mut Env) {
        self.work
            .keys()
            .for_each(|token| env.judge.end(*token, None));
    }

    /// Whether its replica shows its lease.
    pub fn is_current(&self) -> bool {
        let lease = self.session.lease();
        lease.is_some()
            && self
                .replica
                .members()
                .get(&self.name)
                .is_some_and(|own| own.lease == lease)
    }

    fn cluster_time(&self, time: Time) -> Option<Time> {
        Some(Time::from_micros(time.micros() + self.agreed?.lead))
    }

    pub fn catch_up(&mut self, cluster: &Cluster) {
        if self.events_seen.is_some() && self.replica.revision() == cluster.state.revision() {
            return;
        }
        self.replica = cluster.state.clone();
        let events = self
            .events_seen
            .map_or(&[Event::Reset][..], |seen| &cluster.events[seen..]);
        events
            .iter()
            .for_each(|event| self.scheduler.notice(&self.replica, event));
        self.events_seen = Some(cluster.events.len());
    }

    /// The warden's part, which goes on while the node is frozen.
    pub fn watch_runs(&mut self, env: &mut Env) {
        for token in Vec::from_iter(self.work.keys().copied()) {
            let Work {
                phase: Phase::Going { since, until },
                stop_by,
                is_revoked,
                ref claim,
                own_until,
            } = self.work[&token]
            else {
                continue;
            };
            let ending = if env.now >= own_until.unwrap_or(self.warden_until).max(stop_by) {
                Ending::cut_off()
            } else if is_revoked {
                Ending::new(Outcome::Killed, Some(Reason::Replaced))
            } else if env.now < until {
                continue;
            } else if !env.healed && env.chance(0.1) {
                Ending::new(Outcome::Failed, None)
            } else {
                let lists = claim.as_ref().is_some_and(|claim| {
                    claim.spec.options().each.is_some() && claim.task.part == Part::Whole
                });
                let items = if lists {
                    vec!["x".into(), "y".into()]
                } else {
                    Vec::new()
                };
                Ending {
                    items,
                    ..Ending::new(Outcome::Succeeded, None)
                }
            };

            env.judge.end(token, Some(ending.outcome));
            env.tell(format_args!(
                "{} ends run {token}: {}",
                self.name, ending.outcome
            ));
            let going = self.cluster_time(since).zip(self.cluster_time(env.now));
            self.end(token, Ending { going, ..ending });
        }
    }

    fn end(&mut self, token: Token, ending: Ending) {
        match self.work.remove(&token) {
            Some(Work {
                own_until: Some(_),
                claim: Some(claim),
                ..
            }) => drop(self.reports.insert(token, (claim.task.job, ending))),
            _ => self.session.end(Tag::default(), token, ending),
        }
    }

    fn send_heartbeats(&mut self, env: &mut Env) {
        if env.now < self.next_heartbeat {
            return;
        }
        self.next_heartbeat = env.now + TICK * 2;

        let going = self
            .work
            .iter()
            .filter(|(_, work)| work.own_until.is_some());
        let going =
            going.map(|(token, work)| (*token, work.claim.as_ref().unwrap().task.job, None));
        let ended = self
            .reports
            .iter()
            .map(|(token, (job, ending))| (*token, *job, Some(ending.clone().into())));
        for (token, job, ending) in going.chain(ended) {
            env.send(
                self.route,
                Message::Heartbeat {
                    job,
                    token,
                    sent: env.now,
                    ending,
                },
            );
        }
    }

    fn take_beat(&mut self, token: Token, safe_until: Option<Time>, stop: bool) {
        if let Some(work) = self.work.get_mut(&token) {
            work.own_until = work.own_until.max(safe_until);
            work.is_revoked |= stop;
        } else if safe_until.is_none() {
            self.reports.remove(&token);
        }
    }

    pub fn step(&mut self, env: &mut Env) {
        if let Some(lease) = self.session.lease()
            && self.is_program
        {
            for (serial, news) in self.replica.news(lease, self.session.heard()) {
                self.session.hear(serial, news.clone());
            }
        }
        for (token, work) in &self.work {
            if !self.is_program && work.claim.is_some() && self.replica.is_revoked(*token) {
                self.session.revoke(*token, None);
            }
        }
        self.follow_session(env.now);

        self.start_runs(env);
        self.schedule(env);
        if env.chance(0.01) {
            // A program waits its turn, and a node tries once.
            let ticket = self.is_program.then(|| env.random.u64(..));
            self.session.submit(
                Tag::default(),
                Command::Acquire {
                    name: "lock".into(),
                    min_interval: None,
                    ticket,
                    slots: env.judge.slots(),
                    label: None,
                },
            );
        }
        self.send(env);
        self.send_heartbeats(env);
    }

    fn schedule(&mut self, env: &mut Env) {
        let (true, Some(now), Some(agreed)) =
            (self.is_current(), self.cluster_time(env.now), self.agreed)
        else {
            return;
        };

        // Its probes lag behind, so it still makes some claims that it must hand back.
        let knows_it_is_unfit = env.now < self.unfit_until && !env.healed && env.chance(0.7);
        let host = Surroundings {
            work: &self.work,
            agreed,
            knows_it_is_unfit,
        };
        for order in self.scheduler.poll(&self.replica, now, &host) {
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
                self.route,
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
            env.send(
                self.route,
                Message::Submit(in_flight.id, LeaseRequest::clone(&in_flight.request).into()),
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
            } else if work.claim.is_some() && env.now < self.unfit_until && !env.healed {
                env.tell(format_args!("{} hands run {token} back", self.name));
                self.end(token, Ending::handed_back(Handicap::StalledDisk));
            } else if env.now
                < work
                    .own_until
                    .unwrap_or(true_time(self.session.safe_until()))
            {
                self.start_run(token, env);
            }
        }
    }

    fn start_run(&mut self, token: Token, env: &mut Env) {
        let work = self.work.get_mut(&token).unwrap();
        let (mut longest, mut timeout) = (3_000, Duration::MAX);
        if let Some(Claim { spec, task, .. }) = &work.claim {
            let number = number_of(spec);
            env.tell(format_args!(
                "{} starts run {token}: job{number} of {:?}",
                self.name, task.scheduled
            ));
            env.judge.start(env.now, number, task, token);
            (longest, timeout) = (
                env.judge.jobs[number].longest,
                spec.options().timeout.unwrap_or(timeout),
            );
        } else {
            env.judge.take_lock(env.now, token);
        }

        let takes = Duration::from_millis(if env.healed {
            0
        } else {
            env.random.u64(..longest)
        });
        work.phase = Phase::Going {
            since: env.now,
            until: env.now + takes.min(timeout),
        };
    }

    pub fn receive(&mut self, message: Message, now: Time) {
        match message {
            Message::Answer(id, response) => drop(self.session.answered(id, response)),
            Message::Renewed {
                lease,
                sent,
                goes_on,
            } => self.session.renewed(lease, uptime(sent), goes_on),
            Message::Beat {
                token,
                safe_until,
                stop,
            } => self.take_beat(token, safe_until, stop),
            _ => unreachable!("it is for the leader"),
        }
        self.follow_session(now);
    }

    fn follow_session(&mut self, now: Time) {
        for event in self.session.take_events() {
            match event {
                session::Event::Answered {
                    tag,
                    revision,
                    result,
                } => {
                    if let Some(key) = tag.key {
                        self.scheduler.answered(
                            key,
                            revision,
                            result.is_err(),
                            self.cluster_time(now).unwrap_or(now),
                        );
                    }
                    if let Ok(Some(granted)) = result {
                        self.take(granted, tag.claim);
                    }
                }
                session::Event::Turn {
                    result: Ok(granted),
                    ..
                } => self.take(granted, None),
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

    fn take(&mut self, granted: Granted, claim: Option<Claim>) {
        let has_own_lease = self.reports_over_http && claim.is_some();
        if has_own_lease {
            self.session.let_go(granted.token);
        }
        let work = Work {
            own_until: has_own_lease.then_some(Time::MIN),
            claim,
            stop_by: true_time(granted.stop_by),
            is_revoked: false,
            phase: Phase::Granted,
        };
        self.work.insert(granted.token, work);
    }
}
