//! Feeds a scheduler with events and time. There is one for the node, and one for each program's
//! process that is connected to it.

use std::{sync::Arc, time::Duration};

use onecron_core::{
    Event, NodeName, State, Time,
    clock::Agreed,
    model::LeaseId,
    scheduler::{Host, Order, Scheduler},
};
use onecron_link::Uptime;
use tokio::{sync::watch, time::sleep};

use crate::{
    base::{blocking, heavy},
    cluster::{Cluster, replica::Feed},
};

/// How often the tz database is read again.
const ZONE_AGE: Duration = Duration::from_secs(3_600);

pub(super) struct Driver {
    pub(super) scheduler: Scheduler,
    member: NodeName,
    feed: Feed,
    clock: watch::Receiver<Option<Agreed>>,
    /// `None` before the first look at the jobs.
    zones_read: Option<Uptime>,
    wake: Time,
}

impl Driver {
    pub(super) fn new(cluster: &Cluster, member: NodeName) -> Self {
        let (feed, clock) = (cluster.replica.feed(), cluster.clock.subscribe());
        Self {
            scheduler: Scheduler::new(member.clone())
                .sharing(cluster.replica.known_firings.clone()),
            member,
            feed,
            clock,
            zones_read: None,
            wake: Time::MAX,
        }
    }

    /// Tells the scheduler what has happened, and returns the state that it led to.
    pub(super) fn catch_up(
        &mut self,
        cluster: &Cluster,
        mut also: impl FnMut(&State, &Event),
    ) -> Arc<State> {
        let (updates, state) = (self.feed.drain(), cluster.replica.state());
        let events = || updates.iter().flat_map(|events| events.iter());
        let work = events()
            .map(|event| match event {
                Event::Reset | Event::Files => 1 << 20,
                Event::Defined(job) if state.job(*job).is_some_and(|job| job.is_locked()) => {
                    1 << 20
                }
                _ => 16,
            })
            .sum();
        heavy(work, || {
            for event in events() {
                self.scheduler.notice(&state, event);
                also(&state, event);
            }
        });

        if self.zones_read.is_none_or(|read| read.elapsed() > ZONE_AGE) {
            self.zones_read = Some(Uptime::now());
            blocking(|| self.scheduler.reload_zones(&state));
        }
        state
    }

    /// `None` while the time is not known, or the state is too old to act on.
    pub(super) fn poll(
        &mut self,
        cluster: &Cluster,
        state: &State,
        lease: Option<LeaseId>,
        host: &dyn Host,
    ) -> Option<Vec<Order>> {
        self.wake = Time::MAX;
        // A replica that shows this lease has caught up with all that came before it.
        state
            .members()
            .get(&self.member)
            .filter(|member| lease.is_some() && member.lease == lease)?;
        let now = cluster.clock.agreed_now()?;
        let is_long = self.scheduler.has_much_to_do(now);
        let mut poll = || self.scheduler.poll(state, now, host);
        let orders = if is_long { blocking(poll) } else { poll() };
        self.wake = self.scheduler.next_wake();
        Some(orders)
    }

    /// Waits until there may be something to do.
    pub(super) async fn wait(&mut self, cluster: &Cluster) {
        // Timers stop during a suspend, so the clock is read again every second.
        let wait = self
            .wake
            .since(cluster.clock.now())
            .min(Duration::from_secs(1));
        if wait.is_zero() {
            return tokio::task::yield_now().await;
        }
        tokio::select! {
            biased;
            () = self.feed.changed() => {}
            _ = self.clock.changed() => {}
            () = sleep(wait) => {}
        }
    }
}
