//! One attempt at calling a URL for the node itself.

use std::time::Duration;

use onecron_core::Problem;
use onecron_protocol::http_status::Fate;
use onecron_schedule::UrlInFile;
use reqwest::{
    Response, Url,
    header::{CONTENT_TYPE, LOCATION},
};
use serde_json::Value;

use crate::exec::{Executor, web};

/// From the name's lookup to the answer.
const CALL_TIME: Duration = Duration::from_secs(15);

const REDIRECTS: usize = 3;

pub struct Unanswered {
    error: String,
    pub may_pass: bool,
    pub retry_after: Option<Duration>,
}

impl Unanswered {
    pub(super) fn new(error: String) -> Self {
        Self {
            error,
            may_pass: true,
            retry_after: None,
        }
    }

    /// Only the origin is shown, since the rest of a webhook's URL is its secret.
    pub fn problem(&self, what: &str, url: &str, is_dropped: bool) -> Problem {
        let origin = match UrlInFile::of(url) {
            Some(UrlInFile { variable, path, .. }) => format!("{variable} in {path}"),
            None => Url::parse(url)
                .map(|url| url.origin().ascii_serialization())
                .unwrap_or_default(),
        };
        let fate = if is_dropped {
            "was dropped"
        } else {
            "has not arrived"
        };
        Problem::new(
            format!("{what} {fate}: {origin}: {}", self.error),
            "check the URL, and the service behind it",
        )
    }
}

/// Posts the body, or without one sends a GET.
pub async fn call(exec: &Executor, url: &str, body: Option<&Value>) -> Result<(), Unanswered> {
    let mut url = Url::parse(url).map_err(|error| Unanswered::new(error.to_string()))?;
    let mut response = send(exec, &url, body).await?;
    for _ in 0..REDIRECTS {
        let Some(moved) = moved_within_its_host(&url, &response) else {
            break;
        };
        url = moved;
        response = send(exec, &url, body).await?;
    }

    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    Err(Unanswered {
        error: format!("it answered {status}"),
        may_pass: Fate::of_status(status.as_u16()) != Fate::Final,
        retry_after: web::retry_after(&response),
    })
}

async fn send(exec: &Executor, url: &Url, body: Option<&Value>) -> Result<Response, Unanswered> {
    let client = exec
        .web
        .own_route()
        .client_for(url, fastrand::u64(..))
        .await;
    let client = client.map_err(|why| Unanswered::new(why.error))?;
    let request = match body {
        Some(body) => client
            .post(url.clone())
            .header(CONTENT_TYPE, "application/json")
            .body(body.to_string()),
        None => client.get(url.clone()),
    };
    request
        .timeout(CALL_TIME)
        .send()
        .await
        .map_err(|error| Unanswered::new(web::describe(error)))
}

/// An alert holds a job's output, so it goes to no other host, and never from HTTPS to HTTP.
fn moved_within_its_host(url: &Url, response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION)?.to_str().ok()?;
    let moved = url.join(location).ok()?;
    let is_as_safe =
        moved.host() == url.host() && (moved.scheme() == "https" || moved.scheme() == url.scheme());
    (matches!(response.status().as_u16(), 301 | 302 | 307 | 308) && is_as_safe).then_some(moved)
}
