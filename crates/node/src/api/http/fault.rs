//! The one shape of every error.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use onecron_core::Problem;
use onecron_protocol::Error;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Code {
    Invalid,
    Unauthenticated,
    Forbidden,
    NotFound,
    WrongMethod,
    TooSlow,
    NotGranted,
    TooSoon,
    LeaseEnded,
    Changed,
    TooLarge,
    KeyReused,
    Unavailable,
}

/// Each status of an error, with its codes and what they mean.
pub(super) const STATUSES: [(u16, &[Code], &str); 12] = [
    (
        400,
        &[Code::Invalid],
        "The request is wrong, and nothing was changed",
    ),
    (
        401,
        &[Code::Unauthenticated],
        "There is no credential, or it is not known",
    ),
    (403, &[Code::Forbidden], "The token lacks the scope"),
    (
        404,
        &[Code::NotFound],
        "What the request names is not there",
    ),
    (405, &[Code::WrongMethod], "The path has no such method"),
    (408, &[Code::TooSlow], "The body did not arrive in time"),
    (
        409,
        &[Code::NotGranted, Code::TooSoon],
        "A lock is held, or was granted less than the minimum interval ago",
    ),
    (
        410,
        &[Code::LeaseEnded],
        "The lease or the run has ended, and its lock may be someone else's",
    ),
    (
        412,
        &[Code::Changed],
        "The job is not as If-Match or If-None-Match expects, and nothing was changed",
    ),
    (413, &[Code::TooLarge], "The body is too large"),
    (
        422,
        &[Code::KeyReused],
        "The Idempotency-Key was used for another request, and nothing was changed",
    ),
    (
        503,
        &[Code::Unavailable],
        "No majority answered. A change may or may not have been made",
    ),
];

#[derive(Serialize, JsonSchema)]
pub(super) struct Fault {
    error: Detail,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "FaultDetail")]
struct Detail {
    code: Code,
    message: String,
    hint: String,
    /// All that is wrong, of which the above is the first.
    problems: Vec<Problem>,
}

impl Fault {
    pub(super) fn new(code: Code, problem: Problem) -> Self {
        Self::of(code, vec![problem])
    }

    fn of(code: Code, mut problems: Vec<Problem>) -> Self {
        problems.truncate(1_000);
        let (message, hint) = problems
            .first()
            .map(|first| (first.message.clone(), first.hint.clone()))
            .unwrap_or_default();
        Self {
            error: Detail {
                code,
                message,
                hint,
                problems,
            },
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Unauthenticated(_) => Code::Unauthenticated,
            Error::Forbidden(_) => Code::Forbidden,
            Error::Refused(_) => Code::Invalid,
            Error::NotFound(_) => Code::NotFound,
            Error::KeyReused(_) => Code::KeyReused,
            Error::Changed(_) => Code::Changed,
            Error::TooSoon(_) => Code::TooSoon,
            Error::Held(_) => Code::NotGranted,
            Error::LeaseEnded(_) => Code::LeaseEnded,
            _ => Code::Unavailable,
        };
        Self::of(code, error.problems().to_vec())
    }
}

impl From<Problem> for Fault {
    fn from(problem: Problem) -> Self {
        Self::new(Code::Invalid, problem)
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let known = STATUSES
            .iter()
            .find(|(_, codes, _)| codes.contains(&self.error.code));
        let status = known
            .and_then(|(status, ..)| StatusCode::from_u16(*status).ok())
            .unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);

        let mut response = (status, Json(self)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
