//! Passwords: what a new one must be like, and RabbitMQ's hash, which is four bytes of salt and then the digest of
//! salt and password.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::Md5;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use super::Pattern;

const SALT_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HashAlgorithm {
    #[default]
    Sha256,
    Sha512,
    Md5,
}

impl HashAlgorithm {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Sha256 => "rabbit_password_hashing_sha256",
            Self::Sha512 => "rabbit_password_hashing_sha512",
            Self::Md5 => "rabbit_password_hashing_md5",
        }
    }

    fn salted(self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        fn with<D: Digest>(salt: &[u8], password: &[u8]) -> Vec<u8> {
            [salt, &D::new().chain_update(salt).chain_update(password).finalize()].concat()
        }
        match self {
            Self::Sha256 => with::<Sha256>(salt, password),
            Self::Sha512 => with::<Sha512>(salt, password),
            Self::Md5 => with::<Md5>(salt, password),
        }
    }
}

impl FromStr for HashAlgorithm {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().trim_start_matches("rabbit_password_hashing_") {
            "sha256" => Ok(Self::Sha256),
            "sha512" => Ok(Self::Sha512),
            "md5" => Ok(Self::Md5),
            _ => Err(format!("{text:?} is not a known password hash; use sha256, sha512 or md5")),
        }
    }
}

/// The default is no password at all, which nothing matches.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PasswordHash {
    algorithm: HashAlgorithm,
    salted: Vec<u8>,
}

impl PasswordHash {
    pub fn new(algorithm: HashAlgorithm, password: &[u8]) -> Self {
        let mut salt = [0; SALT_BYTES];
        getrandom::fill(&mut salt).expect("the kernel has random bytes");
        Self { algorithm, salted: algorithm.salted(&salt, password) }
    }

    /// Takes the `password_hash` of a definitions file. An empty one means no password.
    pub fn from_base64(algorithm: HashAlgorithm, text: &str) -> Result<Self, String> {
        let salted = BASE64_STANDARD.decode(text.trim()).map_err(|_| "the password hash is not base64")?;
        let expected = algorithm.salted(&[0; SALT_BYTES], b"").len();
        match salted.len() {
            length if length == 0 || length == expected => Ok(Self { algorithm, salted }),
            length => Err(format!("the password hash has {length} bytes, but {} gives {expected}", algorithm.as_str())),
        }
    }

    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.salted)
    }

    pub fn is_set(&self) -> bool {
        !self.salted.is_empty()
    }

    pub fn algorithm(&self) -> HashAlgorithm {
        self.algorithm
    }

    /// Does the same work whether or not there is a password. As in RabbitMQ, an empty one never logs in.
    pub fn matches(&self, password: &[u8]) -> bool {
        let salt = self.salted.get(..SALT_BYTES).unwrap_or(&[0; SALT_BYTES]);
        bool::from(self.algorithm.salted(salt, password).ct_eq(&self.salted)) & !password.is_empty()
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PasswordHash").field("algorithm", &self.algorithm).finish_non_exhaustive()
    }
}

/// What a new password must be like, from the `credential_validator` settings.
#[derive(Clone, Debug)]
pub struct PasswordRule {
    pub check: PasswordCheck,
    /// In bytes, as RabbitMQ counts.
    pub min_length: usize,
    pub pattern: Option<Pattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PasswordCheck {
    None,
    Length,
    Pattern,
}

impl Default for PasswordRule {
    fn default() -> Self {
        Self { check: PasswordCheck::None, min_length: 5, pattern: None }
    }
}

impl PasswordRule {
    pub fn is_complete(&self) -> Result<(), &'static str> {
        match (self.check, &self.pattern) {
            (PasswordCheck::Pattern, None) => Err("set credential_validator.regexp as well"),
            _ => Ok(()),
        }
    }

    pub fn allows(&self, password: &str) -> Result<(), String> {
        match (self.check, &self.pattern) {
            (PasswordCheck::Length, _) if password.len() < self.min_length => {
                Err(format!("the minimum required password length is {}", self.min_length))
            }
            (PasswordCheck::Pattern, Some(pattern)) if !pattern.is_match(password) => {
                Err(format!("the password does not match the required pattern {pattern}"))
            }
            _ => Ok(()),
        }
    }
}

impl PasswordCheck {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "rabbit_credential_validator_accept_everything",
            Self::Length => "rabbit_credential_validator_min_password_length",
            Self::Pattern => "rabbit_credential_validator_password_regexp",
        }
    }
}

impl FromStr for PasswordCheck {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let all = [Self::None, Self::Length, Self::Pattern];
        let refusal = || format!("{text:?} is not one of {}", all.map(Self::as_str).join(", "));
        all.into_iter().find(|check| check.as_str() == text).ok_or_else(refusal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_that_rabbitmq_made_match_their_passwords() {
        let sha512 = "i9nVKdM7OiL7U6ER8ZTZ90hT7jHvydE4l7yZORbuxJ7KhCtsPmV3xFIXqroI++MT+gOJrqrdoANDbsf6imP1Vc7D5lA=";
        for (algorithm, hash, password) in [
            (HashAlgorithm::Sha256, "myopTxFQP+OXp7RBfwxVoUGYAjsncBlhV18eb+jQ+4xa5cww", "tall-heron-42"),
            (HashAlgorithm::Sha512, sha512, "größe-9-löffel"),
        ] {
            let stored = PasswordHash::from_base64(algorithm, hash).unwrap();
            assert!(stored.matches(password.as_bytes()) && !stored.matches(b"other"));
            assert_eq!(stored.to_base64(), hash);
        }
    }

    #[test]
    fn md5_is_salted_the_same_way() {
        let stored = PasswordHash::from_base64(HashAlgorithm::Md5, "c2FsdNQqD3Qv/Bvk4cwIRcJCnJc=").unwrap();
        assert!(stored.matches(b"secret"));
    }

    #[test]
    fn no_password_and_an_empty_password_match_nothing() {
        for stored in [PasswordHash::default(), PasswordHash::new(HashAlgorithm::Sha256, b"")] {
            assert!(!stored.matches(b"") && !stored.matches(b"x"));
        }
    }

    #[test]
    fn a_hash_of_another_algorithm_is_refused() {
        let hash = PasswordHash::new(HashAlgorithm::Sha512, b"x").to_base64();
        assert!(PasswordHash::from_base64(HashAlgorithm::Sha256, &hash).is_err());
    }
}
