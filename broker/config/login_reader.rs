//! The kinds of value in the settings for logins, and finding the provider or resource server that a key is about.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jsonwebtoken::Algorithm;
use url::Url;

use super::reader::{Outcome, Value, set};
use super::values::{integer, one_of};
use crate::login::read_signing_key;
use crate::login::settings::{Backend, Link, LoginSettings, Mechanism, ProviderSettings, ResourceServerSettings};
use crate::tls::{AlternativeKind, NameSource};

pub const NAME_SOURCES: &[(&str, NameSource)] = &[
    ("distinguished_name", NameSource::DistinguishedName),
    ("common_name", NameSource::CommonName),
    ("subject_alternative_name", NameSource::AlternativeName),
    ("subject_alt_name", NameSource::AlternativeName),
];

pub const ALTERNATIVE_KINDS: &[(&str, AlternativeKind)] = &[
    ("dns", AlternativeKind::Dns),
    ("ip", AlternativeKind::Ip),
    ("email", AlternativeKind::Email),
    ("uri", AlternativeKind::Uri),
    ("other_name", AlternativeKind::Other),
];

impl<'a> Value<'a> {
    pub fn mechanism(&mut self, logins: &mut LoginSettings) -> Outcome {
        let mechanism = Mechanism::ALL.into_iter().find(|one| one.as_str().eq_ignore_ascii_case(self.text));
        if mechanism.is_none() {
            one_of(
                self.text,
                &["PLAIN", "AMQPLAIN", "EXTERNAL", "ANONYMOUS", "RABBIT-CR-DEMO"].map(|name| (name, ())),
            )?;
            self.warning = Some(format!("{} is not offered", self.text));
        }
        logins.mechanisms.insert(self.label.into(), mechanism);
        Ok(())
    }

    /// The label is a position in the chain, with `.authn` or `.authz` after it for half of a step.
    pub fn chain(&self, links: &mut BTreeMap<i64, Link>) -> Outcome {
        let (position, role) = self.label.split_once('.').unwrap_or((self.label, ""));
        self.link(links.entry(integer(position, i64::MIN..=i64::MAX)?).or_default(), role)
    }

    pub fn link(&self, link: &mut Link, role: &str) -> Outcome {
        let name = self.text.trim_start_matches("rabbit_auth_backend_");
        let found =
            Backend::ALL.into_iter().find(|one| one.as_str() == name || (*one, name) == (Backend::OAuth, "oauth"));
        let backend = Some(found.ok_or_else(|| {
            let built = Backend::ALL.map(Backend::as_str).join(", ");
            format!("this security setting cannot be honoured: the back ends that are built are {built}")
        })?);
        match role {
            "" => *link = Link { authenticates: backend, authorizes: backend },
            "authn" => link.authenticates = backend,
            "authz" => link.authorizes = backend,
            _ => return Err("no such setting; a back end's key may end in .authn or .authz".into()),
        }
        Ok(())
    }

    /// The value is not quoted in an error, because a URL may hold a password.
    pub fn url(&self) -> Result<Url, String> {
        let url = Url::parse(self.text).map_err(|error| format!("it is not a URL: {error}"))?;
        if matches!(url.scheme(), "http" | "https") { Ok(url) } else { Err("it is not an http or https URL".into()) }
    }

    /// Whoever could change signing keys on their way could log in as anyone.
    pub fn https_url(&self) -> Result<Option<Url>, String> {
        let url = self.url()?;
        if url.scheme() == "https" { Ok(Some(url)) } else { Err("it must be an https URL".into()) }
    }

    pub fn some_text(&self) -> Result<Option<String>, String> {
        Ok(Some(self.text.into()))
    }

    pub fn some_path(&self) -> Result<Option<PathBuf>, String> {
        self.path().map(Some)
    }

    pub fn trusts_anyone(&mut self) -> Result<bool, String> {
        let trusts_anyone = one_of(self.text, &[("verify_peer", false), ("verify_none", true)])?;
        self.warning = trusts_anyone.then(|| "whoever can pose as this service can let anyone in".into());
        Ok(trusts_anyone)
    }

    /// For a key whose only `*`, if it has one, is the provider's name.
    pub fn provider<'s>(&self, logins: &'s mut LoginSettings) -> &'s mut ProviderSettings {
        logins.oauth.providers.entry(self.label.into()).or_default()
    }

    /// For a key whose only `*`, if it has one, is the resource server's name.
    pub fn server<'s>(&self, logins: &'s mut LoginSettings) -> &'s mut ResourceServerSettings {
        logins.oauth.resource_servers.entry(self.label.into()).or_default()
    }

    /// For a key that ends in an item's label: the name of the provider or resource server, and that label.
    fn owner_and_item(&self) -> (String, &'a str) {
        if self.field.is_empty() { (String::new(), self.label) } else { (self.label.into(), self.field) }
    }

    pub fn signing_key(&self, logins: &mut LoginSettings) -> Outcome {
        let (provider, id) = self.owner_and_item();
        let key = read_signing_key(&self.path()?).map_err(|error| error.to_string())?;
        logins.oauth.providers.entry(provider).or_default().keys.insert(id.into(), key);
        Ok(())
    }

    pub fn algorithm(&mut self, logins: &mut LoginSettings) -> Outcome {
        let algorithm = self.text.parse::<Algorithm>().ok().filter(|_| !self.text.starts_with("HS"));
        if algorithm.is_none() {
            self.warning = Some(format!("{:?} is not built, so tokens that use it are refused", self.text));
        }
        logins.oauth.providers.entry(self.owner_and_item().0).or_default().algorithms.push(algorithm);
        Ok(())
    }

    pub fn discovery_parameter(&self, logins: &mut LoginSettings) -> Outcome {
        let (provider, name) = self.owner_and_item();
        logins.oauth.providers.entry(provider).or_default().discovery_parameters.insert(name.into(), self.text.into());
        Ok(())
    }

    pub fn username_claim(&self, logins: &mut LoginSettings) -> Outcome {
        let (server, label) = self.owner_and_item();
        logins.oauth.resource_servers.entry(server).or_default().username_claims.insert(label.into(), self.name()?);
        Ok(())
    }

    /// Either `ALIAS = SCOPES`, or the pair `LABEL.alias = ALIAS` and `LABEL.scope = SCOPES`.
    pub fn scope_alias(&self, logins: &mut LoginSettings) -> Outcome {
        let (server, item) = self.owner_and_item();
        let aliases = &mut logins.oauth.resource_servers.entry(server).or_default().aliases;
        match item.strip_suffix(".alias") {
            Some(label) => set(&mut aliases.entry(label.into()).or_default().alias, self.some_text()),
            None => set(&mut aliases.entry(item.trim_end_matches(".scope").into()).or_default().scopes, self.name()),
        }
    }
}
