//! What the leader proposes unasked: the ends of leases and of unreachable runs, and outages.

use std::time::Duration;

use futures_util::future::join_all;
use onecron_core::request::Request;
use onecron_link::Uptime;

use super::majority_time;
use crate::cluster::Cluster;

const TICK: Duration = Duration::from_millis(200);

/// A shorter gap is an election, not an outage.
const OUTAGE: Duration = Duration::from_millis(1_500);

/// Runs on every node, since one that becomes leader must know since when there was none.
pub async fn attend(cluster: &Cluster) {
    // After a restart, all that is known is that there was a majority for the last entry.
    let last_stamp = Some(cluster.replica.state())
        .filter(|state| state.revision() > 0)
        .map(|state| state.last_stamp());
    let mut last_in_touch: Option<Uptime> = None;
    let mut outage_from = None;
    loop {
        tokio::time::sleep(TICK).await;
        if !cluster.consensus.in_touch() {
            continue;
        }
        let Some(now) = cluster.clock.agreed_now() else {
            continue;
        };

        let before = last_in_touch.replace(Uptime::now());
        if before.is_none_or(|before| before.elapsed() > TICK * 3) {
            cluster.deadlines.lock().extend_all();
        }
        let Some(term) = cluster.consensus.leading() else {
            outage_from = None;
            continue;
        };
        let since = before.map(|before| cluster.clock.at(before)).or(last_stamp);
        outage_from = outage_from.or(since.filter(|since| now.since(*since) > OUTAGE));

        let lapsed = cluster
            .replica
            .state()
            .next_lapse()
            .is_some_and(|at| at <= now);
        let overdue =
            cluster
                .deadlines
                .lock()
                .overdue(term, &cluster.replica.state(), Uptime::now().0);
        let expiries = overdue.into_iter().map(Request::Expire);
        let recovery = outage_from.map(|from| Request::Recovered { from });
        let is_guess = cluster.clock.is_guess();
        let guessing = (is_guess != cluster.replica.state().is_time_guessed())
            .then_some(Request::TimeIsGuessed(is_guess));
        let requests = recovery
            .into_iter()
            .chain(guessing)
            .chain(expiries)
            .chain(lapsed.then_some(Request::Tick));
        let proposals =
            join_all(requests.map(|request| cluster.proposals.commit(request.into(), Some(term))));
        if tokio::time::timeout(majority_time(), proposals)
            .await
            .is_ok_and(|results| results.first().is_some_and(Result::is_ok))
        {
            outage_from = None;
        }
    }
}
