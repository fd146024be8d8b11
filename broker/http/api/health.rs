//! Health checks, which answer 200 or 503.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use serde_json::{Value, json};

use super::{node, ok};
use crate::admin::{Admin, Phase, Place};
use crate::features::listener_protocol;
use crate::http::call::Call;
use crate::http::error::{Refusal, Reply};
use crate::http::{Routes, Site};
use crate::resources::Alarm;
use crate::tls::expiry_horizon;

pub fn routes() -> Routes {
    const LEADERS: &str = "/quorum-queues-without-elected-leaders";
    Routes::new()
        .route("/alarms", get(alarms))
        .route("/local-alarms", get(alarms))
        .route("/is-in-service", get(in_service))
        .route("/ready-to-serve-clients", get(ready_for_clients))
        .route("/below-node-connection-limit", get(below_connection_limit))
        .route("/port-listener/{name}", get(port_listener))
        .route("/protocol-listener/{name}", get(protocol_listener))
        .route("/certificate-expiration/{name}/{kind}", get(certificate_expiration))
        // A lone node's vhosts, definitions and queues start and stop with it, so these all ask whether it runs.
        .route("/virtual-hosts", get(running))
        .route("/node-is-quorum-critical", get(running))
        .route("/node-is-mirror-sync-critical", get(running))
        .route("/reached-target-cluster-size", get(reached_cluster_size))
        .route("/metadata-store/initialized", get(running))
        .route("/metadata-store/initialized/with-data", get(running))
        .route(&format!("{LEADERS}/all-vhosts"), get(running))
        .route(&format!("{LEADERS}/all-vhosts/pattern/{{key}}"), get(running))
        .route(&format!("{LEADERS}/vhost/{{vhost}}"), get(running))
        .route(&format!("{LEADERS}/vhost/{{vhost}}/pattern/{{key}}"), get(running))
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

async fn alarms(Call { admin, .. }: Call) -> Reply {
    let describe = |alarm| {
        let resource = if alarm == Alarm::Disk { "disk space" } else { "memory" };
        json!({"node": admin.setup().node_name, "resource": resource})
    };
    let alarms: Vec<_> = admin.alarms().into_iter().map(describe).collect();
    let details = if alarms.is_empty() { json!({}) } else { json!({"alarms": alarms}) };
    verdict(alarms.is_empty(), "an alarm is in effect, so publishers are blocked", details)
}

async fn running(call: Call) -> Reply {
    call.watched_scope()?;
    is_running(&call.admin)
}

fn is_running(admin: &Admin) -> Reply {
    verdict(admin.phase() == Phase::Ready, "the broker is starting or stopping", json!({}))
}

// As in RabbitMQ, the next four need no login, because orchestrators use them as probes.

async fn reached_cluster_size(State(site): State<Arc<Site>>) -> Reply {
    is_running(&site.admin)
}

async fn in_service(State(site): State<Arc<Site>>) -> Reply {
    if site.admin.is_under_maintenance() {
        return verdict(false, "the broker is under maintenance", json!({}));
    }
    is_running(&site.admin)
}

async fn below_connection_limit(State(site): State<Arc<Site>>) -> Reply {
    verdict(
        site.admin.has_room_for_connections(),
        "the broker has as many connections as connection_max allows",
        json!({}),
    )
}

async fn ready_for_clients(site: State<Arc<Site>>) -> Reply {
    if site.admin.has_room_for_connections() { in_service(site).await } else { below_connection_limit(site).await }
}

async fn port_listener(call: Call) -> Reply {
    let port: u16 = call.names.name.parse().map_err(|_| Refusal::bad_request("a port is a number up to 65535"))?;
    let ports: BTreeSet<_> = (call.admin.setup().listeners.iter())
        .filter_map(|listener| if let Place::Tcp(address) = listener.place { Some(address.port()) } else { None })
        .collect();
    let found = ports.contains(&port);
    let details = if found { json!({"port": port}) } else { json!({"port": port, "missing": port, "ports": ports}) };
    verdict(found, "nothing listens on this port", details)
}

/// Takes one protocol, or several with commas between them.
async fn protocol_listener(call: Call) -> Reply {
    let served: BTreeSet<_> = call.admin.setup().listeners.iter().map(|listener| listener.protocol).collect();
    let wanted: Vec<_> = call.names.name.split(',').map(listener_protocol).collect();
    let missing: Vec<_> = wanted.iter().filter(|protocol| !served.contains(protocol.as_str())).collect();
    let mut details = json!({"protocol": wanted.join(","), "protocols": served});
    if !missing.is_empty() {
        details["missing"] = json!(missing);
    }
    verdict(missing.is_empty(), "nothing listens for this protocol", details)
}

async fn certificate_expiration(call: Call) -> Reply {
    let count = call.names.name.parse().map_err(|_| Refusal::bad_request("the period is a whole number"))?;
    let (horizon, setup) = (expiry_horizon(count, &call.names.kind).map_err(Refusal::bad_request)?, call.admin.setup());
    let mut expiring = Vec::new();
    for listener in &setup.listeners {
        if let (Place::Tcp(address), Some(moment)) = (&listener.place, listener.certificate_expires_at())
            && moment < horizon
        {
            expiring.push(json!({
                "node": setup.node_name,
                "protocol": listener.protocol,
                "interface": address.ip(),
                "port": address.port(),
                "certfile_expires_on": [humantime::format_rfc3339_seconds(UNIX_EPOCH + moment).to_string()],
            }));
        }
    }
    let details = if expiring.is_empty() { json!({}) } else { json!({"expired": expiring}) };
    verdict(expiring.is_empty(), "a certificate expires within this period", details)
}

/// Passes once the journal has synced all that it was given.
pub async fn aliveness(call: Call) -> Reply {
    call.scope()?;
    call.admin.all_committed().await?;
    ok(json!({"status": "ok"}))
}

pub async fn aliveness_of_node(call: Call) -> Reply {
    node::check_named(&call)?;
    aliveness(call).await
}
