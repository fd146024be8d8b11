//! The broker that a URL names, and how to reach it.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use url::Url;

use super::error::{Error, Result};
use crate::input;

pub trait Socket: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

pub struct Target {
    address: String,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    pub user: String,
    pub password: String,
    pub vhost: String,
    /// How long to wait for an answer.
    pub patience: Duration,
}

impl Target {
    /// Reads RabbitMQ's URI format. Errors never quote the URL, which may hold a password.
    pub fn parse(url: &str, default_vhost: &str, patience: Duration) -> Result<Self> {
        let url = Url::parse(url).map_err(bad_url)?;
        let host = url.host_str().filter(|host| !host.is_empty()).unwrap_or("localhost");
        let (port, tls) = match url.scheme() {
            "amqp" if url.query().is_some() => return Err(bad_url("only amqps:// takes parameters")),
            "amqp" => (5672, None),
            "amqps" => {
                let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(bad_url)?;
                (5671, Some((connector(&url)?, name)))
            }
            _ => return Err(bad_url("it must start with amqp:// or amqps://")),
        };
        let decoded = |text: &str, default: &str| match text {
            "" => Ok(default.to_owned()),
            text => percent_decode_str(text).decode_utf8().map(String::from).map_err(bad_url),
        };
        let vhost = decoded(url.path().strip_prefix('/').unwrap_or_default(), default_vhost)?;
        if vhost.len() > usize::from(u8::MAX) {
            return Err(bad_url("its vhost is longer than 255 bytes"));
        }
        Ok(Self {
            address: format!("{host}:{}", url.port().unwrap_or(port)),
            tls,
            user: decoded(url.username(), "guest")?,
            password: decoded(url.password().unwrap_or_default(), "guest")?,
            vhost,
            patience,
        })
    }

    pub async fn dial(&self) -> Result<Box<dyn Socket>> {
        let address = || self.address.clone();
        let connected = TcpStream::connect(&self.address).await;
        let tcp = connected.map_err(|cause| Error::Unreachable { address: address(), cause })?;
        tcp.set_nodelay(true)?;
        let Some((connector, name)) = &self.tls else { return Ok(Box::new(tcp)) };
        let tls = connector.connect(name.clone(), tcp).await;
        Ok(Box::new(tls.map_err(|cause| Error::Tls { address: address(), cause })?))
    }
}

fn connector(url: &Url) -> Result<TlsConnector> {
    let (mut authorities, mut chain, mut key) = (None, None, None);
    for (parameter, path) in url.query_pairs() {
        let unreadable = |cause| Error::Usage(format!("cannot read the {parameter} {path:?}: {cause}"));
        let text = || input::pem(&*path).map_err(pem::Error::Io);
        let certificates = || CertificateDer::pem_slice_iter(&text()?).collect::<Result<Vec<_>, _>>();
        match &*parameter {
            "cacertfile" => authorities = Some(certificates().map_err(unreadable)?),
            "certfile" => chain = Some(certificates().map_err(unreadable)?),
            "keyfile" => key = Some(text().and_then(|text| PrivateKeyDer::from_pem_slice(&text)).map_err(unreadable)?),
            _ => return Err(bad_url("the only parameters are cacertfile, certfile and keyfile")),
        }
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs));
    if roots.is_empty() {
        return Err(bad_url("found no certificate to trust; name a PEM file with ?cacertfile="));
    }
    #[expect(deprecated, reason = "the broker's provider, deprecated only for its lack of post-quantum key exchange")]
    let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(bad_url)?.with_root_certificates(roots);
    let config = match (chain, key) {
        (Some(chain), Some(key)) => builder.with_client_auth_cert(chain, key).map_err(bad_url)?,
        (None, None) => builder.with_no_client_auth(),
        _ => return Err(bad_url("certfile and keyfile go together")),
    };
    Ok(Arc::new(config).into())
}

fn bad_url(cause: impl Display) -> Error {
    Error::Usage(format!("bad broker URL: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_decoded_and_have_defaults() {
        for (url, expected) in [
            ("amqp://host", ["host:5672", "guest", "guest", "/"]),
            ("AMQP://a%40b:p%2Fw@[::1]:7/%2Fv", ["[::1]:7", "a@b", "p/w", "/v"]),
        ] {
            let target = Target::parse(url, "/", Duration::MAX).unwrap();
            assert_eq!([target.address, target.user, target.password, target.vhost], expected);
        }
    }

    #[test]
    fn errors_leave_out_the_password() {
        for url in ["http://u:secret@host", "amqp://u:secret@host:x", "amqps://u:secret@host?secret"] {
            assert!(!Target::parse(url, "/", Duration::MAX).err().unwrap().to_string().contains("secret"));
        }
    }
}
