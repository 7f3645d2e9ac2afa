//! The credential with which a service reports on one run. It is signed with the secret, and stored nowhere.

use onecron_link::Secret;
use onecron_protocol::{Problem, operation::RunId};

use super::signed;

const PREFIX: &str = "onecron-run.";
const PURPOSE: &str = "run credential";

pub fn issue(secret: &Secret, run: RunId) -> String {
    format!(
        "{PREFIX}{}",
        signed::sign(secret, PURPOSE, &run.to_string())
    )
}

/// `None` if the text is some other kind of credential.
pub fn verify(secret: &Secret, text: &str) -> Option<Result<RunId, Problem>> {
    let run = signed::verify(secret, PURPOSE, text.strip_prefix(PREFIX)?);
    let invalid = || {
        Problem::new(
            "refused: the run's credential is not valid",
            "pass the request's Onecron-Report-Token as it came",
        )
    };
    Some(run.and_then(|run| run.parse().ok()).ok_or_else(invalid))
}
