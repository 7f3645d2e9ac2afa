//! What the answer to an HTTP job means for its next attempt.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What is known of a request that did not succeed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// It was not acted on, which says nothing about an earlier request. Another upstream may take it.
    TurnedAway,
    /// It was acted on, and failed.
    Failed,
    /// It may have been acted on, or may still be.
    Unknown,
    /// To send it again would not help, or would repeat what was done.
    Final,
    /// The service has accepted it, or a proxy has given up waiting. The work may go on for a long time yet.
    Going,
}

impl Fate {
    pub fn of_status(status: u16) -> Self {
        match status {
            408 | 425 | 429 | 503 => Self::TurnedAway,
            // 409 is the answer to an `Idempotency-Key` whose first request is still going.
            409 => Self::Unknown,
            502 | 504 => Self::Going,
            500.. => Self::Failed,
            _ => Self::Final,
        }
    }
}

/// How an HTTP job's attempt went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setback {
    pub fate: Fate,
    pub retry_after: Option<Duration>,
}
