//! The TLS side of one listener, whose certificates can be replaced while it runs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{self, CertificateError, ServerConfig};
use tokio_rustls::server::TlsStream;

use super::{TlsError, TlsSettings};

pub struct Acceptor {
    settings: TlsSettings,
    /// The names offered by ALPN, if any.
    protocols: &'static [&'static str],
    in_service: Mutex<Arc<ServerConfig>>,
    expires_at: Mutex<Duration>,
    /// A digest of the files as they were last read, whether or not they were good.
    last_read: Mutex<[u8; 32]>,
}

impl Acceptor {
    pub fn new(settings: &TlsSettings, protocols: &'static [&'static str]) -> Result<Self, TlsError> {
        let last_read = digest_of_files(settings).into();
        let (config, expires_at) = settings.server_config(protocols)?;
        let (in_service, expires_at) = (Arc::new(config).into(), expires_at.into());
        Ok(Self { settings: settings.clone(), protocols, in_service, expires_at, last_read })
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let config = self.in_service.lock().clone();
        TlsAcceptor::from(config).accept(stream).await.map_err(explain)
    }

    /// When the first of the certificates in service expires, as the time since the Unix epoch.
    pub fn expires_at(&self) -> Duration {
        *self.expires_at.lock()
    }

    /// It goes by their content, since renewal tools replace files and links in ways that can keep a file's time.
    pub fn have_files_changed(&self) -> bool {
        digest_of_files(&self.settings) != *self.last_read.lock()
    }

    /// Reads the files again, for new connections. After an error the old certificates stay in service.
    pub fn reload(&self) -> Result<(), TlsError> {
        // The digest comes first, so that a file that changes meanwhile is read once more.
        *self.last_read.lock() = digest_of_files(&self.settings);
        let (config, expires_at) = self.settings.server_config(self.protocols)?;
        *self.expires_at.lock() = expires_at;
        *self.in_service.lock() = config.into();
        Ok(())
    }
}

fn digest_of_files(settings: &TlsSettings) -> [u8; 32] {
    let mut digest = Sha256::new();
    for file in [&settings.certificate, &settings.key, &settings.authorities].into_iter().flatten() {
        digest.update(std::fs::read(file).unwrap_or_default());
    }
    digest.finalize().into()
}

/// Says what to do about the one refusal that other brokers would not make.
fn explain(error: io::Error) -> io::Error {
    if let Some(rustls::Error::InvalidCertificate(CertificateError::Other(cause))) =
        error.get_ref().and_then(|inner| inner.downcast_ref())
        && let Some(webpki::Error::UnsupportedCertVersion) = cause.0.downcast_ref()
    {
        return io::Error::other(
            "the client's certificate is X.509 version 1, and only version 3 is accepted; sign it again with an \
             extension, as in `openssl x509 -req -extfile <(echo extendedKeyUsage=clientAuth) ...`",
        );
    }
    error
}
