//! The server side of TLS, from the `ssl_options` settings.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::server::{VerifierBuilderError, WebPkiClientVerifier};
use tokio_rustls::rustls::{self, CipherSuite, RootCertStore, ServerConfig, SupportedProtocolVersion, version};

static VERSIONS: [(&str, &SupportedProtocolVersion); 2] = [("tlsv1.3", &version::TLS13), ("tlsv1.2", &version::TLS12)];

/// By OpenSSL's names, which rabbitmq.conf uses.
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

pub fn offers_version(name: &str) -> bool {
    VERSIONS.iter().any(|&(known, _)| known == name)
}

pub fn offers_cipher(name: &str) -> bool {
    CIPHERS.iter().any(|&(known, _)| known == name)
}

#[derive(Clone, Debug, PartialEq)]
pub struct TlsSettings {
    pub certificate: Option<PathBuf>,
    /// `None` means that the key is in the certificate's file.
    pub key: Option<PathBuf>,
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
    #[error("cannot read {what} in PEM form from {}: {source}", file.display())]
    Unreadable { what: &'static str, file: PathBuf, source: pem::Error },
    #[error("cannot check clients against cacertfile: {0}")]
    Verifier(#[from] VerifierBuilderError),
    #[error("the TLS certificate, key, versions and ciphers do not work together: {0}")]
    Unusable(#[from] rustls::Error),
}

impl TlsSettings {
    /// Reads the files. `protocols` are the names offered by ALPN, if any.
    pub fn acceptor(&self, protocols: &[&str]) -> Result<TlsAcceptor, TlsError> {
        let certificate = self.certificate.as_deref().ok_or(TlsError::NoCertificate)?;
        let chain = certificates(certificate)?;
        let key = self.key.as_deref().unwrap_or(certificate);
        let key = read(key, "an unencrypted private key", PrivateKeyDer::from_pem_slice)?;

        let mut provider = provider();
        let suites = chosen(&CIPHERS, &self.ciphers);
        provider.cipher_suites.retain(|suite| suites.contains(&suite.suite()));
        let provider = Arc::new(provider);
        let mut config = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&chosen(&VERSIONS, &self.versions))?
            .with_client_cert_verifier(self.client_verifier(provider)?)
            .with_single_cert(chain, key)?;
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        Ok(Arc::new(config).into())
    }

    fn client_verifier(&self, provider: Arc<CryptoProvider>) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
        if !self.verify_peer {
            return Ok(WebPkiClientVerifier::no_client_auth());
        }
        let mut roots = RootCertStore::empty();
        for authority in certificates(self.authorities.as_deref().ok_or(TlsError::NoAuthorities)?)? {
            roots.add(authority)?;
        }
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
        Ok(if self.require_peer { verifier } else { verifier.allow_unauthenticated() }.build()?)
    }
}

fn chosen<T: Copy>(all: &[(&str, T)], names: &BTreeSet<String>) -> Vec<T> {
    all.iter().filter(|(name, _)| names.is_empty() || names.contains(*name)).map(|&(_, item)| item).collect()
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    read(file, "a certificate", |text| {
        let found: Vec<_> = CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>()?;
        if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) }
    })
}

fn read<T>(file: &Path, what: &'static str, parse: fn(&[u8]) -> Result<T, pem::Error>) -> Result<T, TlsError> {
    // A byte-order mark would hide the file's first item from the parser.
    let parse = |text: Vec<u8>| parse(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text));
    let parsed = std::fs::read(file).map_err(pem::Error::Io).and_then(parse);
    parsed.map_err(|source| TlsError::Unreadable { what, file: file.into(), source })
}
