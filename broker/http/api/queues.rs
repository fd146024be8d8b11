//! Queues.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::totals::{FLOWS, message_stats, rate};
use super::{clients, done, stored, table};
use crate::admin::{QueueRow, lenient, with_queue_type};
use crate::http::call::Call;
use crate::http::error::{Reply, Result};
use crate::http::history::Trend;
use crate::http::listing::{self, Row, Shown, shown};
use crate::http::payload::Payload;
use crate::queue::spec::{QueueSpec, QueueType};
use crate::wire::Table;

type Field = (&'static str, fn(&Shown<QueueRow>) -> Value);

const FIELDS: &[Field] = &[
    ("name", |queue| queue.name().into()),
    ("vhost", |queue| queue.row.vhost().into()),
    ("node", |queue| json!(queue.call.admin.setup().node_name)),
    ("type", |queue| json!(queue.row.spec().queue_type())),
    ("state", |_| "running".into()),
    ("durable", |queue| queue.row.spec().durable.into()),
    ("auto_delete", |queue| queue.row.spec().auto_delete.into()),
    ("exclusive", |queue| queue.row.spec().exclusive.into()),
    ("arguments", |queue| queue.row.spec().arguments.to_json()),
    ("policy", |queue| queue.row.policy_name().into()),
    ("operator_policy", |queue| queue.row.operator_policy_name().into()),
    ("effective_policy_definition", |queue| queue.row.policies().definition().to_json()),
    ("consumers", |queue| queue.row.stats.consumers.into()),
    ("consumer_capacity", |queue| queue.row.consumer_capacity().into()),
    ("consumer_utilisation", |queue| queue.row.consumer_capacity().into()),
    ("memory", |queue| queue.row.stats.memory_bytes.into()),
    ("messages", |queue| queue.row.stats.messages().into()),
    ("messages_details", |queue| rate(queue.trend().growth(|point| point.messages))),
    ("messages_ready", |queue| queue.row.stats.ready.into()),
    ("messages_ready_details", |queue| rate(queue.trend().growth(|point| point.ready))),
    ("messages_unacknowledged", |queue| queue.row.stats.unacknowledged.into()),
    ("messages_unacknowledged_details", |queue| rate(queue.trend().growth(|point| point.unacknowledged))),
    ("messages_delayed", |queue| queue.row.stats.delayed.into()),
    ("messages_unreadable", |queue| queue.row.stats.unreadable.into()),
    ("messages_persistent", |queue| queue.row.stats.persistent.into()),
    ("messages_ram", |queue| queue.row.messages_in_memory().into()),
    ("message_bytes", |queue| queue.row.stats.bytes.into()),
    ("message_bytes_ready", |queue| queue.row.stats.ready_bytes.into()),
    ("message_bytes_unacknowledged", |queue| queue.row.stats.bytes.saturating_sub(queue.row.stats.ready_bytes).into()),
    ("message_stats", |queue| message_stats(&queue.row.stats.counters, &queue.trend().now)),
];

/// Only a quorum queue has these.
const QUORUM_FIELDS: &[Field] = &[
    ("leader", |queue| json!(queue.call.admin.setup().node_name)),
    ("members", |queue| json!([queue.call.admin.setup().node_name])),
    ("online", |queue| json!([queue.call.admin.setup().node_name])),
    ("delivery_limit", |queue| queue.row.delivery_limit().map_or("unlimited".into(), Value::from)),
];

/// It may take a read from disk, so it is given only where `columns` names it.
const HEAD_TIMESTAMP: &str = "head_message_timestamp";

pub fn all(call: &Call) -> Result<Vec<Shown<'_, QueueRow>>> {
    Ok(shown(call, call.admin.list_queues(&call.scope()?)))
}

impl Shown<'_, QueueRow> {
    fn fields(&self) -> impl Iterator<Item = &'static Field> {
        let is_quorum = self.row.spec().queue_type() == QueueType::Quorum;
        FIELDS.iter().chain(if is_quorum { QUORUM_FIELDS } else { &[] })
    }

    pub fn trend(&self) -> Trend {
        self.call.site.history.trend(self.row.id())
    }
}

impl Row for Shown<'_, QueueRow> {
    fn name(&self) -> &str {
        self.row.name()
    }

    fn field(&self, key: &str) -> Option<Value> {
        if key == HEAD_TIMESTAMP {
            return self.call.admin.head_timestamp(&self.row).ok().map(Value::from);
        }
        self.fields().find(|(name, _)| *name == key).map(|(_, read)| read(self))
    }

    fn whole(&self) -> Value {
        self.fields().map(|(name, read)| (name.to_string(), read(self))).collect::<Map<_, _>>().into()
    }

    /// A rate is read by itself, so that sorting by one does not work out all of `message_stats` for every queue.
    fn shortcut(&self, path: &str) -> Option<Value> {
        let wanted = path.strip_prefix("message_stats.")?.strip_suffix(".rate")?;
        FLOWS.iter().find(|(_, details, _)| *details == wanted).map(|&(.., flow)| self.trend().now.rate(flow).into())
    }
}

pub fn list(call: &Call) -> Reply {
    listing::list(all(call)?, &call.query)
}

pub fn show(call: &Call) -> Reply {
    let found = Shown { call, row: call.admin.queue(call.vhost()?, &call.names.name)? };
    let consumers = call.admin.list_consumers(&call.scope()?, Some(found.name()));
    let mut queue = found.whole();
    queue["consumer_details"] = clients::consumer_details(call, consumers);
    queue["oldest_message_age"] = call.admin.head_age(&found.row).map(|age| age.as_millis() as u64).into();
    if call.query.text("columns").contains(HEAD_TIMESTAMP) {
        queue[HEAD_TIMESTAMP] = found.field(HEAD_TIMESTAMP).into();
    }
    queue["effective_settings"] = (found.row.settings().iter())
        .map(|setting| json!({"key": setting.key, "value": setting.value.to_json(), "source": setting.source.name()}))
        .collect();
    listing::one(&queue, &call.query)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Declaration {
    #[serde(deserialize_with = "lenient::scalar")]
    durable: bool,
    #[serde(deserialize_with = "lenient::scalar")]
    auto_delete: bool,
    #[serde(deserialize_with = "table")]
    arguments: Table,
    #[serde(rename = "type")]
    kind: Option<String>,
}

pub async fn declare(call: Call, payload: Payload) -> Reply {
    let Declaration { durable, auto_delete, arguments, kind } = payload.json().await?;
    let arguments = with_queue_type(arguments, kind.as_deref());
    let spec = QueueSpec { durable, auto_delete, arguments, ..QueueSpec::new(&call.names.name) };
    stored(call.admin.declare_queue(&call.names.vhost, spec).await?)
}

pub async fn delete(call: Call) -> Reply {
    let (if_unused, if_empty) = (call.query.flag("if-unused")?, call.query.flag("if-empty")?);
    call.admin.delete_queue(&call.names.vhost, &call.names.name, if_unused, if_empty).await?;
    done()
}

pub async fn purge(call: Call) -> Reply {
    call.admin.purge_queue(&call.names.vhost, &call.names.name).await?;
    done()
}
