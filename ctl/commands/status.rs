//! The broker's status in words and in JSON. Scripts read rabbitmqctl's labels and keys, so those are kept.

use clap::ValueEnum;
use leveret::control::proto::{Alarm, Empty, Limit, NodeStatus, limit::Source, memory::TotalSource};
use serde_json::{Value as Json, json};

use crate::{context::Context, error::Result, output::readable_size};

pub struct Report {
    pub status: NodeStatus,
    /// Without one, each size takes the unit that suits it.
    pub unit: Option<Unit>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Unit {
    Bytes,
    #[value(alias = "kilobytes")]
    Kb,
    #[value(alias = "megabytes")]
    Mb,
    #[value(alias = "gigabytes")]
    Gb,
    #[value(alias = "terabytes")]
    Tb,
    Mib,
    Gib,
}

impl Unit {
    /// As rabbitmqctl does, to four decimal places.
    fn spell(self, bytes: u64) -> String {
        let (each, name) = match self {
            Self::Bytes => return format!("{bytes} bytes"),
            Self::Kb => (bytesize::KB, "kb"),
            Self::Mb => (bytesize::MB, "mb"),
            Self::Gb => (bytesize::GB, "gb"),
            Self::Tb => (bytesize::TB, "tb"),
            Self::Mib => (bytesize::MIB, "mib"),
            Self::Gib => (bytesize::GIB, "gib"),
        };
        format!("{:?} {name}", (bytes as f64 / each as f64 * 1e4).round() / 1e4)
    }
}

impl Report {
    pub async fn fetch(ctx: &Context, unit: Option<Unit>) -> Result<Self> {
        Ok(Self { status: ctx.client.node().get_status(Empty {}).await?.into_inner(), unit })
    }

    pub fn lines(&self) -> Vec<String> {
        sections([
            ("Runtime", self.runtime()),
            ("Alarms", self.alarms()),
            ("Memory", self.memory()),
            ("Free Disk Space", self.disk()),
            ("Totals", self.totals()),
            ("Listeners", self.listeners()),
        ])
    }

    pub fn cluster_lines(&self) -> Vec<String> {
        let NodeStatus { node, rabbitmq_version, product_name, product_version, .. } = &self.status;
        sections([
            ("Basics", vec![format!("Cluster name: {}", self.status.cluster_name)]),
            ("Disk Nodes", vec![node.clone()]),
            ("Running Nodes", vec![node.clone()]),
            ("Versions", vec![format!("{node}: RabbitMQ {rabbitmq_version} on {product_name} {product_version}")]),
            ("Alarms", self.alarms()),
            ("Network Partitions", Vec::new()),
            ("Listeners", self.listeners()),
        ])
    }

    fn runtime(&self) -> Vec<String> {
        let status = &self.status;
        vec![
            format!("Product: {} {}", status.product_name, status.product_version),
            format!("RabbitMQ version: {}", status.rabbitmq_version),
            format!("Node name: {}", status.node),
            format!("OS PID: {}", status.pid),
            format!("Uptime (seconds): {}", status.uptime_seconds),
            format!("Is under maintenance?: {}", status.under_maintenance),
            format!("Node data directory: {}", status.data_dir),
            format!("Config file: {}", status.config_file.as_deref().unwrap_or("(none)")),
        ]
    }

    pub fn alarms(&self) -> Vec<String> {
        let line = |alarm| match alarm {
            Alarm::Memory => {
                format!("Memory alarm on node {}: publishers are blocked until use falls", self.status.node)
            }
            _ => format!(
                "Free disk space alarm on node {}: publishers are blocked until there is room",
                self.status.node
            ),
        };
        self.status.alarms().map(line).collect()
    }

    fn memory(&self) -> Vec<String> {
        let (memory, paging) = (self.status.memory.unwrap_or_default(), self.status.paging.unwrap_or_default());
        vec![
            format!("Total memory used: {}", self.size(memory.rss_bytes)),
            format!("  messages: {}", self.size(memory.message_bytes)),
            format!("  journal buffers: {}", self.size(memory.journal_buffer_bytes)),
            format!("  other allocated: {}", self.size(memory.other_allocated_bytes)),
            format!("  allocator slack: {}", self.size(memory.allocator_slack_bytes)),
            format!("Available memory: {} ({})", self.size(memory.total_bytes), total_source(memory.total_source())),
            format!("Memory high watermark: {}", self.describe(memory.watermark.unwrap_or_default())),
            format!(
                "Paging point: {} ({}; {} paged out so far)",
                self.size(paging.point_bytes),
                if paging.active { "paging now" } else { "not paging" },
                self.size(paging.paged_out_bytes)
            ),
        ]
    }

    /// Where the heap goes, by the names that the JSON has.
    fn heap(&self) -> [(&'static str, u64); 4] {
        let memory = self.status.memory.unwrap_or_default();
        [
            ("messages", memory.message_bytes),
            ("journal_buffers", memory.journal_buffer_bytes),
            ("other_allocated", memory.other_allocated_bytes),
            ("allocator_slack", memory.allocator_slack_bytes),
        ]
    }

    pub fn memory_breakdown(&self) -> Vec<String> {
        let total = self.heap().iter().map(|(_, bytes)| bytes).sum::<u64>().max(1) as f64;
        self.heap()
            .map(|(name, bytes)| format!("{name}: {} ({:.2}%)", self.size(bytes), bytes as f64 / total * 100.0))
            .into()
    }

    pub fn memory_json(&self) -> Json {
        let mut memory: Json = self.heap().into_iter().collect();
        memory["total"] = json!({"rss": self.status.memory.unwrap_or_default().rss_bytes});
        memory["strategy"] = "rss".into();
        memory
    }

    fn disk(&self) -> Vec<String> {
        let disk = self.status.disk.unwrap_or_default();
        vec![
            format!("Free disk space: {}", self.size(disk.free_bytes)),
            format!("Low free disk space watermark: {}", self.describe(disk.free_limit.unwrap_or_default())),
            format!("Journal: {}", self.size(disk.journal_bytes)),
            format!("Segments: {}", self.size(disk.segment_bytes)),
        ]
    }

    fn totals(&self) -> Vec<String> {
        let totals = self.status.totals.unwrap_or_default();
        vec![
            format!("Connection count: {}", totals.connections),
            format!("Channel count: {}", totals.channels),
            format!("Consumer count: {}", totals.consumers),
            format!("Queue count: {}", totals.queues),
            format!("Exchange count: {}", totals.exchanges),
            format!("Virtual host count: {}", totals.vhosts),
            format!(
                "Messages: {} ready, {} unacknowledged, {} delayed",
                totals.messages_ready, totals.messages_unacknowledged, totals.messages_delayed
            ),
            format!("Messages that cannot be read from disk: {}", totals.messages_unreadable),
        ]
    }

    pub fn listeners(&self) -> Vec<String> {
        let lines = self.status.listeners.iter().map(|listener| match listener.port {
            0 => format!("Socket: {}, protocol: {}", listener.interface, listener.protocol),
            port => format!("Interface: {}, port: {port}, protocol: {}", listener.interface, listener.protocol),
        });
        lines.collect()
    }

    fn describe(&self, limit: Limit) -> String {
        let share = limit.relative.map(|factor| format!("{factor} of available memory; ")).unwrap_or_default();
        let origin = match limit.source() {
            Source::Default => "the default",
            Source::File => "from the configuration file",
            Source::Command => "set by a command, until a restart",
        };
        format!("{} ({share}{origin})", self.size(limit.bytes))
    }

    fn size(&self, bytes: u64) -> String {
        self.unit.map_or_else(|| readable_size(bytes), |unit| unit.spell(bytes))
    }

    pub fn json(&self) -> Json {
        let status = &self.status;
        let (memory, paging) = (status.memory.unwrap_or_default(), status.paging.unwrap_or_default());
        let (disk, totals) = (status.disk.unwrap_or_default(), status.totals.unwrap_or_default());
        let (watermark, disk_limit) = (memory.watermark.unwrap_or_default(), disk.free_limit.unwrap_or_default());
        json!({
            "node": status.node,
            "product_name": status.product_name,
            "product_version": status.product_version,
            "rabbitmq_version": status.rabbitmq_version,
            "pid": status.pid,
            "uptime": status.uptime_seconds,
            "is_under_maintenance": status.under_maintenance,
            "data_directory": status.data_dir,
            "config_files": status.config_file.as_slice(),
            "alarms": self.alarms_json(),
            "listeners": self.listeners_json(),
            "memory": self.memory_json(),
            "total_memory": memory.total_bytes,
            "total_memory_source": total_source(memory.total_source()),
            "vm_memory_high_watermark_setting": setting(watermark),
            "vm_memory_high_watermark_limit": watermark.bytes,
            "vm_memory_high_watermark_source": source(watermark),
            "paging": {"point": paging.point_bytes, "active": paging.active, "paged_out": paging.paged_out_bytes},
            "disk_free": disk.free_bytes,
            "disk_free_limit_setting": setting(disk_limit),
            "disk_free_limit": disk_limit.bytes,
            "disk_free_limit_source": source(disk_limit),
            "disk_used": {"journal": disk.journal_bytes, "segments": disk.segment_bytes},
            "totals": {
                "virtual_host_count": totals.vhosts,
                "queue_count": totals.queues,
                "exchange_count": totals.exchanges,
                "connection_count": totals.connections,
                "channel_count": totals.channels,
                "consumer_count": totals.consumers,
                "messages_ready": totals.messages_ready,
                "messages_unacknowledged": totals.messages_unacknowledged,
                "messages_delayed": totals.messages_delayed,
                "messages_unreadable": totals.messages_unreadable,
            },
        })
    }

    pub fn cluster_json(&self) -> Json {
        let NodeStatus { node, rabbitmq_version, product_name, product_version, .. } = &self.status;
        json!({
            "cluster_name": self.status.cluster_name,
            "disk_nodes": [node],
            "ram_nodes": [],
            "running_nodes": [node],
            "versions": {node: {
                "rabbitmq_version": rabbitmq_version,
                "product_name": product_name,
                "product_version": product_version,
            }},
            "alarms": self.alarms_json(),
            "partitions": {},
            "maintenance_status": {node: if self.status.under_maintenance { "marked for maintenance" } else { "not under maintenance" }},
            "listeners": {node: self.listeners_json()},
        })
    }

    pub fn alarms_json(&self) -> Json {
        let resource = |alarm| if alarm == Alarm::Memory { "memory" } else { "disk" };
        let alarms = self.status.alarms();
        alarms
            .map(|alarm| json!({"type": "resource_limit", "resource": resource(alarm), "node": self.status.node}))
            .collect()
    }

    pub fn listeners_json(&self) -> Json {
        let listeners = self.status.listeners.iter();
        listeners
            .map(
                |l| json!({"node": self.status.node, "protocol": l.protocol, "interface": l.interface, "port": l.port}),
            )
            .collect()
    }
}

fn sections<const N: usize>(sections: [(&str, Vec<String>); N]) -> Vec<String> {
    let paragraphs = sections.map(|(title, lines)| {
        let lines = if lines.is_empty() { vec!["(none)".into()] } else { lines };
        [vec![title.to_owned(), String::new()], lines].concat()
    });
    paragraphs.join(&String::new())
}

fn setting(limit: Limit) -> Json {
    limit.relative.map_or_else(|| json!({"absolute": limit.bytes}), |factor| json!({"relative": factor}))
}

fn source(limit: Limit) -> &'static str {
    match limit.source() {
        Source::Default => "default",
        Source::File => "file",
        Source::Command => "command",
    }
}

fn total_source(source: TotalSource) -> &'static str {
    match source {
        TotalSource::Host => "host",
        TotalSource::Cgroup => "cgroup",
        TotalSource::Override => "override",
    }
}
