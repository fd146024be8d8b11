//! The table of keys: how each is read into [`Config`] and shown again.

use std::net::SocketAddr;
use std::time::Duration;

use super::files::Entry;
use super::login_reader::{ALTERNATIVE_KINDS, NAME_SOURCES};
use super::reader::{Outcome, Value, set};
use super::show::{chain, hidden, link, list, list_or_all, maybe, none, path, providers, servers, verify, word};
use super::values::{CENTURY, address, boolean, duration, factor, fraction, integer, one_of, optional, size};
use super::{
    Config, DiskLimit, HTTP_PORT, HTTPS_PORT, INITIAL_FRAME_MAX, PROMETHEUS_PORT, PROMETHEUS_TLS_PORT, Source, Sourced,
    Watermark, foreign, wildcard,
};
use crate::login::public_part;

/// RabbitMQ's ceiling, which keeps a message's length well inside 32 bits.
const LARGEST_MESSAGE: u64 = 512 << 20;
const HTTP_METHODS: &[(&str, bool)] = &[("get", false), ("post", true)];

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
    key("proxy_protocol", |c, v| set(&mut c.listeners.proxy_protocol, boolean(v.text)), |c| c.listeners.proxy_protocol.to_string()),

    key("ssl_options.certfile", |c, v| set(&mut c.tls.certificate, v.path().map(Some)), |c| path(&c.tls.certificate)),
    key("ssl_options.keyfile", |c, v| set(&mut c.tls.key, v.path().map(Some)), |c| path(&c.tls.key)),
    key("ssl_options.password", |c, v| set(&mut c.tls.password, v.secret().map(Some)), |c| hidden(&c.tls.password)),
    key("ssl_options.cacertfile", |c, v| set(&mut c.tls.authorities, v.path().map(Some)), |c| path(&c.tls.authorities)),
    key("ssl_options.verify", |c, v| v.verify(&mut c.tls), |c| verify(c.tls.verify_peer)),
    key("ssl_options.fail_if_no_peer_cert", |c, v| set(&mut c.tls.require_peer, boolean(v.text)), |c| c.tls.require_peer.to_string()),
    key("ssl_options.versions.*", |c, v| v.version(&mut c.tls), |c| list_or_all(&c.tls.versions)),
    key("ssl_options.ciphers.*", |c, v| v.cipher(&mut c.tls), |c| list_or_all(&c.tls.ciphers)),
    key("management.ssl.certfile", |c, v| set(&mut c.https_tls.certificate, v.path().map(Some)), |c| path(&c.https_tls.certificate)),
    key("management.ssl.keyfile", |c, v| set(&mut c.https_tls.key, v.path().map(Some)), |c| path(&c.https_tls.key)),
    key("management.ssl.password", |c, v| set(&mut c.https_tls.password, v.secret().map(Some)), |c| hidden(&c.https_tls.password)),
    key("management.ssl.cacertfile", |c, v| set(&mut c.https_tls.authorities, v.path().map(Some)), |c| path(&c.https_tls.authorities)),
    key("management.ssl.verify", |c, v| v.verify(&mut c.https_tls), |c| verify(c.https_tls.verify_peer)),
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
    key("prometheus.ssl.verify", |c, v| v.verify(&mut c.prometheus.tls), |c| verify(c.prometheus.tls.verify_peer)),
    key("prometheus.ssl.fail_if_no_peer_cert", |c, v| set(&mut c.prometheus.tls.require_peer, boolean(v.text)), |c| c.prometheus.tls.require_peer.to_string()),
    key("prometheus.ssl.versions.*", |c, v| v.version(&mut c.prometheus.tls), |c| list_or_all(&c.prometheus.tls.versions)),
    key("prometheus.ssl.ciphers.*", |c, v| v.cipher(&mut c.prometheus.tls), |c| list_or_all(&c.prometheus.tls.ciphers)),

    key("heartbeat", |c, v| set(&mut c.heartbeat, integer(v.text, 0..=u16::MAX)), |c| c.heartbeat.to_string()),
    key("frame_max", |c, v| set(&mut c.frame_max, v.frame_max()), |c| c.frame_max.to_string()),
    key("initial_frame_max", |c, v| set(&mut c.initial_frame_max, v.size(1, 128 << 20).map(|n| INITIAL_FRAME_MAX.max(n as u32))), |c| c.initial_frame_max.to_string()),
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

    key("auth_mechanisms.*", |c, v| v.mechanism(&mut c.logins), |c| list(c.logins.mechanisms().into_iter().map(|m| m.as_str()))),
    key("auth_backends.*", |c, v| v.chain(&mut c.logins.backends), |c| chain(&c.logins.backends)),
    key("http_dispatch.auth_backends.*", |c, v| v.chain(&mut c.logins.operator_backends), |c| list(c.logins.operator_backends.values().map(link))),
    key("management.disable_basic_auth", |c, v| set(&mut c.logins.disable_basic_auth, boolean(v.text)), |c| c.logins.disable_basic_auth.to_string()),
    key("ssl_cert_login_from", |c, v| set(&mut c.logins.certificate_name.from, one_of(v.text, NAME_SOURCES)), |c| word(NAME_SOURCES, c.logins.certificate_name.from)),
    key("ssl_cert_login_san_type", |c, v| set(&mut c.logins.certificate_name.alternative_kind, one_of(v.text, ALTERNATIVE_KINDS)), |c| word(ALTERNATIVE_KINDS, c.logins.certificate_name.alternative_kind)),
    key("ssl_cert_login_san_index", |c, v| set(&mut c.logins.certificate_name.alternative_index, integer(v.text, 0..=usize::MAX)), |c| c.logins.certificate_name.alternative_index.to_string()),

    key("auth_oauth2.resource_server_id", |c, v| set(&mut v.server(&mut c.logins).id, v.some_text()), |c| servers(c, |s| maybe(&s.id)))
        .or(&["auth_oauth2.resource_servers.*.id"]),
    key("auth_oauth2.resource_server_type", |c, v| set(&mut v.server(&mut c.logins).kind, v.some_text()), |c| servers(c, |s| maybe(&s.kind)))
        .or(&["auth_oauth2.resource_servers.*.resource_server_type"]),
    key("auth_oauth2.default_oauth_provider", |c, v| set(&mut v.server(&mut c.logins).provider, v.some_text()), |c| servers(c, |s| maybe(&s.provider)))
        .or(&["auth_oauth2.resource_servers.*.oauth_provider_id"]),
    key("auth_oauth2.scope_prefix", |c, v| set(&mut v.server(&mut c.logins).scope_prefix, v.some_text()), |c| servers(c, |s| maybe(&s.scope_prefix)))
        .or(&["auth_oauth2.resource_servers.*.scope_prefix"]),
    key("auth_oauth2.additional_scopes_key", |c, v| set(&mut v.server(&mut c.logins).additional_scopes_key, v.some_text()), |c| servers(c, |s| maybe(&s.additional_scopes_key)))
        .or(&["auth_oauth2.resource_servers.*.additional_scopes_key"]),
    key("auth_oauth2.scope_aliases.*", |c, v| v.scope_alias(&mut c.logins), |c| servers(c, |s| list(s.aliases.keys())))
        .or(&["auth_oauth2.resource_servers.*.scope_aliases.*"]),
    key("auth_oauth2.preferred_username_claims.*", |c, v| v.username_claim(&mut c.logins), |c| servers(c, |s| list(s.username_claims.values())))
        .or(&["auth_oauth2.resource_servers.*.preferred_username_claims.*"]),
    key("auth_oauth2.verify_aud", |c, v| set(&mut c.logins.oauth.ignore_audience, boolean(v.text).map(|on| !on)), |c| (!c.logins.oauth.ignore_audience).to_string()),
    key("auth_oauth2.issuer", |c, v| set(&mut v.provider(&mut c.logins).issuer, v.https_url()), |c| providers(c, |p| maybe(&p.issuer.as_ref().map(public_part))))
        .or(&["auth_oauth2.oauth_providers.*.issuer"]),
    key("auth_oauth2.jwks_uri", |c, v| set(&mut v.provider(&mut c.logins).jwks_uri, v.https_url()), |c| providers(c, |p| maybe(&p.jwks_uri.as_ref().map(public_part))))
        .or(&["auth_oauth2.jwks_url", "auth_oauth2.oauth_providers.*.jwks_uri"]),
    key("auth_oauth2.discovery_endpoint_path", |c, v| set(&mut v.provider(&mut c.logins).discovery_path, v.some_text()), |c| providers(c, |p| maybe(&p.discovery_path)))
        .or(&["auth_oauth2.oauth_providers.*.discovery_endpoint_path"]),
    key("auth_oauth2.discovery_endpoint_params.*", |c, v| v.discovery_parameter(&mut c.logins), |c| providers(c, |p| list(p.discovery_parameters.keys())))
        .or(&["auth_oauth2.oauth_providers.*.discovery_endpoint_params.*"]),
    key("auth_oauth2.signing_keys.*", |c, v| v.signing_key(&mut c.logins), |c| providers(c, |p| list(p.keys.keys())))
        .or(&["auth_oauth2.oauth_providers.*.signing_keys.*"]),
    key("auth_oauth2.default_key", |c, v| set(&mut v.provider(&mut c.logins).default_key, v.some_text()), |c| providers(c, |p| maybe(&p.default_key)))
        .or(&["auth_oauth2.oauth_providers.*.default_key"]),
    key("auth_oauth2.algorithms.*", |c, v| v.algorithm(&mut c.logins), |c| providers(c, |p| list(p.algorithms.iter().flatten().map(|a| format!("{a:?}")))))
        .or(&["auth_oauth2.oauth_providers.*.algorithms.*"]),
    key("auth_oauth2.https.cacertfile", |c, v| set(&mut v.provider(&mut c.logins).tls.authorities, v.some_path()), |c| providers(c, |p| path(&p.tls.authorities)))
        .or(&["auth_oauth2.oauth_providers.*.https.cacertfile"]),
    key("auth_oauth2.https.verify", |c, v| set(&mut v.provider(&mut c.logins).tls.trusts_anyone, v.trusts_anyone()), |c| providers(c, |p| verify(!p.tls.trusts_anyone)))
        .or(&["auth_oauth2.https.peer_verification", "auth_oauth2.oauth_providers.*.https.verify"]),

    key("auth_http.user_path", |c, v| set(&mut c.logins.service.user_url, v.url()), |c| public_part(&c.logins.service.user_url)),
    key("auth_http.vhost_path", |c, v| set(&mut c.logins.service.vhost_url, v.url()), |c| public_part(&c.logins.service.vhost_url)),
    key("auth_http.resource_path", |c, v| set(&mut c.logins.service.resource_url, v.url()), |c| public_part(&c.logins.service.resource_url)),
    key("auth_http.topic_path", |c, v| set(&mut c.logins.service.topic_url, v.url()), |c| public_part(&c.logins.service.topic_url)),
    key("auth_http.http_method", |c, v| set(&mut c.logins.service.uses_post, one_of(v.text, HTTP_METHODS)), |c| word(HTTP_METHODS, c.logins.service.uses_post)),
    key("auth_http.request_timeout", |c, v| set(&mut c.logins.service.request_timeout, duration(v.text)), |c| c.logins.service.request_timeout.as_millis().to_string()),
    key("auth_http.connection_timeout", |c, v| set(&mut c.logins.service.connection_timeout, optional(v.text, duration)), |c| maybe(&c.logins.service.connection_timeout.map(|t| t.as_millis()))),
    key("auth_http.ssl_options.verify", |c, v| set(&mut c.logins.service.tls.trusts_anyone, v.trusts_anyone()), |c| verify(!c.logins.service.tls.trusts_anyone)),
    key("auth_http.ssl_options.cacertfile", |c, v| set(&mut c.logins.service.tls.authorities, v.some_path()), |c| path(&c.logins.service.tls.authorities)),
    key("auth_http.ssl_options.certfile", |c, v| set(&mut c.logins.service.tls.certificate, v.some_path()), |c| path(&c.logins.service.tls.certificate)),
    key("auth_http.ssl_options.keyfile", |c, v| set(&mut c.logins.service.tls.key, v.some_path()), |c| path(&c.logins.service.tls.key)),
    key("auth_http.ssl_options.password", |c, v| set(&mut c.logins.service.tls.password, v.secret().map(Some)), |c| hidden(&c.logins.service.tls.password)),
    key("auth_cache.cached_backend", |c, v| v.link(&mut c.logins.cache.backend, v.label), |c| link(&c.logins.cache.backend))
        .or(&["auth_cache.cached_backend.*"]),
    key("auth_cache.cache_ttl", |c, v| set(&mut c.logins.cache.lifetime, if v.text == "0" { Ok(Duration::ZERO) } else { duration(v.text) }), |c| c.logins.cache.lifetime.as_millis().to_string()),
    key("auth_cache.cache_refusals", |c, v| set(&mut c.logins.cache.keeps_refusals, boolean(v.text)), |c| c.logins.cache.keeps_refusals.to_string()),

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
