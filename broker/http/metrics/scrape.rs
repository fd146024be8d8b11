//! Reading the broker once, and writing one page of metrics.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};

use super::catalog::{self, Family, Node};
use crate::admin::{Admin, ChannelRow, ClientFilter, ConnectionRow, ExchangeRow, QueueRow, Scope};
use crate::product::{PRODUCT_VERSION, RABBITMQ_VERSION};
use crate::queue::death::DeathReason;
use crate::store::SYNC_BUCKETS;
use crate::traffic::SIZE_BUCKETS;

const AMQP: (&str, &str) = ("protocol", "amqp091");

#[derive(Clone, PartialEq)]
pub enum Page {
    /// The node, and sums over all queues, exchanges, connections and channels.
    Aggregated,
    /// The node, and series for each object.
    PerObject,
    /// Series for each object, of the families named. Their names have `detailed_` after the prefix.
    Detailed { families: BTreeSet<String> },
    /// The node, series for each queue, and sums over the rest.
    Management,
    /// Series for each queue, and nothing about the node or other users.
    OwnVhosts,
}

pub struct Scrape {
    admin: Admin,
    vhosts: Scope,
    page: Page,
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

fn queue_labels(queue: &QueueRow) -> Labels<'_> {
    vec![("vhost", queue.vhost()), ("queue", queue.name())]
}

fn exchange_labels(exchange: &ExchangeRow) -> Labels<'_> {
    vec![("vhost", &exchange.vhost), ("exchange", &exchange.spec.name)]
}

fn sample(family: &mut MetricEncoder, kind: MetricType, labels: &[(&str, &str)], value: u64) -> fmt::Result {
    let mut series = family.encode_family(&labels)?;
    match kind {
        Counter => series.encode_counter::<NoLabelSet, _, u64>(&value, None),
        _ => series.encode_gauge(&value),
    }
}

/// `counts` has one more entry than `bounds`, for what is above them all.
fn histogram(series: &mut MetricEncoder, bounds: impl Iterator<Item = f64>, counts: &[u64], sum: f64) -> fmt::Result {
    // The encoder writes the largest number as +Inf.
    let buckets: Vec<_> = bounds.chain([f64::MAX]).zip(counts.iter().copied()).collect();
    series.encode_histogram::<NoLabelSet>(sum, counts.iter().sum(), &buckets, None)
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Scrape").finish_non_exhaustive()
    }
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let mut counters = self.admin.retired_counters();
        let queues: Vec<_> = self.admin.each_queue(&self.vhosts).collect();
        let exchanges = self.admin.list_exchanges(&self.vhosts);
        if self.page != Page::OwnVhosts {
            for queue in &queues {
                counters += queue.stats.counters;
            }
            let (status, activity, (open_files, most_files)) =
                (self.admin.status(), self.admin.activity(), self.admin.descriptors());
            self.identity(&mut out)?;
            self.node(Node { status, activity, counters, open_files, most_files }, &mut out)?;
            self.table(catalog::EXCHANGE, &exchanges, self.lists_all().then_some(exchange_labels), &mut out)?;
            self.clients(&mut out)?;
        }
        self.queues(&queues, &mut out)?;
        self.delayed_exchanges(&exchanges, &mut out)?;
        self.topology(&exchanges, &mut out)
    }
}

impl Scrape {
    pub fn new(admin: Admin, vhosts: Scope, page: Page) -> Self {
        Self { admin, vhosts, page }
    }

    /// Whether exchanges, connections and channels have series of their own.
    fn lists_all(&self) -> bool {
        matches!(self.page, Page::PerObject | Page::Detailed { .. })
    }

    fn lists_queues(&self) -> bool {
        self.page != Page::Aggregated
    }

    /// What this page calls a metric of these families, unless it leaves the metric out.
    fn name<'a>(&self, families: &[&str], name: &'a str) -> Option<Cow<'a, str>> {
        match &self.page {
            Page::Detailed { families: wanted } => families
                .iter()
                .any(|family| wanted.contains(*family))
                .then(|| name.replacen('_', "_detailed_", 1).into()),
            _ => Some(name.into()),
        }
    }

    /// Writes a series for each object, or without `labels` their sum.
    fn table<T>(
        &self,
        table: &[Family<T>],
        objects: &[T],
        labels: Option<fn(&T) -> Labels<'_>>,
        out: &mut DescriptorEncoder,
    ) -> fmt::Result {
        for (families, metrics) in table {
            for &(name, kind, help, read) in *metrics {
                let Some(name) = self.name(families, name) else { continue };
                let mut family = out.encode_descriptor(&name, help, None, kind)?;
                match labels {
                    Some(labels) => {
                        objects.iter().try_for_each(|one| sample(&mut family, kind, &labels(one), read(one)))?
                    }
                    None => sample(&mut family, kind, &[], objects.iter().map(read).sum())?,
                }
            }
        }
        Ok(())
    }

    /// RabbitMQ's dashboards join every other metric to the first of these.
    fn identity(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let endpoint = match self.page {
            Page::Aggregated => "aggregated",
            Page::Detailed { .. } => "detailed",
            _ => "per-object",
        };
        let (node, cluster) = (&*self.admin.setup().node_name, &*self.admin.cluster_name());
        let names = [("rabbitmq_node", node), ("rabbitmq_cluster", cluster), ("rabbitmq_endpoint", endpoint)];
        sample(
            &mut out.encode_descriptor("rabbitmq_identity_info", "The node's names", None, Gauge)?,
            Gauge,
            &names,
            1,
        )?;
        let help = "Leveret's version, and the level of RabbitMQ that it matches";
        let versions = [("rabbitmq_version", RABBITMQ_VERSION), ("leveret_version", PRODUCT_VERSION)];
        sample(&mut out.encode_descriptor("rabbitmq_build_info", help, None, Gauge)?, Gauge, &versions, 1)
    }

    fn node(&self, node: Node, out: &mut DescriptorEncoder) -> fmt::Result {
        let (sizes, died, node) = (node.activity.usage.body_sizes, node.counters.died, [node]);
        self.table(catalog::NODE, &node, None, out)?;
        self.table(catalog::PROTOCOL, &node, Some(|_| vec![AMQP]), out)?;
        if matches!(self.page, Page::Detailed { .. }) {
            return Ok(());
        }
        for (reason, count) in DeathReason::ALL.into_iter().zip(died) {
            let name = format!("rabbitmq_global_messages_dead_lettered_{}", reason.name());
            let help = "Messages that died for this reason, with or without a dead-letter exchange";
            sample(&mut out.encode_descriptor(&name, help, None, Counter)?, Counter, &[], count)?;
        }

        let mut family =
            out.encode_descriptor("rabbitmq_message_size_bytes", "Sizes of published bodies", None, Histogram)?;
        let bounds = SIZE_BUCKETS.into_iter().map(|bytes| bytes as f64);
        histogram(&mut family.encode_family(&[AMQP])?, bounds, sizes.buckets(), sizes.total_bytes() as f64)?;

        let times = self.admin.node().store().journal.sync_times();
        let help = "Time to write and sync one group of journal records";
        let mut family = out.encode_descriptor("leveret_journal_sync_seconds", help, None, Histogram)?;
        histogram(
            &mut family,
            SYNC_BUCKETS.iter().map(|bound| bound.as_secs_f64()),
            &times.counts,
            times.total.as_secs_f64(),
        )
    }

    fn clients(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        // RabbitMQ calls this label `channel` for connections too.
        fn connection_labels(connection: &ConnectionRow) -> Labels<'_> {
            vec![("channel", &connection.name)]
        }
        fn channel_labels((channel, _): &catalog::Channel) -> Labels<'_> {
            vec![("channel", &channel.name), ("vhost", &channel.connection.profile().vhost)]
        }
        let mut connections = self.admin.list_connections(ClientFilter::default());
        connections.retain(|connection| self.vhosts.contains(&connection.profile().vhost));
        self.table(catalog::CONNECTION, &connections, self.lists_all().then_some(connection_labels), out)?;
        let with_traffic = |channel: ChannelRow| {
            let traffic = channel.traffic();
            (channel, traffic)
        };
        let channels: Vec<_> = connections.iter().flat_map(ConnectionRow::channels).map(with_traffic).collect();
        self.table(catalog::CHANNEL, &channels, self.lists_all().then_some(channel_labels), out)
    }

    fn queues(&self, queues: &[QueueRow], out: &mut DescriptorEncoder) -> fmt::Result {
        self.table(catalog::QUEUE, queues, self.lists_queues().then_some(queue_labels), out)?;
        if !matches!(self.page, Page::Management | Page::OwnVhosts) {
            self.table(catalog::QUEUE_STORAGE, queues, self.lists_queues().then_some(queue_labels), out)?;
        }
        if !self.lists_queues() {
            return Ok(());
        }

        let described = ["queue_coarse_metrics", "queue_consumer_count", "queue_metrics"];
        if let Some(name) = self.name(&described, "rabbitmq_queue_info").filter(|_| self.lists_all()) {
            let mut family = out.encode_descriptor(&name, "The queue's type", None, Gauge)?;
            for queue in queues {
                let queue_type = format!("rabbit_{}_queue", queue.spec().queue_type());
                let more = vec![("queue_type", &*queue_type), ("membership", "leader")];
                sample(&mut family, Gauge, &[queue_labels(queue), more].concat(), 1)?;
            }
        }
        if let Some(name) = self.name(&["queue_metrics"], "leveret_queue_dead_letters") {
            let help = "Messages that died in the queue, with or without a dead-letter exchange";
            let mut family = out.encode_descriptor(&name, help, None, Counter)?;
            for queue in queues {
                for (reason, count) in DeathReason::ALL.into_iter().zip(queue.stats.counters.died) {
                    let labels = [("vhost", queue.vhost()), ("queue", queue.name()), ("reason", reason.name())];
                    sample(&mut family, Counter, &labels, count)?;
                }
            }
        }
        if let Some(name) = self.name(&["queue_metrics"], "leveret_queue_oldest_message_age_seconds") {
            let help = "Time since the message at the head of the queue was published, or 0";
            let mut family = out.encode_descriptor(&name, help, None, Gauge)?;
            for queue in queues {
                let age = self.admin.head_age(queue).unwrap_or_default();
                family.encode_family(&queue_labels(queue))?.encode_gauge(&age.as_secs_f64())?;
            }
        }
        Ok(())
    }

    fn delayed_exchanges(&self, exchanges: &[ExchangeRow], out: &mut DescriptorEncoder) -> fmt::Result {
        let Some(name) = self.name(&["exchange_metrics"], "leveret_exchange_messages_delayed") else { return Ok(()) };
        let mut family = out.encode_descriptor(&name, "Messages that a delayed exchange holds", None, Gauge)?;
        let mut holding = exchanges.iter().filter_map(|exchange| Some((exchange, exchange.delayed?)));
        if !self.lists_queues() {
            return sample(&mut family, Gauge, &[], holding.map(|(_, count)| count).sum());
        }
        holding.try_for_each(|(exchange, count)| sample(&mut family, Gauge, &exchange_labels(exchange), count))
    }

    /// The families that only the detailed page has, under the prefix `rabbitmq_cluster_`.
    fn topology(&self, exchanges: &[ExchangeRow], out: &mut DescriptorEncoder) -> fmt::Result {
        fn typed(exchange: &ExchangeRow) -> Labels<'_> {
            [exchange_labels(exchange), vec![("type", exchange.spec.kind.name())]].concat()
        }
        let Page::Detailed { families } = &self.page else { return Ok(()) };
        let named = || exchanges.iter().filter(|exchange| !exchange.spec.name.is_empty());
        if families.contains("vhost_status") {
            let mut family = out.encode_descriptor("rabbitmq_cluster_vhost_status", "1 for each vhost", None, Gauge)?;
            self.vhosts.names().try_for_each(|name| sample(&mut family, Gauge, &[("vhost", name)], 1))?;
        }
        if families.contains("exchange_names") {
            let mut family =
                out.encode_descriptor("rabbitmq_cluster_exchange_name", "1 for each exchange", None, Gauge)?;
            named().try_for_each(|exchange| sample(&mut family, Gauge, &typed(exchange), 1))?;
        }
        if families.contains("exchange_bindings") {
            let (bindings, mut counts) = (self.admin.list_bindings(&self.vhosts), HashMap::<_, u64>::new());
            for binding in &bindings {
                *counts.entry((&binding.vhost, &binding.item.source)).or_default() += 1;
            }
            let help = "Bindings from the exchange";
            let mut family = out.encode_descriptor("rabbitmq_cluster_exchange_bindings", help, None, Gauge)?;
            for exchange in named() {
                let count = counts.get(&(&exchange.vhost, &exchange.spec.name)).copied().unwrap_or(0);
                sample(&mut family, Gauge, &typed(exchange), count)?;
            }
        }
        Ok(())
    }
}
