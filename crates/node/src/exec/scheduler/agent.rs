//! The scheduler of a program's process, which has no replica of its own. It only makes offers.

use onecron_core::{
    State, Time,
    model::{Holder, LeaseId, Token},
    scheduler::{Host, Order},
};
use onecron_protocol::{
    Error,
    operation::{Answered, Offer, Offers, POLL},
};
use onecron_schedule as schedule;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use super::driver::Driver;
use crate::cluster::Cluster;

/// One for each connection. It works only while a call waits for offers.
#[derive(Default)]
pub struct Agent {
    driver: tokio::sync::Mutex<Option<(LeaseId, Driver)>>,
    answers: Mutex<Vec<Answered>>,
    answered: Notify,
}

struct Remote<'a>(&'a State, &'a Cluster);

impl Host for Remote<'_> {
    fn cannot_run(&self, _: &schedule::JobSpec) -> Option<String> {
        None
    }

    fn guesses_time(&self) -> bool {
        self.1.clock.is_guess()
    }

    fn going_since(&self, token: Token) -> Option<Time> {
        self.0.runs().get(&token).map(|run| run.granted)
    }
}

impl Agent {
    pub fn take_answers(&self, answers: Vec<Answered>) {
        let mut waiting = self.answers.lock();
        // More than there can be offers is no answer to any.
        if waiting.len() < schedule::limits::JOBS * 4 {
            waiting.extend(answers);
        }
        self.answered.notify_one();
    }

    pub async fn offers(&self, cluster: &Cluster, lease: LeaseId) -> Result<Offers, Error> {
        let mut slot = self
            .driver
            .try_lock()
            .map_err(|_| Error::unavailable("another call waits for offers"))?;
        slot.take_if(|(earlier, _)| *earlier != lease);
        let driver = match (
            &mut *slot,
            cluster
                .replica
                .state()
                .leases()
                .get(&lease)
                .map(|lease| &lease.holder),
        ) {
            (Some((_, driver)), Some(_)) => driver,
            (slot, Some(Holder::Program(name))) => {
                &mut slot.insert((lease, Driver::new(cluster, name.clone()))).1
            }
            _ => {
                return Err(Error::unavailable(
                    "the lease is not that of a running program",
                ));
            }
        };

        let offers = timeout(POLL, self.next_offers(cluster, driver, lease))
            .await
            .unwrap_or_default();
        if offers.is_empty() && !cluster.consensus.in_touch() {
            return Err(Error::Unavailable(cluster.why_no_majority()));
        }

        Ok(Offers {
            now: cluster.clock.now(),
            offers,
        })
    }

    async fn next_offers(
        &self,
        cluster: &Cluster,
        driver: &mut Driver,
        lease: LeaseId,
    ) -> Vec<Offer> {
        loop {
            let now = cluster.clock.now();
            for Answered {
                key,
                revision,
                refused,
            } in std::mem::take(&mut *self.answers.lock())
            {
                driver.scheduler.answered(key, revision, refused, now);
            }

            let state = driver.catch_up(cluster, |_, _| {});
            let orders = driver
                .poll(cluster, &state, Some(lease), &Remote(&state, cluster))
                .unwrap_or_default();
            drop(state);
            if !orders.is_empty() {
                let offer = |Order {
                                 key,
                                 command,
                                 claim,
                             }| Offer {
                    key,
                    command,
                    plan: claim
                        .as_ref()
                        .filter(|claim| claim.spec.file().definition().is_some())
                        .map(|claim| claim.spec.plan().into()),
                    claim: claim.map(|claim| (claim.name, claim.task, claim.good_until)),
                };
                return orders.into_iter().map(offer).collect();
            }
            tokio::select! {
                () = self.answered.notified() => {}
                () = driver.wait(cluster) => {}
            }
        }
    }
}
