//! Locks for programs in any language. The node takes a lock as the library would, and then hands its
//! lease over to the caller, who renews it.

use std::time::Duration;

use onecron_core::request::{Request, RequestKey};
use onecron_link::{
    Uptime,
    session::{LockRequest, Session},
};
use onecron_protocol::{
    Error, LeaseId, Problem, check_name,
    lease::{Applicant, NotGranted, margin},
    operation::{AcquireLock, FreeLock, Held, KeepLock, Seen},
};

use super::{Asked, Handled, leases::OnBehalf};

pub(super) const DEFAULT_TERM: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(3_600);

/// If the caller hangs up, the session is dropped, which closes the lease.
pub async fn acquire_lock(asked: Asked, request: AcquireLock) -> Handled<Held> {
    check_name("lock", &request.name)?;
    let term = request.lease.map_or(DEFAULT_TERM, |term| term.0);
    let wait = request.wait.map_or(Duration::ZERO, |wait| wait.0);
    if wait > LONGEST_WAIT {
        return Err(
            Problem::new("the wait is too long", "wait for at most 1h, and ask again").into(),
        );
    }

    if let Some(key) = asked.key
        && let Some(lease) = granted_before(&asked, key).await?
    {
        return renew(&asked, lease).await;
    }

    let applicant = Applicant::Client {
        label: asked.label.as_str().into(),
    };
    let session = Session::start(OnBehalf::of(&asked), term, applicant, Vec::new());
    session
        .opened()
        .await
        .map_err(|error| match error.problem() {
            // Another request with its key has just overtaken it.
            problem if problem == RequestKey::in_progress() => Error::Held(problem),
            problem if problem == RequestKey::reused() => Error::KeyReused(problem),
            _ => error,
        })?;
    let wanted = LockRequest::new(&request.name)
        .wait(wait)
        .min_interval(request.min_interval.map(|interval| interval.0))
        .slots(request.slots.unwrap_or(1))
        .label(request.label.as_deref());
    let acquired = session.acquire(wanted).await?;
    let guard = acquired.map_err(|why| match why {
        NotGranted::TooSoon => Error::TooSoon(why.problem(&request.name)),
        _ => Error::Held(why.problem(&request.name)),
    })?;

    let safe_until = session.standing().borrow().safe_until;
    let safe_for_ms = safe_until.remaining().as_millis() as u64;
    let token = guard.token();
    let lease = guard.hand_over().ok_or_else(ended)?;
    Ok(Seen::of(Held {
        token,
        lease,
        safe_for_ms,
    }))
}

/// The lease with which an earlier request of this key got the lock, for as long as it lasts.
async fn granted_before(asked: &Asked, key: RequestKey) -> Result<Option<LeaseId>, Error> {
    let state = asked.node.cluster.current().await?;
    match state.lease_with(key) {
        None => Ok(None),
        Some((_, known)) if known != key => Err(Error::KeyReused(RequestKey::reused())),
        Some((lease, _)) if state.wanted_lock_of(lease).is_some() => Ok(Some(lease)),
        Some(_) => Err(Error::Held(RequestKey::in_progress())),
    }
}

pub async fn keep_lock(asked: Asked, request: KeepLock) -> Handled<Held> {
    renew(&asked, own_lease(&asked, &request.lease).await?).await
}

/// A lock that an operator has asked for is not renewed, and so runs out.
async fn renew(asked: &Asked, lease: LeaseId) -> Handled<Held> {
    let (cluster, began) = (&asked.node.cluster, Uptime::now());
    let state = cluster.current().await?;
    let token = state.wanted_lock_of(lease).ok_or_else(ended)?;
    let term = state.leases().get(&lease).ok_or_else(ended)?.term;

    if !cluster.renew(lease).await? {
        return Err(ended());
    }
    Ok(Seen::of(Held {
        token,
        lease,
        safe_for_ms: (began + term - margin(term)).remaining().as_millis() as u64,
    }))
}

pub async fn free_lock(asked: Asked, request: FreeLock) -> Handled<()> {
    let lease = own_lease(&asked, &request.lease).await?;
    asked
        .node
        .cluster
        .submit(Request::Close(lease).into())
        .await?;
    Ok(Seen::of(()))
}

fn ended() -> Error {
    Error::LeaseEnded(Problem::new(
        "the lease has ended",
        "stop: the lock may be someone else's",
    ))
}

async fn own_lease(asked: &Asked, text: &str) -> Result<LeaseId, Error> {
    let not_a_number = |_| {
        Problem::new(
            "a lease is a number",
            "pass the one that came with the lock",
        )
    };
    let lease = LeaseId(text.parse().map_err(not_a_number)?);
    if !asked.caller.holds(&asked.node, lease).await? {
        return Err(ended());
    }
    Ok(lease)
}
