//! The settings that say how clients log in. docs/logins.md describes them.

use std::collections::BTreeMap;
use std::time::Duration;

use jsonwebtoken::{Algorithm, DecodingKey};
use url::Url;

use crate::tls::{CertificateName, ClientTlsSettings};

#[derive(Clone, Debug, Default)]
pub struct LoginSettings {
    /// By label. Empty means PLAIN and AMQPLAIN, while `None` is a mechanism that is not built.
    pub mechanisms: BTreeMap<String, Option<Mechanism>>,
    pub certificate_name: CertificateName,
    /// By position. Empty means the internal users alone.
    pub backends: BTreeMap<i64, Link>,
    /// Used for HTTP and gRPC in place of `backends`, unless it is empty.
    pub operator_backends: BTreeMap<i64, Link>,
    /// HTTP takes only tokens.
    pub disable_basic_auth: bool,
    pub oauth: OAuthSettings,
    pub service: ServiceSettings,
    pub cache: CacheSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    AmqPlain,
    External,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Internal,
    /// The internal users, from this host only.
    InternalLoopback,
    OAuth,
    Http,
    /// Stands for [`CacheSettings::backend`].
    Cache,
}

/// One step of the chain: who checks the credentials, and who then decides on rights. Each defaults to the other.
#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    pub authenticates: Option<Backend>,
    pub authorizes: Option<Backend>,
}

/// The keys without a name of their own, such as `auth_oauth2.issuer`, are filed under the empty name.
#[derive(Clone, Debug, Default)]
pub struct OAuthSettings {
    pub ignore_audience: bool,
    pub providers: BTreeMap<String, ProviderSettings>,
    pub resource_servers: BTreeMap<String, ResourceServerSettings>,
}

/// Who signs tokens.
#[derive(Clone, Debug, Default)]
pub struct ProviderSettings {
    pub keys: BTreeMap<String, DecodingKey>,
    pub default_key: Option<String>,
    pub jwks_uri: Option<Url>,
    pub issuer: Option<Url>,
    pub discovery_path: Option<String>,
    pub discovery_parameters: BTreeMap<String, String>,
    /// Empty allows all. `None` is an algorithm that is not built.
    pub algorithms: Vec<Option<Algorithm>>,
    pub tls: ClientTlsSettings,
}

/// An audience that the broker answers to, and how its tokens are read. What is not set follows the unnamed one.
#[derive(Clone, Debug, Default)]
pub struct ResourceServerSettings {
    pub id: Option<String>,
    pub provider: Option<String>,
    pub kind: Option<String>,
    pub scope_prefix: Option<String>,
    pub additional_scopes_key: Option<String>,
    /// By label.
    pub username_claims: BTreeMap<String, String>,
    /// By label, which is also the alias unless another is given.
    pub aliases: BTreeMap<String, ScopeAlias>,
}

#[derive(Clone, Debug, Default)]
pub struct ScopeAlias {
    pub alias: Option<String>,
    /// Separated by spaces.
    pub scopes: String,
}

/// The HTTP back end.
#[derive(Clone, Debug)]
pub struct ServiceSettings {
    pub user_url: Url,
    pub vhost_url: Url,
    pub resource_url: Url,
    pub topic_url: Url,
    pub uses_post: bool,
    pub request_timeout: Duration,
    pub connection_timeout: Option<Duration>,
    pub tls: ClientTlsSettings,
}

#[derive(Clone, Debug)]
pub struct CacheSettings {
    pub backend: Link,
    pub lifetime: Duration,
    pub keeps_refusals: bool,
}

impl Default for ServiceSettings {
    fn default() -> Self {
        let url = |name| Url::parse(&format!("http://localhost:8000/auth/{name}")).expect("it is a URL");
        Self {
            user_url: url("user"),
            vhost_url: url("vhost"),
            resource_url: url("resource"),
            topic_url: url("topic"),
            uses_post: false,
            // Half of the default handshake's time, so that the next back end still gets its turn.
            request_timeout: Duration::from_secs(5),
            connection_timeout: None,
            tls: ClientTlsSettings::default(),
        }
    }
}

impl Default for CacheSettings {
    fn default() -> Self {
        Self { backend: Link::default(), lifetime: Duration::from_secs(15), keeps_refusals: false }
    }
}

impl LoginSettings {
    pub fn mechanisms(&self) -> Vec<Mechanism> {
        if self.mechanisms.is_empty() {
            return vec![Mechanism::Plain, Mechanism::AmqPlain];
        }
        self.mechanisms.values().flatten().copied().collect()
    }
}

impl Mechanism {
    pub const ALL: [Self; 3] = [Self::Plain, Self::AmqPlain, Self::External];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::External => "EXTERNAL",
        }
    }
}

impl Backend {
    pub const ALL: [Self; 5] = [Self::Internal, Self::InternalLoopback, Self::OAuth, Self::Http, Self::Cache];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Internal => "internal",
            Self::InternalLoopback => "internal_loopback",
            Self::OAuth => "oauth2",
            Self::Http => "http",
            Self::Cache => "cache",
        }
    }
}

impl Link {
    /// The back end that authenticates, and the one that authorizes.
    pub fn backends(self) -> [Backend; 2] {
        [self.authenticates.or(self.authorizes), self.authorizes.or(self.authenticates)]
            .map(|backend| backend.unwrap_or(Backend::Internal))
    }
}
