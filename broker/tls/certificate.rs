//! What an X.509 certificate says. Checking signatures is left to rustls.

use std::time::Duration;

use tokio_rustls::rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use x509_cert::certificate::{CertificateInner, Raw, TbsCertificateInner};
use x509_cert::der::{self, Decode};
use x509_cert::spki::SubjectPublicKeyInfoOwned;

pub struct Certificate {
    pub der: CertificateDer<'static>,
    /// Read without RFC 5280's further rules, which certificates in real use break.
    parsed: CertificateInner<Raw>,
}

impl Certificate {
    pub fn parse(der: CertificateDer<'static>) -> der::Result<Self> {
        Ok(Self { parsed: CertificateInner::from_der(&der)?, der })
    }

    pub fn fields(&self) -> &TbsCertificateInner<Raw> {
        self.parsed.tbs_certificate()
    }

    /// As the time since the Unix epoch.
    pub fn expires_at(&self) -> Duration {
        self.fields().validity().not_after.to_unix_duration()
    }

    /// Whether `other` names this certificate's subject as its issuer.
    pub fn has_issued(&self, other: &Self) -> bool {
        self.fields().subject() == other.fields().issuer()
    }

    pub fn certifies(&self, key: &SubjectPublicKeyInfoDer) -> bool {
        let own = &self.fields().subject_public_key_info().subject_public_key;
        SubjectPublicKeyInfoOwned::from_der(key).is_ok_and(|key| key.subject_public_key == *own)
    }
}
