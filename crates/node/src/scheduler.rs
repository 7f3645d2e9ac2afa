//! Drives the scheduler: feeds it events and time, sends its commands, and starts what is granted.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use onecron_client::{Uptime, session::Answer};
use onecron_core::{
    Event, State, Time,
    model::Token,
    request::Command,
    scheduler::{Claim, Host, Key, Order, Scheduler},
};
use onecron_schedule as schedule;
use tokio::time::sleep;

use crate::{node::Node, runner};

/// How often the tz database is read again.
const ZONE_AGE: Duration = Duration::from_secs(3_600);

impl Host for Node {
    fn cannot_run(&self, spec: &schedule::Job) -> Option<String> {
        self.runner.host.lacks(spec)
    }

    fn going_since(&self, token: Token) -> Option<Time> {
        self.runner.going_since(token).map(|since| self.clock.at(since))
    }
}

pub async fn drive(node: &Arc<Node>) {
    let mut scheduler = Scheduler::new(node.config.name.clone());
    let (mut states, mut clock, mut standing) =
        (node.replica.subscribe(), node.clock.subscribe(), node.session.standing());
    let mut answers = FuturesUnordered::new();
    let (mut zones_read, mut ready) = (Uptime::now(), false);
    loop {
        states.mark_unchanged();
        let (state, events) = node.replica.drain();
        crate::heavy(events.len() * 64 + events.contains(&Event::Reset) as usize * (1 << 20), || {
            for event in &events {
                scheduler.notice(&state, event);
                revoke(node, &state, event);
            }
        });
        if zones_read.elapsed() > ZONE_AGE {
            zones_read = Uptime::now();
            tokio::task::block_in_place(|| scheduler.reload_zones(&state));
        }

        // A replica that shows this process's lease has caught up with all that came before it.
        let lease = standing.borrow_and_update().lease;
        let current = lease.is_some()
            && state.members().get(&node.config.name).is_some_and(|member| member.lease == lease);
        let mut wake = Time::MAX;
        if let Some(now) = node.clock.agreed_now().filter(|_| current) {
            if !std::mem::replace(&mut ready, true) {
                announce(node, &state);
            }
            for Order { key, command, claim } in scheduler.poll(&state, now, &**node) {
                // The replica may not show yet that this node is stopping.
                let held_back = node.runner.stopping.is_cancelled() && claim.is_some();
                let command = if held_back { Command::Stopping } else { command };
                let in_flight = claim.as_ref().map(|_| node.runner.expect());
                answers
                    .push(node.session.send(command).map(move |answer| (key, claim, in_flight, answer.ok())));
            }
            wake = scheduler.next_wake();
        }
        drop(state);

        let wait = wake.since(node.clock.now()).min(Duration::from_secs(1));
        let timer = async { if wait.is_zero() { tokio::task::yield_now().await } else { sleep(wait).await } };
        let mut answered = tokio::select! {
            biased;
            Some(answer) = answers.next() => Some(answer),
            _ = states.changed() => None,
            _ = standing.changed() => None,
            _ = clock.changed() => None,
            () = timer => None,
        };
        while let Some((key, claim, _in_flight, answer)) = answered {
            settle(node, &mut scheduler, key, claim, answer);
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
            tracing::debug!(job = %claim.name, scheduled = %claim.task.scheduled, ?refusal, "claim refused")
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
    tokens.into_iter().filter(|token| state.is_revoked(*token)).for_each(|token| node.session.revoke(token));
}

fn announce(node: &Node, state: &State) {
    let timezone = state.settings().map_or("UTC", |settings| &settings.timezone);
    tracing::info!(timezone, "ready");
    if node.config.timezone.as_deref().is_some_and(|wanted| wanted != timezone) {
        tracing::warn!(
            timezone,
            "--timezone has no effect: the cluster's zone was set when it formed; use CRON_TZ"
        );
    }
}
