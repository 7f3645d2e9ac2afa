//! Why a call did not do what was asked.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Problem,
    lease::{Denial, RequestKey},
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Error {
    /// No node, or no majority, could be reached. A change may or may not have been made.
    Unavailable(Problem),
    /// The request is wrong. Nothing was changed.
    Refused(Vec<Problem>),
    /// What the request names is not there.
    NotFound(Problem),
    /// A lock stood in the way.
    Held(Problem),
    /// The credential is missing, unknown or revoked, or is that of another cluster.
    Unauthenticated(Problem),
    /// The credential is good, and does not allow this.
    Forbidden(Problem),
    /// The other side's answer cannot be read. A change may or may not have been made.
    Unreadable(Problem),
    /// The lease has ended, and its locks may be someone else's.
    LeaseEnded(Problem),
    /// Over HTTP, its `Idempotency-Key` was used for another request. Nothing was changed.
    KeyReused(Problem),
    /// The job is not at the version that the request names. Nothing was changed.
    Changed(Problem),
    /// Over HTTP, a lock was last granted less than the minimum interval ago.
    TooSoon(Problem),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let messages: Vec<_> = self
            .problems()
            .iter()
            .map(|problem| problem.message.as_str())
            .collect();
        f.write_str(&messages.join("; "))
    }
}

impl std::error::Error for Error {}

impl Error {
    pub fn unavailable(message: impl ToString) -> Self {
        Self::Unavailable(Problem::new(
            message.to_string(),
            "`onecron status` shows which nodes are up",
        ))
    }

    pub fn problems(&self) -> &[Problem] {
        match self {
            Self::Refused(problems) => problems,
            Self::Unavailable(problem)
            | Self::NotFound(problem)
            | Self::Held(problem)
            | Self::Unauthenticated(problem)
            | Self::Forbidden(problem)
            | Self::LeaseEnded(problem)
            | Self::KeyReused(problem)
            | Self::Changed(problem)
            | Self::TooSoon(problem)
            | Self::Unreadable(problem) => std::slice::from_ref(problem),
        }
    }

    /// The first of its problems.
    pub fn problem(&self) -> Problem {
        self.problems()
            .first()
            .cloned()
            .unwrap_or_else(|| Problem::new("it was refused", ""))
    }

    /// The problem, if asking again would only meet it again.
    pub fn lasting_problem(&self) -> Option<&Problem> {
        match self {
            Self::Unavailable(_) | Self::NotFound(_) | Self::Held(_) | Self::LeaseEnded(_) => None,
            _ => self.problems().first(),
        }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Refused(vec![problem])
    }
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Held(problem) => Self::Held(problem),
            Denial::Changed(problem) => Self::Changed(problem),
            Denial::KeyReused => Self::KeyReused(RequestKey::reused()),
            Denial::Invalid(problems) => Self::Refused(problems),
        }
    }
}
