//! The credential with which a service reports on one run. It is signed with the secret, and stored nowhere.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use onecron_link::Secret;
use onecron_protocol::{Problem, operation::RunId};
use ring::hmac;

const PREFIX: &str = "onecron-run.";

fn key(secret_line: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret_line.as_bytes())
}

fn message(run: RunId) -> String {
    format!("run credential {run}")
}

/// It has a signature for each line of the secret, so it works on every node while that is rotated.
pub fn issue(secret: &Secret, run: RunId) -> String {
    let sign = |line| URL_SAFE_NO_PAD.encode(hmac::sign(&key(line), message(run).as_bytes()));
    format!(
        "{PREFIX}{run}.{}",
        Vec::from_iter(secret.lines().map(sign)).join(".")
    )
}

/// `None` if the text is some other kind of credential.
pub fn verify(secret: &Secret, text: &str) -> Option<Result<RunId, Problem>> {
    let mut parts = text.strip_prefix(PREFIX)?.split('.');
    let run = parts.next()?.parse::<RunId>().ok();
    let signatures = Vec::from_iter(
        parts
            .take(2)
            .filter_map(|part| URL_SAFE_NO_PAD.decode(part).ok()),
    );

    let is_signed = |run: &RunId| {
        let is_by = |line| {
            signatures.iter().any(|signature| {
                hmac::verify(&key(line), message(*run).as_bytes(), signature).is_ok()
            })
        };
        secret.lines().any(is_by)
    };
    let invalid = || {
        Problem::new(
            "refused: the run's credential is not valid",
            "pass the request's Onecron-Report-Token as it came",
        )
    };
    Some(run.filter(is_signed).ok_or_else(invalid))
}
