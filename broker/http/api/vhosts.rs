//! Vhosts and their limits.

use serde_json::{Value, json};

use super::totals::{depths, message_stats};
use super::{Limit, done, node, ok, stored};
use crate::admin::definitions::PermissionsDefinition;
use crate::admin::{Totals, VhostRow};
use crate::http::call::Call;
use crate::http::error::{Reply, Result};
use crate::http::history::Trend;
use crate::http::listing;
use crate::http::payload::Payload;

fn describe(call: &Call, VhostRow { spec, default_queue_type: queue_type, scope }: &VhostRow) -> Value {
    let (totals, trend) = (Totals::of(scope, &[]), Trend::of(&call.site.history.of_vhosts(scope)));
    let mut metadata = json!({"description": spec.description, "tags": spec.tags, "default_queue_type": queue_type});
    if spec.protected_from_deletion {
        metadata["protected_from_deletion"] = true.into();
    }
    let rest = json!({
        "name": spec.name,
        "metadata": metadata,
        "tracing": false,
        "protected_from_deletion": spec.protected_from_deletion,
        "cluster_state": {&call.admin.setup().node_name: "running"},
        "message_stats": message_stats(&totals.counters, &trend.now),
    });
    [rest, metadata, depths(&totals, &trend)].iter().filter_map(Value::as_object).flat_map(Clone::clone).collect()
}

fn all(call: &Call) -> Result<Vec<Value>> {
    Ok(call.admin.list_vhosts(&call.watched_scope()?).iter().map(|vhost| describe(call, vhost)).collect())
}

pub fn list(call: &Call) -> Reply {
    listing::list(all(call)?, &call.query)
}

pub fn show(call: &Call) -> Reply {
    listing::one(&listing::named(all(call)?, &call.names.vhost)?, &call.query)
}

/// As in RabbitMQ, an internal user who makes a vhost is given every permission in it.
pub async fn put(call: Call, payload: Payload) -> Reply {
    let is_new = call.admin.put_vhost(&call.names.vhost, payload.json().await?).await?;
    if is_new && call.identity.is_internal() {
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

pub async fn protect(call: Call, protected: bool) -> Reply {
    call.admin.protect_vhost(&call.names.vhost, protected).await?;
    done()
}

/// A vhost runs for as long as the broker does, so there is only the address to check.
pub async fn start(call: Call) -> Reply {
    call.vhost()?;
    node::check_named(&call)?;
    done()
}

pub fn limits(call: &Call) -> Reply {
    let all =
        call.admin.list_vhosts(&call.scope()?).into_iter().map(|VhostRow { spec, .. }| (spec.limits(), spec.name));
    ok(all.filter(|(set, _)| !set.is_empty()).map(|(value, vhost)| json!({"vhost": vhost, "value": value})).collect())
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
