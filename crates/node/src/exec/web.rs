//! The HTTP client for jobs, webhooks and pings.

use std::{
    error::Error,
    sync::{Arc, OnceLock},
    time::Duration,
};

use reqwest::{Client, redirect};

use crate::base::blocking;

/// How long one upstream has to accept a connection.
const CONNECT_TIME: Duration = Duration::from_secs(3);

/// Built on first use: loading the system's certificates takes time and memory that most nodes can save.
#[derive(Default)]
pub struct Web(OnceLock<Result<Client, String>>);

impl Web {
    pub fn client(&self) -> Result<&Client, String> {
        let build = || {
            drop(Arc::unwrap_or_clone(onecron_link::trust::provider()).install_default());
            let builder = || {
                Client::builder()
                    .user_agent(concat!("onecron/", env!("CARGO_PKG_VERSION")))
                    .connect_timeout(CONNECT_TIME)
                    // A redirect would take a job's headers to a host that its author never named.
                    .redirect(redirect::Policy::none())
                    // On a reused connection that turns out dead, nobody knows whether the request arrived.
                    .pool_max_idle_per_host(0)
                    .retry(reqwest::retry::never())
            };
            // A machine without certificates can still call plain HTTP.
            builder()
                .build()
                .or_else(|_| builder().tls_certs_only([]).build())
                .map_err(describe)
        };

        self.0
            .get_or_init(|| blocking(build))
            .as_ref()
            .map_err(Clone::clone)
    }
}

/// The root cause. The URL is left out, since a webhook's is a secret.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    causes(&error)
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

/// Whether a request failed because the node could not open a socket.
pub fn lacks_descriptors(error: &reqwest::Error) -> bool {
    causes(error)
        .filter_map(|cause| cause.downcast_ref())
        .any(crate::base::host::lacks_descriptors)
}

fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &dyn Error), |error| (*error).source())
}
