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
    /// 400: the request is wrong, and nothing was changed.
    Invalid,
    /// 401: there is no credential, or it is not known.
    Unauthenticated,
    /// 403: the token lacks the scope.
    Forbidden,
    /// 404.
    NotFound,
    /// 405.
    WrongMethod,
    /// 408: the body did not arrive in time.
    TooSlow,
    /// 409: a lock stood in the way.
    NotGranted,
    /// 410: the lease has ended, and its lock may be someone else's.
    LeaseEnded,
    /// 412: the job is not as `If-Match` or `If-None-Match` expects, and nothing was changed.
    Changed,
    /// 413.
    TooLarge,
    /// 422: the `Idempotency-Key` was used for another request, and nothing was changed.
    KeyReused,
    /// 503: no majority answered. A change may or may not have been made.
    Unavailable,
}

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
        let status = match self.error.code {
            Code::Invalid => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Code::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Code::NotGranted => StatusCode::CONFLICT,
            Code::LeaseEnded => StatusCode::GONE,
            Code::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            Code::Changed => StatusCode::PRECONDITION_FAILED,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };

        let mut response = (status, Json(self)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
