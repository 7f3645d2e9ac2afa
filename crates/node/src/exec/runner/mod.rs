//! Runs what this node was granted, and releases each lock with the run's result.

#![expect(
    clippy::result_large_err,
    reason = "an error here becomes the result of the run, which is as large"
)]

pub mod advice;
mod detached;
mod env;
mod http;
mod items;
mod launch;
mod log;
pub mod mail;
mod shell;
mod throttle;

use std::{collections::BTreeMap, ffi::OsString, sync::Arc, time::Duration};

use bytes::Bytes;
use onecron_core::{
    State,
    model::{Outcome, Part, Reason, Token},
    request::Ending,
    scheduler::Claim,
};
use onecron_link::{
    Uptime,
    session::{Attempt, Guard, Session},
};
use onecron_schedule::JobType;
use parking_lot::Mutex;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use crate::{
    base::{
        config::Config,
        host::{self, Account, LocalHost},
    },
    exec::Executor,
};

pub struct Runner {
    pub host: LocalHost,
    /// The node takes no new work.
    pub stopping: CancellationToken,
    /// The grace period is over.
    pub abort: CancellationToken,
    going: Mutex<BTreeMap<Token, Uptime>>,
    tasks: TaskTracker,
    claims: TaskTracker,
    inherited: Vec<(OsString, OsString)>,
    upstreams: http::InUse,
    mail: mail::Outbox,
    throttle: throttle::Throttle,
}

impl Runner {
    pub fn new(
        Config {
            inherit_env,
            secret,
            user,
            data,
            ..
        }: &Config,
    ) -> Self {
        Self {
            host: LocalHost::with_default_user(user.clone()),
            stopping: CancellationToken::new(),
            abort: CancellationToken::new(),
            going: Mutex::default(),
            tasks: TaskTracker::new(),
            claims: TaskTracker::new(),
            inherited: if *inherit_env {
                env::inheritable(secret)
            } else {
                Vec::new()
            },
            upstreams: http::InUse::default(),
            mail: mail::Outbox::new(data),
            throttle: throttle::Throttle::new(),
        }
    }

    /// What every process that the node starts for a user gets.
    fn environment_of(&self, account: &Account, may_inherit: bool) -> BTreeMap<OsString, OsString> {
        let of_machine = self.host.environment();
        let mut env = BTreeMap::from_iter(
            of_machine
                .iter()
                .map(|(name, value)| (name.into(), env::as_written(value))),
        );
        if may_inherit {
            env.extend(self.inherited.iter().cloned());
        }
        env.extend([
            ("HOME".into(), account.home.clone().into()),
            ("USER".into(), account.name.clone().into()),
            ("LOGNAME".into(), account.name.clone().into()),
        ]);
        env
    }

    pub fn going_since(&self, token: Token) -> Option<Uptime> {
        self.going.lock().get(&token).copied()
    }

    pub fn active(&self) -> usize {
        self.going.lock().len()
    }

    /// Marks a claim as in flight, so that a stop waits for the run that it may turn into.
    pub fn expect(&self) -> TaskTrackerToken {
        self.claims.token()
    }

    /// Waits until no run is going. A claim that no majority answers is given up on.
    pub async fn idle(&self) {
        self.claims.close();
        drop(tokio::time::timeout(Duration::from_millis(200), self.claims.wait()).await);
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// A granted task on its way through the node.
struct LocalRun<'a> {
    exec: &'a Executor,
    claim: &'a Claim,
    guard: &'a Guard,
    /// The timeout covers the run's preparation too.
    timeout_at: Uptime,
}

/// What came of executing a run.
struct Executed {
    ending: Ending,
    printed: u64,
    tail: Bytes,
    /// The run goes on in a service, and the ending is only that of the request.
    is_left_to_service: bool,
}

impl From<Ending> for Executed {
    fn from(ending: Ending) -> Self {
        Self {
            ending,
            printed: 0,
            tail: Bytes::new(),
            is_left_to_service: false,
        }
    }
}

/// Tells a run's guard to stop, if the state says that it must.
pub fn revoke_if_stopped(session: &Session, state: &State, token: Token) {
    if state.is_revoked(token) {
        session.revoke(
            token,
            state.runs().get(&token).and_then(|run| run.stop.clone()),
        );
    }
}

pub fn start(exec: &Arc<Executor>, claim: Claim, guard: Guard) {
    let owner = exec.clone();
    exec.runner.tasks.spawn(async move {
        let (exec, token) = (&*owner, guard.token());
        // The order to stop it may have come before its guard did.
        revoke_if_stopped(&exec.session, &exec.cluster.replica.state(), token);
        let (job, scheduled, attempt) = (&*claim.name, claim.task.scheduled, claim.task.attempt);
        let part = (claim.task.part != Part::Whole).then(|| claim.task.part.to_string());
        let is_quiet = claim.spec.flags.is_quiet;
        if !is_quiet {
            tracing::info!(job, scheduled = %format_args!("{scheduled:#}"), token = token.0, attempt, part, "run started");
        }

        let ended = CancellationToken::new();
        let running = async {
            let mut run = LocalRun { exec, claim: &claim, guard: &guard, timeout_at: Uptime::NEVER };
            let executed = run.execute().await.unwrap_or_else(Executed::from);
            exec.runner.going.lock().remove(&token);
            ended.cancel();
            executed
        };

        let (Executed { mut ending, printed, tail, is_left_to_service }, ()) = tokio::join!(running, log::copy_output(exec, &claim, token, &ended));
        if is_left_to_service {
            let answer = ending.reason.map(|reason| reason.to_string());
            tracing::info!(job, token = token.0, answer, "run waits for its service to report");
            return guard.let_go();
        }
        if printed > 0 {
            exec.outputs.add(claim.task.job.0, token, printed);
        }
        if printed > 0 && ending.outcome.is_trouble() {
            ending.tail = Some(String::from_utf8_lossy(&tail).into());
        }
        ending.load = Some(host::load());

        let (outcome, exit_code) = (ending.outcome, ending.exit_code);
        let reason = ending.reason.as_ref().map(ToString::to_string);
        let took_ms = ending.going.map(|(from, to)| to.since(from).as_millis() as u64);
        let was_handed_back = matches!(ending.reason, Some(Reason::HandedBack(_)));
        match &ending.reason {
            Some(Reason::CutOff) => tracing::warn!(job, token = token.0, "the run was killed: the lease could not be renewed, and another run could start"),
            Some(Reason::HandedBack(handicap)) => tracing::warn!(job, token = token.0, "the run is handed back: this node {handicap}"),
            _ => {}
        }

        drop(guard.finish(ending));
        if was_handed_back {
            return;
        }
        let went_well = outcome == Outcome::Succeeded;
        if !(is_quiet && went_well) {
            tracing::info!(job, token = token.0, %outcome, exit_code, reason, took_ms, "run ended");
        }
        if printed > 0 && !(claim.spec.flags.mails_only_failures && went_well) {
            mail::send_output(exec, &claim, token, outcome).await;
        }
    });
}

impl LocalRun<'_> {
    /// An error is the result of a run whose command or request was not started.
    async fn execute(&mut self) -> Result<Executed, Ending> {
        let (exec, claim) = (self.exec, self.claim);
        self.wait_for_lease().await?;
        if self.is_dry().await {
            return Err(Ending::new(Outcome::Succeeded, Some(Reason::DryRun)));
        }

        // It was fit when it claimed, but the grant may have been long in coming.
        if let Some(handicap) = exec.fitness.handicap() {
            return Err(Ending::handed_back(handicap));
        }

        let began = Uptime::now();
        self.timeout_at = began + claim.spec.options().timeout.unwrap_or(Duration::MAX);
        exec.runner.going.lock().insert(self.guard.token(), began);

        let variables = env::variables(self).await?;
        if claim.spec.options().kind == JobType::Http
            && !matches!(claim.task.part, Part::Item { .. })
        {
            return http::call(self, &variables).await;
        }
        shell::run(self, variables).await
    }

    async fn is_dry(&self) -> bool {
        let (replica, task, token) = (
            &self.exec.cluster.replica,
            &self.claim.task,
            self.guard.token(),
        );
        if !replica.state().is_dry(task) {
            return false;
        }

        // A replica that does not show the grant yet may not show the end of the dry run either.
        replica
            .when(|state| state.runs().contains_key(&token) || state.is_revoked(token))
            .await;
        replica.state().is_dry(task)
    }

    fn attempt(&self) -> Attempt<'_> {
        Attempt {
            guard: self.guard,
            abort: &self.exec.runner.abort,
        }
    }

    async fn wait_for_lease(&self) -> Result<(), Ending> {
        self.attempt()
            .may_start(|| self.exec.cluster.clock.now(), self.claim.good_until)
            .await
    }

    fn lists_items(&self) -> bool {
        self.claim.spec.options().each.is_some() && self.claim.task.part == Part::Whole
    }

    /// Adds when the run was going and, if it succeeded in listing items, what they are.
    fn completed(&self, ending: Ending, from: Uptime, to: Uptime, listing: &[u8]) -> Ending {
        let listed = (self.lists_items() && ending.outcome == Outcome::Succeeded)
            .then(|| items::parse(listing));
        let going = Some((
            self.exec.cluster.clock.at(from),
            self.exec.cluster.clock.at(to),
        ));
        match listed {
            Some(Err(error)) => Ending {
                going,
                calls: ending.calls,
                ..Ending::error(error)
            },
            Some(Ok(items)) => Ending {
                going,
                items,
                ..ending
            },
            None => Ending { going, ..ending },
        }
    }
}
