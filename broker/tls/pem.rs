//! Reading certificates and keys from PEM files.

use std::error::Error;
use std::path::Path;

use pkcs8::EncryptedPrivateKeyInfoRef;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::{rfc5912, rfc8410};
use x509_cert::spki::SubjectPublicKeyInfoOwned;

use super::TlsError;
use super::certificate::Certificate;
use crate::logging::Secret;

/// Every certificate in the file, of which there is at least one.
pub fn certificates(file: &Path) -> Result<Vec<Certificate>, TlsError> {
    read(file, "a certificate", |text| {
        let found = CertificateDer::pem_slice_iter(text.as_bytes()).map(|der| Ok(Certificate::parse(der?)?));
        let found: Vec<_> = found.collect::<Result<_, Box<dyn Error>>>()?;
        if found.is_empty() { Err("it has none".into()) } else { Ok(found) }
    })
}

pub fn private_key(file: &Path, password: Option<&Secret>) -> Result<PrivateKeyDer<'static>, TlsError> {
    const BEGIN: &str = "-----BEGIN ENCRYPTED PRIVATE KEY-----";
    const END: &str = "-----END ENCRYPTED PRIVATE KEY-----";
    read(file, "a private key", |text| {
        if text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err("it is encrypted in OpenSSL's old format; convert it with `openssl pkcs8 -topk8`".into());
        }
        let Some(start) = text.find(BEGIN) else { return Ok(PrivateKeyDer::from_pem_slice(text.as_bytes())?) };
        let password = password.ok_or("it is encrypted; set the password beside keyfile")?;
        let section = text[start..].split_inclusive(END).next().unwrap_or_default();
        let (_, encrypted) = pkcs8::Document::from_pem(section)?;
        let key = EncryptedPrivateKeyInfoRef::try_from(encrypted.as_bytes())?.decrypt(&password.0);
        let key = key.map_err(|_| "the password is wrong, or the key is not encrypted with AES")?;
        Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
    })
}

/// Each is in the form that `ring` takes.
pub enum PublicKey {
    Rsa(Vec<u8>),
    Ecdsa(Vec<u8>),
    Ed25519(Vec<u8>),
}

/// From a file that has either a public key or a certificate.
pub fn public_key(file: &Path) -> Result<PublicKey, TlsError> {
    read(file, "a public key or a certificate", |text| {
        let info = if text.contains("BEGIN RSA PUBLIC KEY") {
            return Ok(PublicKey::Rsa(pkcs8::Document::from_pem(text.trim())?.1.into_vec()));
        } else if let Ok(der) = CertificateDer::from_pem_slice(text.as_bytes()) {
            Certificate::parse(der)?.fields().subject_public_key_info().clone()
        } else {
            SubjectPublicKeyInfoOwned::from_der(&SubjectPublicKeyInfoDer::from_pem_slice(text.as_bytes())?)?
        };
        let bytes = info.subject_public_key.raw_bytes().to_vec();
        match info.algorithm.oid {
            rfc5912::RSA_ENCRYPTION => Ok(PublicKey::Rsa(bytes)),
            rfc5912::ID_EC_PUBLIC_KEY => Ok(PublicKey::Ecdsa(bytes)),
            rfc8410::ID_ED_25519 => Ok(PublicKey::Ed25519(bytes)),
            _ => Err("it is not an RSA, ECDSA or Ed25519 key".into()),
        }
    })
}

fn read<T>(
    file: &Path,
    what: &'static str,
    parse: impl FnOnce(&str) -> Result<T, Box<dyn Error>>,
) -> Result<T, TlsError> {
    // A byte-order mark would hide the file's first item from the parser.
    let parse = |bytes: Vec<u8>| parse(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'));
    let parsed = std::fs::read(file).map_err(Box::from).and_then(parse);
    parsed.map_err(|cause| TlsError::Unreadable { what, file: file.into(), cause: cause.to_string() })
}
