//! What is built in, under the names that RabbitMQ's tools ask for: plugins, feature flags and listeners' protocols.

pub struct Plugin {
    pub name: &'static str,
    /// What makes the broker use it.
    pub usage: &'static str,
}

/// RabbitMQ's plugins whose features are part of the broker, by name.
#[rustfmt::skip]
pub const PLUGINS: &[Plugin] = &[
    Plugin { name: "rabbitmq_auth_backend_cache", usage: "it is used when auth_backends names it" },
    Plugin { name: "rabbitmq_auth_backend_http", usage: "it is used when auth_backends names it" },
    Plugin { name: "rabbitmq_auth_backend_oauth2", usage: "it is used when auth_backends names it" },
    Plugin { name: "rabbitmq_auth_mechanism_ssl", usage: "it is used when auth_mechanisms names EXTERNAL" },
    Plugin { name: "rabbitmq_consistent_hash_exchange", usage: "it is used by exchanges of type x-consistent-hash" },
    Plugin { name: "rabbitmq_delayed_message_exchange", usage: "it is used by exchanges of type x-delayed-message" },
    Plugin { name: "rabbitmq_management", usage: "it is served unless management.tcp.port is none" },
    Plugin { name: "rabbitmq_management_agent", usage: "statistics are always kept" },
    Plugin { name: "rabbitmq_message_deduplication", usage: "it is used by queues that have x-message-deduplication" },
    Plugin { name: "rabbitmq_prometheus", usage: "it has a port of its own when prometheus.tcp.port is set" },
    Plugin { name: "rabbitmq_web_dispatch", usage: "it is part of the HTTP listener" },
];

impl Plugin {
    /// The error is a sentence for an operator.
    pub fn named(name: &str) -> Result<&'static Self, String> {
        let found = PLUGINS.iter().find(|plugin| plugin.name == name);
        found.ok_or_else(|| format!("plugin {name} is not built into Leveret, which cannot load others"))
    }
}

/// RabbitMQ turns new behaviour on by flags, once every node of a cluster has it. Here these are always on.
pub struct FeatureFlag {
    pub name: &'static str,
    pub description: &'static str,
}

/// By name.
#[rustfmt::skip]
pub const FEATURE_FLAGS: &[FeatureFlag] = &[
    FeatureFlag { name: "detailed_queues_endpoint", description: "The HTTP API has queues/detailed" },
    FeatureFlag { name: "drop_unroutable_metric", description: "Messages that are dropped as unroutable are counted" },
    FeatureFlag { name: "empty_basic_get_metric", description: "A basic.get that finds no message is counted" },
    FeatureFlag { name: "implicit_default_bindings", description: "The default exchange's bindings are not stored" },
    FeatureFlag { name: "maintenance_mode_status", description: "A node can be drained and revived" },
    FeatureFlag { name: "quorum_queue", description: "Queues may be of type quorum" },
    FeatureFlag { name: "rabbit_exchange_type_local_random", description: "Exchanges may be of type x-local-random" },
    // RabbitMQ ties at-least-once dead-lettering to this flag, and NServiceBus will not start without it.
    FeatureFlag { name: "stream_queue", description: "Dead-lettering may be at-least-once. Streams are not built" },
    FeatureFlag { name: "user_limits", description: "A user's connections and channels can be limited" },
    FeatureFlag { name: "virtual_host_metadata", description: "Vhosts have descriptions and tags" },
];

/// The name in a list of listeners for the protocol that an operator calls `name`.
pub fn listener_protocol(name: &str) -> String {
    let name = name.trim().to_ascii_lowercase();
    let known = match &*name {
        "amqp091" | "amqp0.9.1" | "amqp0-9-1" | "amqp0_9_1" => "amqp",
        "amqps" => "amqp/ssl",
        "http1" | "http1.1" | "http_api" | "management" | "management_ui" | "ui" => "http",
        "prometheus" => "http/prometheus",
        other => other,
    };
    known.into()
}
