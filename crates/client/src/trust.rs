//! TLS whose trust comes from the cluster secret.
//!
//! The secret is stretched into the key of a certificate authority. Whoever holds it signs a
//! certificate for a fresh key of their own, and accepts only peers that did the same. The secret
//! itself never crosses the network. Certificates never expire, so a wrong clock cannot split a cluster.

use std::{fs::File, io::Read, path::Path, sync::Arc};

use onecron_core::Problem;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
    PKCS_ED25519,
};
use ring::{hkdf, rand::SecureRandom};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer},
    server::WebPkiClientVerifier,
};

/// The name in every node's certificate. Nodes are told apart by their ids, not by their addresses.
pub(crate) const SERVER_NAME: &str = "onecron";

/// What a cluster's nodes and administrators share. Whoever has it can run commands on every node.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// Anyone who can reach a node can test guesses offline against its certificate.
    const LENGTH: std::ops::RangeInclusive<usize> = 32..=4_096;

    pub fn generate() -> Result<Self, Problem> {
        let mut bytes = [0; 32];
        let filled = ring::rand::SystemRandom::new().fill(&mut bytes);
        filled.map_err(|_| {
            Problem::new("the system gave no random bytes", "check that getrandom(2) is allowed")
        })?;
        Ok(Self(bytes.iter().map(|byte| format!("{byte:02x}")).collect()))
    }

    pub fn read(path: &Path) -> Result<Self, Problem> {
        let make_one =
            || format!("make one with `onecron secret > {}`, and copy it to every node", path.display());
        let mut bytes = Vec::new();
        let read = File::open(path)
            .and_then(|file| file.take(4 * *Self::LENGTH.end() as u64).read_to_end(&mut bytes));
        read.map_err(|error| {
            let missing = error.kind() == std::io::ErrorKind::NotFound;
            let hint = if missing { make_one() } else { "it must be a file that this user can read".into() };
            Problem::new(format!("cannot read the secret: {error}"), hint).in_file(path.display())
        })?;
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        if malformed || !Self::LENGTH.contains(&text.trim().len()) {
            let message = "a secret is text of 32 to 4,096 characters, and this is not";
            return Err(Problem::new(message, make_one()).in_file(path.display()));
        }
        Ok(Self(text.trim().to_owned()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

/// One process's certificate, and the authority that it trusts.
pub struct Trust {
    roots: Arc<RootCertStore>,
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
}

impl Trust {
    pub fn new(secret: &Secret) -> Result<Self, Problem> {
        Self::derive(secret).map_err(|error| tls_problem(&*error))
    }

    fn derive(secret: &Secret) -> Result<Self, Box<dyn std::error::Error>> {
        // PKCS #8 for an Ed25519 key is this prefix and then the seed (RFC 8410).
        let mut pkcs8 = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20".to_vec();
        pkcs8.resize(48, 0);
        hkdf::Salt::new(hkdf::HKDF_SHA256, b"onecron")
            .extract(secret.0.as_bytes())
            .expand(&[b"certificate authority 1"], hkdf::HKDF_SHA256)
            .and_then(|seed| seed.fill(&mut pkcs8[16..]))
            .map_err(|_| "the key could not be derived")?;
        let authority_key =
            KeyPair::from_pkcs8_der_and_sign_algo(&PrivatePkcs8KeyDer::from(pkcs8), &PKCS_ED25519)?;

        let params = |names: &[&str], common_name: &str| {
            let mut params =
                CertificateParams::new(Vec::from_iter(names.iter().map(|name| name.to_string())))?;
            params.distinguished_name.push(DnType::CommonName, common_name);
            // A machine without a battery boots in 1970.
            params.not_before = rcgen::date_time_ymd(1970, 1, 1);
            Ok::<_, rcgen::Error>(params)
        };
        let mut authority = params(&[], "onecron cluster")?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, authority_key)?;

        let key = KeyPair::generate_for(&PKCS_ED25519)?;
        let certificate = params(&[SERVER_NAME], SERVER_NAME)?.signed_by(&key, &authority)?;
        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone())?;
        Ok(Self {
            roots: Arc::new(roots),
            certificate: certificate.into(),
            key: PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        })
    }

    pub fn client(&self) -> Result<Arc<ClientConfig>, Problem> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let mut config = builder
            .and_then(|builder| {
                let builder = builder.with_root_certificates(self.roots.clone());
                builder.with_client_auth_cert(vec![self.certificate.clone()], self.key.clone_key())
            })
            .map_err(|error| tls_problem(&error))?;
        config.alpn_protocols = vec![crate::wire::ALPN.to_vec()];
        Ok(Arc::new(config))
    }

    /// A client without a certificate is let through the handshake, for the health probes. The
    /// server must check for one before it answers anything else.
    pub fn server(&self) -> Result<Arc<ServerConfig>, Problem> {
        let verifier = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), provider());
        let verifier = verifier.allow_unauthenticated().build().map_err(|error| tls_problem(&error))?;
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let mut config = builder
            .and_then(|builder| {
                builder
                    .with_client_cert_verifier(verifier)
                    .with_single_cert(vec![self.certificate.clone()], self.key.clone_key())
            })
            .map_err(|error| tls_problem(&error))?;
        config.alpn_protocols = vec![crate::wire::ALPN.to_vec(), b"http/1.1".to_vec()];
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}

/// The cryptography behind all of onecron's TLS.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, which docs/guarantees.md states")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn tls_problem(error: &dyn std::error::Error) -> Problem {
    Problem::new(format!("cannot set up TLS: {error}"), "this is a bug in onecron; please report it")
}
