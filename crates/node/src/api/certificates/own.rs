//! The operator's own certificate for the HTTP side. It is read again now and then, so a renewal needs no restart.

use std::{path::Path, sync::Arc, time::Duration};

use onecron_link::{Uptime, trust};
use onecron_protocol::Problem;
use parking_lot::Mutex;
use rustls::{
    client::verify_server_name,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    sign::CertifiedKey,
};

use crate::base::config::TlsFiles;

const READING_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct OwnCertificate {
    files: TlsFiles,
    /// A caller that gives no name has come by one of these.
    addresses: Vec<String>,
    last_read: Mutex<(Uptime, Arc<CertifiedKey>)>,
}

impl OwnCertificate {
    pub(super) fn read(files: TlsFiles, hosts: &[String]) -> Result<Self, Problem> {
        let addresses = hosts
            .iter()
            .filter(|host| host.parse::<std::net::IpAddr>().is_ok())
            .cloned()
            .collect();
        Ok(Self {
            last_read: Mutex::new((Uptime::now(), read(&files)?)),
            files,
            addresses,
        })
    }

    /// `None` if it is not valid for the name that the caller asks for.
    pub(super) fn for_name(&self, name: Option<&str>) -> Option<Arc<CertifiedKey>> {
        let current = self.current();
        let parsed = current.end_entity_cert().ok()?.try_into().ok()?;
        let is_for = |name: &str| {
            ServerName::try_from(name).is_ok_and(|name| verify_server_name(&parsed, &name).is_ok())
        };
        let is_valid = match name {
            Some(name) => is_for(name),
            None => self.addresses.iter().any(|address| is_for(address)),
        };
        is_valid.then(|| current.clone())
    }

    fn current(&self) -> Arc<CertifiedKey> {
        let (at, certificate) = &mut *self.last_read.lock();
        if at.elapsed() > READING_PAUSE {
            *at = Uptime::now();
            match read(&self.files) {
                Ok(renewed) => *certificate = renewed,
                Err(problem) => tracing::warn!(
                    hint = problem.hint,
                    "{problem}; the earlier certificate stays in use"
                ),
            }
        }
        certificate.clone()
    }
}

fn read(TlsFiles { certificate, key }: &TlsFiles) -> Result<Arc<CertifiedKey>, Problem> {
    let bad = |path: &Path, message: String, hint: &str| {
        Problem::new(message, hint).in_file(path.display())
    };
    let text_of = |path: &Path| match std::fs::read(path) {
        Ok(bytes) => {
            onecron_schedule::decode(&bytes).map_err(|problem| problem.in_file(path.display()))
        }
        Err(error) => Err(bad(
            path,
            format!("cannot read it: {error}"),
            "it must be a file that the node's user can read",
        )),
    };

    let chain: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(text_of(certificate)?.as_bytes()).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| {
        bad(certificate, "it has no certificate in PEM".into(), "give --tls-cert the server's certificate, followed by those between it and the root")
    })?;
    let private = PrivateKeyDer::from_pem_slice(text_of(key)?.as_bytes()).map_err(|_| {
        bad(
            key,
            "it has no private key in PEM".into(),
            "give --tls-key a key without a passphrase",
        )
    })?;

    let paired = CertifiedKey::from_der(chain, private, &trust::provider());
    paired.map(Arc::new).map_err(|error| {
        bad(key, format!("it cannot be used with {}: {error}", certificate.display()), "give the key of the file's first certificate: RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519")
    })
}
