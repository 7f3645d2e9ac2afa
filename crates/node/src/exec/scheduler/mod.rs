//! The node's scheduler: sends its commands, and starts what is granted.

mod agent;
mod driver;

use std::sync::Arc;

use driver::Driver;
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use onecron_core::{
    Event, State, Time,
    model::Token,
    request::Command,
    scheduler::{Claim, Host, Key, Order, Scheduler},
};
use onecron_link::session::Answer;
use onecron_schedule as schedule;

use crate::{
    base::controls::Progress,
    exec::{Executor, runner},
};
pub use agent::Agent;

impl Host for Executor {
    fn cannot_run(&self, spec: &schedule::JobSpec) -> Option<String> {
        match self.fitness.handicap() {
            Some(handicap) => Some(handicap.to_string()),
            None => self.runner.host.lacks(spec),
        }
    }

    fn guesses_time(&self) -> bool {
        self.cluster.clock.is_guess()
    }

    fn going_since(&self, token: Token) -> Option<Time> {
        self.runner
            .going_since(token)
            .map(|since| self.cluster.clock.at(since))
    }
}

pub async fn drive(exec: &Arc<Executor>) {
    let (mut driver, mut standing) = (
        Driver::new(&exec.cluster, exec.config.name.clone()),
        exec.session.standing(),
    );
    let (mut answers, mut ready) = (FuturesUnordered::new(), false);
    loop {
        let state = driver.catch_up(&exec.cluster, |state, event| {
            revoke(exec, state, event);
            if let Event::JobsRemoved(file, jobs) = event {
                tracing::warn!(file, jobs, "a change of a file has removed jobs");
            }
        });
        let lease = standing.borrow_and_update().lease;
        if let Some(orders) = driver.poll(&exec.cluster, &state, lease, &**exec) {
            if !ready {
                ready = true;
                announce(exec, &state);
            }
            for Order {
                key,
                command,
                claim,
            } in orders
            {
                // The replica may not show yet that this node is stopping.
                let held_back = exec.runner.stopping.is_cancelled() && claim.is_some();
                let command = if held_back {
                    Command::Stopping
                } else {
                    command
                };
                let in_flight = claim.as_ref().map(|_| exec.runner.expect());
                answers.push(
                    exec.session
                        .send(command)
                        .map(move |answer| (key, claim, in_flight, answer.ok())),
                );
            }
        }
        drop(state);

        let mut answered = tokio::select! {
            biased;
            Some(answer) = answers.next() => Some(answer),
            _ = standing.changed() => None,
            () = driver.wait(&exec.cluster) => None,
        };
        while let Some((key, claim, _in_flight, answer)) = answered {
            settle(exec, &mut driver.scheduler, key, claim, answer);
            answered = answers.next().now_or_never().flatten();
        }
    }
}

fn settle(
    exec: &Arc<Executor>,
    scheduler: &mut Scheduler,
    key: Key,
    claim: Option<Claim>,
    answer: Option<Answer>,
) {
    let Some(Answer { revision, result }) = answer else {
        return;
    };
    scheduler.answered(key, revision, result.is_err(), exec.cluster.clock.now());
    match (result, claim) {
        (Ok(Some(guard)), Some(claim)) => runner::start(exec, claim, guard),
        (Err(refusal), Some(claim)) => {
            // Like a library's, this target is shown at the level `debug`.
            tracing::info!(target: "detail", job = %claim.name, scheduled = %claim.task.scheduled, ?refusal, "claim refused")
        }
        _ => {}
    }
}

/// Tells the guards whose runs an event stops.
fn revoke(exec: &Executor, state: &State, event: &Event) {
    let tokens = match event {
        Event::Revoked(token) => vec![*token],
        Event::Reset => exec.session.held(),
        _ => return,
    };
    for token in tokens {
        runner::revoke_if_stopped(&exec.session, state, token);
    }
}

fn announce(exec: &Executor, state: &State) {
    let timezone = state
        .settings()
        .map_or("UTC", |settings| &settings.timezone);
    tracing::info!(timezone, "ready");
    exec.controls.report(Progress::Ready {
        address: exec.cluster.address.clone(),
    });

    if exec
        .config
        .timezone
        .as_deref()
        .is_some_and(|wanted| wanted != timezone)
    {
        tracing::warn!(
            timezone,
            "--timezone has no effect: the cluster has its zone, which `onecron timezone` changes"
        );
    }
}
