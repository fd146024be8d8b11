//! Writing settings as text, for `ctl environment`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::Config;
use crate::login::settings::{Backend, Link, ProviderSettings, ResourceServerSettings};

pub fn none() -> String {
    "none".into()
}

pub fn maybe(value: &Option<impl Display>) -> String {
    value.as_ref().map_or_else(none, ToString::to_string)
}

pub fn hidden<T>(secret: &Option<T>) -> String {
    maybe(&secret.as_ref().map(|_| "(hidden)"))
}

pub fn path(value: &Option<PathBuf>) -> String {
    maybe(&value.as_deref().map(Path::display))
}

pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { none() } else { items.join(", ") }
}

pub fn list_or_all(names: &BTreeSet<String>) -> String {
    if names.is_empty() { "all".into() } else { list(names) }
}

pub fn verify(verifies: bool) -> String {
    if verifies { "verify_peer" } else { "verify_none" }.into()
}

pub fn word<T: PartialEq>(choices: &[(&str, T)], value: T) -> String {
    maybe(&choices.iter().find(|(_, one)| *one == value).map(|(word, _)| word))
}

pub fn link(link: &Link) -> String {
    match link.backends().map(Backend::as_str) {
        [authenticates, authorizes] if authenticates == authorizes => authenticates.into(),
        both => both.join(" then "),
    }
}

pub fn chain(links: &BTreeMap<i64, Link>) -> String {
    if links.is_empty() { link(&Link::default()) } else { list(links.values().map(link)) }
}

pub fn providers(config: &Config, show: fn(&ProviderSettings) -> String) -> String {
    by_name(&config.logins.oauth.providers, show)
}

pub fn servers(config: &Config, show: fn(&ResourceServerSettings) -> String) -> String {
    by_name(&config.logins.oauth.resource_servers, show)
}

fn by_name<T>(all: &BTreeMap<String, T>, show: fn(&T) -> String) -> String {
    list(all.iter().map(|(name, one)| if name.is_empty() { show(one) } else { format!("{name}: {}", show(one)) }))
}
