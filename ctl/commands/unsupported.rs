//! The commands of RabbitMQ's tools that have no counterpart here.
//! Each gets a reason instead of "unrecognized subcommand".

pub const UNSUPPORTED: &[(&[&str], &str)] = &[
    (
        &[
            "eval",
            "eval_file",
            "exec",
            "hipe_compile",
            "force_gc",
            "schema_info",
            "erlang_version",
            "erlang_cookie_hash",
            "erlang_cookie_sources",
            "observer",
            "remote_shell",
            "maybe_stuck",
            "runtime_thread_stats",
            "resolver_info",
            "resolve_hostname",
            "command_line_arguments",
            "os_env",
        ],
        "Leveret does not run Erlang",
    ),
    (&["start_app", "stop_app"], "the broker is one process; use `shutdown`, and start `broker` again"),
    (&["reset", "force_reset"], "stop the broker and remove its data folder instead"),
    (&["report", "list_node_auth_attempt_stats"], "use `status`, `environment`, the listings and the log"),
    (&["rotate_logs", "log_location", "log_tail", "log_tail_stream"], "the broker logs to its standard error"),
    (&["autocomplete"], "use `completions`"),
    (
        &[
            "join_cluster",
            "forget_cluster_node",
            "force_boot",
            "force_standalone_khepri_boot",
            "change_cluster_node_type",
            "rename_cluster_node",
            "update_cluster_nodes",
            "discover_peers",
            "add_member",
            "delete_member",
            "grow",
            "shrink",
            "force_checkpoint",
            "reclaim_quorum_memory",
            "metadata_store_status",
            "check_for_quorum_queues_without_an_elected_leader",
            "sync_queue",
            "remove_classic_queue_mirroring_from_policies",
        ],
        "Leveret runs as a single node",
    ),
    (
        &["list_unresponsive_queues", "restart_vhost", "reconcile_vhosts", "reset_stats_db"],
        "queues, vhosts and statistics are not processes that can fail by themselves",
    ),
    (&["directories"], "plugins are built in, so none is loaded from a folder"),
    (&["trace_on", "trace_off"], "Leveret has no firehose; bind a queue to the exchange instead"),
    (
        &["encode", "decode", "encrypt_conf_value", "decrypt_conf_value", "list_ciphers", "list_hashes"],
        "the configuration has no encrypted values",
    ),
    (
        &["activate_free_disk_space_monitoring", "deactivate_free_disk_space_monitoring"],
        "the disk is always watched; use `set_disk_free_limit`",
    ),
    (&["suspend_listeners", "resume_listeners"], "use `drain` and `revive`"),
    (
        &[
            "certificates",
            "cipher_suites",
            "tls_versions",
            "consume_event_stream",
            "message_size_stats",
            "list_network_interfaces",
            "list_policies_that_match",
            "check_if_cluster_has_classic_queue_mirroring_policy",
            "list_policies_with_classic_queue_mirroring",
            "list_operator_policies_with_classic_queue_mirroring",
            "enable_auth_attempt_source_tracking",
            "disable_auth_attempt_source_tracking",
            "reset_node_auth_attempt_metrics",
        ],
        "it is not built",
    ),
];

pub fn refusal(command: &str) -> Option<String> {
    let (_, why) = UNSUPPORTED.iter().find(|(names, _)| names.contains(&command))?;
    Some(format!("{command} is not supported: {why}"))
}
