//! Queues.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::totals::{FLOWS, message_stats, rate};
use super::{clients, done, stored, table};
use crate::admin::{QueueInfo, lenient, with_queue_type};
use crate::http::call::Call;
use crate::http::error::{Reply, Result};
use crate::http::history::Trend;
use crate::http::listing::{self, Row};
use crate::http::payload::Payload;
use crate::queue::spec::QueueSpec;
use crate::wire::Table;

pub struct QueueRow<'a> {
    pub info: QueueInfo,
    call: &'a Call,
}

type Field = (&'static str, fn(&QueueRow) -> Value);

const FIELDS: &[Field] = &[
    ("name", |row| row.name().into()),
    ("vhost", |row| json!(row.info.queue.vhost)),
    ("node", |row| json!(row.call.admin.setup().node_name)),
    ("type", |row| json!(row.info.queue.spec.queue_type())),
    ("state", |_| "running".into()),
    ("durable", |row| row.info.queue.spec.durable.into()),
    ("auto_delete", |row| row.info.queue.spec.auto_delete.into()),
    ("exclusive", |row| row.info.queue.spec.exclusive.into()),
    ("arguments", |row| row.info.queue.spec.arguments.to_json()),
    ("policy", |row| json!(row.info.policies.policy.as_ref().map(|policy| &policy.name))),
    ("operator_policy", |row| json!(row.info.policies.operator.as_ref().map(|policy| &policy.name))),
    ("effective_policy_definition", |row| row.info.policies.definition().to_json()),
    ("consumers", |row| row.info.stats.consumers.into()),
    ("memory", |row| row.info.stats.memory_bytes.into()),
    ("messages", |row| row.info.stats.messages().into()),
    ("messages_details", |row| rate(row.trend().growth(|point| point.messages))),
    ("messages_ready", |row| row.info.stats.ready.into()),
    ("messages_ready_details", |row| rate(row.trend().growth(|point| point.ready))),
    ("messages_unacknowledged", |row| row.info.stats.unacknowledged.into()),
    ("messages_unacknowledged_details", |row| rate(row.trend().growth(|point| point.unacknowledged))),
    ("messages_delayed", |row| row.info.stats.delayed.into()),
    ("messages_persistent", |row| row.info.stats.persistent.into()),
    ("message_bytes", |row| row.info.stats.bytes.into()),
    ("message_bytes_ready", |row| row.info.stats.ready_bytes.into()),
    ("message_stats", |row| message_stats(&row.info.stats.counters, &row.trend().now)),
];

impl<'a> QueueRow<'a> {
    /// By vhost and name.
    pub fn all(call: &'a Call) -> Result<Vec<Self>> {
        let queues = call.vhosts()?.into_iter().flat_map(|vhost| call.admin.queues(&vhost));
        Ok(queues.map(|info| Self { info, call }).collect())
    }

    pub fn trend(&self) -> Trend {
        self.call.site.history.trend(self.info.queue.id)
    }
}

impl Row for QueueRow<'_> {
    fn name(&self) -> &str {
        self.info.queue.name()
    }

    fn field(&self, key: &str) -> Option<Value> {
        FIELDS.iter().find(|(name, _)| *name == key).map(|(_, read)| read(self))
    }

    fn whole(&self) -> Value {
        FIELDS.iter().map(|(name, read)| (name.to_string(), read(self))).collect::<Map<_, _>>().into()
    }

    /// A rate is read by itself, so that sorting by one does not work out all of `message_stats` for every queue.
    fn shortcut(&self, path: &str) -> Option<Value> {
        let wanted = path.strip_prefix("message_stats.")?.strip_suffix(".rate")?;
        FLOWS.iter().find(|(_, details, _)| *details == wanted).map(|&(.., flow)| self.trend().now.rate(flow).into())
    }
}

pub fn list(call: &Call) -> Reply {
    listing::list(QueueRow::all(call)?, &call.query)
}

pub fn show(call: &Call) -> Reply {
    let (vhost, name) = (call.vhost()?, &call.names.name);
    let row = QueueRow { info: call.admin.queue(&vhost, name)?, call };
    let settings = vhost.topology().explain(&row.info.queue.spec);
    let mut queue = row.whole();
    queue["consumer_details"] = clients::consumers_of(call, Some(name))?.into();
    queue["oldest_message_age"] = call.admin.head_age(&row.info.queue).map(|age| age.as_millis() as u64).into();
    queue["effective_settings"] = (settings.iter())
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
