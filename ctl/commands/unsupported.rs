//! rabbitmqctl's commands that have no counterpart here. Each gets a reason instead of "unrecognized subcommand".

pub const UNSUPPORTED: &[(&[&str], &str)] = &[
    (&["eval", "eval_file", "exec", "hipe_compile", "force_gc", "encode", "decode"], "Leveret does not run Erlang"),
    (&["start_app", "stop_app"], "the broker is one process; use `shutdown`, and start `broker` again"),
    (&["reset", "force_reset"], "stop the broker and remove its data folder instead"),
    (&["wait"], "use `await_startup`"),
    (&["report"], "use `status`, `environment` and the listings"),
    (&["rotate_logs"], "the broker logs to its standard error"),
    (
        &[
            "join_cluster",
            "forget_cluster_node",
            "force_boot",
            "change_cluster_node_type",
            "sync_queue",
            "set_cluster_name",
        ],
        "Leveret runs as a single node",
    ),
    (&["enable_feature_flag", "list_feature_flags"], "Leveret has no feature flags"),
    (&["set_parameter", "clear_parameter", "list_parameters"], "Leveret has no shovels or federation"),
    (&["trace_on", "trace_off"], "Leveret has no firehose; bind a queue to the exchange instead"),
];

pub fn refusal(command: &str) -> Option<String> {
    let (_, why) = UNSUPPORTED.iter().find(|(names, _)| names.contains(&command))?;
    Some(format!("{command} is not supported: {why}"))
}
