//! The overview, and the one node.

use std::num::NonZero;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::totals::{depths, message_stats, rate};
use super::traffic::{self, with_rates};
use super::{done, ok};
use crate::admin::{Activity, Admin, Counted, Place, Status, Totals};
use crate::features::PLUGINS;
use crate::http::call::Call;
use crate::http::error::{Refusal, Reply, Result};
use crate::http::history::Trend;
use crate::http::listing;
use crate::http::payload::Payload;
use crate::http::tag::Tag;
use crate::product::{PRODUCT_NAME, PRODUCT_VERSION, RABBITMQ_VERSION};
use crate::resources::Alarm;
use crate::routing::ExchangeKind;

/// Stands for the version of Erlang, which strict clients require.
const NO_ERLANG: &str = "none";

pub fn overview(call: &Call) -> Reply {
    let (admin, is_monitor) = (&call.admin, call.has(Tag::Monitoring));
    let retired = if is_monitor { admin.retired_counters() } else { Default::default() };
    let vhosts = call.visible_vhosts();
    let (mut totals, trend) = (
        Totals::of(&vhosts, &admin.list_connections(call.clients()?)),
        Trend::of(&call.site.history.of_vhosts(&vhosts)),
    );
    totals.counters += retired;
    let mut stats = message_stats(&totals.counters, &trend.now);
    if is_monitor {
        traffic::extend(
            &mut stats,
            with_rates(call, &Counted::Node, &admin.activity().usage.traffic, traffic::OF_NODE),
        );
    }
    let exchange_type = |kind| json!({"name": kind, "description": format!("{kind} exchange"), "enabled": true});
    let overview = json!({
        "product_name": PRODUCT_NAME,
        "product_version": PRODUCT_VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "cluster_name": admin.cluster_name(),
        "node": admin.setup().node_name,
        "erlang_version": NO_ERLANG,
        "erlang_full_version": NO_ERLANG,
        "rates_mode": "basic",
        "disable_stats": false,
        "enable_queue_totals": false,
        "is_op_policy_updating_enabled": true,
        "statistics_db_event_queue": 0,
        "contexts": [],
        "default_queue_type": admin.config().default_queue_type,
        "exchange_types": ExchangeKind::ALL.map(exchange_type),
        "message_stats": stats,
        "churn_rates": if is_monitor { churn(call) } else { Map::new() },
        "queue_totals": depths(&totals, &trend),
        "object_totals": {
            "connections": totals.connections,
            "channels": totals.channels,
            "exchanges": totals.exchanges,
            "queues": totals.queues,
            "consumers": totals.consumers,
        },
        "listeners": if is_monitor { listeners(admin) } else { Vec::new() },
    });
    listing::one(&overview, &call.query)
}

/// Each count, and under `NAME_details` its rate.
fn churn(call: &Call) -> Map<String, Value> {
    let (counts, rates, mut fields) = (call.admin.activity().churn(), call.site.history.churn.rates(), Map::new());
    for (index, name) in Activity::CHURN.into_iter().enumerate() {
        fields.insert(name.into(), counts[index].into());
        fields.insert(format!("{name}_details"), rate(rates[index]));
    }
    fields
}

fn listeners(admin: &Admin) -> Vec<Value> {
    let setup = admin.setup();
    let on_ports = setup.listeners.iter().filter_map(|listener| {
        let (Place::Tcp(address), protocol) = (&listener.place, listener.protocol) else { return None };
        Some(json!({
            "node": setup.node_name,
            "protocol": protocol,
            "ip_address": address.ip(),
            "port": address.port(),
            "tls": listener.tls.is_some(),
        }))
    });
    on_ports.collect()
}

fn node(admin: &Admin) -> Value {
    let (status, (open_files, most_files)) = (admin.status(), admin.descriptors());
    let runtime = tokio::runtime::Handle::current().metrics();
    json!({
        "name": admin.setup().node_name,
        "type": "disc",
        "running": true,
        "being_drained": admin.is_under_maintenance(),
        "partitions": [],
        "os_pid": std::process::id().to_string(),
        "processors": std::thread::available_parallelism().map_or(1, NonZero::get),
        "uptime": status.uptime.as_millis() as u64,
        "db_dir": admin.config().data_dir.to_string_lossy(),
        "mem_used": status.readings.resident_memory,
        "mem_limit": status.readings.watermark_bytes(),
        "mem_paging_point": status.readings.paging_point(),
        "mem_alarm": status.alarms.contains(&Alarm::Memory),
        "disk_free": status.readings.free_disk,
        "disk_free_limit": status.readings.disk_limit_bytes(),
        "disk_free_alarm": status.alarms.contains(&Alarm::Disk),
        "fd_used": open_files,
        "fd_total": most_files,
        "sockets_used": status.totals.connections + admin.setup().listeners.len() as u64,
        "sockets_total": most_files,
        // Tasks stand in for Erlang's processes. Each connection has one, so descriptors are what bounds them.
        "proc_used": runtime.num_alive_tasks(),
        "proc_total": most_files,
        "run_queue": runtime.global_queue_depth(),
        "rates_mode": "basic",
        "mem_calculation_strategy": "rss",
        "rabbitmq_version": RABBITMQ_VERSION,
        "erlang_version": NO_ERLANG,
        "erlang_full_version": NO_ERLANG,
        "enabled_plugins": PLUGINS.iter().map(|plugin| plugin.name).collect::<Vec<_>>(),
        "applications": [],
        "cluster_links": [],
    })
}

pub fn list(call: &Call) -> Reply {
    listing::list(vec![node(&call.admin)], &call.query)
}

/// Refuses an address that names another node.
pub fn check_named(call: &Call) -> Result<()> {
    if call.names.name == call.admin.setup().node_name { Ok(()) } else { Err(Refusal::not_found()) }
}

pub fn show(call: &Call) -> Reply {
    check_named(call)?;
    let mut node = node(&call.admin);
    if call.query.flag("memory")? {
        node["memory"] = memory_use(&call.admin.status());
    }
    listing::one(&node, &call.query)
}

/// Bytes by RabbitMQ's categories. Strict clients require them all, so those that only Erlang has are there too, as 0.
fn memory_categories(status: &Status) -> impl Iterator<Item = (&'static str, u64)> {
    const ERLANGS: &str = "connection_readers connection_writers connection_channels connection_other queue_procs \
        quorum_queue_procs quorum_queue_dlx_procs stream_queue_procs stream_queue_replica_reader_procs \
        stream_queue_coordinator_procs plugins metadata_store other_proc metrics mgmt_db mnesia quorum_ets \
        metadata_store_ets other_ets msg_index code atom";
    let heap = [
        ("binary", status.message_bytes + status.journal_buffer_bytes),
        ("other_system", status.other_allocated_bytes),
        ("allocated_unused", status.allocator_slack_bytes),
    ];
    let rest = status.readings.resident_memory.saturating_sub(heap.iter().map(|(_, bytes)| bytes).sum());
    heap.into_iter().chain([("reserved_unallocated", rest)]).chain(ERLANGS.split(' ').map(|name| (name, 0)))
}

fn memory_use(status: &Status) -> Value {
    let used = status.message_bytes + status.journal_buffer_bytes + status.other_allocated_bytes;
    let (rss, allocated) = (status.readings.resident_memory, used + status.allocator_slack_bytes);
    let mut memory: Value = memory_categories(status).collect();
    memory["strategy"] = "rss".into();
    memory["total"] = json!({"rss": rss, "allocated": allocated, "erlang": used});
    memory
}

pub fn memory(call: &Call) -> Reply {
    check_named(call)?;
    ok(json!({"memory": memory_use(&call.admin.status())}))
}

/// In whole percents.
pub fn relative_memory(call: &Call) -> Reply {
    check_named(call)?;
    let categories: Vec<_> = memory_categories(&call.admin.status()).collect();
    let total = categories.iter().map(|(_, bytes)| bytes).sum::<u64>().max(1);
    let shares = categories.into_iter().map(|(name, bytes)| (name, (bytes * 100).div_ceil(total)));
    ok(json!({"memory": shares.chain([("total", 100)]).collect::<Value>()}))
}

/// As in RabbitMQ, it needs no login.
pub async fn version() -> Reply {
    ok(RABBITMQ_VERSION.into())
}

pub async fn cluster_name(call: Call) -> Reply {
    ok(json!({"name": call.admin.cluster_name()}))
}

pub async fn set_cluster_name(call: Call, payload: Payload) -> Reply {
    #[derive(Deserialize)]
    struct Body {
        name: String,
    }
    call.admin.set_cluster_name(&payload.json::<Body>().await?.name).await?;
    done()
}
