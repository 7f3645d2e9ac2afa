//! Finding out whether this node's store has to give way to another's.

use futures_util::future::join_all;
use onecron_core::{
    membership::{Card, Yield},
    request::Request,
};
use onecron_protocol::Error;

use super::{
    Cluster,
    leader::{LeaderCall, LeaderReply},
    membership::ANSWER_TIME,
    peers::Internal,
};

/// Looks into each call that does not fit this node's history or cluster. Such calls keep coming, so one
/// look that fails loses nothing.
pub async fn watch(cluster: &Cluster) {
    loop {
        cluster.consensus.rival_seen.notified().await;
        let roster = cluster.consensus.roster();
        let voters = roster
            .other_voters(cluster.id)
            .map(|(id, peer)| cluster.peers.address_of(id, peer));
        let caller = cluster.admission.former_peer.lock().clone();

        join_all(
            voters
                .chain(caller)
                .map(|address| compare_with(cluster, address)),
        )
        .await;
        tokio::time::sleep(ANSWER_TIME / 10).await;
    }
}

async fn compare_with(cluster: &Cluster, address: String) -> Result<(), Error> {
    let other: Card = cluster
        .peers
        .ask(&address, ANSWER_TIME, &Internal::Introduce)
        .await?;
    let founded_alone = cluster
        .as_callee(&cluster.consensus.roster())
        .founded_alone();

    let why = match cluster.card().yields_to(&other, founded_alone) {
        None => return Ok(()),
        Some(Yield::ToOlderCluster) => {
            "this node has founded a cluster alone, but is a member of an older one"
        }
        Some(Yield::ToMajority) => {
            let lost = cluster
                .replica
                .state()
                .lost_to(&other.lineage, cluster.name.clone());
            let call = LeaderCall::Submit(Request::Lost(lost).into());
            let time = call.time() + ANSWER_TIME;
            cluster
                .peers
                .ask::<LeaderReply>(
                    &address,
                    time,
                    &Internal::Lead {
                        call,
                        forward: true,
                    },
                )
                .await?;
            "the other nodes' stores have gone back in time, and their history now contradicts this node's"
        }
    };
    cluster.consensus.give_up_store(why, Some(address));
    Ok(())
}
