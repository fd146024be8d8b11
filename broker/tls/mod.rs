//! TLS: the settings of a listener, the files that they name, and keeping up with those files as they are renewed.

mod acceptor;
mod certificate;
mod client;
mod names;
mod pem;
mod session;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::server::{VerifierBuilderError, WebPkiClientVerifier};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, CipherSuite, RootCertStore, ServerConfig, SupportedProtocolVersion, version};

pub use self::acceptor::Acceptor;
use self::certificate::Certificate;
pub use self::client::ClientTlsSettings;
pub use self::names::{AlternativeKind, CertificateName, NameSource};
pub use self::pem::{PublicKey, public_key};
pub use self::session::TlsSession;
use crate::logging::Secret;

static VERSIONS: [(&str, &SupportedProtocolVersion); 2] = [("tlsv1.3", &version::TLS13), ("tlsv1.2", &version::TLS12)];

/// By OpenSSL's names. rabbitmq.conf may use those, or the standard ones, which are also rustls's.
const CIPHERS: [(&str, CipherSuite); 9] = [
    ("TLS_AES_256_GCM_SHA384", CipherSuite::TLS13_AES_256_GCM_SHA384),
    ("TLS_AES_128_GCM_SHA256", CipherSuite::TLS13_AES_128_GCM_SHA256),
    ("TLS_CHACHA20_POLY1305_SHA256", CipherSuite::TLS13_CHACHA20_POLY1305_SHA256),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-ECDSA-AES128-GCM-SHA256", CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
    ("ECDHE-RSA-AES256-GCM-SHA384", CipherSuite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-RSA-AES128-GCM-SHA256", CipherSuite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-RSA-CHACHA20-POLY1305", CipherSuite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
];

#[expect(deprecated, reason = "only for its lack of post-quantum key exchange; it is far smaller than aws-lc")]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// The moment that is `count` days, weeks, months or years from now, as the time since the Unix epoch.
pub fn expiry_horizon(count: u32, unit: &str) -> Result<Duration, String> {
    let hours = match &*unit.to_ascii_lowercase() {
        "days" => 24,
        "weeks" => 7 * 24,
        "months" => 365 * 24 / 12,
        "years" => 365 * 24,
        _ => return Err(format!("the unit is days, weeks, months or years, not '{unit}'")),
    };
    Ok(UNIX_EPOCH.elapsed().unwrap_or_default() + Duration::from_secs(hours * 3600) * count)
}

pub fn offers_version(name: &str) -> bool {
    VERSIONS.iter().any(|&(known, _)| known == name)
}

pub fn offers_cipher(name: &str) -> bool {
    cipher(name).is_some()
}

fn cipher(name: &str) -> Option<CipherSuite> {
    CIPHERS.iter().find(|&&(known, suite)| known == name || suite.as_str() == Some(name)).map(|&(_, suite)| suite)
}

#[derive(Clone, Debug, PartialEq)]
pub struct TlsSettings {
    pub certificate: Option<PathBuf>,
    /// `None` means that the key is in the certificate's file.
    pub key: Option<PathBuf>,
    /// For a key that is encrypted.
    pub password: Option<Secret>,
    pub authorities: Option<PathBuf>,
    pub verify_peer: bool,
    /// With `verify_peer`: refuse a client that shows no certificate.
    pub require_peer: bool,
    /// Empty allows all, as does an empty `ciphers`.
    pub versions: BTreeSet<String>,
    pub ciphers: BTreeSet<String>,
}

impl Default for TlsSettings {
    fn default() -> Self {
        Self {
            certificate: None,
            key: None,
            password: None,
            authorities: None,
            verify_peer: false,
            require_peer: true,
            versions: BTreeSet::new(),
            ciphers: BTreeSet::new(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("a TLS listener needs a certificate; set ssl_options.certfile, or management.ssl.certfile for HTTPS alone")]
    NoCertificate,
    #[error("verify_peer needs the authorities that sign clients' certificates; set cacertfile")]
    NoAuthorities,
    #[error("cannot read {what} in PEM form from {}: {cause}", file.display())]
    Unreadable { what: &'static str, file: PathBuf, cause: String },
    #[error("the key in {} is not that of the certificate in {}", key.display(), certificate.display())]
    WrongKey { key: PathBuf, certificate: PathBuf },
    #[error("cannot check clients against cacertfile: {0}")]
    Verifier(#[from] VerifierBuilderError),
    #[error("the TLS certificate, key, versions and ciphers do not work together: {0}")]
    Unusable(#[from] rustls::Error),
}

impl TlsSettings {
    /// Reads the files, and also says when the first of the certificates that are sent expires.
    /// `protocols` are the names offered by ALPN, if any.
    fn server_config(&self, protocols: &[&str]) -> Result<(ServerConfig, Duration), TlsError> {
        let mut provider = provider();
        if !self.ciphers.is_empty() {
            provider.cipher_suites.retain(|suite| self.ciphers.iter().any(|name| cipher(name) == Some(suite.suite())));
        }
        let provider = Arc::new(provider);
        let versions = VERSIONS.iter().filter(|(name, _)| self.versions.is_empty() || self.versions.contains(*name));
        let (identity, expires_at) = self.identity(&provider)?;
        let mut config = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions.map(|&(_, version)| version).collect::<Vec<_>>())?
            .with_client_cert_verifier(self.client_verifier(provider)?)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        Ok((config, expires_at))
    }

    /// The key, and the certificate with the intermediates that either file has for it.
    fn identity(&self, provider: &CryptoProvider) -> Result<(CertifiedKey, Duration), TlsError> {
        let certificate_file = self.certificate.as_deref().ok_or(TlsError::NoCertificate)?;
        let key_file = self.key.as_deref().unwrap_or(certificate_file);
        let mut chain = pem::certificates(certificate_file)?;
        let key = provider.key_provider.load_private_key(pem::private_key(key_file, self.password.as_ref())?)?;
        // rustls has this check too, but it refuses an X.509 version 1 certificate, which clients may well accept.
        if key.public_key().is_some_and(|public| !chain[0].certifies(&public)) {
            return Err(TlsError::WrongKey { key: key_file.into(), certificate: certificate_file.into() });
        }
        let mut spare = self.authorities.as_deref().map(pem::certificates).transpose()?.unwrap_or_default();
        spare.retain(|one| !one.has_issued(one) && chain.iter().all(|sent| sent.der != one.der));
        while let Some(index) = spare.iter().position(|one| chain.iter().any(|sent| one.has_issued(sent))) {
            chain.push(spare.remove(index));
        }
        let expires_at = chain.iter().map(Certificate::expires_at).min().unwrap_or_default();
        Ok((CertifiedKey::new(chain.into_iter().map(|one| one.der).collect(), key), expires_at))
    }

    fn client_verifier(&self, provider: Arc<CryptoProvider>) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
        if !self.verify_peer {
            return Ok(WebPkiClientVerifier::no_client_auth());
        }
        let mut roots = RootCertStore::empty();
        for authority in pem::certificates(self.authorities.as_deref().ok_or(TlsError::NoAuthorities)?)? {
            roots.add(authority.der)?;
        }
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
        Ok(if self.require_peer { verifier } else { verifier.allow_unauthenticated() }.build()?)
    }
}
