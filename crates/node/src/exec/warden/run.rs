//! One launch, inside the warden: give it to a keeper, pass on renewals and stops, and step in if the keeper fails.

use std::time::Duration;

use onecron_core::model::Handicap;
use onecron_link::Uptime;
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{process::Shared, protocol};
use crate::exec::keeper::{Cause, Exit, Keeper, KeeperOrder, KeeperReport, Launch, Status};

/// A start that takes longer no longer keeps others waiting.
const SLOW_START: Duration = Duration::from_millis(20);

/// How long a keeper that should stop its command may go on starting it. It may be stuck on a FIFO or a network disk.
const STUCK_START: Duration = Duration::from_millis(250);

pub(super) async fn run(shared: &Shared, mut launch: Launch, stop: &CancellationToken) -> Exit {
    let turn = shared.pool.starting.acquire().await;
    let mut lease = shared.lease.subscribe();
    launch.lease = launch.lease.max(*lease.borrow_and_update());

    let began = Uptime::now();
    let (deadline, timeout_at) = (launch.deadline(), launch.timeout_at);
    let mut keeper = match hand_over(shared, launch).await {
        Ok(keeper) => keeper,
        Err(handicap) => return Exit::new(Status::Unable(handicap)),
    };

    let free_turn = async {
        sleep(SLOW_START).await;
        drop(turn);
        std::future::pending().await
    };

    let first_report = tokio::select! {
        biased;
        report = keeper.report() => Ok(report),
        () = lease_ended(shared, deadline) => Err(Cause::LeaseEnded),
        () = (timeout_at + STUCK_START).reached() => Err(Cause::Timeout),
        () = async { stop.cancelled().await; sleep(STUCK_START).await } => Err(Cause::Asked),
        never = free_turn => never,
    };

    let (last_report, stopped) = match first_report {
        Ok(Some(KeeperReport::Started)) => (follow(&mut keeper, &mut lease, stop).await, None),
        Ok(report) => (report, None),
        Err(cause) => (None, Some(cause)),
    };

    let Some(KeeperReport::Ended { exit, is_idle }) = last_report else {
        bury(shared, keeper).await;
        return Exit {
            started: began,
            stopped,
            ..Exit::new(Status::KeeperDied)
        };
    };

    if is_idle {
        shared.pool.put_back(keeper);
    }
    exit
}

/// Returns the keeper that has the launch.
async fn hand_over(shared: &Shared, launch: Launch) -> Result<Keeper, Handicap> {
    let start = KeeperOrder::Start(Box::new(launch));
    loop {
        let mut keeper = shared.pool.take().await?;
        if keeper.send(&start).await.is_ok() {
            return Ok(keeper);
        }
        // It was killed while it was idle.
        bury(shared, keeper).await;
    }
}

/// Returns the keeper's last report, or `None` if it dies first.
async fn follow(
    keeper: &mut Keeper,
    lease: &mut watch::Receiver<Uptime>,
    stop: &CancellationToken,
) -> Option<KeeperReport> {
    let mut was_told_to_stop = false;
    loop {
        let order = tokio::select! {
            biased;
            report = keeper.report() => return report,
            Ok(()) = lease.changed() => KeeperOrder::Lease(*lease.borrow_and_update()),
            () = stop.cancelled(), if !was_told_to_stop => {
                was_told_to_stop = true;
                KeeperOrder::Stop
            }
        };
        // If this fails the keeper has ended, and its last report may still be waiting.
        drop(keeper.send(&order).await);
    }
}

/// Resolves when neither the launch's own deadline nor a renewal covers the present.
async fn lease_ended(shared: &Shared, own_deadline: Uptime) {
    let deadline = || own_deadline.max(*shared.lease.borrow());
    while Uptime::now() < deadline() {
        deadline().reached().await;
    }
}

/// Kills a keeper and all that it has started.
async fn bury(shared: &Shared, keeper: Keeper) {
    keeper.remains.kill().await;
    shared
        .report(
            0,
            &protocol::WardenReport::StaleRecord(keeper.remains.path(&shared.pool.records)),
        )
        .await;
}
