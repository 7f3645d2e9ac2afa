//! Text that any node of a cluster can check, and nobody without the secret can make.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use onecron_link::Secret;
use ring::hmac;

fn key(secret_line: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret_line.as_bytes())
}

/// What is signed for one purpose is no good for another.
fn message(purpose: &str, text: &str) -> String {
    format!("{purpose} {text}")
}

/// The text, which must have no dot, and a signature for each line of the secret. So it works on every node while
/// the secret is rotated.
pub fn sign(secret: &Secret, purpose: &str, text: &str) -> String {
    let message = message(purpose, text);
    let sign = |line| URL_SAFE_NO_PAD.encode(hmac::sign(&key(line), message.as_bytes()));
    format!(
        "{text}.{}",
        Vec::from_iter(secret.lines().map(sign)).join(".")
    )
}

/// The text that was signed.
pub fn verify<'a>(secret: &Secret, purpose: &str, signed: &'a str) -> Option<&'a str> {
    let mut parts = signed.split('.');
    let text = parts.next()?;
    let signatures = Vec::from_iter(
        parts
            .take(2)
            .filter_map(|part| URL_SAFE_NO_PAD.decode(part).ok()),
    );

    let message = message(purpose, text);
    let is_by = |line| {
        signatures
            .iter()
            .any(|signature| hmac::verify(&key(line), message.as_bytes(), signature).is_ok())
    };
    secret.lines().any(is_by).then_some(text)
}
