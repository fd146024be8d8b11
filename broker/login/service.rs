//! The HTTP back end: a web service that answers `allow` or `deny` to each login and each use of a resource.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded};

use super::cache::Cache;
use super::client::{Client, public_part};
use super::settings::{CacheSettings, ServiceSettings};
use super::{Refused, SetupError};
use crate::access::{Answers, Question, ResourceKind};

/// What follows `allow` is a user's tags, and it is kept in the cache.
const MOST_VERDICT_BYTES: usize = 1024;

/// `None` for `deny`, and otherwise the words after `allow`.
type Verdict = Option<Vec<String>>;
type Parameters<'a> = [(&'a str, &'a [u8])];

pub struct Service {
    settings: ServiceSettings,
    /// Logins have their own, so that a flood of them cannot hold up the questions of open connections.
    for_logins: Client,
    for_rights: Client,
    cache: Mutex<Cache<Verdict>>,
    caches_refusals: bool,
}

/// One login that the service has allowed.
pub struct ServiceUser {
    service: Arc<Service>,
    uses_cache: bool,
    pub name: String,
    pub tags: Vec<String>,
    peer: IpAddr,
    pub answers: Arc<Answers>,
}

impl Service {
    pub fn new(settings: &ServiceSettings, cache: &CacheSettings) -> Result<Self, SetupError> {
        let client = || Client::new(&settings.tls, settings.request_timeout, settings.connection_timeout);
        Ok(Self {
            for_logins: client()?,
            for_rights: client()?,
            settings: settings.clone(),
            cache: Cache::new(cache.lifetime).into(),
            caches_refusals: cache.keeps_refusals,
        })
    }

    /// `password` is absent for a user whom a certificate names.
    pub async fn log_in(
        self: &Arc<Self>,
        name: &str,
        password: Option<&[u8]>,
        peer: IpAddr,
        uses_cache: bool,
    ) -> Result<ServiceUser, Refused> {
        let mut parameters = vec![("username", name.as_bytes())];
        parameters.extend(password.map(|password| ("password", password)));
        let verdict = self.verdict(&self.for_logins, &self.settings.user_url, &parameters, uses_cache).await;
        let tags =
            verdict.map_err(Refused)?.ok_or_else(|| Refused(format!("the HTTP back end denies user '{name}'")))?;
        Ok(ServiceUser { service: self.clone(), uses_cache, name: name.into(), tags, peer, answers: Arc::default() })
    }

    async fn verdict(
        &self,
        client: &Client,
        url: &Url,
        parameters: &Parameters<'_>,
        uses_cache: bool,
    ) -> Result<Verdict, String> {
        let encoded = |(name, value): &(&str, &[u8])| {
            format!("{name}={}", form_urlencoded::byte_serialize(value).collect::<String>())
        };
        let form = parameters.iter().map(encoded).collect::<Vec<_>>().join("&");
        let key = Sha256::new().chain_update(url.as_str()).chain_update(" ").chain_update(&form).finalize().into();
        if uses_cache && let Some(verdict) = self.cache.lock().get(&key, Instant::now()) {
            return Ok(verdict);
        }

        let body = if self.settings.uses_post {
            client.fetch(url, Some(form)).await?
        } else {
            let mut with_query = url.clone();
            with_query.set_query(Some(&url.query().map_or(form.clone(), |own| format!("{own}&{form}"))));
            client.fetch(&with_query, None).await?
        };
        let text = String::from_utf8_lossy(&body).to_lowercase();
        let mut words = text.split_whitespace();
        let verdict = match words.next() {
            Some("allow") if body.len() <= MOST_VERDICT_BYTES => Some(words.map(str::to_owned).collect()),
            Some("deny") => None,
            // The body is not quoted, because an error page may repeat the password.
            _ => return Err(format!("{} answered neither allow nor deny", public_part(url))),
        };
        if uses_cache && (verdict.is_some() || self.caches_refusals) {
            self.cache.lock().put(key, verdict.clone(), Instant::now());
        }
        Ok(verdict)
    }
}

impl ServiceUser {
    /// Answers every open question. After one failure the rest are refused unasked, so that time-outs do not add up.
    pub async fn ask(&self) {
        let mut has_failed = false;
        for question in self.answers.take_open_questions() {
            let mut is_allowed = false;
            if !has_failed {
                match self.verdict(&question).await {
                    Ok(verdict) => is_allowed = verdict.is_some(),
                    Err(cause) => {
                        tracing::warn!("user '{}' is refused: {cause}", self.name);
                        has_failed = true;
                    }
                }
            }
            self.answers.record(question, is_allowed);
        }
    }

    async fn verdict(&self, question: &Question) -> Result<Verdict, String> {
        let (urls, tags, ip) = (&self.service.settings, self.tags.join(" "), self.peer.to_string());
        let (url, particulars) = match question {
            Question::Vhost(vhost) => (&urls.vhost_url, vec![("vhost", &**vhost), ("ip", &ip)]),
            Question::Resource { vhost, permission, kind, name } => {
                let kind = if *kind == ResourceKind::Queue { "queue" } else { "exchange" };
                let permission = permission.as_str();
                (
                    &urls.resource_url,
                    vec![("vhost", &**vhost), ("resource", kind), ("name", name), ("permission", permission)],
                )
            }
            Question::Topic { vhost, permission, exchange, .. } => (
                &urls.topic_url,
                vec![
                    ("vhost", &**vhost),
                    ("resource", "topic"),
                    ("name", exchange),
                    ("permission", permission.as_str()),
                    ("variable_map.username", &self.name),
                    ("variable_map.vhost", vhost),
                ],
            ),
        };
        let texts = [("username", &*self.name)].into_iter().chain(particulars).chain([("tags", &*tags)]);
        let mut parameters: Vec<_> = texts.map(|(name, value)| (name, value.as_bytes())).collect();
        if let Question::Topic { key, .. } = question {
            parameters.push(("routing_key", key));
        }
        self.service.verdict(&self.service.for_rights, url, &parameters, self.uses_cache).await
    }
}
