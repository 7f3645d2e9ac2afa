//! The certificates that callers over HTTP are shown.

use std::{net::TcpStream, sync::Arc};

use onecron_link::trust;
use onecron_tests::*;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, SignatureScheme,
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, pem::PemObject},
};

#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Curl,
    /// Like Java 11, it has no Ed25519.
    Browser,
}

fn connects(cluster: &Cluster, caller: Caller, name: &str, authorities: &str) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten(),
    );
    let usual = trust::provider().signature_verification_algorithms;
    let known = usual
        .mapping
        .iter()
        .filter(|(scheme, _)| caller == Caller::Curl || *scheme != SignatureScheme::ED25519);
    let provider = CryptoProvider {
        signature_verification_algorithms: WebPkiSupportedAlgorithms {
            mapping: Vec::from_iter(known.copied()).leak(),
            ..usual
        },
        ..CryptoProvider::clone(&trust::provider())
    };

    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
    let mut tls = ClientConnection::new(config, name.to_owned().try_into().unwrap()).unwrap();
    tls.complete_io(&mut TcpStream::connect(cluster.address(1)).unwrap())
        .is_ok()
}

#[test]
fn a_browser_connects_under_an_extra_name_and_an_earlier_ca_file_still_works() {
    let cluster = Setup::flags("--tls-name onecron.infra.svc,*.cron.example").start("");
    let (whole, earlier) = (cluster.ok("ca"), cluster.secret().authorities().unwrap());
    assert_eq!(
        cluster.api(2, &cluster.token("read")).get("/v1/ca").body,
        whole
    );

    for name in ["onecron.infra.svc", "a.cron.example", "localhost"] {
        assert!(connects(&cluster, Caller::Browser, name, &whole), "{name}");
        assert!(connects(&cluster, Caller::Curl, name, &whole), "{name}");
        assert!(connects(&cluster, Caller::Curl, name, &earlier), "{name}");
    }
    assert!(!connects(&cluster, Caller::Browser, "localhost", &earlier));
    assert!(!connects(
        &cluster,
        Caller::Browser,
        "other.example",
        &whole
    ));
}

#[test]
fn the_operators_certificate_serves_its_own_names_and_is_renewed_without_a_restart() {
    let mut cluster = Setup::flags("--tls-cert cert.pem --tls-key key.pem").prepare("");
    let issue = |cluster: &Cluster| {
        let own = rcgen::generate_simple_self_signed(["cron.example".to_owned()]).unwrap();
        cluster.write(
            "cert.pem",
            &format!("\u{feff}{}", own.cert.pem().replace('\n', "\r\n")),
        );
        cluster.write("key.pem", &own.signing_key.serialize_pem());
        own.cert.pem()
    };

    let unpaired = issue(&cluster);
    issue(&cluster);
    for (text, words) in [
        (&*unpaired, "key.pem: it cannot be used with cert.pem"),
        ("", "cert.pem: it has no certificate"),
    ] {
        cluster.write("cert.pem", text);
        Ran::of(&mut cluster.serve(1)).expect(1, words);
        assert!(!cluster.path("data1").exists());
    }

    let first = issue(&cluster);
    cluster.start_all();
    assert!(connects(&cluster, Caller::Browser, "cron.example", &first));
    assert!(connects(
        &cluster,
        Caller::Curl,
        "localhost",
        &cluster.ok("ca")
    ));
    cluster.cli_as(&cluster.token("read"), "jobs").expect(0, "");

    let renewed = issue(&cluster);
    wait("it has the new one", || {
        connects(&cluster, Caller::Curl, "cron.example", &renewed)
    });
}
