//! The mail server that a node is given.

use std::{str::FromStr, sync::Arc};

use lettre::{AsyncSmtpTransport, Tokio1Executor};
use onecron_core::Problem;

/// A mail server, from a URL such as `smtps://user:password@mail.example.com`.
#[derive(Clone)]
pub struct Smtp(pub(crate) Arc<AsyncSmtpTransport<Tokio1Executor>>);

impl FromStr for Smtp {
    type Err = Problem;

    /// The URL may hold a password, so the problem does not quote it.
    fn from_str(url: &str) -> Result<Self, Problem> {
        let hint = "write smtps://user:password@host, smtp://user:password@host:587?tls=required or smtp://host:25";
        let invalid = |error: &dyn std::error::Error| {
            Problem::new(format!("the SMTP URL is not valid: {error}"), hint)
        };

        let mut url = reqwest::Url::parse(url).map_err(|error| invalid(&error))?;
        if url.scheme() == "smtp" && url.password().is_some() {
            let asks_for_tls = matches!(url.query(), Some("tls=required" | "tls=opportunistic"));
            if !asks_for_tls {
                return Err(Problem::new(
                    "the SMTP URL would send its password in the clear",
                    hint,
                ));
            }
            // Whoever is on the way can hide the server's offer of TLS.
            url.set_query(Some("tls=required"));
        }

        let transport = AsyncSmtpTransport::<Tokio1Executor>::from_url(url.as_str());
        Ok(Self(Arc::new(
            transport.map_err(|error| invalid(&error))?.build(),
        )))
    }
}
