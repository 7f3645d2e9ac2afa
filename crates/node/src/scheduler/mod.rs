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

use crate::{node::Node, runner};
pub use agent::Agent;

impl Host for Node {
    fn cannot_run(&self, spec: &schedule::Job) -> Option<String> {
        match self.fitness.handicap() {
            Some(handicap) => Some(handicap.to_string()),
            None => self.runner.host.lacks(spec),
        }
    }

    fn guesses_time(&self) -> bool {
        self.clock.is_guess()
    }

    fn going_since(&self, token: Token) -> Option<Time> {
        self.runner.going_since(token).map(|since| self.clock.at(since))
    }
}

pub async fn drive(node: &Arc<Node>) {
    let (mut driver, mut standing) = (Driver::new(node, node.config.name.clone()), node.session.standing());
    let (mut answers, mut ready) = (FuturesUnordered::new(), false);
    loop {
        let state = driver.catch_up(node, |state, event| revoke(node, state, event));
        let lease = standing.borrow_and_update().lease;
        if let Some(orders) = driver.poll(node, &state, lease, &**node) {
            if !std::mem::replace(&mut ready, true) {
                announce(node, &state);
            }
            for Order { key, command, claim } in orders {
                // The replica may not show yet that this node is stopping.
                let held_back = node.runner.stopping.is_cancelled() && claim.is_some();
                let command = if held_back { Command::Stopping } else { command };
                let in_flight = claim.as_ref().map(|_| node.runner.expect());
                answers
                    .push(node.session.send(command).map(move |answer| (key, claim, in_flight, answer.ok())));
            }
        }
        drop(state);

        let mut answered = tokio::select! {
            biased;
            Some(answer) = answers.next() => Some(answer),
            _ = standing.changed() => None,
            () = driver.wait(node) => None,
        };
        while let Some((key, claim, _in_flight, answer)) = answered {
            settle(node, &mut driver.scheduler, key, claim, answer);
            answered = answers.next().now_or_never().flatten();
        }
    }
}

fn settle(
    node: &Arc<Node>,
    scheduler: &mut Scheduler,
    key: Key,
    claim: Option<Claim>,
    answer: Option<Answer>,
) {
    let Some(Answer { revision, result }) = answer else { return };
    scheduler.answered(key, revision, result.is_err(), node.clock.now());
    match (result, claim) {
        (Ok(Some(guard)), Some(claim)) => runner::start(node, claim, guard),
        (Err(refusal), Some(claim)) => {
            // Like a library's, this target is shown at the level `debug`.
            tracing::info!(target: "detail", job = %claim.name, scheduled = %claim.task.scheduled, ?refusal, "claim refused")
        }
        _ => {}
    }
}

/// Tells the guards whose runs an event stops.
fn revoke(node: &Node, state: &State, event: &Event) {
    let tokens = match event {
        Event::Revoked(token) => vec![*token],
        Event::Reset => node.session.held(),
        _ => return,
    };
    for token in tokens {
        runner::revoke_if_stopped(&node.session, state, token);
    }
}

fn announce(node: &Node, state: &State) {
    let timezone = state.settings().map_or("UTC", |settings| &settings.timezone);
    tracing::info!(timezone, "ready");
    node.controls.progress.send_replace(Some((node.address.clone(), true)));
    if node.config.timezone.as_deref().is_some_and(|wanted| wanted != timezone) {
        tracing::warn!(
            timezone,
            "--timezone has no effect: the cluster's zone was set when it formed; use CRON_TZ"
        );
    }
}
