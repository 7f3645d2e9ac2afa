//! Locks for programs in any language. Each grant has a lease of its own, which its holder renews.

use std::{sync::Arc, time::Duration};

use onecron_client::NotGranted;
use onecron_core::{
    Problem,
    model::{LeaseId, News, Token},
    request::{self, Applicant, Batch, Command, Grant, Open, Refusal, Request, Response},
};
use onecron_link::Uptime;
use onecron_protocol::{Error, lease::margin};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::{
    fault::{Code, Fault},
    routes::{ANY, Answer, Asked, LOCK, Nothing, Period, Reply, Routes},
};
use crate::api::{Node, server::leases};

const LONGEST_WAIT: Duration = Duration::from_secs(3_600);

pub(super) fn add(routes: &mut Routes) {
    routes.json("POST /v1/locks/{name}/acquire", LOCK, "Take a lock, or wait for it in turn", acquire);
    routes.json(
        "POST /v1/leases/{lease}/renew",
        LOCK,
        "Keep a lock",
        |asked: Asked, Nothing {}| async move {
            let lease = own_lease(&asked).await?;
            renewed(&asked.node, lease).await.map(Reply::of)
        },
    );
    routes.json("DELETE /v1/leases/{lease}", LOCK, "Release a lock", |asked: Asked, Nothing {}| async move {
        asked.node.cluster.submit(Request::Close(own_lease(&asked).await?).into()).await?;
        Ok(Reply::of(()))
    });
    routes.json(
        "GET /v1/locks/{name}/fence",
        ANY,
        "Whether a fencing token holds a lock",
        |asked: Asked, Fence { token }| async move {
            Ok(Reply::of(asked.node.cluster.current().await?.is_held_by(&asked.name, Token(token))))
        },
    );
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Fence {
    token: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Acquire {
    /// How long the lock lasts without a renewal: `1s` to `1h`, and by default `10s`.
    lease: Option<Period>,
    /// How long to wait for it, up to `1h`. By default it is tried once.
    wait: Option<Period>,
    /// Refuse it if it was last granted less than this long ago.
    min_interval: Option<Period>,
}

#[derive(Serialize, JsonSchema)]
struct Held {
    /// The fencing token.
    token: Token,
    lease: LeaseId,
    /// Stop this long after you sent the request, unless a renewal has succeeded by then. Renew at a fifth of it.
    safe_for_ms: u64,
}

fn ended() -> Fault {
    Fault::new(Code::LeaseEnded, Problem::new("the lease has ended", "stop: the lock may be someone else's"))
}

async fn own_lease(asked: &Asked) -> Result<LeaseId, Fault> {
    let lease = asked
        .name
        .parse()
        .map_err(|_| Problem::new("a lease is a number", "pass the one that came with the lock"))?;
    if asked.caller.holds(&asked.node, LeaseId(lease)).await? { Ok(LeaseId(lease)) } else { Err(ended()) }
}

/// A lock that an operator has asked for is not renewed, and so runs out.
async fn renewed(node: &Node, lease: LeaseId) -> Result<Held, Fault> {
    let state = node.cluster.current().await?;
    let (token, term) = state
        .wanted_lock_of(lease)
        .zip(state.leases().get(&lease).map(|lease| lease.term))
        .ok_or_else(ended)?;
    let held = Held { token, lease, safe_for_ms: (term - margin(term)).as_millis() as u64 };
    node.cluster.renew(lease).await?.then_some(held).ok_or_else(ended)
}

/// Closes a lease that was never handed to its caller, as when the caller hangs up while it waits.
struct Unclaimed(Arc<Node>, Option<LeaseId>);

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if let (node, Some(lease)) = (self.0.clone(), self.1) {
            tokio::spawn(async move { node.cluster.submit(Request::Close(lease).into()).await });
        }
    }
}

async fn acquire(asked: Asked, Acquire { lease, wait, min_interval }: Acquire) -> Answer<Held> {
    let (Asked { node, caller, name, label, .. }, arrived) = (&asked, Uptime::now());
    onecron_schedule::check_name("lock", name)?;
    let (term, wait) =
        (lease.map_or(Duration::from_secs(10), |term| term.0), wait.map_or(Duration::ZERO, |wait| wait.0));
    if wait > LONGEST_WAIT {
        return Err(Problem::new("the wait is too long", "wait for at most 1h, and ask again").into());
    }
    let open = Open::new(Applicant::Client { label: label.as_str().into() }, term);
    let lease = match leases::submit(node, caller, Request::Open(open)).await? {
        Response::Opened { lease, .. } => lease,
        Response::Rejected(problem) => return Err(problem.into()),
        _ => return Err(ended()),
    };
    let mut unclaimed = Unclaimed(node.clone(), Some(lease));

    let command = Command::Acquire {
        name: name.as_str().into(),
        min_interval: min_interval.map(|interval| interval.0),
        ticket: (!wait.is_zero()).then_some(1),
    };
    let batch = Request::Batch(Batch { lease, number: 1, heard: 0, commands: vec![command] });
    let Response::Replies { replies, .. } = node.cluster.submit(batch.into()).await? else {
        return Err(ended());
    };
    let (result, waited) = match replies.first() {
        Some(request::Reply::Granted(grant)) => (Ok(*grant), false),
        Some(request::Reply::Refused(refusal)) => (Err(*refusal), false),
        _ => (
            timeout_at(Instant::now() + wait, turn(&asked, lease, term))
                .await
                .unwrap_or(Ok(Err(Refusal::Held)))?,
            true,
        ),
    };
    let held = match result {
        Ok(Grant { token, .. }) if !waited => {
            Held { token, lease, safe_for_ms: (term - margin(term)).as_millis() as u64 }
        }
        Ok(_) => {
            let (spent, held) = (arrived.elapsed(), renewed(node, lease).await?);
            Held { safe_for_ms: held.safe_for_ms + spent.as_millis() as u64, ..held }
        }
        Err(refusal) => return Err(Error::Held(NotGranted::of(refusal)?.problem(name)).into()),
    };
    unclaimed.1 = None;
    Ok(Reply::of(held))
}

/// Keeps a waiter's lease until its turn has come.
async fn turn(
    Asked { node, caller, .. }: &Asked,
    lease: LeaseId,
    term: Duration,
) -> Result<Result<Grant, Refusal>, Fault> {
    loop {
        let news =
            tokio::time::timeout(term / 5, node.cluster.replica.news(lease, 0)).await.unwrap_or_default();
        if let Some((_, News::Turn { result, .. })) = news.first() {
            return Ok(*result);
        }
        caller.check(node, LOCK)?;
        if node.cluster.renew(lease).await == Ok(false) {
            return Err(ended());
        }
    }
}
