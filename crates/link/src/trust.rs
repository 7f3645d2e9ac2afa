//! TLS whose trust comes from the cluster secret.
//!
//! The secret is stretched into the key of a certificate authority. Whoever holds it signs a
//! certificate for a fresh key of their own, and accepts only peers that did the same. The secret
//! itself never crosses the network. Certificates never expire, so a wrong clock cannot split a cluster.
//!
//! Each side names the authorities that it trusts, a client in the server name and a server in its
//! request for a certificate. So a party with two secrets shows the one that the other knows.

use std::sync::Arc;

use onecron_protocol::{Fingerprint, Problem};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
    PKCS_ED25519,
};
use ring::hkdf;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig,
    SignatureScheme,
    client::{
        ResolvesClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{
        CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    },
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier},
    sign::CertifiedKey,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{AccessToken, Credential, Secret, credential::sha256, wire};

/// A name in every node's certificate. Nodes are told apart by their ids, not by their addresses.
const SERVER_NAME: &str = "onecron";
pub const HTTP: &[u8] = b"http/1.1";

/// An Ed25519 public key is the end of its SubjectPublicKeyInfo. This is the rest, less the outer tag (RFC 8410).
const KEY_INFO: &[u8] = b"\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

fn label(fingerprint: &Fingerprint) -> String {
    fingerprint[..8]
        .iter()
        .fold("ca".into(), |label, byte| format!("{label}{byte:02x}"))
}

fn params(names: Vec<String>, common_name: String) -> Result<CertificateParams, Problem> {
    let mut params = CertificateParams::new(names).map_err(tls_problem)?;
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    // A machine without a battery boots in 1970.
    params.not_before = rcgen::date_time_ymd(1970, 1, 1);
    Ok(params)
}

pub fn params_of_authority(common_name: String) -> Result<CertificateParams, Problem> {
    let mut params = params(Vec::new(), common_name)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

pub fn params_of_node(hosts: &[String]) -> Result<CertificateParams, Problem> {
    let mut params = params([hosts, &[SERVER_NAME.into()]].concat(), SERVER_NAME.into())?;
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// Stretches a line of the secret into the seed of a key.
pub fn seed_from(secret_line: &str, purpose: &[u8]) -> Result<[u8; 32], Problem> {
    let mut seed = [0; 32];
    hkdf::Salt::new(hkdf::HKDF_SHA256, b"onecron")
        .extract(secret_line.as_bytes())
        .expand(&[purpose], hkdf::HKDF_SHA256)
        .and_then(|stretched| stretched.fill(&mut seed))
        .map_err(tls_problem)?;
    Ok(seed)
}

pub fn with_key(
    chain: Vec<CertificateDer<'static>>,
    key: &KeyPair,
) -> Result<Arc<CertifiedKey>, Problem> {
    let key = provider()
        .key_provider
        .load_private_key(PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    Ok(Arc::new(CertifiedKey::new(
        chain,
        key.map_err(tls_problem)?,
    )))
}

/// Whether a server name is one that a [`Dialer`] has made of the authorities that it trusts.
pub fn is_name_with_pins(name: &str) -> bool {
    let is_label =
        |part: &str| part.len() == label(&Fingerprint::default()).len() && part.starts_with("ca");
    name.rsplit_once('.')
        .is_some_and(|(pins, last)| last == SERVER_NAME && pins.split('.').all(is_label))
}

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    pub(crate) fingerprint: Fingerprint,
}

impl Authority {
    pub fn of(secret_line: &str) -> Result<Self, Problem> {
        // PKCS #8 for an Ed25519 key is this prefix and then the seed (RFC 8410).
        let mut pkcs8 =
            b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20".to_vec();
        pkcs8.extend(seed_from(secret_line, b"certificate authority 1")?);
        let key = KeyPair::from_pkcs8_der_and_sign_algo(&pkcs8.into(), &PKCS_ED25519)
            .map_err(tls_problem)?;
        let fingerprint = sha256(&[KEY_INFO, key.public_key_raw()].concat());

        let params = params_of_authority(format!("onecron cluster {}", label(&fingerprint)))?;
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(params, key).map_err(tls_problem)?,
            fingerprint,
        })
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// A certificate for a fresh key, followed by the authority's own.
    fn issue(&self, hosts: &[String]) -> Result<Arc<CertifiedKey>, Problem> {
        let key = KeyPair::generate_for(&PKCS_ED25519).map_err(tls_problem)?;
        let own = params_of_node(hosts)?
            .signed_by(&key, &self.issuer)
            .map_err(tls_problem)?;
        with_key(vec![own.into(), self.issuer.der().clone()], &key)
    }
}

/// One process's certificates, each with its authority's fingerprint. A token's holder has none.
#[derive(Debug, Default)]
struct Identities(Vec<(Fingerprint, Arc<CertifiedKey>)>);

impl Identities {
    fn new(secret: &Secret, hosts: &[String]) -> Result<Self, Problem> {
        let issue = |line| {
            Authority::of(line)
                .and_then(|authority| Ok((authority.fingerprint, authority.issue(hosts)?)))
        };
        secret
            .lines()
            .map(issue)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    fn named_in(&self, text: &[u8]) -> Option<Arc<CertifiedKey>> {
        let is_named = |label: String| {
            text.windows(label.len())
                .any(|part| part == label.as_bytes())
        };
        self.0
            .iter()
            .find(|(authority, _)| is_named(label(authority)))
            .or(self.0.first())
            .map(|(_, key)| key.clone())
    }
}

impl ResolvesServerCert for Identities {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.named_in(hello.server_name().unwrap_or_default().as_bytes())
    }
}

impl ResolvesClientCert for Identities {
    fn resolve(&self, subjects: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.named_in(&subjects.concat())
    }

    fn has_certs(&self) -> bool {
        !self.0.is_empty()
    }
}

/// Accepts a server whose certificate was signed by a key with one of these fingerprints.
#[derive(Debug)]
struct Pinned(Vec<Fingerprint>, WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let mut roots = RootCertStore::empty();
        roots.add(
            chain
                .first()
                .ok_or(CertificateError::UnknownIssuer)?
                .clone(),
        )?;
        roots
            .roots
            .retain(|root| self.0.contains(&sha256(&root.subject_public_key_info)));
        verify_server_cert_signed_by_trust_anchor(&own.try_into()?, &roots, &[], now, self.1.all)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, own, signed, &self.1)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, own, signed, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_schemes()
    }
}

/// Opens TLS connections to a cluster's nodes.
#[derive(Clone)]
pub struct Dialer {
    connector: TlsConnector,
    name: ServerName<'static>,
    pub token: Option<AccessToken>,
}

impl Dialer {
    pub fn new(credential: Credential) -> Result<Self, Problem> {
        let (identities, token) = match credential {
            Credential::Secret(secret) => (Identities::new(&secret, &[])?, None),
            Credential::Token(token) => (Identities::default(), Some(token)),
        };
        let own = identities.0.iter().map(|(authority, _)| *authority);
        let pins: Vec<_> = own
            .chain(token.as_ref().map(|token| token.authority))
            .collect();
        let name = pins.iter().fold(SERVER_NAME.to_owned(), |name, pin| {
            format!("{}.{name}", label(pin))
        });

        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(tls_problem)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned(
                pins,
                provider().signature_verification_algorithms,
            )))
            .with_client_cert_resolver(Arc::new(identities));
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self {
            connector: Arc::new(config).into(),
            name: name.try_into().map_err(tls_problem)?,
            token,
        })
    }

    /// Resolves the address anew each time, so a name that has moved is followed.
    pub async fn dial(
        &self,
        address: &str,
        protocols: &[&[u8]],
    ) -> std::io::Result<TlsStream<TcpStream>> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        self.connector
            .with_alpn(protocols)
            .connect(self.name.clone(), socket)
            .await
    }
}

/// A node's side. `hosts` are the names and addresses under which programs such as curl may reach it.
///
/// A client without a certificate is let through the handshake, for tokens and health probes. The
/// server must check for a credential before it answers anything else.
pub fn server(secret: &Secret, hosts: &[String]) -> Result<Arc<ServerConfig>, Problem> {
    let identities = Identities::new(secret, hosts)?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        identities
            .0
            .iter()
            .filter_map(|(_, own)| own.cert.last().cloned()),
    );
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(tls_problem)?
        .with_client_cert_verifier(
            verifier
                .allow_unauthenticated()
                .build()
                .map_err(tls_problem)?,
        )
        .with_cert_resolver(Arc::new(identities));
    config.alpn_protocols = wire::CLIENT_PROTOCOLS
        .iter()
        .chain(wire::PEER_PROTOCOLS)
        .chain([&HTTP])
        .map(|protocol| protocol.to_vec())
        .collect();
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

/// The cryptography behind all of onecron's TLS.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, which docs/guarantees.md states"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn tls_problem(error: impl std::fmt::Display) -> Problem {
    Problem::new(
        format!("cannot set up TLS: {error}"),
        "this is a bug in onecron; please report it",
    )
}
