//! Logging in: the chain of back ends that turns a client's credentials into an [`Identity`].

mod cache;
mod client;
mod identity;
mod oauth;
mod service;
pub mod settings;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

pub use self::client::public_part;
use self::identity::Authority;
pub use self::identity::Identity;
use self::oauth::OAuth;
pub use self::oauth::read_signing_key;
use self::service::Service;
use self::settings::{Backend, Link, LoginSettings};
use crate::access::{Access, User};
use crate::logging::Secret;
use crate::tls::TlsError;

#[derive(Clone, Debug)]
pub struct Credentials {
    /// A token names its own user, so with one this may be anything.
    pub name: String,
    pub proof: Proof,
    pub peer: IpAddr,
    /// They came by HTTP or gRPC, which may have a chain of their own.
    pub is_operator: bool,
}

#[derive(Clone, Debug)]
pub enum Proof {
    /// A password, or a token in its place.
    Password(Secret<Vec<u8>>),
    /// A token from an `Authorization: Bearer` header, which only the OAuth back end may take as proof.
    Token(Secret<Vec<u8>>),
    /// TLS has verified a certificate with this name.
    Certificate,
}

/// Why a login failed, with no secret in it. This is for the log: a client is told only that it was refused.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

/// Why the back ends cannot be set up.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("{0}")]
    Incomplete(String),
}

/// A back end that is ready for use.
#[derive(Clone)]
enum Checker {
    Internal { loopback_only: bool },
    OAuth(Arc<OAuth>),
    Service { service: Arc<Service>, uses_cache: bool },
}

struct Step {
    authenticates: Checker,
    /// Absent if the same back end does both.
    authorizes: Option<Checker>,
}

pub struct Logins {
    for_clients: Vec<Step>,
    for_operators: Vec<Step>,
    asks_service: bool,
}

impl Logins {
    /// Reads the files that the settings name, and reaches no service yet.
    pub fn new(settings: &LoginSettings) -> Result<Self, SetupError> {
        let mut builder = Builder { settings, oauth: None, service: None };
        let own = Some(&settings.operator_backends).filter(|links| !links.is_empty());
        let for_operators = builder.chain(own.unwrap_or(&settings.backends))?;
        let asks_service = builder.service.is_some();
        Ok(Self { for_clients: builder.chain(&settings.backends)?, for_operators, asks_service })
    }

    /// Whether the HTTP back end may be the one to decide an operator's rights.
    pub fn asks_service_about_operators(&self) -> bool {
        self.asks_service
    }

    /// Tries each step of the chain in turn. It waits only if it reaches a back end that must ask another host.
    pub async fn log_in(&self, access: &Access, credentials: &Credentials) -> Result<Identity, Refused> {
        let mut causes = Vec::new();
        for step in if credentials.is_operator { &self.for_operators } else { &self.for_clients } {
            match step.log_in(access, credentials).await {
                Ok(identity) => {
                    let is_local = credentials.peer.is_loopback();
                    access.check_origin(&identity.user.name, is_local).map_err(Refused::from_cause)?;
                    return Ok(identity);
                }
                Err(Refused(cause)) => causes.push(cause),
            }
        }
        Err(Refused(causes.join("; ")))
    }
}

impl Credentials {
    pub fn of_operator(name: &str, password: &str, peer: IpAddr) -> Self {
        Self { name: name.into(), proof: Proof::Password(Secret(password.into())), peer, is_operator: true }
    }

    /// From an HTTP `Authorization` header, `Basic` or `Bearer`.
    pub fn from_header(header: &[u8], peer: IpAddr) -> Option<Self> {
        let (scheme, value) = str::from_utf8(header).ok()?.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            let proof = Proof::Token(Secret(value.trim().into()));
            return Some(Self { name: String::new(), proof, peer, is_operator: true });
        }
        let decoded = BASE64_STANDARD.decode(value.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        let (name, password) = str::from_utf8(&decoded).ok()?.split_once(':')?;
        Some(Self::of_operator(name, password, peer))
    }
}

impl Proof {
    fn password(&self) -> Option<&[u8]> {
        match self {
            Self::Password(secret) | Self::Token(secret) => Some(&secret.0),
            Self::Certificate => None,
        }
    }
}

impl Refused {
    fn from_cause(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

impl Step {
    async fn log_in(&self, access: &Access, credentials: &Credentials) -> Result<Identity, Refused> {
        let identity = self.authenticates.authenticate(access, credentials).await?;
        let Some(authorizes) = &self.authorizes else { return Ok(identity) };
        let mut user = User { name: identity.user.name.clone(), tags: identity.user.tags.clone(), ..User::default() };
        let authority = match authorizes {
            Checker::Internal { loopback_only } => {
                let known = internal_user(access, &user.name, None, credentials.peer, *loopback_only)?;
                user.tags.extend_from_slice(&known.tags);
                Authority::Internal
            }
            // As in RabbitMQ, these two are shown the credentials as well.
            other => {
                let proof = match credentials.proof.clone() {
                    Proof::Token(token) => Proof::Password(token),
                    other => other,
                };
                let credentials = Credentials { name: user.name.clone(), proof, ..*credentials };
                other.authenticate(access, &credentials).await?.authority
            }
        };
        Ok(Identity { user: user.into(), authority, ..identity })
    }
}

impl Checker {
    async fn authenticate(&self, access: &Access, credentials: &Credentials) -> Result<Identity, Refused> {
        let Credentials { name, proof, peer, .. } = credentials;
        match (self, proof) {
            (Self::OAuth(oauth), Proof::Password(token) | Proof::Token(token)) => {
                Ok(Identity::of_token(oauth.verify(&token.0).await?))
            }
            (Self::OAuth(_), Proof::Certificate) => Err(Refused::from_cause("a certificate is no token")),
            (_, Proof::Token(_)) => Err(Refused::from_cause("a token is no password")),
            (Self::Internal { loopback_only }, _) => {
                Ok(Identity::internal(internal_user(access, name, proof.password(), *peer, *loopback_only)?))
            }
            (Self::Service { service, uses_cache }, _) => {
                let known = service.log_in(name, proof.password(), *peer, *uses_cache).await?;
                let user = User { name: name.clone(), tags: known.tags.clone(), ..User::default() };
                Ok(Identity { user: user.into(), authority: Authority::Service(known.into()), came_by_token: false })
            }
        }
    }
}

/// With no `password`, something else has already shown who the user is.
fn internal_user(
    access: &Access,
    name: &str,
    password: Option<&[u8]>,
    peer: IpAddr,
    loopback_only: bool,
) -> Result<Arc<User>, Refused> {
    if loopback_only && !peer.is_loopback() {
        return Err(Refused::from_cause("internal users can only connect via localhost"));
    }
    let user = password.map_or_else(|| access.known_user(name), |password| access.authenticate(name, password));
    user.map_err(Refused::from_cause)
}

/// Sets each back end up once, and only if a chain names it.
struct Builder<'a> {
    settings: &'a LoginSettings,
    oauth: Option<Arc<OAuth>>,
    service: Option<Arc<Service>>,
}

impl Builder<'_> {
    fn chain(&mut self, links: &BTreeMap<i64, Link>) -> Result<Vec<Step>, SetupError> {
        let links = if links.is_empty() { vec![Link::default()] } else { links.values().copied().collect() };
        links.into_iter().map(|link| self.step(link)).collect()
    }

    fn step(&mut self, link: Link) -> Result<Step, SetupError> {
        let (given, cached) = (link.backends(), self.settings.cache.backend.backends());
        let [first, second] = [0, 1].map(|role| match given[role] {
            Backend::Cache => (cached[role], true),
            backend => (backend, false),
        });
        let authorizes = (second != first).then(|| self.checker(second)).transpose()?;
        Ok(Step { authenticates: self.checker(first)?, authorizes })
    }

    /// Only the HTTP back end is cached. The others answer from memory, and a cache would only delay a revocation.
    fn checker(&mut self, (backend, uses_cache): (Backend, bool)) -> Result<Checker, SetupError> {
        let LoginSettings { oauth, service, cache, .. } = self.settings;
        Ok(match backend {
            Backend::Internal => Checker::Internal { loopback_only: false },
            Backend::InternalLoopback => Checker::Internal { loopback_only: true },
            Backend::OAuth => Checker::OAuth(once(&mut self.oauth, || OAuth::new(oauth))?),
            Backend::Http => {
                Checker::Service { service: once(&mut self.service, || Service::new(service, cache))?, uses_cache }
            }
            Backend::Cache => return Err(SetupError::Incomplete("auth_cache.cached_backend cannot be cache".into())),
        })
    }
}

fn once<T>(made: &mut Option<Arc<T>>, make: impl FnOnce() -> Result<T, SetupError>) -> Result<Arc<T>, SetupError> {
    match made {
        Some(made) => Ok(made.clone()),
        None => Ok(made.insert(make()?.into()).clone()),
    }
}
