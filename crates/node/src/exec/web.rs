//! The HTTP client for jobs, webhooks and pings.

use std::{
    error::Error,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use onecron_core::Problem;
use reqwest::{Client, NoProxy, Proxy, Response, Url, header::RETRY_AFTER, redirect};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::base::{blocking, host};

/// How long one address has to accept a connection.
const CONNECT_TIME: Duration = Duration::from_secs(3);

/// glibc gives each of three name servers five seconds, and tries twice.
const LOOKUP_TIME: Duration = Duration::from_secs(35);

/// The addresses of one name that are tried.
const ADDRESSES: usize = 4;

/// The variables that name a file of certificates to trust in place of the system's.
pub const CA_VARIABLES: [&str; 2] = ["CURL_CA_BUNDLE", "SSL_CERT_FILE"];

/// The certificates are loaded on first use: that takes time and memory that most nodes can save.
#[derive(Default)]
pub struct Web {
    system: OnceLock<Trust>,
    own: OnceLock<Trust>,
}

/// The certificate authorities that a request trusts.
#[derive(Clone)]
pub struct Trust(Arc<RootCertStore>);

impl Trust {
    fn of(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        Self(roots.into())
    }

    pub fn of_pem(pem: &[u8]) -> Result<Self, Problem> {
        let trust = Self::of(CertificateDer::pem_slice_iter(pem).flatten());
        if trust.0.is_empty() {
            return Err(Problem::new(
                "it holds no certificate",
                "give a file in PEM format",
            ));
        }
        Ok(trust)
    }
}

/// How a request leaves the machine.
pub struct Route {
    trust: Trust,
    http_proxy: Option<String>,
    https_proxy: Option<String>,
    no_proxy: Option<String>,
}

/// Why there is no client for a URL. Nothing has been sent.
pub struct Unreachable {
    pub error: String,
    pub lacks_descriptors: bool,
}

impl<E: Error + 'static> From<E> for Unreachable {
    fn from(error: E) -> Self {
        let mut io_errors = causes(&error).filter_map(|cause| cause.downcast_ref());
        Self {
            lacks_descriptors: io_errors.any(host::lacks_descriptors),
            error: root_cause(&error),
        }
    }
}

impl Web {
    /// The system's authorities, whatever the node's variables say.
    pub fn system_trust(&self) -> Trust {
        let load =
            || {
                let directories = openssl_probe::candidate_cert_dirs();
                Trust::of(directories.flat_map(|dir| {
                    rustls_native_certs::load_certs_from_paths(None, Some(dir)).certs
                }))
            };
        self.system.get_or_init(|| blocking(load)).clone()
    }

    /// For what the node itself sends, by its own variables.
    pub fn own_route(&self) -> Route {
        let load = || Trust::of(rustls_native_certs::load_native_certs().certs);
        Route::new(self.own.get_or_init(|| blocking(load)).clone(), |name| {
            std::env::var(name).ok()
        })
    }
}

impl Route {
    pub fn new(trust: Trust, variable: impl Fn(&str) -> Option<String>) -> Self {
        let either_case = |name: &str| {
            variable(name)
                .or_else(|| variable(&name.to_uppercase()))
                .filter(|value| !value.is_empty())
        };
        let proxy = |name| either_case(name).or_else(|| either_case("all_proxy"));
        Self {
            trust,
            http_proxy: proxy("http_proxy"),
            https_proxy: proxy("https_proxy"),
            no_proxy: either_case("no_proxy"),
        }
    }

    /// A client for one request, so that no connection is reused: on one that turns out dead, nobody knows
    /// whether the request arrived. `turn` says which of the name's addresses is tried first.
    pub async fn client_for(&self, url: &Url, turn: u64) -> Result<Client, Unreachable> {
        let tls = ClientConfig::builder_with_provider(onecron_link::trust::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.trust.0.clone())
            .with_no_client_auth();
        let builder = Client::builder()
            .user_agent(concat!("onecron/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(tls)
            // A redirect would take a job's headers to a host that its author never named.
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            .no_proxy();

        let proxy = if url.scheme() == "https" {
            &self.https_proxy
        } else {
            &self.http_proxy
        };
        let builder = match (proxy, url.domain()) {
            (Some(proxy), _) => {
                let exceptions = self.no_proxy.as_deref().and_then(NoProxy::from_string);
                let proxy = Proxy::all(proxy).map_err(reqwest::Error::without_url)?;
                builder
                    .proxy(proxy.no_proxy(exceptions))
                    .connect_timeout(LOOKUP_TIME + CONNECT_TIME)
            }
            // The name is looked up first, since the client would count that as time to connect.
            (None, Some(name)) => {
                let addresses = addresses_of(name, turn).await?;
                builder
                    .resolve_to_addrs(name, &addresses)
                    .connect_timeout(CONNECT_TIME * addresses.len() as u32)
            }
            (None, None) => builder.connect_timeout(CONNECT_TIME),
        };
        Ok(builder.build()?)
    }
}

async fn addresses_of(name: &str, turn: u64) -> Result<Vec<SocketAddr>, Unreachable> {
    let found = tokio::time::timeout(LOOKUP_TIME, tokio::net::lookup_host((name, 0))).await??;
    let mut addresses = Vec::from_iter(found);

    // The system has put the family first that this machine can reach best.
    let is_ipv4 = addresses.first().is_some_and(SocketAddr::is_ipv4);
    addresses.sort_by_key(|address| (address.is_ipv4() != is_ipv4, *address));
    addresses.dedup();
    let preferred = addresses.partition_point(|address| address.is_ipv4() == is_ipv4);
    let mut others = addresses.split_off(preferred);

    addresses.rotate_left((turn % preferred.max(1) as u64) as usize);
    addresses.truncate(ADDRESSES);
    others.truncate(1);
    Ok([addresses, others].concat())
}

/// How long an answer asks its sender to wait, up to the longest backoff.
pub fn retry_after(response: &Response) -> Option<Duration> {
    let value = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || {
        httpdate::parse_http_date(value)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    let wait = value
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(until_date)?;
    Some(wait.min(onecron_core::limits::BACKOFF_CAP))
}

/// The root cause. The URL is left out, since a webhook's is a secret.
pub fn describe(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error)
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}
