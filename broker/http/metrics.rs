//! `/metrics`, under RabbitMQ's names where it has one and otherwise under `leveret_`.

use std::fmt;

use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::call::Call;
use super::error::Reply;
use super::tag::Tag;
use crate::admin::{Admin, ExchangeRow, QueueRow};
use crate::product::{PRODUCT_VERSION, RABBITMQ_VERSION};
use crate::queue::death::DeathReason;
use crate::queue::{Counters, Stats};
use crate::resources::Alarm;
use crate::store::SYNC_BUCKETS;

/// A name, which for a counter gains `_total`, a type, a line of help and a way to read it.
type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> u64);

#[rustfmt::skip]
const PER_QUEUE: &[Metric<Stats>] = &[
    ("rabbitmq_queue_messages", Gauge, "Messages ready, unacknowledged or waiting for a retry", Stats::messages),
    ("rabbitmq_queue_messages_ready", Gauge, "Messages ready to be delivered", |s| s.ready),
    ("rabbitmq_queue_messages_unacked", Gauge, "Messages delivered but not yet acknowledged", |s| s.unacknowledged),
    ("rabbitmq_queue_messages_bytes", Gauge, "Size of all the messages' bodies", |s| s.bytes),
    ("rabbitmq_queue_consumers", Gauge, "Consumers of the queue", |s| s.consumers),
    ("rabbitmq_queue_messages_published", Counter, "Messages that the queue took in", |s| s.counters.published),
    ("rabbitmq_queue_messages_delivered", Counter, "Deliveries of any kind", |s| s.counters.delivered),
    ("rabbitmq_queue_messages_redelivered", Counter, "Deliveries after the first", |s| s.counters.redelivered),
    ("rabbitmq_queue_messages_acked", Counter, "Messages acknowledged", |s| s.counters.acknowledged),
    ("leveret_queue_messages_delayed", Gauge, "Messages that wait for a retry", |s| s.delayed),
    ("leveret_queue_retries", Counter, "Messages set aside for a retry", |s| s.counters.retried),
    ("leveret_queue_duplicates", Counter, "Messages dropped as repeats", |s| s.counters.duplicates),
];

#[rustfmt::skip]
const GLOBAL: &[Metric<Counters>] = &[
    ("rabbitmq_global_messages_routed", Counter, "Messages that queues took in", |c| c.published),
    ("rabbitmq_global_messages_delivered", Counter, "Deliveries of any kind", |c| c.delivered),
    ("rabbitmq_global_messages_redelivered", Counter, "Deliveries after the first", |c| c.redelivered),
    ("rabbitmq_global_messages_acknowledged", Counter, "Messages acknowledged", |c| c.acknowledged),
    ("leveret_deduplication_keys_forgotten", Counter, "Keys dropped early to stay in bounds", |c| c.keys_forgotten),
];

/// What one user may see, at one moment.
struct Scrape {
    admin: Admin,
    queues: Vec<QueueRow>,
    exchanges: Vec<ExchangeRow>,
    /// Absent for a user who may not see the node.
    retired: Option<Counters>,
}

pub fn scrape(call: &Call) -> Reply {
    let retired = call.has(Tag::Monitoring).then(|| call.admin.retired_counters());
    let scope = call.visible_vhosts();
    let (queues, exchanges) = (call.admin.each_queue(&scope).collect(), call.admin.list_exchanges(&scope));
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Scrape { admin: call.admin.clone(), queues, exchanges, retired }));
    prometheus_text::encode(&mut text, &registry).expect("writing to memory does not fail");
    Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response())
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Scrape").finish_non_exhaustive()
    }
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        if let Some(mut counters) = self.retired {
            self.queues.iter().for_each(|queue| counters += queue.stats.counters);
            self.node(&mut out)?;
            global(&counters, &mut out)?;
            self.sync_latency(&mut out)?;
        }
        self.per_queue(&mut out)
    }
}

fn sample(family: &mut MetricEncoder, kind: MetricType, labels: &[(&str, &str)], value: u64) -> fmt::Result {
    let mut series = family.encode_family(&labels)?;
    match kind {
        Counter => series.encode_counter::<NoLabelSet, _, u64>(&value, None),
        _ => series.encode_gauge(&value),
    }
}

fn global(counters: &Counters, out: &mut DescriptorEncoder) -> fmt::Result {
    for &(name, kind, help, read) in GLOBAL {
        sample(&mut out.encode_descriptor(name, help, None, kind)?, kind, &[], read(counters))?;
    }
    for (reason, count) in DeathReason::ALL.into_iter().zip(counters.died) {
        let name = format!("rabbitmq_global_messages_dead_lettered_{}", reason.name());
        let help = "Messages that died for this reason, with or without a dead-letter exchange";
        sample(&mut out.encode_descriptor(&name, help, None, Counter)?, Counter, &[], count)?;
    }
    Ok(())
}

impl Scrape {
    fn node(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let (status, (open_files, most_files)) = (self.admin.status(), self.admin.descriptors());
        let (readings, totals) = (&status.readings, &status.totals);
        let alarm = |alarm| status.alarms.contains(&alarm).into();
        let (node, cluster) = (&*self.admin.setup().node_name, &*self.admin.cluster_name());
        for (name, help, labels) in [
            ("rabbitmq_identity_info", "The node's names", [("rabbitmq_node", node), ("rabbitmq_cluster", cluster)]),
            (
                "rabbitmq_build_info",
                "Leveret's version, and the level of RabbitMQ that it matches",
                [("rabbitmq_version", RABBITMQ_VERSION), ("leveret_version", PRODUCT_VERSION)],
            ),
        ] {
            sample(&mut out.encode_descriptor(name, help, None, Gauge)?, Gauge, &labels, 1)?;
        }
        for (name, help, value) in [
            ("rabbitmq_erlang_uptime_seconds", "Time since the start", status.uptime.as_secs()),
            ("rabbitmq_connections", "Open connections", totals.connections),
            ("rabbitmq_channels", "Open channels", totals.channels),
            ("rabbitmq_consumers", "Consumers of all queues", totals.consumers),
            ("rabbitmq_queues", "Queues in all vhosts", totals.queues),
            ("rabbitmq_process_open_fds", "Open file descriptors", open_files),
            ("rabbitmq_process_max_fds", "The limit on file descriptors", most_files),
            ("rabbitmq_process_resident_memory_bytes", "Memory in use", readings.resident_memory),
            ("rabbitmq_resident_memory_limit_bytes", "The memory watermark", readings.watermark_bytes()),
            ("leveret_memory_paging_point_bytes", "Memory use past which queues page out", readings.paging_point()),
            ("rabbitmq_disk_space_available_bytes", "Free space on the data folder's disk", readings.free_disk),
            ("rabbitmq_disk_space_available_limit_bytes", "The free disk limit", readings.disk_limit_bytes()),
            ("rabbitmq_alarms_memory_used_watermark", "1 while the memory alarm is on", alarm(Alarm::Memory)),
            ("rabbitmq_alarms_free_disk_space_watermark", "1 while the disk alarm is on", alarm(Alarm::Disk)),
            ("leveret_message_memory_bytes", "Memory that holds messages", status.message_bytes),
            ("leveret_journal_bytes", "Disk that the journal takes", status.journal_bytes),
            ("leveret_segment_bytes", "Disk that paged messages take", status.segment_bytes),
        ] {
            sample(&mut out.encode_descriptor(name, help, None, Gauge)?, Gauge, &[], value)?;
        }
        Ok(())
    }

    fn sync_latency(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let times = self.admin.node().store().journal.sync_times();
        // The encoder writes the largest number as +Inf.
        let bounds = SYNC_BUCKETS.iter().map(|bound| bound.as_secs_f64()).chain([f64::MAX]);
        let buckets: Vec<_> = bounds.zip(times.counts).collect();
        let help = "Time to write and sync one group of journal records";
        let mut histogram = out.encode_descriptor("leveret_journal_sync_seconds", help, None, Histogram)?;
        histogram.encode_histogram::<NoLabelSet>(times.total.as_secs_f64(), times.counts.iter().sum(), &buckets, None)
    }

    fn per_queue(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        fn labels(queue: &QueueRow) -> [(&str, &str); 2] {
            [("vhost", queue.vhost()), ("queue", queue.name())]
        }
        for &(name, kind, help, read) in PER_QUEUE {
            let mut family = out.encode_descriptor(name, help, None, kind)?;
            self.queues.iter().try_for_each(|queue| sample(&mut family, kind, &labels(queue), read(&queue.stats)))?;
        }

        let help = "Messages that died in the queue, with or without a dead-letter exchange";
        let mut family = out.encode_descriptor("leveret_queue_dead_letters", help, None, Counter)?;
        for row in &self.queues {
            let [vhost, queue] = labels(row);
            for (reason, count) in DeathReason::ALL.into_iter().zip(row.stats.counters.died) {
                sample(&mut family, Counter, &[vhost, queue, ("reason", reason.name())], count)?;
            }
        }

        let help = "Time since the message at the head of the queue was published, or 0";
        let mut family = out.encode_descriptor("leveret_queue_oldest_message_age_seconds", help, None, Gauge)?;
        for queue in &self.queues {
            let age = self.admin.head_age(queue).unwrap_or_default();
            family.encode_family(&labels(queue))?.encode_gauge(&age.as_secs_f64())?;
        }

        let help = "Messages that a delayed exchange holds";
        let mut family = out.encode_descriptor("leveret_exchange_messages_delayed", help, None, Gauge)?;
        self.exchanges.iter().try_for_each(|ExchangeRow { vhost, spec, delayed, .. }| {
            delayed.map_or(Ok(()), |count| {
                sample(&mut family, Gauge, &[("vhost", vhost), ("exchange", &spec.name)], count)
            })
        })
    }
}
