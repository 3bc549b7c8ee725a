//! The two sides of an opened TLS connection: whom the jail trusts, and whom the launcher does.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use subjail_policy::Host;
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// The variables by which common clients are told which authorities to trust.
pub(super) const BUNDLE_VARIABLES: &[&str] = &[
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// The system's authorities, and those that the user's variables name.
static TRUSTED: LazyLock<BTreeSet<Vec<u8>>> = LazyLock::new(|| {
    let system = rustls_native_certs::load_native_certs();
    system.errors.iter().for_each(|error| log::debug!("an authority was not read: {error}"));
    let files: BTreeSet<_> = BUNDLE_VARIABLES.iter().filter_map(std::env::var_os).collect();
    let named = files.into_iter().flat_map(CertificateDer::pem_file_iter).flatten().flatten();
    system.certs.into_iter().chain(named).map(|certificate| certificate.to_vec()).collect()
});

pub(super) struct Certificates {
    pub bundle: String,
    pub towards_jail: TlsAcceptor,
    pub towards_server: TlsConnector,
}

impl Certificates {
    /// Makes an authority, has it certify `hosts`, and forgets its key.
    pub fn new(hosts: &[&Host]) -> Result<Self, Box<dyn std::error::Error>> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "subjail, for one run");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut names: BTreeSet<_> = hosts.iter().map(|host| bare_name(host)).collect();
        if hosts.iter().any(|host| host.is_loopback()) {
            names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
        }
        let mut server = CertificateParams::new(Vec::from_iter(names))?;
        server.distinguished_name.push(DnType::CommonName, "subjail");
        // Python's strict checks want these.
        server.use_authority_key_identifier_extension = true;
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let chain = vec![server.signed_by(&key, &authority)?.der().clone()];

        #[expect(deprecated, reason = "the post-quantum provider is a large C library")]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let mut towards_jail = ServerConfig::builder_with_provider(ring.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        towards_jail.alpn_protocols = vec![b"http/1.1".into()];
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(TRUSTED.iter().map(|der| CertificateDer::from(&der[..])));
        let towards_server = ClientConfig::builder_with_provider(ring)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();

        let trusted = TRUSTED.iter().map(Vec::as_slice);
        Ok(Self {
            bundle: [&authority.der()[..]].into_iter().chain(trusted).map(pem).collect(),
            towards_jail: Arc::new(towards_jail).into(),
            towards_server: Arc::new(towards_server).into(),
        })
    }
}

/// As a certificate spells it: an IPv6 address has no brackets.
pub(super) fn bare_name(host: &Host) -> String {
    match host {
        Host::Name(name) => name.clone(),
        Host::Address(address) => address.to_string(),
    }
}

fn pem(der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
