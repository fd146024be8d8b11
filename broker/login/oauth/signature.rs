//! Signing keys from PEM files, and the link between the token library and `ring`, which TLS already brings.

use std::path::Path;

use jsonwebtoken::crypto::{CryptoProvider, JwtVerifier, KeyUtils};
use jsonwebtoken::errors::{ErrorKind, Result};
use jsonwebtoken::signature::{self, Verifier};
use jsonwebtoken::{Algorithm, DecodingKey, DecodingKeyKind};
use ring::signature::{
    self as algorithms, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm,
};

use crate::tls::{self, PublicKey, TlsError};

static PROVIDER: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::InvalidAlgorithm.into()),
    verifier_factory: verifier,
    key_utils: KeyUtils::new_unimplemented(),
};

pub fn install() {
    // It fails only if it was done before.
    _ = PROVIDER.install_default();
}

/// From a public key or a certificate.
pub fn read_signing_key(file: &Path) -> std::result::Result<DecodingKey, TlsError> {
    Ok(match tls::public_key(file)? {
        PublicKey::Rsa(bytes) => DecodingKey::from_rsa_der(&bytes),
        PublicKey::Ecdsa(bytes) => DecodingKey::from_ec_der(&bytes),
        PublicKey::Ed25519(bytes) => DecodingKey::from_ed_der(&bytes),
    })
}

struct RingVerifier {
    algorithm: Algorithm,
    key: DecodingKey,
    scheme: Scheme,
}

enum Scheme {
    Rsa(&'static RsaParameters),
    Curve(&'static dyn VerificationAlgorithm),
}

/// There is no HMAC, so a public key can never be mistaken for a shared secret.
fn verifier(algorithm: &Algorithm, key: &DecodingKey) -> Result<Box<dyn JwtVerifier>> {
    let scheme = match algorithm {
        _ if !key.family().algorithms().contains(algorithm) => return Err(ErrorKind::InvalidAlgorithm.into()),
        Algorithm::RS256 => Scheme::Rsa(&algorithms::RSA_PKCS1_2048_8192_SHA256),
        Algorithm::RS384 => Scheme::Rsa(&algorithms::RSA_PKCS1_2048_8192_SHA384),
        Algorithm::RS512 => Scheme::Rsa(&algorithms::RSA_PKCS1_2048_8192_SHA512),
        Algorithm::PS256 => Scheme::Rsa(&algorithms::RSA_PSS_2048_8192_SHA256),
        Algorithm::PS384 => Scheme::Rsa(&algorithms::RSA_PSS_2048_8192_SHA384),
        Algorithm::PS512 => Scheme::Rsa(&algorithms::RSA_PSS_2048_8192_SHA512),
        Algorithm::ES256 => Scheme::Curve(&algorithms::ECDSA_P256_SHA256_FIXED),
        Algorithm::ES384 => Scheme::Curve(&algorithms::ECDSA_P384_SHA384_FIXED),
        Algorithm::EdDSA => Scheme::Curve(&algorithms::ED25519),
        _ => return Err(ErrorKind::InvalidAlgorithm.into()),
    };
    Ok(Box::new(RingVerifier { algorithm: *algorithm, key: key.clone(), scheme }))
}

impl Verifier<Vec<u8>> for RingVerifier {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> std::result::Result<(), signature::Error> {
        let by_bytes = |scheme, key: &[u8]| UnparsedPublicKey::new(scheme, key).verify(message, signature).is_ok();
        let is_good = match (&self.scheme, self.key.kind()) {
            (Scheme::Rsa(scheme), DecodingKeyKind::RsaModulusExponent { n, e }) => {
                // Some providers publish the modulus with the zero byte that DER would put in front.
                let n = n.strip_prefix(&[0]).unwrap_or(n);
                RsaPublicKeyComponents { n, e: &e[..] }.verify(scheme, message, signature).is_ok()
            }
            (Scheme::Rsa(scheme), DecodingKeyKind::SecretOrDer(key)) => by_bytes(*scheme as _, key),
            (Scheme::Curve(scheme), DecodingKeyKind::SecretOrDer(key)) => by_bytes(*scheme, key),
            (Scheme::Curve(_), DecodingKeyKind::RsaModulusExponent { .. }) => false,
        };
        if is_good { Ok(()) } else { Err(signature::Error::new()) }
    }
}

impl JwtVerifier for RingVerifier {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }
}
