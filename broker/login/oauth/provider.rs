//! An identity provider's signing keys: those in the configuration, and those that it publishes and rotates.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::time::Instant;
use url::Url;

use crate::login::SetupError;
use crate::login::client::{Client, public_part};
use crate::login::settings::ProviderSettings;

/// For a whole download, with its discovery and its wait for a turn. It is under the default time for a handshake.
const DOWNLOAD_TIME: Duration = Duration::from_secs(5);
/// Anyone can send a token that names an unknown key, so downloads are spaced out.
const DOWNLOAD_GAP: Duration = Duration::from_secs(1);
/// Keys this old are downloaded again in the background, so that one that was withdrawn stops working.
const REFRESH_AGE: Duration = Duration::from_secs(60);

type Claims = Map<String, Value>;

pub struct Provider {
    settings: ProviderSettings,
    /// Absent if the provider has no address.
    client: Option<Client>,
    /// By key id, which a key need not have.
    published: Mutex<BTreeMap<Option<String>, DecodingKey>>,
    /// It is locked during a download.
    last_download: tokio::sync::Mutex<Option<Download>>,
}

struct Download {
    began: Instant,
    outcome: Result<(), String>,
}

impl Provider {
    pub fn new(name: &str, settings: Option<&ProviderSettings>) -> Result<Self, SetupError> {
        let settings = settings.cloned().unwrap_or_default();
        let has_address = settings.jwks_uri.is_some() || settings.issuer.is_some();
        if !has_address && settings.keys.is_empty() {
            let prefix =
                if name.is_empty() { "auth_oauth2".into() } else { format!("auth_oauth2.oauth_providers.{name}") };
            return Err(SetupError::Incomplete(format!("OAuth 2 needs {prefix}.issuer, .jwks_uri or .signing_keys")));
        }
        let client = has_address.then(|| Client::new(&settings.tls, DOWNLOAD_TIME, None)).transpose()?;
        Ok(Self { settings, client, published: Mutex::default(), last_download: None.into() })
    }

    /// The token's claims, if this provider signed it. A token whose key is already known waits for nothing.
    pub async fn verify(self: &Arc<Self>, token: &[u8]) -> Result<Claims, String> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| "its header or algorithm is not a known one")?;
        if !self.settings.algorithms.is_empty() && !self.settings.algorithms.contains(&Some(header.alg)) {
            return Err(format!("{:?} is not among the algorithms configured", header.alg));
        }
        let id = header.kid.or_else(|| self.settings.default_key.clone());
        if let Some(key) = id.as_ref().and_then(|id| self.settings.keys.get(id)) {
            return check(token, header.alg, key);
        }
        let by_published_key = || {
            let key = self.published.lock().get(&id).cloned();
            let unknown = || format!("there is no signing key {:.100?}", id.as_deref().unwrap_or_default());
            check(token, header.alg, &key.ok_or_else(unknown)?)
        };
        let outcome = by_published_key();
        if self.client.is_none() {
            return outcome;
        }
        if outcome.is_ok() {
            self.refresh_if_old();
            return outcome;
        }
        // The download is a task of its own, so that a client that hangs up does not cancel it for the others.
        let download = tokio::spawn(self.clone().download_after(Instant::now()));
        match tokio::time::timeout(DOWNLOAD_TIME + DOWNLOAD_GAP, download).await {
            Ok(Ok(outcome)) => outcome.and_then(|()| by_published_key()),
            _ => Err("its key is not known, and the provider is slow to answer".into()),
        }
    }

    fn refresh_if_old(self: &Arc<Self>) {
        let Ok(last) = self.last_download.try_lock() else { return };
        if last.as_ref().is_some_and(|last| last.began.elapsed() >= REFRESH_AGE) {
            let download = self.clone().download_after(Instant::now());
            tokio::spawn(async {
                download.await.inspect_err(|cause| tracing::warn!("the old signing keys stay: {cause}"))
            });
        }
    }

    /// Makes sure of a download that began after `asked`. All who wait for one share it.
    async fn download_after(self: Arc<Self>, asked: Instant) -> Result<(), String> {
        let mut last = self.last_download.lock().await;
        match &*last {
            Some(Download { began, outcome }) if *began >= asked => return outcome.clone(),
            Some(Download { began, .. }) => tokio::time::sleep_until(*began + DOWNLOAD_GAP).await,
            None => {}
        }
        let began = Instant::now();
        let outcome = self.download().await.map(|keys| *self.published.lock() = keys);
        *last = Some(Download { began, outcome: outcome.clone() });
        outcome
    }

    async fn download(&self) -> Result<BTreeMap<Option<String>, DecodingKey>, String> {
        let url = match (&self.settings.jwks_uri, &self.settings.issuer) {
            (Some(url), _) => url.clone(),
            (None, Some(issuer)) => self.discover(issuer).await?,
            (None, None) => return Ok(BTreeMap::new()),
        };
        let set = self.json(&url).await?;
        let listed = set["keys"].as_array().ok_or_else(|| format!("{} has no list of keys", public_part(&url)))?;
        // A set may also have keys for encryption, and kinds that are not known here.
        let signing_key = |json: &Value| {
            let jwk: Jwk = serde_json::from_value(json.clone()).ok()?;
            let key = DecodingKey::from_jwk(&jwk).ok()?;
            (jwk.common.public_key_use != Some(PublicKeyUse::Encryption)).then_some((jwk.common.key_id, key))
        };
        Ok(listed.iter().filter_map(signing_key).collect())
    }

    /// Where the keys are, by OpenID Connect Discovery.
    async fn discover(&self, issuer: &Url) -> Result<Url, String> {
        let path = self.settings.discovery_path.as_deref().unwrap_or(".well-known/openid-configuration");
        let mut url = issuer.clone();
        url.set_path(&format!("{}/{}", issuer.path().trim_end_matches('/'), path.trim_start_matches('/')));
        for (name, value) in &self.settings.discovery_parameters {
            url.query_pairs_mut().append_pair(name, value);
        }
        let found = self.json(&url).await?["jwks_uri"].as_str().and_then(|text| Url::parse(text).ok());
        found
            .filter(|url| url.scheme() == "https")
            .ok_or_else(|| format!("{} names no https jwks_uri", public_part(&url)))
    }

    async fn json(&self, url: &Url) -> Result<Value, String> {
        let body = self.client.as_ref().ok_or("the provider has no address")?.fetch(url, None).await?;
        serde_json::from_slice(&body).map_err(|_| format!("{} did not answer with JSON", public_part(url)))
    }
}

/// Checks the signature and `nbf`. The audience and `exp` are the caller's, as RabbitMQ has rules of its own for them.
fn check(token: &[u8], algorithm: Algorithm, key: &DecodingKey) -> Result<Claims, String> {
    let mut validation = Validation::new(algorithm);
    validation.required_spec_claims.clear();
    (validation.validate_aud, validation.validate_exp, validation.validate_nbf) = (false, false, true);
    match jsonwebtoken::decode(token, key, &validation) {
        Ok(data) => Ok(data.claims),
        Err(error) => Err(match error.kind() {
            ErrorKind::InvalidSignature => "its signature is wrong",
            ErrorKind::ImmatureSignature => "it is not valid yet",
            ErrorKind::InvalidAlgorithm => "its algorithm is not one for its key",
            _ => "it is malformed",
        }
        .into()),
    }
}
