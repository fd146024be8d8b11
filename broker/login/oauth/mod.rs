//! OAuth 2 and OpenID Connect: logging in with a JSON Web Token, whose scopes are its permissions.

mod provider;
mod resource_server;
mod signature;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Map, Value};

use self::provider::Provider;
use self::resource_server::{ResourceServer, words};
pub use self::signature::read_signing_key;
use super::settings::OAuthSettings;
use super::{Refused, SetupError};
use crate::access::Scopes;

pub struct OAuth {
    servers: Vec<(ResourceServer, Arc<Provider>)>,
    ignore_audience: bool,
}

/// A token whose signature was good.
pub struct Token {
    oauth: Arc<OAuth>,
    pub user: String,
    /// From every claim that has some, with aliases expanded and the prefix taken off.
    scopes: Vec<String>,
    claims: Map<String, Value>,
    /// Since the Unix epoch.
    expires: Option<Duration>,
}

impl OAuth {
    pub fn new(settings: &OAuthSettings) -> Result<Self, SetupError> {
        signature::install();
        let unnamed = settings.resource_servers.get("").cloned().unwrap_or_default();
        let (mut servers, mut providers) = (Vec::new(), BTreeMap::new());
        for (label, own) in &settings.resource_servers {
            let id = own.id.as_ref().unwrap_or(label);
            if id.is_empty() {
                continue;
            }
            let name = own.provider.as_ref().or(unnamed.provider.as_ref()).map_or("", |name| name);
            if !providers.contains_key(name) {
                providers.insert(name, Arc::new(Provider::new(name, settings.providers.get(name))?));
            }
            servers.push((ResourceServer::new(id, own, &unnamed), providers[name].clone()));
        }
        if servers.is_empty() {
            return Err(SetupError::Incomplete("OAuth 2 needs auth_oauth2.resource_server_id".into()));
        }
        Ok(Self { servers, ignore_audience: settings.ignore_audience })
    }

    pub async fn verify(self: &Arc<Self>, text: &[u8]) -> Result<Token, Refused> {
        let refusal = |cause: &str| Refused(format!("the token is refused: {cause}"));
        // The audience says whose keys to check the signature with, so it is read first.
        let unchecked: Map<_, _> = jsonwebtoken::dangerous::insecure_decode_claims(text)
            .map_err(|_| Refused("the password is not a JSON Web Token".into()))?;
        let (server, provider) = self.server_for(unchecked.get("aud")).map_err(refusal)?;
        let claims = provider.verify(text).await.map_err(|cause| refusal(&cause))?;

        let seconds = |exp: &Value| Duration::try_from_secs_f64(exp.as_f64()?).ok();
        let expires = claims.get("exp").map(|exp| seconds(exp).ok_or_else(|| refusal("its exp is not a time")));
        let (user, scopes) = (server.user(&claims), server.scopes(&claims));
        let token = Token { oauth: self.clone(), user, scopes, claims, expires: expires.transpose()? };
        if token.has_expired() {
            return Err(Refused(format!("the token of '{}' has expired", token.user)));
        }
        Ok(token)
    }

    fn server_for(&self, audience: Option<&Value>) -> Result<&(ResourceServer, Arc<Provider>), &'static str> {
        let audience = audience.map(words).unwrap_or_default();
        let named: Vec<_> = self.servers.iter().filter(|(server, _)| audience.contains(&server.id)).collect();
        match (&named[..], &self.servers[..]) {
            ([one], _) => Ok(one),
            ([], [only]) if self.ignore_audience => Ok(only),
            ([], _) => Err("its audience is not a resource_server_id of this broker"),
            _ => Err("its audience has more than one resource_server_id of this broker"),
        }
    }
}

impl Token {
    pub fn tags(&self) -> Vec<String> {
        self.scopes.iter().filter_map(|scope| scope.strip_prefix("tag:")).map(str::to_owned).collect()
    }

    pub fn time_left(&self) -> Option<Duration> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.expires.map(|expires| expires.saturating_sub(now))
    }

    fn has_expired(&self) -> bool {
        self.time_left() == Some(Duration::ZERO)
    }

    /// `None` if the token allows nothing in the vhost. As in RabbitMQ, a variable that is no claim stands for its name.
    pub fn scopes_in(&self, vhost: &str) -> Option<Scopes> {
        let variable = |name: &str| match name {
            "vhost" => vhost.to_owned(),
            _ => self.claims.get(name).and_then(Value::as_str).unwrap_or(name).to_owned(),
        };
        Scopes::in_vhost(&self.scopes, vhost, &variable).filter(|_| !self.has_expired())
    }

    pub async fn renew(&self, text: &[u8]) -> Result<Self, Refused> {
        let new = self.oauth.verify(text).await?;
        if new.user != self.user {
            return Err(Refused(format!("the new token is for '{}', not '{}'", new.user, self.user)));
        }
        Ok(new)
    }
}
