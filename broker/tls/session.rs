//! What a TLS handshake settled, in the words of RabbitMQ's listings.

use std::time::UNIX_EPOCH;

use tokio_rustls::rustls::{CommonState, ProtocolVersion};

use super::CIPHERS;
use super::certificate::Certificate;
use super::names::distinguished_name;

#[derive(Default)]
pub struct TlsSession {
    pub protocol: &'static str,
    pub key_exchange: &'static str,
    pub cipher: &'static str,
    /// These three are empty if the client showed no certificate.
    pub peer_subject: String,
    pub peer_issuer: String,
    pub peer_validity: String,
}

impl TlsSession {
    pub fn of(state: &CommonState) -> Self {
        let negotiated = state.negotiated_cipher_suite().map(|suite| suite.suite());
        let suite = CIPHERS.iter().find(|(_, suite)| Some(*suite) == negotiated).map_or("", |(name, _)| name);
        let part = |parts: &[(&str, &'static str)]| {
            parts.iter().find(|(mark, _)| suite.contains(mark)).map_or("", |(_, name)| name)
        };
        let mut session = Self {
            protocol: if state.protocol_version() == Some(ProtocolVersion::TLSv1_3) { "tlsv1.3" } else { "tlsv1.2" },
            key_exchange: part(&[("TLS_", "any"), ("-ECDSA-", "ecdhe_ecdsa"), ("-RSA-", "ecdhe_rsa")]),
            cipher: part(&[("CHACHA20", "chacha20_poly1305"), ("128", "aes_128_gcm"), ("256", "aes_256_gcm")]),
            ..Self::default()
        };
        if let Some([own, ..]) = state.peer_certificates()
            && let Ok(certificate) = Certificate::parse(own.clone())
        {
            let (fields, validity) = (certificate.fields(), certificate.fields().validity());
            let [from, to] = [validity.not_before, validity.not_after]
                .map(|time| humantime::format_rfc3339_seconds(UNIX_EPOCH + time.to_unix_duration()));
            session.peer_subject = distinguished_name(fields.subject()).unwrap_or_default();
            session.peer_issuer = distinguished_name(fields.issuer()).unwrap_or_default();
            session.peer_validity = format!("{from} - {to}");
        }
        session
    }
}
