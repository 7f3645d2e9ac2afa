//! A route is declared once, with its scope and its types. The router and the OpenAPI document both come from that.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json, RequestPartsExt, Router,
    body::{Body, HttpBody, to_bytes},
    extract::{Path, Query, Request},
    http::{Method, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{MethodFilter, on},
};
use onecron_client::api::{BY_HEADER, Seen};
use onecron_core::{Problem, model::Scope};
use onecron_protocol::Error;
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Visit,
    fault::{Code, Fault},
};
use crate::{
    api::{Node, server::Caller},
    base::heavy,
};

pub(super) const READ: &[Scope] = &[Scope::Read];
pub(super) const LOCK: &[Scope] = &[Scope::Lock];
pub(super) const ADMIN: &[Scope] = &[Scope::Admin];
pub(super) const ANY: &[Scope] = &[Scope::Read, Scope::Lock];

/// The largest body and the time for it: of most requests, and of an administrator's, which may hold a job set.
const BODY: (usize, Duration) = (64 << 10, Duration::from_secs(5));
const ADMIN_BODY: (usize, Duration) = (2 * onecron_schedule::limits::FILE_BYTES, Duration::from_secs(60));

/// A request whose caller may make it.
pub(super) struct Asked {
    pub(super) node: Arc<Node>,
    pub(super) caller: Caller,
    /// The one variable part of the path.
    pub(super) name: String,
    /// Who the caller says it is, or else where it calls from.
    pub(super) label: String,
    /// The same for requests with one `Idempotency-Key`.
    pub(super) id: u64,
}

impl Asked {
    pub(super) fn by(&self) -> Arc<str> {
        self.caller.signature(&self.label)
    }
}

/// The body of every JSON answer that is no error.
#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct Reply<T> {
    pub(super) data: T,
    /// Pass this as `after` for the next page. It is absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) next: Option<String>,
    /// Present if no majority has confirmed that this is current, and says why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) stale: Option<String>,
}

impl<T> Reply<T> {
    pub(super) fn of(data: T) -> Self {
        Self { data, next: None, stale: None }
    }
}

impl<T> From<Seen<T>> for Reply<T> {
    fn from(Seen { data, stale }: Seen<T>) -> Self {
        Self { data, next: None, stale: stale.map(|why| why.message) }
    }
}

pub(super) type Answer<T> = Result<Reply<T>, Fault>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

/// A duration such as `500ms`, `90s` or `1h30m`.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub(super) struct Period(pub(super) Duration);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        onecron_schedule::parse_duration(&text)
            .map(Self)
            .map_err(|problem| format!("{problem}: {}", problem.hint))
    }
}

pub(super) struct Routes {
    router: Router,
    paths: Value,
    schemas: SchemaGenerator,
}

impl Routes {
    pub(super) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }

    /// `route` is a method and a path. The input is the query of a GET or DELETE, and else the JSON body.
    pub(super) fn json<I, O, F>(
        &mut self,
        route: &'static str,
        scopes: &'static [Scope],
        summary: &str,
        handle: impl Fn(Asked, I) -> F + Clone + Send + Sync + 'static,
    ) where
        I: DeserializeOwned + JsonSchema + Send + 'static,
        O: Serialize + JsonSchema,
        F: Future<Output = Answer<O>> + Send + 'static,
    {
        let content = json!({ "application/json": { "schema": self.schemas.subschema_for::<Reply<O>>() } });
        self.describe::<I>(route, scopes, summary, &content);
        self.add(route, scopes, move |asked, input| {
            let answer = handle(asked, input);
            async move { answer.await.map(Json) }
        });
    }

    /// A route whose answer is not JSON.
    pub(super) fn raw<B, F>(
        &mut self,
        route: &'static str,
        scopes: &'static [Scope],
        summary: &str,
        media: &'static str,
        handle: impl Fn(Asked) -> F + Clone + Send + Sync + 'static,
    ) where
        B: IntoResponse,
        F: Future<Output = Result<B, Fault>> + Send + 'static,
    {
        self.describe::<Nothing>(route, scopes, summary, &json!({ media: {} }));
        self.add(route, scopes, move |asked, Nothing {}| {
            let answer = handle(asked);
            async move { Ok(([(header::CONTENT_TYPE, media)], answer.await?)) }
        });
    }

    /// A route that is not part of the API.
    pub(super) fn add<I, B, F>(
        &mut self,
        route: &'static str,
        scopes: &'static [Scope],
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
            let asked = admit(visit, &mut head, scopes).await?;
            let input = match head.method {
                Method::POST => parse_body(
                    &read_body(body, if scopes == ADMIN { ADMIN_BODY } else { BODY }).await?,
                    &head,
                )?,
                _ => Query::try_from_uri(&head.uri).map_err(|error| invalid(error.body_text()))?.0,
            };
            let headers = [(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
            Ok((headers, handle(asked, input).await?).into_response())
        };
        let (method, path) = route.split_once(' ').unwrap_or_default();
        let method = match method {
            "GET" => MethodFilter::GET,
            "DELETE" => MethodFilter::DELETE,
            _ => MethodFilter::POST,
        };
        self.router = std::mem::take(&mut self.router).route(path, on(method, serve));
    }

    fn describe<I: JsonSchema>(&mut self, route: &str, scopes: &[Scope], summary: &str, content: &Value) {
        let (input, fault) =
            (I::json_schema(&mut self.schemas).to_value(), self.schemas.subschema_for::<Fault>().to_value());
        let (method, path) = route.split_once(' ').unwrap_or_default();
        self.paths[path][method.to_lowercase()] =
            operation(method, path, scopes, summary, &input, content, &fault);
    }

    pub(super) fn finish(mut self) -> Router {
        let document = "GET /v1/openapi.json";
        self.describe::<Nothing>(document, ANY, "This document", &json!({ "application/json": {} }));
        let text = json!({
            "openapi": "3.1.0",
            "info": { "title": "onecron", "version": "1" },
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            },
        });
        let text = bytes::Bytes::from(text.to_string());
        self.add(document, ANY, move |_, Nothing {}| {
            std::future::ready(Ok(([(header::CONTENT_TYPE, "application/json")], text.clone())))
        });

        // A stranger does not even learn which routes there are.
        let refuse = |code| {
            async move |Extension(visit): Extension<Visit>, mut head: Parts| {
                let problem = Problem::new(
                    format!("there is no {} {}", head.method, head.uri.path()),
                    "/v1/openapi.json lists the routes",
                );
                admit(visit, &mut head, ANY).await.err().unwrap_or(Fault::new(code, problem))
            }
        };
        self.router.fallback(refuse(Code::NotFound)).method_not_allowed_fallback(refuse(Code::WrongMethod))
    }
}

fn operation(
    method: &str,
    path: &str,
    scopes: &[Scope],
    summary: &str,
    input: &Value,
    content: &Value,
    fault: &Value,
) -> Value {
    let variable = path.split('/').find_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters =
        Vec::from_iter(variable.map(
            |name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }),
        ));
    for (name, schema) in input["properties"].as_object().filter(|_| method != "POST").into_iter().flatten() {
        let required = input["required"].as_array().is_some_and(|required| required.contains(&json!(name)));
        parameters.push(json!({ "name": name, "in": "query", "required": required, "schema": schema }));
    }
    let mut operation = json!({
        "summary": summary,
        "security": Vec::from_iter(scopes.iter().map(|scope| json!({ "token": [scope] }))),
        "parameters": parameters,
        "responses": {
            "200": { "description": "Done", "content": content },
            "default": { "description": "An error", "content": { "application/json": { "schema": fault } } },
        },
    });
    if method == "POST" {
        let required = input["required"].is_array();
        operation["requestBody"] =
            json!({ "required": required, "content": { "application/json": { "schema": input } } });
    }
    operation
}

fn invalid(message: impl ToString) -> Fault {
    Problem::new(message.to_string(), "/v1/openapi.json describes each route's input").into()
}

async fn admit(
    Visit { node, has_certificate, from, stranger }: Visit,
    head: &mut Parts,
    scopes: &[Scope],
) -> Result<Asked, Fault> {
    let given = |name: &str| head.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let token = given("authorization").map(|value| match value.split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token,
        _ => "",
    });
    let caller = Caller::identify(&node, has_certificate, token).await.map_err(|error| match error {
        Error::Unauthenticated(_) => error,
        // Why there is no majority is not for a stranger to know.
        _ => Error::unavailable("the token cannot be checked without a majority"),
    })?;
    stranger.welcome(&caller)?;
    caller.check(&node, scopes)?;
    let keyed = |key| onecron_schedule::digest((caller.owner(), head.uri.path(), key));
    let id = given("idempotency-key").map_or_else(|| fastrand::u64(..), keyed);
    let label = match head.headers.get(BY_HEADER) {
        Some(label) => String::from_utf8_lossy(label.as_bytes()).into_owned(),
        None => format!("HTTP from {from}"),
    };
    let name = head.extract::<Path<String>>().await.map(|Path(name)| name).unwrap_or_default();
    Ok(Asked { node, caller, name, label, id })
}

async fn read_body(body: Body, (most, time): (usize, Duration)) -> Result<bytes::Bytes, Fault> {
    let too_large = || {
        Fault::new(
            Code::TooLarge,
            Problem::new("the body is too large, or was cut off", format!("send at most {most} bytes")),
        )
    };
    let too_slow =
        |_| Fault::new(Code::TooSlow, Problem::new("the body did not arrive in time", "send it at once"));
    if body.size_hint().lower() > most as u64 {
        return Err(too_large());
    }
    tokio::time::timeout(time, to_bytes(body, most)).await.map_err(too_slow)?.map_err(|_| too_large())
}

fn parse_body<I: DeserializeOwned>(body: &[u8], head: &Parts) -> Result<I, Fault> {
    // A `?dry_run=true` that was ignored would do for real what was meant as a trial.
    if head.uri.query().is_some() {
        return Err(invalid("a POST takes its input as a JSON body, not as a query"));
    }
    let body = if body.is_empty() { b"{}" } else { body };
    heavy(body.len(), || serde_json::from_slice(body))
        .map_err(|error| invalid(format!("the body is not valid: {error}")))
}
