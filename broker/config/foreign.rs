//! RabbitMQ's keys that set nothing here. Most earn a warning. One that guards access stops the start,
//! because running without it would let in someone whom the operator meant to keep out.

use super::wildcard;

const LOCAL_DEFINITIONS: &[&str] = &["local", "local_filesystem", "rabbit_definitions_import_local_filesystem"];

/// Security keys, with the values that ask for nothing more than Leveret does, and what it lacks otherwise.
const GUARDS: &[(&str, &[&str], &str)] = &[
    ("definitions.import_backend", LOCAL_DEFINITIONS, "definitions load from a local file or folder only"),
    ("trust_store.*", &[], "the trust store is not built; use ssl_options.cacertfile"),
    ("ssl_options.crl_check", &["false"], "revocation lists are not checked"),
    ("management.ssl.crl_check", &["false"], "revocation lists are not checked"),
    ("auth_http.ssl_options.crl_check", &["false"], "revocation lists are not checked"),
    ("auth_oauth2.*.https.crl_check", &["false"], "revocation lists are not checked"),
    ("auth_oauth2.https.crl_check", &["false"], "revocation lists are not checked"),
    ("management.restrictions.operator_policy_changes.disabled", &["false"], "this restriction is not built"),
];

/// Keys and values that describe what Leveret does anyway.
const ALREADY_SO: &[(&str, &str)] = &[
    ("log.console", "true"),
    ("log.file", "false"),
    ("tcp_listen_options.nodelay", "true"),
    ("anonymous_login_user", "none"),
    ("ssl_options", "none"),
    ("management.listener.ssl", "false"),
];

/// The other keys of RabbitMQ 3.13 and 4.2 and their bundled plugins. TLS keys are named one by one,
/// so that a misspelt `ssl_options.verify` is an error.
const WITHOUT_EFFECT: &str = "
    amqp1_0.* anonymous_login_* auth_ldap.* aws.* background_gc_*
    channel_max_per_node classic_queue.* cluster_exchange_limit cluster_formation.* cluster_keepalive_interval
    cluster_partition_handling* cluster_queue_limit cluster_tags.* collect_statistics* credentials_obfuscation.*
    default_worker_pool_size definitions.hashing.*
    definitions.https.* definitions.skip_if_unchanged definitions.tls.* delegate_count deprecated_features.*
    distribution.* erlang.* event_exchange.* exchange_types.* federation.* hipe_compile
    link_max_per_session log.* management_agent.* memory_monitor_interval message_interceptors.*
    message_store_shutdown_timeout metadata_store.* mirroring_sync_* mnesia_table_loading_* motd_file mqtt.*
    net_ticktime node_tags.* num_acceptors.* prevent_startup_if_node_was_reset product.*
    queue_index_embed_msgs_below queue_leader_locator queue_master_locator queue_types.* quorum_queue.* raft.*
    reverse_dns_lookups runtime_parameters.* session_max_per_connection shovel.* socket_writer.*
    ssl_allow_poodle_attack ssl_handshake_timeout stomp.* stream.* sysmon_handler.*
    tcp_listen_options* tracing.* vhost_max vhost_restart_strategy vm_memory_calculation_strategy web_mqtt.*
    web_stomp.*

    management.cors.* management.csp.* management.db_cache_multiplier management.delegate_count
    management.disable_stats management.enable_queue_totals management.headers.* management.hsts.* management.http.*
    management.http_log_dir management.listener.server.* management.listener.ssl_opts* management.login_session_timeout
    management.oauth_* management.rates_mode management.require_auth_for_api_reference
    management.restrictions.* management.sample_retention_policies.* management.tcp.compress
    management.tcp.idle_timeout management.tcp.inactivity_timeout management.tcp.max_keepalive
    management.tcp.request_timeout management.tcp.shutdown_timeout

    management.ssl.backlog management.ssl.client_renegotiation management.ssl.compress management.ssl.depth
    management.ssl.honor_* management.ssl.idle_timeout management.ssl.inactivity_timeout management.ssl.max_keepalive
    management.ssl.request_timeout management.ssl.reuse_sessions management.ssl.secure_renegotiate
    management.ssl.shutdown_timeout management.ssl.cert management.ssl.dh management.ssl.dhfile management.ssl.key.*
    management.ssl.log_alert management.ssl.psk_identity

    prometheus.filter_aggregated_queue_metrics_pattern prometheus.*.compress prometheus.*_timeout
    prometheus.*.max_keepalive prometheus.ssl.backlog prometheus.ssl.client_renegotiation prometheus.ssl.depth
    prometheus.ssl.honor_* prometheus.ssl.reuse_sessions prometheus.ssl.secure_renegotiate

    auth_cache.cache_module auth_cache.redis.* auth_http.authorization_failure_disclosure auth_http.ssl_options
    auth_http.ssl_options.cacerts.* auth_http.ssl_options.cert auth_http.ssl_options.client_renegotiation
    auth_http.ssl_options.depth auth_http.ssl_options.dh* auth_http.ssl_options.fail_if_no_peer_cert
    auth_http.ssl_options.honor_* auth_http.ssl_options.hostname_verification auth_http.ssl_options.key.*
    auth_http.ssl_options.log_alert auth_http.ssl_options.psk_identity auth_http.ssl_options.reuse_sessions
    auth_http.ssl_options.secure_renegotiate auth_http.ssl_options.sni auth_http.ssl_options.versions.*
    auth_oauth2.*_endpoint auth_oauth2.*.depth auth_oauth2.*.fail_if_no_peer_cert auth_oauth2.*.hostname_verification

    ssl_options.bypass_pem_cache ssl_options.client_renegotiation ssl_options.crl_sources.* ssl_options.depth
    ssl_options.dh ssl_options.dhfile ssl_options.honor_* ssl_options.log_* ssl_options.psk_identity
    ssl_options.reuse_sessions ssl_options.secure_renegotiate ssl_options.cacerts.* ssl_options.cert ssl_options.key.*
";

/// `None` if RabbitMQ does not know `key` either. Otherwise a refusal, or a warning if one is due.
pub fn judge(key: &str, value: &str) -> Option<Result<Option<String>, String>> {
    let fits = |pattern: &str| wildcard::fits(pattern, key);
    if (key, value) == ("management.oauth_enabled", "true") {
        return Some(Ok(Some("the console has no single sign-on; paste a token as the password".into())));
    }
    if let Some((_, harmless, lack)) = GUARDS.iter().find(|(pattern, ..)| fits(pattern)) {
        let refusal = format!("this security setting cannot be honoured: {lack}");
        return Some(if harmless.contains(&value) { Ok(None) } else { Err(refusal) });
    }
    if ALREADY_SO.contains(&(key, value)) {
        return Some(Ok(None));
    }
    WITHOUT_EFFECT.split_whitespace().any(fits).then(|| Ok(Some("this RabbitMQ setting has no effect here".into())))
}
