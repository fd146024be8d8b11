//! The overview, the one node, and health checks.

use std::num::NonZero;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Value, json};

use super::totals::{depths, message_stats};
use super::{done, ok};
use crate::admin::{Admin, Phase, Place, Totals};
use crate::http::call::Call;
use crate::http::error::{Refusal, Reply};
use crate::http::history::Trend;
use crate::http::listing;
use crate::http::payload::Payload;
use crate::http::tag::Tag;
use crate::product::{PRODUCT_NAME, PRODUCT_VERSION, RABBITMQ_VERSION};
use crate::resources::Alarm;
use crate::routing::ExchangeKind;

pub fn overview(call: &Call) -> Reply {
    let (admin, is_monitor) = (&call.admin, call.has(Tag::Monitoring));
    let retired = if is_monitor { admin.retired_counters() } else { Default::default() };
    let vhosts = call.visible_vhosts();
    let (mut totals, trend) = (
        Totals::of(&vhosts, &admin.list_connections(call.clients()?)),
        Trend::of(&call.site.history.of_vhosts(&vhosts)),
    );
    totals.counters += retired;
    let exchange_type = |kind| json!({"name": kind, "description": format!("{kind} exchange"), "enabled": true});
    let overview = json!({
        "product_name": PRODUCT_NAME,
        "product_version": PRODUCT_VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "cluster_name": admin.cluster_name(),
        "node": admin.setup().node_name,
        "rates_mode": "basic",
        "default_queue_type": admin.config().default_queue_type,
        "exchange_types": ExchangeKind::ALL.map(exchange_type),
        "message_stats": message_stats(&totals.counters, &trend.now),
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

fn listeners(admin: &Admin) -> Vec<Value> {
    let setup = admin.setup();
    let on_ports = setup.listeners.iter().filter_map(|listener| {
        let (Place::Tcp(address), protocol) = (&listener.place, listener.protocol) else { return None };
        Some(json!({"node": setup.node_name, "protocol": protocol, "ip_address": address.ip(), "port": address.port()}))
    });
    on_ports.collect()
}

fn node(admin: &Admin) -> Value {
    let (status, (open_files, most_files)) = (admin.status(), admin.descriptors());
    json!({
        "name": admin.setup().node_name,
        "type": "disc",
        "running": true,
        "being_drained": false,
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
    })
}

pub fn list(call: &Call) -> Reply {
    listing::list(vec![node(&call.admin)], &call.query)
}

pub fn show(call: &Call) -> Reply {
    if call.names.name != call.admin.setup().node_name {
        return Err(Refusal::not_found());
    }
    listing::one(&node(&call.admin), &call.query)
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

/// `details` is an object, to which the status is added.
fn verdict(passed: bool, failure: &str, mut details: Value) -> Reply {
    details["status"] = if passed { "ok" } else { "failed" }.into();
    if passed {
        return ok(details);
    }
    details["reason"] = failure.into();
    Ok((StatusCode::SERVICE_UNAVAILABLE, Json(details)).into_response())
}

pub async fn health(call: Call) -> Reply {
    let admin = &call.admin;
    match &*call.names.name {
        "alarms" | "local-alarms" => {
            let describe = |alarm| {
                let resource = if alarm == Alarm::Disk { "disk space" } else { "memory" };
                json!({"node": admin.setup().node_name, "resource": resource})
            };
            let alarms: Vec<_> = admin.alarms().into_iter().map(describe).collect();
            let details = if alarms.is_empty() { json!({}) } else { json!({"alarms": alarms}) };
            verdict(alarms.is_empty(), "an alarm is in effect, so publishers are blocked", details)
        }
        // With one node, whose vhosts start and stop with it, these all ask the same.
        "virtual-hosts" | "node-is-quorum-critical" | "ready-to-serve-clients" | "is-in-service" => {
            verdict(admin.phase() == Phase::Ready, "the broker is starting or stopping", json!({}))
        }
        _ => Err(Refusal::not_found()),
    }
}

pub async fn port_listener(call: Call) -> Reply {
    let port: u16 = call.names.name.parse().map_err(|_| Refusal::bad_request("a port is a number up to 65535"))?;
    let found = listeners(&call.admin).iter().any(|listener| listener["port"] == port);
    verdict(found, "nothing listens on this port", json!({"port": port}))
}

pub async fn protocol_listener(call: Call) -> Reply {
    let name = call.names.name.to_ascii_lowercase();
    let protocol = match &*name {
        "amqp091" | "amqp0-9-1" => "amqp",
        "amqps" => "amqp/ssl",
        other => other,
    };
    let found = call.admin.setup().listeners.iter().any(|listener| listener.protocol == protocol);
    verdict(found, "nothing listens for this protocol", json!({"protocol": protocol}))
}

/// Passes once the journal has synced all that it was given.
pub async fn aliveness(call: Call) -> Reply {
    call.scope()?;
    call.admin.all_synced().await?;
    ok(json!({"status": "ok"}))
}
