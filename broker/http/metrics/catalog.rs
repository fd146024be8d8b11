//! The metrics that are one whole number for each object, in the families that `/metrics/detailed` selects by.

use prometheus_client::metrics::MetricType::{self, Counter, Gauge};

use crate::admin::{Activity, ChannelRow, ConnectionRow, ExchangeRow, QueueRow, Status};
use crate::queue::Counters;
use crate::resources::Alarm;
use crate::traffic::Event::*;
use crate::traffic::Traffic;

/// A name, which for a counter gains `_total`, a type, a line of help and a way to read it.
pub type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> u64);

/// The names by which `?family=` asks for some metrics. Those with none are not on the detailed page.
pub type Family<T> = (&'static [&'static str], &'static [Metric<T>]);

/// How the whole broker stands.
pub struct Node {
    pub status: Status,
    pub activity: Activity,
    /// Of all queues, deleted ones included.
    pub counters: Counters,
    pub open_files: u64,
    pub most_files: u64,
}

/// A channel, with its counts read once.
pub type Channel = (ChannelRow, Traffic);

#[rustfmt::skip]
pub const NODE: &[Family<Node>] = &[
    (&["connection_churn_metrics"], &[
        ("rabbitmq_connections_opened", Counter, "Connections opened", |n| n.activity.connections_opened),
        ("rabbitmq_connections_closed", Counter, "Connections closed or lost", |n| n.activity.connections_closed),
        ("rabbitmq_channels_opened", Counter, "Channels opened", |n| n.activity.usage.channels_opened),
        ("rabbitmq_channels_closed", Counter, "Channels closed", |n| n.activity.usage.channels_closed),
        ("rabbitmq_queues_declared", Counter, "Declarations of a queue, new or not", |n| n.activity.queues.declared),
        ("rabbitmq_queues_created", Counter, "Queues created", |n| n.activity.queues.created),
        ("rabbitmq_queues_deleted", Counter, "Queues deleted", |n| n.activity.queues.deleted),
    ]),
    (&["node_coarse_metrics"], &[
        ("rabbitmq_process_open_fds", Gauge, "Open file descriptors", |n| n.open_files),
        ("rabbitmq_process_resident_memory_bytes", Gauge, "Memory in use", |n| n.status.readings.resident_memory),
        ("rabbitmq_disk_space_available_bytes", Gauge, "Free space on the data folder's disk", |n| n.status.readings.free_disk),
    ]),
    (&["node_metrics"], &[
        ("rabbitmq_process_max_fds", Gauge, "The limit on file descriptors", |n| n.most_files),
        ("rabbitmq_resident_memory_limit_bytes", Gauge, "The memory watermark", |n| n.status.readings.watermark_bytes()),
        ("rabbitmq_disk_space_available_limit_bytes", Gauge, "The free disk limit", |n| n.status.readings.disk_limit_bytes()),
        ("rabbitmq_erlang_uptime_seconds", Gauge, "Time since the start", |n| n.status.uptime.as_secs()),
    ]),
    (&[], &[
        ("rabbitmq_connections", Gauge, "Open connections", |n| n.status.totals.connections),
        ("rabbitmq_channels", Gauge, "Open channels", |n| n.status.totals.channels),
        ("rabbitmq_consumers", Gauge, "Consumers of all queues", |n| n.status.totals.consumers),
        ("rabbitmq_queues", Gauge, "Queues in all vhosts", |n| n.status.totals.queues),
        ("rabbitmq_alarms_memory_used_watermark", Gauge, "1 while the memory alarm is on", |n| n.status.alarms.contains(&Alarm::Memory).into()),
        ("rabbitmq_alarms_free_disk_space_watermark", Gauge, "1 while the disk alarm is on", |n| n.status.alarms.contains(&Alarm::Disk).into()),
        ("rabbitmq_global_messages_routed", Counter, "Messages that queues took in", |n| n.counters.published),
        ("rabbitmq_global_messages_delivered", Counter, "Deliveries of any kind", |n| n.counters.delivered),
        ("rabbitmq_global_messages_redelivered", Counter, "Deliveries after the first", |n| n.counters.redelivered),
        ("rabbitmq_global_messages_acknowledged", Counter, "Messages acknowledged", |n| n.counters.acknowledged),
        ("leveret_deduplication_keys_forgotten", Counter, "Keys dropped early to stay in bounds", |n| n.counters.keys_forgotten),
        ("leveret_deduplication_keys_unchecked", Counter, "Messages let in because keys could not be read", |n| n.counters.keys_unchecked),
        ("leveret_undeliverable_dropped", Counter, "Dead letters dropped because leveret.undeliverable was full", |n| n.counters.undeliverable_dropped),
        ("leveret_messages_unreadable", Gauge, "Messages that cannot be read from disk", |n| n.status.totals.unreadable),
        ("leveret_memory_paging_point_bytes", Gauge, "Memory use past which queues page out", |n| n.status.readings.paging_point()),
        ("leveret_message_memory_bytes", Gauge, "Memory that holds messages", |n| n.status.message_bytes),
        ("leveret_journal_bytes", Gauge, "Disk that the journal takes", |n| n.status.journal_bytes),
        ("leveret_segment_bytes", Gauge, "Disk that paged messages take", |n| n.status.segment_bytes),
    ]),
];

/// What AMQP clients have done, closed ones included. These have the label `protocol`.
#[rustfmt::skip]
pub const PROTOCOL: &[Family<Node>] = &[(&[], &[
    ("rabbitmq_global_publishers", Gauge, "Open channels that have published", |n| n.activity.usage.publishers),
    ("rabbitmq_global_consumers", Gauge, "Consumers of all queues", |n| n.status.totals.consumers),
    ("rabbitmq_global_messages_received", Counter, "Messages published", |n| n.activity.usage.traffic[Published]),
    ("rabbitmq_global_messages_received_confirm", Counter, "Messages published in confirm mode", |n| n.activity.usage.traffic[AskedToConfirm]),
    ("rabbitmq_global_messages_confirmed", Counter, "Confirms sent to publishers", |n| n.activity.usage.traffic[Confirmed]),
    ("rabbitmq_global_messages_unroutable_dropped", Counter, "Messages that reached no queue and were dropped", |n| n.activity.usage.traffic[Dropped]),
    ("rabbitmq_global_messages_unroutable_returned", Counter, "Messages that reached no queue and were returned", |n| n.activity.usage.traffic[Returned]),
    ("rabbitmq_global_messages_delivered_consume_manual_ack", Counter, "Deliveries to consumers that acknowledge", |n| n.activity.usage.traffic[Delivered]),
    ("rabbitmq_global_messages_delivered_consume_auto_ack", Counter, "Deliveries to consumers that do not acknowledge", |n| n.activity.usage.traffic[DeliveredNoAck]),
    ("rabbitmq_global_messages_delivered_get_manual_ack", Counter, "Messages fetched by basic.get, to be acknowledged", |n| n.activity.usage.traffic[Got]),
    ("rabbitmq_global_messages_delivered_get_auto_ack", Counter, "Messages fetched by basic.get, not to be acknowledged", |n| n.activity.usage.traffic[GotNoAck]),
    ("rabbitmq_global_messages_get_empty", Counter, "Times that basic.get found nothing", |n| n.activity.usage.traffic[GotNothing]),
])];

#[rustfmt::skip]
pub const QUEUE: &[Family<QueueRow>] = &[
    (&["queue_coarse_metrics"], &[
        ("rabbitmq_queue_messages", Gauge, "Messages ready, unacknowledged or waiting for a retry", |q| q.stats.messages()),
        ("rabbitmq_queue_messages_ready", Gauge, "Messages ready to be delivered", |q| q.stats.ready),
        ("rabbitmq_queue_messages_unacked", Gauge, "Messages delivered but not yet acknowledged", |q| q.stats.unacknowledged),
    ]),
    (&["queue_consumer_count", "queue_metrics"], &[
        ("rabbitmq_queue_consumers", Gauge, "Consumers of the queue", |q| q.stats.consumers),
    ]),
    (&["queue_metrics"], &[
        ("rabbitmq_queue_messages_bytes", Gauge, "Size of all the messages' bodies", |q| q.stats.bytes),
        ("leveret_queue_messages_delayed", Gauge, "Messages that wait for a retry", |q| q.stats.delayed),
        ("leveret_queue_messages_unreadable", Gauge, "Messages that cannot be read from disk", |q| q.stats.unreadable),
        ("leveret_queue_retries", Counter, "Messages set aside for a retry", |q| q.stats.counters.retried),
        ("leveret_queue_duplicates", Counter, "Messages dropped as repeats", |q| q.stats.counters.duplicates),
    ]),
    (&["channel_queue_exchange_metrics"], &[
        ("rabbitmq_queue_messages_published", Counter, "Messages that the queue took in", |q| q.stats.counters.published),
    ]),
    (&["queue_delivery_metrics"], &[
        ("rabbitmq_queue_messages_delivered", Counter, "Deliveries of any kind", |q| q.stats.counters.delivered),
        ("rabbitmq_queue_messages_redelivered", Counter, "Deliveries after the first", |q| q.stats.counters.redelivered),
        ("rabbitmq_queue_messages_acked", Counter, "Messages acknowledged", |q| q.stats.counters.acknowledged),
    ]),
];

/// Not on the management port, where each would add a series for every queue to a page that is always scraped whole.
#[rustfmt::skip]
pub const QUEUE_STORAGE: &[Family<QueueRow>] = &[(&["queue_metrics"], &[
    ("rabbitmq_queue_messages_persistent", Gauge, "Persistent messages", |q| q.stats.persistent),
    ("rabbitmq_queue_messages_ready_bytes", Gauge, "Size of the ready messages' bodies", |q| q.stats.ready_bytes),
    ("rabbitmq_queue_messages_ram", Gauge, "Messages in memory", QueueRow::messages_in_memory),
    ("rabbitmq_queue_messages_paged_out", Gauge, "Messages only on disk", |q| q.stats.messages() - q.messages_in_memory()),
    ("rabbitmq_queue_process_memory_bytes", Gauge, "Memory that holds the queue's messages", |q| q.stats.memory_bytes),
])];

#[rustfmt::skip]
pub const EXCHANGE: &[Family<ExchangeRow>] = &[(&["exchange_metrics"], &[
    ("rabbitmq_exchange_messages_published", Counter, "Messages published to the exchange", |x| x.traffic[Published]),
    ("rabbitmq_exchange_messages_unroutable_returned", Counter, "Messages that reached no queue and were returned", |x| x.traffic[Returned]),
    ("rabbitmq_exchange_messages_unroutable_dropped", Counter, "Messages that reached no queue and were dropped", |x| x.traffic[Dropped]),
])];

#[rustfmt::skip]
pub const CONNECTION: &[Family<ConnectionRow>] = &[
    (&["connection_coarse_metrics"], &[
        ("rabbitmq_connection_incoming_bytes", Counter, "Bytes received", |c| c.received_bytes),
        ("rabbitmq_connection_outgoing_bytes", Counter, "Bytes sent", |c| c.sent_bytes),
    ]),
    (&["connection_metrics"], &[
        ("rabbitmq_connection_channels", Gauge, "Open channels", |c| c.channel_count),
    ]),
];

#[rustfmt::skip]
pub const CHANNEL: &[Family<Channel>] = &[
    (&["channel_metrics"], &[
        ("rabbitmq_channel_consumers", Gauge, "Consumers on the channel", |(c, _)| c.consumer_count),
        ("rabbitmq_channel_messages_unacked", Gauge, "Messages delivered but not yet acknowledged", |(c, _)| c.unacknowledged),
        ("rabbitmq_channel_messages_unconfirmed", Gauge, "Messages published but not yet confirmed", |(c, _)| c.unconfirmed),
        ("rabbitmq_channel_messages_uncommitted", Gauge, "Messages that wait for tx.commit", |(c, _)| c.uncommitted_messages),
        ("rabbitmq_channel_acks_uncommitted", Gauge, "Acknowledgements that wait for tx.commit", |(c, _)| c.uncommitted_acks),
        ("rabbitmq_consumer_prefetch", Gauge, "The prefetch limit of each new consumer", |(c, _)| c.prefetch.into()),
    ]),
    (&["channel_exchange_metrics"], &[
        ("rabbitmq_channel_messages_published", Counter, "Messages published", |(_, t)| t[Published]),
        ("rabbitmq_channel_messages_confirmed", Counter, "Confirms sent to the publisher", |(_, t)| t[Confirmed]),
        ("rabbitmq_channel_messages_unroutable_returned", Counter, "Messages that reached no queue and were returned", |(_, t)| t[Returned]),
        ("rabbitmq_channel_messages_unroutable_dropped", Counter, "Messages that reached no queue and were dropped", |(_, t)| t[Dropped]),
    ]),
    (&["channel_queue_metrics"], &[
        ("rabbitmq_channel_get_ack", Counter, "Messages fetched by basic.get, to be acknowledged", |(_, t)| t[Got]),
        ("rabbitmq_channel_get", Counter, "Messages fetched by basic.get, not to be acknowledged", |(_, t)| t[GotNoAck]),
        ("rabbitmq_channel_get_empty", Counter, "Times that basic.get found nothing", |(_, t)| t[GotNothing]),
        ("rabbitmq_channel_messages_delivered_ack", Counter, "Deliveries to consumers that acknowledge", |(_, t)| t[Delivered]),
        ("rabbitmq_channel_messages_delivered", Counter, "Deliveries to consumers that do not acknowledge", |(_, t)| t[DeliveredNoAck]),
        ("rabbitmq_channel_messages_redelivered", Counter, "Deliveries after the first", |(_, t)| t[Redelivered]),
        ("rabbitmq_channel_messages_acked", Counter, "Messages acknowledged", |(_, t)| t[Acknowledged]),
    ]),
];
