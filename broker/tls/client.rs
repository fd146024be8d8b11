//! The client side of TLS, for the services that the broker asks about logins.

use std::path::PathBuf;
use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::{TlsError, pem, provider};
use crate::logging::Secret;

#[derive(Clone, Debug, Default)]
pub struct ClientTlsSettings {
    /// `None` means the system's authorities.
    pub authorities: Option<PathBuf>,
    /// `verify_none`: any certificate is taken.
    pub trusts_anyone: bool,
    /// The broker's own, for a service that asks for one.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub password: Option<Secret>,
}

impl ClientTlsSettings {
    pub fn client_config(&self) -> Result<ClientConfig, TlsError> {
        let provider = provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let builder = if self.trusts_anyone {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer(algorithms)))
        } else {
            builder.with_root_certificates(self.roots()?)
        };
        let Some(file) = &self.certificate else { return Ok(builder.with_no_client_auth()) };
        let chain = pem::certificates(file)?.into_iter().map(|one| one.der).collect();
        let key = pem::private_key(self.key.as_ref().unwrap_or(file), self.password.as_ref())?;
        Ok(builder.with_client_auth_cert(chain, key)?)
    }

    fn roots(&self) -> Result<RootCertStore, TlsError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authorities {
            Some(file) => pem::certificates(file)?.into_iter().map(|one| one.der).collect(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        Ok(roots)
    }
}

/// Checks only that the server holds the key of whichever certificate it shows.
#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
