//! A clean stop: take no new work, hand over, let runs finish, and only then stop voting.

use std::time::Duration;

use onecron_core::{
    Problem,
    membership::{Absence, Peer, can_spare},
    request::Command,
};
use tokio::time::{sleep, timeout};

use crate::{
    base::{blocking, controls::Stop},
    cluster::disk::Meta,
    exec::Executor,
};

/// How long a step that needs a majority may take. Without one the node still has to stop.
const STEP: Duration = Duration::from_secs(1);

/// Waits for the order to stop, and then winds the node down.
pub async fn when_told(exec: &Executor) -> Result<(), Problem> {
    exec.controls.asked_to(Stop::WithGrace).await;
    let grace = exec.config.grace;
    tracing::info!(running = exec.runner.active(), grace = %onecron_core::span(grace), "stopping");
    let cut_short = async {
        drop(timeout(grace, exec.controls.asked_to(Stop::AtOnce)).await);
        exec.runner.abort.cancel();
        std::future::pending().await
    };
    tokio::select! {
        never = cut_short => never,
        result = wind_down(exec) => result,
    }
}

async fn wind_down(exec: &Executor) -> Result<(), Problem> {
    // Claims that were sent before this are answered before it, so none is granted afterwards.
    let stopping = exec.session.send(Command::Stopping);
    exec.runner.stopping.cancel();
    if exec.session.standing().borrow().lease.is_some() {
        drop(timeout(STEP, stopping).await);
    }
    hand_over(exec).await;
    exec.runner.idle().await;

    let in_touch = || exec.cluster.consensus.in_touch();
    drop(
        timeout(
            if in_touch() { STEP * 2 } else { Duration::ZERO },
            exec.session.settled(),
        )
        .await,
    );
    let unreported = exec.session.close().await;
    blocking(|| exec.cluster.disk.set(Meta::Unreported, &unreported))
        .map_err(|error| exec.cluster.disk.failed(error))?;

    while is_needed(exec) && in_touch() && !exec.runner.abort.is_cancelled() {
        sleep(STEP / 20).await;
    }
    hand_over(exec).await;
    tracing::info!("stopped");
    Ok(())
}

/// Whether other nodes are finishing their runs, and would have no majority to report them to.
fn is_needed(exec: &Executor) -> bool {
    let (roster, state, reachable) = (
        exec.cluster.consensus.roster(),
        exec.cluster.replica.state(),
        exec.cluster.clock.reachable(),
    );

    // One that has a lease, and that answers if it is a voter.
    let member = |id: u64, peer: &Peer| {
        let is_silent = roster.voters.contains(&id) && !reachable.contains(&id);
        state
            .members()
            .get(peer.name.as_str())
            .filter(|member| member.lease.is_some() && !is_silent)
    };

    let mut others = roster
        .nodes
        .iter()
        .filter(|(id, _)| **id != exec.cluster.id);
    let is_another_stopping =
        others.any(|(id, peer)| member(*id, peer).is_some_and(|member| member.stopping));
    let staying = roster
        .other_voters(exec.cluster.id)
        .map(|(id, peer)| member(id, peer).is_some());
    roster.voters.contains(&exec.cluster.id)
        && is_another_stopping
        && !can_spare(staying, Absence::ForAWhile)
}

/// A transfer takes a few milliseconds, where an election takes half a second.
async fn hand_over(exec: &Executor) {
    let (roster, state, reachable) = (
        exec.cluster.consensus.roster(),
        exec.cluster.replica.state(),
        exec.cluster.clock.reachable(),
    );
    let stays = |name: &str| {
        state
            .members()
            .get(name)
            .is_some_and(|member| member.lease.is_some() && !member.stopping)
    };

    let successor = roster
        .nodes
        .iter()
        .find(|(id, peer)| **id != exec.cluster.id && reachable.contains(id) && stays(&peer.name));

    if exec.cluster.consensus.leading().is_some()
        && let Some((id, _)) = successor
    {
        exec.cluster.consensus.hand_over(*id).await;
        let mut roster = exec.cluster.consensus.subscribe();
        drop(
            timeout(
                STEP,
                roster.wait_for(|roster| {
                    roster
                        .leader
                        .is_some_and(|leader| leader != exec.cluster.id)
                }),
            )
            .await,
        );
    }
}
