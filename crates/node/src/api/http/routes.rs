//! From an HTTP request to the handler of its operation.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json, RequestPartsExt, Router,
    body::{Body, HttpBody, to_bytes},
    extract::{Path, Query, Request, rejection::PathRejection},
    http::{Method, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{MethodFilter, on},
};
use onecron_core::{Problem, model::Scope, request::RequestKey};
use onecron_protocol::{
    Error,
    operation::{
        ANY, APPLY_OR_TRY, BY_HEADER, CALL_TIME, GetOpenApi, Operation, Routed, Seen, WatchEvents,
    },
};
use onecron_schedule::digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use url::form_urlencoded;

use super::{
    Port, Visit,
    fault::{Code, Fault},
    openapi::Document,
    shared,
};
use crate::{
    api::{
        access::{Caller, TRIAL_BYTES},
        operations::{Asked, Handler, Table},
    },
    base::heavy,
};

/// The largest body and the time for it: of most requests, of one that may hold a job set, and of any other
/// that may be large.
const BODY: (usize, Duration) = (64 << 10, Duration::from_secs(5));
const FILE_BODY: (usize, Duration) = (
    2 * onecron_schedule::limits::FILE_BYTES,
    Duration::from_secs(60),
);
const BULK_BODY: (usize, Duration) = (TRIAL_BYTES, Duration::from_secs(60));

/// The fields of a request that HTTP has headers for.
pub(super) const IN_HEADERS: [(&str, &str); 3] = [
    ("last_event_id", "Last-Event-ID"),
    ("if_match", "If-Match"),
    ("if_none_match", "If-None-Match"),
];

/// The body of every JSON answer that is no error.
#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Reply<T> {
    data: T,
    /// Pass this as `after` for the next page. It is absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
    /// Present if no majority has confirmed that this is current, and says why.
    #[serde(skip_serializing_if = "Option::is_none")]
    stale: Option<String>,
    /// What the caller should know before it relies on the data.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

#[derive(Clone, Copy)]
pub(super) struct Route {
    /// A method and a path.
    route: &'static str,
    scopes: &'static [Scope],
    is_bulk: bool,
}

impl Route {
    pub(super) fn of<O: Routed>() -> Self {
        Self {
            is_bulk: O::TIME > CALL_TIME,
            ..Self::plain(O::ROUTE, O::SCOPES)
        }
    }

    pub(super) fn plain(route: &'static str, scopes: &'static [Scope]) -> Self {
        Self {
            route,
            scopes,
            is_bulk: false,
        }
    }
}

pub(super) struct Routes {
    router: Router,
    document: Document,
}

impl Table for Routes {
    fn route<O: Routed<Reply: JsonSchema> + JsonSchema>(&mut self, handler: impl Handler<O>) {
        let content = self.document.json_content::<Reply<O::Reply>>();
        self.document.add::<O>(content);
        self.add(Route::of::<O>(), move |mut asked, request| async move {
            if let Some(key) = &mut asked.key {
                key.input = digest(&request);
            }
            let Seen {
                data,
                next,
                stale,
                warning,
                version,
                ..
            } = handler.handle(asked, request).await?;
            let reply = Reply {
                data,
                next,
                stale: stale.map(|why| why.message),
                warning: warning.map(|warning| warning.message),
            };
            Ok((
                version.map(|version| [(header::ETAG, format!("\"{version}\""))]),
                Json(reply),
            ))
        });
    }

    fn download<O: Routed<Reply: IntoResponse> + JsonSchema>(
        &mut self,
        media: &'static str,
        handler: impl Handler<O>,
    ) {
        self.describe::<O>(media);
        self.add(Route::of::<O>(), move |asked, request| async move {
            let body = handler.handle(asked, request).await?.confirmed()?;
            Ok(([(header::CONTENT_TYPE, media)], body))
        });
    }

    fn call<O: Operation>(&mut self, _: impl Handler<O>) {}
}

impl Routes {
    pub(super) fn new() -> Self {
        Self {
            router: Router::new(),
            document: Document::new(),
        }
    }

    /// For an operation whose reply has no schema.
    pub(super) fn describe<O: Routed + JsonSchema>(&mut self, media: &str) {
        let mut content = json!({ media: {} });
        // Generators of clients know few types, and would drop an answer that is only text.
        if media.contains("pem") || media.contains("openmetrics") {
            content["text/plain"] = json!({ "schema": { "type": "string" } });
        }
        if media == "application/octet-stream" {
            content[media] = json!({ "schema": { "type": "string", "format": "binary" } });
        }
        if media == "application/json" {
            content[media] = json!({ "schema": { "type": "object" } });
        }
        self.document.add::<O>(content);
    }

    /// The input is the path's variable, and the JSON body of a POST or a PUT, or else the query.
    pub(super) fn add<I, B, F>(
        &mut self,
        Route {
            route,
            scopes,
            is_bulk,
        }: Route,
        handle: impl Fn(Asked, I) -> F + Clone + Send + Sync + 'static,
    ) where
        I: DeserializeOwned + Send + 'static,
        B: IntoResponse,
        F: Future<Output = Result<B, Fault>> + Send + 'static,
    {
        let serve = async move |Extension(visit): Extension<Visit>,
                                request: Request|
                    -> Result<Response, Fault> {
            let (mut head, body) = request.into_parts();
            let asked = admit(visit, &head, route, scopes).await?;
            let in_head = fields_in_head(route, &mut head).await?;

            let input = if matches!(head.method, Method::POST | Method::PUT) {
                let limit = match scopes {
                    APPLY_OR_TRY if asked.caller.has(Scope::Apply) => FILE_BODY,
                    _ if is_bulk => BULK_BODY,
                    _ => BODY,
                };
                let body = read_body(body, limit).await?;
                parse_body(&body, &head, in_head)?
            } else {
                parse_query(&head, in_head)?
            };

            let headers = [
                (header::CACHE_CONTROL, "no-store"),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            ];
            Ok((headers, handle(asked, input).await?).into_response())
        };

        let (method, path) = route.split_once(' ').unwrap_or_default();
        let method = match method {
            "GET" => MethodFilter::GET,
            "DELETE" => MethodFilter::DELETE,
            "PUT" => MethodFilter::PUT,
            _ => MethodFilter::POST,
        };
        self.router = std::mem::take(&mut self.router).route(path, on(method, serve));
    }

    pub(super) fn finish(mut self) -> Router {
        self.describe::<GetOpenApi>("application/json");
        let text = bytes::Bytes::from(self.document.text());
        self.add(Route::of::<GetOpenApi>(), move |_, GetOpenApi {}| {
            std::future::ready(Ok((
                [(header::CONTENT_TYPE, "application/json")],
                text.clone(),
            )))
        });

        // A stranger does not even learn which routes there are.
        let refuse = |code| {
            async move |Extension(visit): Extension<Visit>, head: Parts| {
                let problem = Problem::new(
                    format!("there is no {} {}", head.method, head.uri.path()),
                    "/v1/openapi.json lists the routes",
                );
                admit(visit, &head, "", ANY)
                    .await
                    .err()
                    .unwrap_or(Fault::new(code, problem))
            }
        };

        self.router
            .fallback(refuse(Code::NotFound))
            .method_not_allowed_fallback(refuse(Code::WrongMethod))
    }
}

fn invalid(message: impl ToString) -> Fault {
    Problem::new(
        message.to_string(),
        "/v1/openapi.json describes each route's input",
    )
    .into()
}

/// Who has sent a request.
pub(super) struct Identity {
    pub(super) caller: Caller,
    pub(super) label: String,
    pub(super) session: Option<shared::Session>,
}

pub(super) fn bearer_token(head: &Parts) -> Option<&str> {
    let value = head
        .headers
        .get(header::AUTHORIZATION)?
        .to_str()
        .unwrap_or_default();
    match value.split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Some(token),
        _ => Some(""),
    }
}

/// Why there is no majority is not for a stranger to know.
pub(super) fn hide_outage(error: Error) -> Error {
    match error {
        Error::Unauthenticated(_) => error,
        _ => Error::unavailable("the token cannot be checked without a majority"),
    }
}

async fn identify(visit: &Visit, head: &Parts) -> Result<Identity, Error> {
    let token = bearer_token(head);
    let identified = match token.and_then(|text| Caller::of_run(&visit.node, text)) {
        Some(of_run) => of_run,
        None => Caller::identify(&visit.node, visit.has_certificate, token).await,
    };
    let label = match head.headers.get(BY_HEADER) {
        Some(label) => String::from_utf8_lossy(label.as_bytes()).into_owned(),
        None => format!("HTTP from {}", visit.from),
    };
    Ok(Identity {
        caller: identified.map_err(hide_outage)?,
        label,
        session: None,
    })
}

async fn admit(visit: Visit, head: &Parts, route: &str, scopes: &[Scope]) -> Result<Asked, Fault> {
    let Identity {
        caller,
        label,
        session,
    } = match visit.port {
        Port::Own => identify(&visit, head).await?,
        Port::Dashboard => shared::identify(&visit, head, route).await?,
    };
    let node = visit.node;
    visit.stranger.welcome(&caller)?;
    let is_own_report = matches!(&caller, Caller::Run(run) if head.uri.path().starts_with(&format!("/v1/runs/{run}/")));
    if !is_own_report {
        caller.check(&node, scopes)?;
    }
    let key = head.headers.get("idempotency-key").map(|key| RequestKey {
        id: caller.id_for((head.uri.path(), key.to_str().unwrap_or_default())),
        input: 0,
    });

    Ok(Asked {
        session,
        node,
        caller,
        label,
        id: fastrand::u64(..),
        key,
        agent: Arc::default(),
    })
}

async fn read_body(body: Body, (most, time): (usize, Duration)) -> Result<bytes::Bytes, Fault> {
    let too_large = || {
        Fault::new(
            Code::TooLarge,
            Problem::new(
                "the body is too large, or was cut off",
                format!("send at most {most} bytes"),
            ),
        )
    };

    let too_slow = |_| {
        Fault::new(
            Code::TooSlow,
            Problem::new("the body did not arrive in time", "send it at once"),
        )
    };

    if body.size_hint().lower() > most as u64 {
        return Err(too_large());
    }
    tokio::time::timeout(time, to_bytes(body, most))
        .await
        .map_err(too_slow)?
        .map_err(|_| too_large())
}

/// The name of the one variable part of a route's path.
pub(super) fn variable_of(route: &str) -> Option<&str> {
    route
        .split('/')
        .find_map(|part| part.strip_prefix('{')?.strip_suffix('}'))
}

/// The path's variable, and the headers that stand for fields.
async fn fields_in_head(
    route: &'static str,
    head: &mut Parts,
) -> Result<Vec<(&'static str, String)>, Fault> {
    let mut fields = Vec::new();
    if let Some(name) = variable_of(route) {
        let Path(value) = head
            .extract()
            .await
            .map_err(|error: PathRejection| invalid(error.body_text()))?;
        fields.push((name, value));
    }
    // A condition that a route does not know is refused, since to ignore it would do what was not wanted.
    if matches!(head.method, Method::PUT | Method::DELETE) || route == WatchEvents::ROUTE {
        for (field, header) in IN_HEADERS {
            let value = head.headers.get(header);
            fields.extend(
                value.map(|value| (field, String::from_utf8_lossy(value.as_bytes()).into())),
            );
        }
    }
    Ok(fields)
}

fn parse_query<I: DeserializeOwned>(
    head: &Parts,
    in_head: Vec<(&str, String)>,
) -> Result<I, Fault> {
    let query = head.uri.query().unwrap_or_default().to_owned();
    let query = form_urlencoded::Serializer::for_suffix(query, 0)
        .extend_pairs(in_head)
        .finish();
    let uri = format!("/?{query}").parse().map_err(invalid)?;
    Ok(Query::try_from_uri(&uri)
        .map_err(|error| invalid(error.body_text()))?
        .0)
}

fn parse_body<I: DeserializeOwned>(
    body: &[u8],
    head: &Parts,
    in_head: Vec<(&str, String)>,
) -> Result<I, Fault> {
    // A `?dry_run=true` that was ignored would do for real what was meant as a trial.
    if head.uri.query().is_some() {
        return Err(invalid(
            "a POST or a PUT takes its input as a JSON body, not as a query",
        ));
    }
    let body = if body.is_empty() { b"{}" } else { body };
    let not_valid = |error| invalid(format!("the body is not valid: {error}"));

    heavy(body.len(), || {
        let mut fields: Map<String, Value> = serde_json::from_slice(body).map_err(not_valid)?;
        for (name, value) in in_head {
            if fields.insert(name.into(), value.into()).is_some() {
                return Err(invalid(format!(
                    "`{name}` belongs in the path or a header, not in the body"
                )));
            }
        }
        serde_json::from_value(fields.into()).map_err(not_valid)
    })
}
