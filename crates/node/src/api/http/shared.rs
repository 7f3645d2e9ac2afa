//! The port of `--ui-listen`: who may use the dashboard there, and for what.
//!
//! A browser sends its cookie, and a proxy adds its token, whichever page has caused the request. So nothing is
//! changed here unless the request has a header that only the dashboard's own script can set.

use std::{collections::BTreeSet, time::Duration};

use axum::{
    Extension, Router,
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::post,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use onecron_link::AccessToken;
use onecron_protocol::{Error, Fingerprint, Problem, Time, TokenDigest, codec, operation::*};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    Visit, dashboard,
    fault::Fault,
    routes::{Identity, bearer_token, hide_outage},
};
use crate::{
    api::{
        Node,
        access::{Caller, forbidden},
    },
    base::signed,
};

/// All that the dashboard asks for. So even an admin's cookie cannot make a token or change a cron file.
const ROUTES: [&str; 21] = [
    GetCaller::ROUTE,
    GetStatus::ROUTE,
    GetUpcoming::ROUTE,
    GetJob::ROUTE,
    GetOutput::ROUTE,
    ExplainFiring::ROUTE,
    DiffFile::ROUTE,
    ListJobs::ROUTE,
    ListRuns::ROUTE,
    ListLocks::ROUTE,
    ListFiles::ROUTE,
    ListChanges::ROUTE,
    ListRevisions::ROUTE,
    WatchEvents::ROUTE,
    RunJob::ROUTE,
    RerunJob::ROUTE,
    KillJob::ROUTE,
    PauseJob::ROUTE,
    ResumeJob::ROUTE,
    Freeze::ROUTE,
    Thaw::ROUTE,
];

/// Another site could set it only after asking, and is never allowed to.
const OWN_PAGE_HEADER: &str = "onecron-dashboard";

/// With this prefix, a browser takes the cookie only from this very host, and only over TLS.
const COOKIE: &str = "__Host-onecron";
const PURPOSE: &str = "dashboard session";

/// A shift on call.
const SESSION_TIME: Duration = Duration::from_hours(12);

/// Sessions whose end is remembered. Past this, those that would expire first are forgotten.
const ENDED_SESSIONS: usize = 10_000;

/// What the cookie holds, signed. It does not hold the API token, and works on every node.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Session {
    expires: Time,
    id: u64,
    authority: Fingerprint,
    token: TokenDigest,
}

/// Those that have been signed out of through this node.
#[derive(Default)]
pub struct EndedSessions(Mutex<BTreeSet<(Time, u64)>>);

impl Session {
    fn in_cookie(node: &Node, headers: &HeaderMap) -> Option<Self> {
        let lines = headers
            .get_all(header::COOKIE)
            .into_iter()
            .filter_map(|line| str::from_utf8(line.as_bytes()).ok());
        let mut cookies = lines
            .flat_map(|line| line.split(';'))
            .filter_map(|pair| pair.trim().split_once('='));
        let (_, value) = cookies.find(|(name, _)| *name == COOKIE)?;

        let text = signed::verify(&node.config.secret, PURPOSE, value)?;
        let session: Self = codec::decode(&URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
        session.is_open(node).then_some(session)
    }

    pub(super) fn is_open(&self, node: &Node) -> bool {
        let has_ended = node
            .ended_sessions
            .0
            .lock()
            .contains(&(self.expires, self.id));
        node.cluster.clock.now() < self.expires && !has_ended
    }
}

/// The page's own files need no credential here, since one of them is the form to sign in with.
pub(super) fn router(api: Router) -> Router {
    dashboard::open_router()
        .route("/session", post(sign_in).delete(sign_out))
        .fallback_service(api)
        .layer(map_response(keep_from_other_sites))
}

async fn keep_from_other_sites(mut response: Response) -> Response {
    for name in ["cross-origin-resource-policy", "cross-origin-opener-policy"] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static("same-origin"));
    }
    response
}

fn unauthenticated(message: &str, hint: &str) -> Error {
    Error::Unauthenticated(Problem::new(message, hint))
}

fn user_header(node: &Node) -> Option<&str> {
    node.config.dashboard.as_ref()?.user_header.as_deref()
}

fn check_is_from_own_page(head: &Parts) -> Result<(), Error> {
    let is_from_other_site = head
        .headers
        .get("sec-fetch-site")
        .is_some_and(|site| site != "same-origin");
    if head.method != Method::GET
        && (is_from_other_site || !head.headers.contains_key(OWN_PAGE_HEADER))
    {
        return Err(forbidden(
            "only the dashboard's own page may change something here",
            "a program uses the API on the node's own port",
        ));
    }
    Ok(())
}

pub(super) async fn identify(visit: &Visit, head: &Parts, route: &str) -> Result<Identity, Error> {
    let node = &visit.node;
    check_is_from_own_page(head)?;

    let identity = match user_header(node) {
        Some(name) => behind_proxy(node, head, name).await?,
        None => {
            let session = Session::in_cookie(node, &head.headers).ok_or_else(|| {
                unauthenticated("you are not signed in", "sign in with an API token")
            })?;
            Identity {
                caller: Caller::of_token(node, session.authority, session.token)
                    .await
                    .map_err(hide_outage)?,
                label: format!("dashboard from {}", visit.from),
                session: Some(session),
            }
        }
    };

    if !ROUTES.contains(&route) {
        return Err(forbidden(
            "this port serves only the dashboard",
            "use the API on the node's own port",
        ));
    }
    Ok(identity)
}

/// The proxy is known by its API token and not by its address, since every job on the proxy's machine has that address too.
async fn behind_proxy(node: &Node, head: &Parts, user_header: &str) -> Result<Identity, Error> {
    let caller = Caller::identify(node, false, bearer_token(head))
        .await
        .map_err(hide_outage)?;
    let mut users = head.headers.get_all(user_header).into_iter();
    match (users.next(), users.next()) {
        (Some(user), None) if !user.is_empty() => Ok(Identity {
            caller,
            label: String::from_utf8_lossy(user.as_bytes()).into_owned(),
            session: None,
        }),
        _ => Err(forbidden(
            &format!("the proxy must name the user in one header {user_header}"),
            "have the proxy set that header, in place of any that the browser has sent",
        )),
    }
}

async fn sign_in(Extension(visit): Extension<Visit>, head: Parts) -> Result<Response, Fault> {
    let node = &visit.node;
    check_is_from_own_page(&head)?;
    // A cookie would carry the proxy's rights past the proxy.
    if user_header(node).is_some() {
        return Err(forbidden(
            "this dashboard is behind a proxy",
            "open it through the proxy, and sign in there",
        )
        .into());
    }

    let token: AccessToken = bearer_token(&head)
        .unwrap_or_default()
        .parse()
        .map_err(Error::Unauthenticated)?;
    let caller = Caller::of_token(node, token.authority, token.digest())
        .await
        .map_err(hide_outage)?;
    caller.check(node, READ)?;

    let session = Session {
        expires: node.cluster.clock.now() + SESSION_TIME,
        id: fastrand::u64(..),
        authority: token.authority,
        token: token.digest(),
    };
    let value = signed::sign(
        &node.config.secret,
        PURPOSE,
        &URL_SAFE_NO_PAD.encode(codec::encode(&session)),
    );
    tracing::info!(by = %caller.signature(&visit.from), "signed in to the dashboard");
    Ok(with_cookie(&value, SESSION_TIME))
}

async fn sign_out(
    Extension(Visit { node, .. }): Extension<Visit>,
    head: Parts,
) -> Result<Response, Fault> {
    check_is_from_own_page(&head)?;
    if let Some(session) = Session::in_cookie(&node, &head.headers) {
        let mut ended = node.ended_sessions.0.lock();
        ended.insert((session.expires, session.id));
        if ended.len() > ENDED_SESSIONS {
            ended.pop_first();
        }
    }
    Ok(with_cookie("", Duration::ZERO))
}

fn with_cookie(value: &str, lifetime: Duration) -> Response {
    let cookie = format!(
        "{COOKIE}={value}; Max-Age={}; Path=/; Secure; HttpOnly; SameSite=Strict",
        lifetime.as_secs()
    );
    let headers = [
        (header::SET_COOKIE, cookie),
        (header::CACHE_CONTROL, "no-store".into()),
    ];
    (StatusCode::NO_CONTENT, headers).into_response()
}
