//! The table of keys: how each is read into [`Config`] and shown again.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::files::Entry;
use super::reader::{Outcome, Value, set};
use super::values::{CENTURY, address, boolean, duration, factor, fraction, integer, optional, size};
use super::{
    Config, DiskLimit, HTTP_PORT, HTTPS_PORT, PROMETHEUS_PORT, PROMETHEUS_TLS_PORT, Source, Sourced, Watermark,
    foreign, wildcard,
};
use crate::tls::TlsSettings;

/// RabbitMQ's ceiling, which keeps a message's length well inside 32 bits.
const LARGEST_MESSAGE: u64 = 512 << 20;

pub struct Key {
    /// Each `*` stands for a label of the operator's choice.
    pub name: &'static str,
    /// Other names that RabbitMQ has for it.
    pub aliases: &'static [&'static str],
    read: fn(&mut Config, &mut Value) -> Outcome,
    pub show: fn(&Config) -> String,
}

/// Applies one entry, and returns a warning if it deserves one.
pub fn apply(config: &mut Config, entry: &Entry) -> Result<Option<String>, String> {
    let labels = |key: &Key| key.names().find_map(|name| wildcard::labels(name, &entry.key));
    let Some((key, labels)) = KEYS.iter().find_map(|key| Some((key, labels(key)?))) else {
        return foreign::judge(&entry.key, &entry.value).unwrap_or_else(|| Err(unknown(&entry.key)));
    };
    let mut value = Value::new(entry, &labels, config.listeners.default_ip);
    (key.read)(config, &mut value)?;
    Ok(value.warning)
}

fn unknown(key: &str) -> String {
    let scored = KEYS.iter().flat_map(Key::names).map(|name| (strsim::jaro_winkler(name, key), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score > 0.85 => format!("no such setting; did you mean {name}?"),
        _ => "no such setting".into(),
    }
}

const fn key(name: &'static str, read: fn(&mut Config, &mut Value) -> Outcome, show: fn(&Config) -> String) -> Key {
    Key { name, aliases: &[], read, show }
}

impl Key {
    const fn or(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }
}

#[rustfmt::skip] // One row for each key.
pub static KEYS: &[Key] = &[
    key("data_dir", |c, v| set(&mut c.data_dir, v.path()), |c| c.data_dir.display().to_string()),
    key("cluster_name", |c, v| set(&mut c.cluster_name, v.name()), |c| c.cluster_name.clone()),

    key("listeners.tcp.*", |c, v| v.listen(&mut c.listeners.amqp), |c| list(c.listeners.amqp.values()))
        .or(&["listeners.tcp"]),
    key("listeners.ssl.*", |c, v| v.listen(&mut c.listeners.amqps), |c| list(c.listeners.amqps.values()))
        .or(&["listeners.ssl"]),
    key("management.tcp.port", |c, v| v.port(&mut c.listeners.http), |c| maybe(&c.listeners.http.map(|a| a.port())))
        .or(&["management.listener.port"]),
    key("management.tcp.ip", |c, v| v.ip(&mut c.listeners.http, HTTP_PORT), |c| maybe(&c.listeners.http.map(|a| a.ip())))
        .or(&["management.listener.ip"]),
    key("management.path_prefix", |c, v| set(&mut c.http_path_prefix, v.path_prefix()), |c| c.http_path_prefix.clone()),
    key("management.ssl.port", |c, v| v.port(&mut c.listeners.https), |c| maybe(&c.listeners.https.map(|a| a.port()))),
    key("management.ssl.ip", |c, v| v.ip(&mut c.listeners.https, HTTPS_PORT), |c| maybe(&c.listeners.https.map(|a| a.ip()))),
    key("control.socket", |c, v| set(&mut c.listeners.control_socket, v.path().map(Some)), |c| path(&c.listeners.control_socket)),
    key("control.tcp", |c, v| set(&mut c.listeners.control_tcp, optional(v.text, loopback_address)), |c| maybe(&c.listeners.control_tcp)),
    key("control.ssl", |c, v| set(&mut c.listeners.control_tls, optional(v.text, address)), |c| maybe(&c.listeners.control_tls)),
    key("tcp_listen_options.backlog", |c, v| set(&mut c.listeners.backlog, integer(v.text, 0..=i32::MAX as u32)), |c| c.listeners.backlog.to_string()),
    key("tcp_listen_options.keepalive", |c, v| set(&mut c.listeners.keepalive, boolean(v.text)), |c| c.listeners.keepalive.to_string()),

    key("ssl_options.certfile", |c, v| set(&mut c.tls.certificate, v.path().map(Some)), |c| path(&c.tls.certificate)),
    key("ssl_options.keyfile", |c, v| set(&mut c.tls.key, v.path().map(Some)), |c| path(&c.tls.key)),
    key("ssl_options.password", |c, v| set(&mut c.tls.password, v.secret().map(Some)), |c| hidden(&c.tls.password)),
    key("ssl_options.cacertfile", |c, v| set(&mut c.tls.authorities, v.path().map(Some)), |c| path(&c.tls.authorities)),
    key("ssl_options.verify", |c, v| v.verify(&mut c.tls), |c| verify(&c.tls)),
    key("ssl_options.fail_if_no_peer_cert", |c, v| set(&mut c.tls.require_peer, boolean(v.text)), |c| c.tls.require_peer.to_string()),
    key("ssl_options.versions.*", |c, v| v.version(&mut c.tls), |c| list_or_all(&c.tls.versions)),
    key("ssl_options.ciphers.*", |c, v| v.cipher(&mut c.tls), |c| list_or_all(&c.tls.ciphers)),
    key("management.ssl.certfile", |c, v| set(&mut c.https_tls.certificate, v.path().map(Some)), |c| path(&c.https_tls.certificate)),
    key("management.ssl.keyfile", |c, v| set(&mut c.https_tls.key, v.path().map(Some)), |c| path(&c.https_tls.key)),
    key("management.ssl.password", |c, v| set(&mut c.https_tls.password, v.secret().map(Some)), |c| hidden(&c.https_tls.password)),
    key("management.ssl.cacertfile", |c, v| set(&mut c.https_tls.authorities, v.path().map(Some)), |c| path(&c.https_tls.authorities)),
    key("management.ssl.verify", |c, v| v.verify(&mut c.https_tls), |c| verify(&c.https_tls)),
    key("management.ssl.fail_if_no_peer_cert", |c, v| set(&mut c.https_tls.require_peer, boolean(v.text)), |c| c.https_tls.require_peer.to_string()),
    key("management.ssl.versions.*", |c, v| v.version(&mut c.https_tls), |c| list_or_all(&c.https_tls.versions)),
    key("management.ssl.ciphers.*", |c, v| v.cipher(&mut c.https_tls), |c| list_or_all(&c.https_tls.ciphers)),

    key("prometheus.tcp.port", |c, v| v.port(&mut c.listeners.prometheus), |c| maybe(&c.listeners.prometheus.map(|a| a.port()))),
    key("prometheus.tcp.listener", |c, v| set(&mut c.listeners.prometheus, optional(v.text, address)), |c| maybe(&c.listeners.prometheus)),
    key("prometheus.tcp.ip", |c, v| v.ip(&mut c.listeners.prometheus, PROMETHEUS_PORT), |c| maybe(&c.listeners.prometheus.map(|a| a.ip()))),
    key("prometheus.ssl.port", |c, v| v.port(&mut c.listeners.prometheus_tls), |c| maybe(&c.listeners.prometheus_tls.map(|a| a.port()))),
    key("prometheus.ssl.ip", |c, v| v.ip(&mut c.listeners.prometheus_tls, PROMETHEUS_TLS_PORT), |c| maybe(&c.listeners.prometheus_tls.map(|a| a.ip()))),
    key("prometheus.path", |c, v| set(&mut c.prometheus.path, v.path_prefix()), |c| c.prometheus.path.clone()),
    key("prometheus.return_per_object_metrics", |c, v| set(&mut c.prometheus.per_object, boolean(v.text)), |c| c.prometheus.per_object.to_string()),
    key("prometheus.authentication.enabled", |c, v| set(&mut c.prometheus.needs_login, boolean(v.text)), |c| c.prometheus.needs_login.to_string()),
    key("prometheus.ssl.certfile", |c, v| set(&mut c.prometheus.tls.certificate, v.path().map(Some)), |c| path(&c.prometheus.tls.certificate)),
    key("prometheus.ssl.keyfile", |c, v| set(&mut c.prometheus.tls.key, v.path().map(Some)), |c| path(&c.prometheus.tls.key)),
    key("prometheus.ssl.password", |c, v| set(&mut c.prometheus.tls.password, v.secret().map(Some)), |c| hidden(&c.prometheus.tls.password)),
    key("prometheus.ssl.cacertfile", |c, v| set(&mut c.prometheus.tls.authorities, v.path().map(Some)), |c| path(&c.prometheus.tls.authorities)),
    key("prometheus.ssl.verify", |c, v| v.verify(&mut c.prometheus.tls), |c| verify(&c.prometheus.tls)),
    key("prometheus.ssl.fail_if_no_peer_cert", |c, v| set(&mut c.prometheus.tls.require_peer, boolean(v.text)), |c| c.prometheus.tls.require_peer.to_string()),
    key("prometheus.ssl.versions.*", |c, v| v.version(&mut c.prometheus.tls), |c| list_or_all(&c.prometheus.tls.versions)),
    key("prometheus.ssl.ciphers.*", |c, v| v.cipher(&mut c.prometheus.tls), |c| list_or_all(&c.prometheus.tls.ciphers)),

    key("heartbeat", |c, v| set(&mut c.heartbeat, integer(v.text, 0..=u16::MAX)), |c| c.heartbeat.to_string()),
    key("frame_max", |c, v| set(&mut c.frame_max, v.frame_max()), |c| c.frame_max.to_string()),
    key("channel_max", |c, v| set(&mut c.channel_max, v.channel_max()), |c| c.channel_max.to_string()),
    key("max_message_size", |c, v| set(&mut c.max_message_size, v.size(1, LARGEST_MESSAGE)), |c| c.max_message_size.to_string()),
    key("handshake_timeout", |c, v| set(&mut c.handshake_timeout, optional(v.text, duration).map(|t| t.unwrap_or(CENTURY))), |c| c.handshake_timeout.as_millis().to_string()),
    key("connection_max", |c, v| set(&mut c.max_connections, v.limit()), |c| maybe(&c.max_connections))
        .or(&["ranch_connection_max"]),
    key("consumer_max_per_channel", |c, v| set(&mut c.consumer_max_per_channel, v.limit().map(|n| n.unwrap_or(usize::MAX))), |c| maybe(&Some(c.consumer_max_per_channel).filter(|&n| n < usize::MAX))),
    key("consumer_timeout", |c, v| set(&mut c.consumer_timeout, optional(v.text, duration)), |c| maybe(&c.consumer_timeout.map(|t| t.as_millis()))),
    key("default_queue_type", |c, v| set(&mut c.default_queue_type, v.queue_type()), |c| c.default_queue_type.to_string()),

    key("vm_memory_high_watermark.relative", relative_watermark, |c| match c.memory_watermark.value { Watermark::Relative(n) => n.to_string(), _ => none() }),
    key("vm_memory_high_watermark.absolute", |c, v| set(&mut c.memory_watermark, size(v.text).map(Watermark::Absolute).map(from_file)), |c| match c.memory_watermark.value { Watermark::Absolute(n) => n.to_string(), _ => none() }),
    key("vm_memory_high_watermark_paging_ratio", |c, v| set(&mut c.paging_ratio, fraction(v.text)), |c| c.paging_ratio.to_string()),
    key("total_memory_available_override_value", |c, v| set(&mut c.total_memory_override, v.size(1, u64::MAX).map(Some)), |c| maybe(&c.total_memory_override)),
    key("disk_free_limit.absolute", |c, v| set(&mut c.disk_free_limit, size(v.text).map(DiskLimit::Absolute).map(from_file)), |c| match c.disk_free_limit.value { DiskLimit::Absolute(n) => n.to_string(), _ => none() }),
    key("disk_free_limit.relative", relative_disk_limit, |c| match c.disk_free_limit.value { DiskLimit::Relative(n) => n.to_string(), _ => none() }),

    key("default_vhost", |c, v| set(&mut c.first_boot.vhost, v.name()), |c| c.first_boot.vhost.clone()),
    key("default_user", |c, v| set(&mut c.first_boot.user, v.name()), |c| c.first_boot.user.clone()),
    key("default_pass", |c, v| set(&mut c.first_boot.password, v.password()), |c| format!("{:?}", c.first_boot.password)),
    key("default_user_tags.*", |c, v| v.member(&mut c.first_boot.tags), |c| list(&c.first_boot.tags)),
    key("default_permissions.configure", |c, v| set(&mut c.first_boot.configure, v.pattern()), |c| c.first_boot.configure.to_string()),
    key("default_permissions.write", |c, v| set(&mut c.first_boot.write, v.pattern()), |c| c.first_boot.write.to_string()),
    key("default_permissions.read", |c, v| set(&mut c.first_boot.read, v.pattern()), |c| c.first_boot.read.to_string()),
    key("load_definitions", |c, v| set(&mut c.load_definitions, v.path().map(Some)), |c| path(&c.load_definitions))
        .or(&["definitions.local.path", "management.load_definitions"]),
    key("loopback_users.*", |c, v| v.member(&mut c.loopback_users), |c| list(&c.loopback_users))
        .or(&["loopback_users"]),
    key("password_hashing_module", |c, v| set(&mut c.password_hashing, v.text.parse()), |c| c.password_hashing.as_str().into()),
    key("credential_validator.validation_backend", |c, v| set(&mut c.password_rule.check, v.text.parse()), |c| c.password_rule.check.as_str().into()),
    key("credential_validator.min_length", |c, v| set(&mut c.password_rule.min_length, integer(v.text, 0..=usize::MAX)), |c| c.password_rule.min_length.to_string()),
    key("credential_validator.regexp", |c, v| set(&mut c.password_rule.pattern, v.pattern().map(Some)), |c| maybe(&c.password_rule.pattern)),

    key("default_users.*.*", |c, v| c.vhost_defaults.read_user(v), |c| list(c.vhost_defaults.users.keys())),
    key("default_policies.operator.*.*", |c, v| c.vhost_defaults.read_policy(v), |c| list(c.vhost_defaults.policies.keys())),
    key("default_limits.vhosts.*.*", |c, v| c.vhost_defaults.read_limits(v), |c| list(c.vhost_defaults.limits.keys())),

    key("log.level", |c, v| set(&mut c.log_level, v.log_level()), |c| c.log_level.as_str().into())
        .or(&["log.console.level", "log.file.level", "log.default.level"]),
    key("log.format", |c, v| set(&mut c.log_format, v.log_format()), |c| c.log_format.as_str().into())
        .or(&["log.console.formatter", "log.file.formatter"]),
];

fn from_file<T>(value: T) -> Sourced<T> {
    Sourced { value, source: Source::File }
}

/// As in RabbitMQ, an absolute watermark wins wherever it stands.
fn relative_watermark(config: &mut Config, value: &mut Value) -> Outcome {
    let share = factor(value.text)?;
    if share > 1.0 {
        value.warning = Some(format!("{share} is more than all of the memory, and is taken as 1"));
    }
    let relative = from_file(Watermark::Relative(share.min(1.0)));
    if !matches!(config.memory_watermark.value, Watermark::Absolute(_)) {
        config.memory_watermark = relative;
    }
    Ok(())
}

/// As in RabbitMQ, an absolute limit wins wherever it stands.
fn relative_disk_limit(config: &mut Config, value: &mut Value) -> Outcome {
    let relative = from_file(DiskLimit::Relative(factor(value.text)?));
    if !matches!(config.disk_free_limit, Sourced { value: DiskLimit::Absolute(_), source: Source::File }) {
        config.disk_free_limit = relative;
    }
    Ok(())
}

fn loopback_address(text: &str) -> Result<SocketAddr, String> {
    let refusal = "passwords would cross the network in the clear; use a loopback address, or control.ssl";
    Some(address(text)?).filter(|address| address.ip().is_loopback()).ok_or(refusal.into())
}

fn none() -> String {
    "none".into()
}

fn maybe(value: &Option<impl Display>) -> String {
    value.as_ref().map_or_else(none, ToString::to_string)
}

fn hidden<T>(secret: &Option<T>) -> String {
    maybe(&secret.as_ref().map(|_| "(hidden)"))
}

fn path(value: &Option<PathBuf>) -> String {
    maybe(&value.as_deref().map(Path::display))
}

fn list(items: impl IntoIterator<Item: Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { none() } else { items.join(", ") }
}

fn list_or_all(names: &BTreeSet<String>) -> String {
    if names.is_empty() { "all".into() } else { list(names) }
}

fn verify(tls: &TlsSettings) -> String {
    if tls.verify_peer { "verify_peer" } else { "verify_none" }.into()
}
