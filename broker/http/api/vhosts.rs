//! Vhosts and their limits.

use std::sync::Arc;

use serde_json::{Value, json};

use super::totals::{depths, message_stats};
use super::{Limit, done, ok, stored};
use crate::admin::Totals;
use crate::admin::definitions::PermissionsDefinition;
use crate::http::call::Call;
use crate::http::error::Reply;
use crate::http::history::Trend;
use crate::http::listing;
use crate::http::payload::Payload;
use crate::vhost::VHost;

fn describe(call: &Call, vhost: &Arc<VHost>) -> Value {
    let (spec, only) = (vhost.topology().spec.clone(), std::slice::from_ref(vhost));
    let (totals, trend) = (Totals::of(only, &[]), Trend::of(&call.site.history.of_vhosts(only)));
    let queue_type = call.admin.default_queue_type(&spec);
    let metadata = json!({"description": spec.description, "tags": spec.tags, "default_queue_type": queue_type});
    let rest = json!({
        "name": spec.name,
        "metadata": metadata,
        "tracing": false,
        "cluster_state": {&call.admin.setup().node_name: "running"},
        "message_stats": message_stats(&totals.counters, &trend.now),
    });
    [rest, metadata, depths(&totals, &trend)].iter().filter_map(Value::as_object).flat_map(Clone::clone).collect()
}

pub fn list(call: &Call) -> Reply {
    listing::list(call.visible_vhosts().iter().map(|vhost| describe(call, vhost)).collect(), &call.query)
}

pub fn show(call: &Call) -> Reply {
    listing::one(&describe(call, &call.vhost()?), &call.query)
}

/// As in RabbitMQ, whoever makes a vhost is given every permission in it.
pub async fn put(call: Call, payload: Payload) -> Reply {
    let is_new = call.admin.put_vhost(&call.names.vhost, payload.json().await?).await?;
    if is_new {
        let [configure, write, read] = [".*"; 3].map(String::from);
        let (user, vhost) = (call.user.name.clone(), call.names.vhost);
        call.admin.set_permissions(&PermissionsDefinition { user, vhost, configure, write, read }).await?;
    }
    stored(is_new)
}

pub async fn delete(call: Call) -> Reply {
    call.admin.delete_vhost(&call.names.vhost).await?;
    done()
}

pub fn limits(call: &Call) -> Reply {
    let all = call.vhosts()?.into_iter().map(|vhost| (vhost.name.clone(), vhost.topology().spec.limits()));
    ok(all.filter(|(_, set)| !set.is_empty()).map(|(vhost, value)| json!({"vhost": vhost, "value": value})).collect())
}

pub async fn set_limit(call: Call, payload: Payload) -> Reply {
    change_limit(call, payload.json().await?).await
}

pub async fn clear_limit(call: Call) -> Reply {
    change_limit(call, Limit { value: -1 }).await
}

async fn change_limit(call: Call, Limit { value }: Limit) -> Reply {
    call.admin.set_vhost_limit(&call.names.vhost, &call.names.name, value).await?;
    done()
}
