//! The table of keys: how each is read into [`Config`] and shown again.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::syntax::Entry;
use super::values::{address, boolean, duration, factor, fraction, integer, ip, one_of, optional, size};
use super::{Config, DiskLimit, HTTP_PORT, HTTPS_PORT, Secret, Source, Sourced, Watermark, foreign, loopback};
use crate::access::Pattern;
use crate::logging::LogFormat;
use crate::queue::spec::QueueType;
use crate::tls::{self, TlsSettings};

/// RabbitMQ's ceiling, which keeps a message's length well inside 32 bits.
const LARGEST_MESSAGE: u64 = 512 << 20;

type Outcome = Result<(), String>;

pub struct Key {
    /// A final `*` stands for a label of the operator's choice.
    pub name: &'static str,
    /// Other names that RabbitMQ has for it.
    pub aliases: &'static [&'static str],
    read: fn(&mut Config, &mut Value) -> Outcome,
    pub show: fn(&Config) -> String,
}

/// What a key's reader is given.
struct Value<'a> {
    text: &'a str,
    /// What the key's `*` stood for.
    label: &'a str,
    folder: &'a Path,
    warning: Option<String>,
}

/// Applies one entry, and returns a warning if it deserves one.
pub fn apply(config: &mut Config, entry: &Entry, folder: &Path) -> Result<Option<String>, String> {
    let found = KEYS.iter().find_map(|key| Some((key, key.names().find_map(|name| label(name, &entry.key))?)));
    let Some((key, label)) = found else {
        return foreign::judge(&entry.key, &entry.value).unwrap_or_else(|| Err(unknown(&entry.key)));
    };
    let mut value = Value { text: &entry.value, label, folder, warning: None };
    (key.read)(config, &mut value)?;
    Ok(value.warning)
}

/// If `key` fits `pattern`, the part that its `*` covers.
pub fn label<'a>(pattern: &str, key: &'a str) -> Option<&'a str> {
    match pattern.strip_suffix('*') {
        Some(prefix) => key.strip_prefix(prefix),
        None => (pattern == key).then_some(""),
    }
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
    key("management.ssl.port", |c, v| v.port(&mut c.listeners.https), |c| maybe(&c.listeners.https.map(|a| a.port()))),
    key("management.ssl.ip", |c, v| v.ip(&mut c.listeners.https, HTTPS_PORT), |c| maybe(&c.listeners.https.map(|a| a.ip()))),
    key("control.socket", |c, v| set(&mut c.listeners.control_socket, v.path().map(Some)), |c| path(&c.listeners.control_socket)),
    key("control.tcp", |c, v| set(&mut c.listeners.control_tcp, optional(v.text, loopback_address)), |c| maybe(&c.listeners.control_tcp)),
    key("control.ssl", |c, v| set(&mut c.listeners.control_tls, optional(v.text, address)), |c| maybe(&c.listeners.control_tls)),
    key("tcp_listen_options.backlog", |c, v| set(&mut c.listeners.backlog, integer(v.text, 1..=1 << 20)), |c| c.listeners.backlog.to_string()),
    key("tcp_listen_options.keepalive", |c, v| set(&mut c.listeners.keepalive, boolean(v.text)), |c| c.listeners.keepalive.to_string()),

    key("ssl_options.certfile", |c, v| set(&mut c.tls.certificate, v.path().map(Some)), |c| path(&c.tls.certificate)),
    key("ssl_options.keyfile", |c, v| set(&mut c.tls.key, v.path().map(Some)), |c| path(&c.tls.key)),
    key("ssl_options.cacertfile", |c, v| set(&mut c.tls.authorities, v.path().map(Some)), |c| path(&c.tls.authorities)),
    key("ssl_options.verify", |c, v| v.verify(&mut c.tls), |c| verify(&c.tls)),
    key("ssl_options.fail_if_no_peer_cert", |c, v| set(&mut c.tls.require_peer, boolean(v.text)), |c| c.tls.require_peer.to_string()),
    key("ssl_options.versions.*", |c, v| v.version(&mut c.tls), |c| list_or_all(&c.tls.versions)),
    key("ssl_options.ciphers.*", |c, v| v.cipher(&mut c.tls), |c| list_or_all(&c.tls.ciphers)),
    key("management.ssl.certfile", |c, v| set(&mut c.https_tls.certificate, v.path().map(Some)), |c| path(&c.https_tls.certificate)),
    key("management.ssl.keyfile", |c, v| set(&mut c.https_tls.key, v.path().map(Some)), |c| path(&c.https_tls.key)),
    key("management.ssl.cacertfile", |c, v| set(&mut c.https_tls.authorities, v.path().map(Some)), |c| path(&c.https_tls.authorities)),
    key("management.ssl.verify", |c, v| v.verify(&mut c.https_tls), |c| verify(&c.https_tls)),
    key("management.ssl.fail_if_no_peer_cert", |c, v| set(&mut c.https_tls.require_peer, boolean(v.text)), |c| c.https_tls.require_peer.to_string()),
    key("management.ssl.versions.*", |c, v| v.version(&mut c.https_tls), |c| list_or_all(&c.https_tls.versions)),
    key("management.ssl.ciphers.*", |c, v| v.cipher(&mut c.https_tls), |c| list_or_all(&c.https_tls.ciphers)),

    key("heartbeat", |c, v| set(&mut c.heartbeat, integer(v.text, 0..=u16::MAX)), |c| c.heartbeat.to_string()),
    key("frame_max", |c, v| set(&mut c.frame_max, v.size(4096, 128 << 20).map(|n| n as u32)), |c| c.frame_max.to_string()),
    key("channel_max", |c, v| set(&mut c.channel_max, v.channel_max()), |c| c.channel_max.to_string()),
    key("max_message_size", |c, v| set(&mut c.max_message_size, v.size(1, LARGEST_MESSAGE)), |c| c.max_message_size.to_string()),
    key("handshake_timeout", |c, v| set(&mut c.handshake_timeout, duration(v.text)), |c| c.handshake_timeout.as_millis().to_string()),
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

    key("log.level", |c, v| set(&mut c.log_level, v.text.parse()), |c| c.log_level.as_str().into())
        .or(&["log.console.level", "log.file.level", "log.default.level"]),
    key("log.format", |c, v| set(&mut c.log_format, v.log_format()), |c| c.log_format.as_str().into())
        .or(&["log.console.formatter", "log.file.formatter"]),
];

fn set<T>(field: &mut T, value: Result<T, String>) -> Outcome {
    *field = value?;
    Ok(())
}

fn from_file<T>(value: T) -> Sourced<T> {
    Sourced { value, source: Source::File }
}

/// As in RabbitMQ, an absolute watermark wins wherever it stands.
fn relative_watermark(config: &mut Config, value: &mut Value) -> Outcome {
    let relative = from_file(Watermark::Relative(fraction(value.text)?));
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

impl Value<'_> {
    fn name(&self) -> Result<String, String> {
        if self.text.is_empty() { Err("the value is empty".into()) } else { Ok(self.text.into()) }
    }

    fn path(&self) -> Result<PathBuf, String> {
        if Path::new(self.text).starts_with("~") {
            return Err("only a shell expands ~; write the full path".into());
        }
        Ok(self.folder.join(self.name()?))
    }

    fn password(&self) -> Result<Secret, String> {
        if self.text.starts_with("encrypted:") {
            return Err("encrypted values are not supported; give the password, or $(VARIABLE) in a .conf file".into());
        }
        self.name().map(Secret)
    }

    fn pattern(&self) -> Result<Pattern, String> {
        Pattern::new(self.text).map_err(|error| error.to_string())
    }

    fn size(&self, least: u64, most: u64) -> Result<u64, String> {
        match size(self.text)? {
            bytes if bytes < least => Err(format!("{:?} is too small; the least is {least} bytes", self.text)),
            bytes if bytes > most => Err(format!("{:?} is too large; the most is {most} bytes", self.text)),
            bytes => Ok(bytes),
        }
    }

    fn limit(&self) -> Result<Option<usize>, String> {
        optional(self.text, |text| integer(text, 0..=u32::MAX as usize))
    }

    /// In AMQP, 0 asks for as many as a channel number can count.
    fn channel_max(&self) -> Result<u16, String> {
        integer(self.text, 0..=u16::MAX).map(|most| if most == 0 { u16::MAX } else { most })
    }

    fn queue_type(&self) -> Result<QueueType, String> {
        self.text.to_ascii_lowercase().parse::<QueueType>().map_err(|error| error.to_string())
    }

    fn log_format(&self) -> Result<LogFormat, String> {
        one_of(self.text, &[("text", LogFormat::Text), ("plaintext", LogFormat::Text), ("json", LogFormat::Json)])
    }

    fn listen(&mut self, listeners: &mut BTreeMap<String, SocketAddr>) -> Outcome {
        let Some(address) = optional(self.text, address)? else {
            listeners.retain(|label, _| !self.label.is_empty() && label != self.label);
            return Ok(());
        };
        if !self.text.contains(':') {
            let port = address.port();
            self.warning = Some(format!("a bare port listens on loopback only; 0.0.0.0:{port} serves other hosts"));
        }
        listeners.insert(self.label.into(), address);
        Ok(())
    }

    fn port(&self, listener: &mut Option<SocketAddr>) -> Outcome {
        let ip = listener.unwrap_or(loopback(0)).ip();
        set(listener, optional(self.text, |text| Ok(SocketAddr::new(ip, integer(text, 0..=u16::MAX)?))))
    }

    fn ip(&self, listener: &mut Option<SocketAddr>, default_port: u16) -> Outcome {
        listener.get_or_insert(loopback(default_port)).set_ip(ip(self.text)?);
        Ok(())
    }

    /// `KEY.NAME = true` adds NAME, `false` removes it, and `KEY = none` removes all.
    fn member(&self, names: &mut BTreeSet<String>) -> Outcome {
        if self.label.is_empty() {
            one_of(self.text, &[("none", ())])?;
            names.clear();
        } else if boolean(self.text)? {
            names.insert(self.label.into());
        } else {
            names.remove(self.label);
        }
        Ok(())
    }

    fn verify(&self, tls: &mut TlsSettings) -> Outcome {
        set(&mut tls.verify_peer, one_of(self.text, &[("verify_peer", true), ("verify_none", false)]))
    }

    fn version(&mut self, settings: &mut TlsSettings) -> Outcome {
        let version = self.text.to_ascii_lowercase();
        if !tls::offers_version(&version) {
            one_of(&version, &[("tlsv1.3", ()), ("tlsv1.2", ()), ("tlsv1.1", ()), ("tlsv1", ())])?;
            self.warning = Some(format!("{version} is obsolete and is not offered"));
        }
        settings.versions.insert(version);
        Ok(())
    }

    fn cipher(&mut self, settings: &mut TlsSettings) -> Outcome {
        if !tls::offers_cipher(self.text) {
            self.warning = Some(format!("{:?} is not among the cipher suites offered", self.text));
        }
        settings.ciphers.insert(self.text.into());
        Ok(())
    }
}

fn none() -> String {
    "none".into()
}

fn maybe(value: &Option<impl Display>) -> String {
    value.as_ref().map_or_else(none, ToString::to_string)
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
