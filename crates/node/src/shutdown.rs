//! A clean stop: take no new work, hand over, let runs finish, and only then stop voting.

use std::time::Duration;

use onecron_core::{
    Problem,
    membership::{Absence, Peer, can_spare},
    request::Command,
};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use crate::{disk::Meta, node::Node};

/// How long a step that needs a majority may take. Without one the node still has to stop.
const STEP: Duration = Duration::from_secs(1);

/// How whoever runs a node steers it, and learns how far it has come.
#[derive(Default)]
pub struct Controls {
    stops: watch::Sender<u32>,
    pub(crate) reload: Notify,
    /// The node's address once it listens, and whether it is ready.
    pub(crate) progress: watch::Sender<Option<(String, bool)>>,
}

impl Controls {
    /// Winds the node down. A second call ends the grace period.
    pub fn stop(&self) {
        self.stops.send_modify(|stops| *stops += 1);
    }

    /// Has the cron files read again.
    pub fn reload(&self) {
        self.reload.notify_one();
    }

    /// Resolves when the node listens, with or without a majority.
    pub async fn listening(&self) {
        drop(self.progress.subscribe().wait_for(Option::is_some).await);
    }

    /// Resolves with the node's address when it has a lease.
    pub async fn ready(&self) -> String {
        let mut progress = self.progress.subscribe();
        let reached = progress.wait_for(|progress| matches!(progress, Some((_, true)))).await;
        reached.ok().and_then(|progress| progress.clone()).unwrap_or_default().0
    }

    async fn stopped(&self, times: u32) {
        drop(self.stops.subscribe().wait_for(|stops| *stops >= times).await);
    }
}

/// Waits for the order to stop, and then winds the node down.
pub async fn when_told(node: &Node) -> Result<(), Problem> {
    node.controls.stopped(1).await;
    let grace = node.config.grace;
    tracing::info!(running = node.runner.active(), grace = %onecron_core::span(grace), "stopping");
    let cut_short = async {
        drop(timeout(grace, node.controls.stopped(2)).await);
        node.runner.abort.cancel();
        std::future::pending().await
    };
    tokio::select! {
        never = cut_short => never,
        result = wind_down(node) => result,
    }
}

async fn wind_down(node: &Node) -> Result<(), Problem> {
    // Claims that were sent before this are answered before it, so none is granted afterwards.
    let stopping = node.session.send(Command::Stopping);
    node.runner.stopping.cancel();
    if node.session.standing().borrow().lease.is_some() {
        drop(timeout(STEP, stopping).await);
    }
    hand_over(node).await;
    node.runner.idle().await;

    let in_touch = || node.consensus.in_touch();
    drop(timeout(if in_touch() { STEP * 2 } else { Duration::ZERO }, node.session.settled()).await);
    let unreported = node.session.close().await;
    crate::blocking(|| node.disk.set(Meta::Unreported, &unreported))
        .map_err(|error| node.disk.failed(error))?;

    while is_needed(node) && in_touch() && !node.runner.abort.is_cancelled() {
        sleep(STEP / 20).await;
    }
    hand_over(node).await;
    tracing::info!("stopped");
    Ok(())
}

/// Whether other nodes are finishing their runs, and would have no majority to report them to.
fn is_needed(node: &Node) -> bool {
    let (roster, state, reachable) = (node.consensus.roster(), node.replica.state(), node.clock.reachable());
    // One that has a lease, and that answers if it is a voter.
    let member = |id: u64, peer: &Peer| {
        let is_silent = roster.voters.contains(&id) && !reachable.contains(&id);
        state.members().get(peer.name.as_str()).filter(|member| member.lease.is_some() && !is_silent)
    };

    let mut others = roster.nodes.iter().filter(|(id, _)| **id != node.id);
    let is_another_stopping =
        others.any(|(id, peer)| member(*id, peer).is_some_and(|member| member.stopping));
    let staying = roster.other_voters(node.id).map(|(id, peer)| member(id, peer).is_some());
    roster.voters.contains(&node.id) && is_another_stopping && !can_spare(staying, Absence::ForAWhile)
}

/// A transfer takes a few milliseconds, where an election takes half a second.
async fn hand_over(node: &Node) {
    let (roster, state, reachable) = (node.consensus.roster(), node.replica.state(), node.clock.reachable());
    let stays = |name: &str| {
        state.members().get(name).is_some_and(|member| member.lease.is_some() && !member.stopping)
    };
    let successor =
        roster.nodes.iter().find(|(id, peer)| **id != node.id && reachable.contains(id) && stays(&peer.name));
    if let Some((id, _)) = successor.filter(|_| node.consensus.leading().is_some()) {
        node.consensus.hand_over(*id).await;
        let mut roster = node.consensus.subscribe();
        drop(
            timeout(STEP, roster.wait_for(|roster| roster.leader.is_some_and(|leader| leader != node.id)))
                .await,
        );
    }
}
