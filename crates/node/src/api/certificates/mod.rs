//! Which certificate a caller is shown.
//!
//! Nodes, the library and the command line get that of the cluster's Ed25519 authority, which API tokens pin. So do
//! other callers that can verify it, since their CA file may have no other. Browsers and Java 11 cannot, and get one
//! of a [second authority](ecdsa). The operator's [own certificate](own) goes before both, for the names that it has.

mod ecdsa;
mod own;

use std::sync::Arc;

use onecron_link::{Secret, trust};
use onecron_protocol::Problem;
use rustls::{
    ServerConfig, SignatureScheme,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::base::config::Config;

/// The certificates that callers over HTTP need in order to trust the nodes, in PEM.
pub fn authorities(secret: &Secret) -> Result<String, Problem> {
    let second: Result<String, _> = secret
        .lines()
        .map(|line| Ok(ecdsa::authority(line)?.pem()))
        .collect::<Result<_, Problem>>();
    Ok(secret.authorities()? + &second?)
}

/// `hosts` are the names and addresses under which the node may be reached.
pub fn server(config: &Config, hosts: Vec<String>) -> Result<Arc<ServerConfig>, Problem> {
    let mut server = Arc::unwrap_or_clone(trust::server(&config.secret, &hosts)?);
    server.cert_resolver = Arc::new(Choice {
        of_cluster: server.cert_resolver.clone(),
        own: config
            .tls_files
            .clone()
            .map(|files| own::OwnCertificate::read(files, &hosts))
            .transpose()?,
        ecdsa: ecdsa::Certificate::new(&config.secret, hosts),
    });
    Ok(Arc::new(server))
}

/// For the port of a shared dashboard: the same certificates, and only HTTP. It asks for no certificate of the
/// caller's, since a browser would pass that question on to its user.
pub fn for_browsers(own: &ServerConfig) -> Arc<ServerConfig> {
    let mut server = ServerConfig::builder_with_provider(trust::provider())
        .with_safe_default_protocol_versions()
        .expect("the node's own port was set up with the same provider")
        .with_no_client_auth()
        .with_cert_resolver(own.cert_resolver.clone());
    server.alpn_protocols = vec![trust::HTTP.to_vec()];
    Arc::new(server)
}

#[derive(Debug)]
struct Choice {
    of_cluster: Arc<dyn ResolvesServerCert>,
    ecdsa: ecdsa::Certificate,
    own: Option<own::OwnCertificate>,
}

impl ResolvesServerCert for Choice {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name();
        if name.is_some_and(trust::is_name_with_pins) {
            return self.of_cluster.resolve(hello);
        }
        if let Some(own) = self.own.as_ref().and_then(|own| own.for_name(name)) {
            return Some(own);
        }
        if hello
            .signature_schemes()
            .contains(&SignatureScheme::ED25519)
        {
            return self.of_cluster.resolve(hello);
        }
        self.ecdsa
            .current()
            .inspect_err(|problem| tracing::warn!("{problem}"))
            .ok()
    }
}
