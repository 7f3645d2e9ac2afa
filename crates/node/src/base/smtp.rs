//! The mail server that a node is given.

use std::{str::FromStr, sync::Arc};

use dns_lookup::AddrInfoHints;
use lettre::{AsyncSmtpTransport, Tokio1Executor, transport::smtp::extension::ClientId};
use onecron_core::Problem;

/// A mail server, from a URL such as `smtps://user:password@mail.example.com`.
#[derive(Clone)]
pub struct Smtp {
    pub(crate) transport: Arc<AsyncSmtpTransport<Tokio1Executor>>,
    /// What the node calls itself, and adds to an address that has no domain.
    pub(crate) domain: String,
}

/// Strict servers refuse a name without a dot. As Postfix does, one that has none gets `.localdomain`.
fn own_domain() -> String {
    let machine = super::host::hostname();
    let canonical = || {
        let hints = AddrInfoHints {
            flags: nix::libc::AI_CANONNAME,
            ..AddrInfoHints::default()
        };
        dns_lookup::getaddrinfo(Some(&machine), None, Some(hints))
            .ok()?
            .next()?
            .ok()?
            .canonname
    };

    let is_qualified = |name: &String| name.contains('.');
    let mailname = std::fs::read_to_string("/etc/mailname")
        .ok()
        .map(|name| name.trim().to_owned());
    mailname
        .filter(is_qualified)
        .or_else(|| canonical().filter(is_qualified))
        .unwrap_or(format!("{machine}.localdomain"))
}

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

        let domain = match url.path().trim_matches('/') {
            "" => own_domain(),
            given => given.to_owned(),
        };
        let transport = AsyncSmtpTransport::<Tokio1Executor>::from_url(url.as_str())
            .map_err(|error| invalid(&error))?;
        let transport = transport
            .hello_name(ClientId::Domain(domain.clone()))
            .build()
            .into();
        Ok(Self { transport, domain })
    }
}
