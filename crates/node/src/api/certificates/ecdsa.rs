//! A second authority from the cluster secret, with a P-256 key, for callers that have no Ed25519.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use onecron_link::{
    Secret, Uptime,
    trust::{self, tls_problem},
};
use onecron_protocol::Problem;
use p256::ecdsa::{Signature, signature::Signer};
use parking_lot::Mutex;
use rcgen::{
    CertifiedIssuer, ExtendedKeyUsagePurpose, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
    PublicKeyData, SignatureAlgorithm, SigningKey,
};
use rustls::sign::CertifiedKey;

/// Apple's systems refuse a server's certificate that is valid for over 825 days.
const VALID_EACH_WAY: Duration = Duration::from_hours(365 * 24);
const RENEWAL_PAUSE: Duration = Duration::from_hours(24);

/// Ring cannot make a P-256 key from a seed. These signatures are also deterministic, so every node prints the
/// same authority.
pub(super) struct SeededKey {
    key: p256::ecdsa::SigningKey,
    public: Box<[u8]>,
}

impl PublicKeyData for SeededKey {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

impl SigningKey for SeededKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let signature: Signature = self.key.sign(message);
        Ok(signature.to_der().as_bytes().into())
    }
}

pub(super) fn authority(secret_line: &str) -> Result<CertifiedIssuer<'static, SeededKey>, Problem> {
    let mut seed = trust::seed_from(secret_line, b"ecdsa certificate authority 1")?;
    // Without its highest bit it is below the order of the curve.
    seed[0] &= 0x7f;
    let key = p256::ecdsa::SigningKey::from_slice(&seed).map_err(tls_problem)?;
    let public: Box<[u8]> = key.verifying_key().to_sec1_point(false).as_bytes().into();

    let label = u64::from_be_bytes(std::array::from_fn(|index| public[1 + index]));
    let params = trust::params_of_authority(format!("onecron cluster {label:016x} (ECDSA)"))?;
    CertifiedIssuer::self_signed(params, SeededKey { key, public }).map_err(tls_problem)
}

/// A node's own. It is made when first asked for.
pub(super) struct Certificate {
    secret: Secret,
    hosts: Vec<String>,
    issued: Mutex<Option<(Uptime, Arc<CertifiedKey>)>>,
}

impl Certificate {
    pub(super) fn new(secret: &Secret, hosts: Vec<String>) -> Self {
        Self {
            secret: secret.clone(),
            hosts,
            issued: Mutex::default(),
        }
    }

    pub(super) fn current(&self) -> Result<Arc<CertifiedKey>, Problem> {
        let mut issued = self.issued.lock();
        if let Some((at, certificate)) = &*issued
            && at.elapsed() < RENEWAL_PAUSE
        {
            return Ok(certificate.clone());
        }
        Ok(issued.insert((Uptime::now(), self.issue()?)).1.clone())
    }

    fn issue(&self) -> Result<Arc<CertifiedKey>, Problem> {
        let issuer = authority(self.secret.lines().next().unwrap_or_default())?;
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(tls_problem)?;

        let mut params = trust::params_of_node(&self.hosts)?;
        let now = SystemTime::now();
        (params.not_before, params.not_after) =
            ((now - VALID_EACH_WAY).into(), (now + VALID_EACH_WAY).into());
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&key, &issuer).map_err(tls_problem)?;
        trust::with_key(vec![certificate.into()], &key)
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Certificate")
            .field(&self.hosts)
            .finish_non_exhaustive()
    }
}
