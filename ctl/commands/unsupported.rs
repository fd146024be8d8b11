//! rabbitmqctl's commands that have no counterpart here. Each gets a reason instead of "unrecognized subcommand".

pub const UNSUPPORTED: &[(&[&str], &str)] = &[
    (&["eval", "eval_file", "exec", "hipe_compile", "force_gc", "schema_info"], "Leveret does not run Erlang"),
    (&["start_app", "stop_app"], "the broker is one process; use `shutdown`, and start `broker` again"),
    (&["reset", "force_reset"], "stop the broker and remove its data folder instead"),
    (&["report", "list_node_auth_attempt_stats"], "use `status`, `environment`, the listings and the log"),
    (&["rotate_logs"], "the broker logs to its standard error"),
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
            "has_reached_target_cluster_size",
            "sync_queue",
            "remove_classic_queue_mirroring_from_policies",
        ],
        "Leveret runs as a single node",
    ),
    (
        &["list_unresponsive_queues", "restart_vhost", "reconcile_vhosts", "reset_stats_db"],
        "queues, vhosts and statistics are not processes that can fail by themselves",
    ),
    (
        &[
            "enable_feature_flag",
            "list_feature_flags",
            "list_deprecated_features",
            "check_if_any_deprecated_features_are_used",
        ],
        "Leveret has no feature flags or deprecated features",
    ),
    (&["set_parameter", "clear_parameter", "list_parameters"], "Leveret has no shovels or federation"),
    (
        &["set_global_parameter", "clear_global_parameter", "list_global_parameters"],
        "global parameters travel only in `import_definitions` and `export_definitions`",
    ),
    (&["trace_on", "trace_off"], "Leveret has no firehose; bind a queue to the exchange instead"),
    (
        &["encode", "decode", "encrypt_conf_value", "decrypt_conf_value", "list_ciphers", "list_hashes"],
        "the configuration has no encrypted values",
    ),
    (&["hash_password"], "a user in a definitions file may have a `password`, and an export shows its hash"),
    (
        &["activate_free_disk_space_monitoring", "deactivate_free_disk_space_monitoring"],
        "the disk is always watched; use `set_disk_free_limit`",
    ),
    (
        &[
            "suspend_listeners",
            "resume_listeners",
            "enable_vhost_deletion_protection",
            "disable_vhost_deletion_protection",
        ],
        "it is not built",
    ),
];

pub fn refusal(command: &str) -> Option<String> {
    let (_, why) = UNSUPPORTED.iter().find(|(names, _)| names.contains(&command))?;
    Some(format!("{command} is not supported: {why}"))
}
